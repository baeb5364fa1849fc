"""The worker process, as a batch uses it. The batch outlives any crash or hang of it."""

import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.client import WorkerClient
from ..core.messages import Event, Listener
from ..core.request import Request

PATIENCE_SECONDS = 30 * 60


@dataclass
class Engine:
    worker: WorkerClient
    python: Path
    settings: Mapping[str, Any]  # The model, and perhaps the device and the precision.

    def ask(self, message: Event, listener: Listener | None = None) -> None:
        patience = self.worker.patience_seconds
        self.worker.patience_seconds = PATIENCE_SECONDS
        try:
            self.worker.run(self.python, message, listener or Listener(), threading.Event())
        finally:
            self.worker.patience_seconds = patience

    def stop(self) -> None:
        if process := self.worker.stop():
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()

    def check(self, request: Request) -> tuple[str, ...]:
        """Returns the notes that its materials will have."""
        listener = Listener()
        self._send("check", request, listener)
        return listener.notes

    def generate(self, request: Request, out: Path, listener: Listener | None = None) -> None:
        self._send("generate", request, listener, out=out)

    def _send(
        self, command: str, request: Request, listener: Listener | None, **more: object
    ) -> None:
        message = {"command": command, "request": request.to_json(), **self.settings, **more}
        self.ask(message, listener)
