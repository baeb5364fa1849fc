"""Tuning between a worker's jobs."""

import os
import sys
import threading
from functools import partial
from typing import TYPE_CHECKING

from .process import Supervisor, child_command

if TYPE_CHECKING:
    from ..runtime.runner import Runner

IDLE_SECONDS = 20


class IdleTuning:
    """What it keeps is used when a network next loads, so no job waits for a change."""

    def __init__(self) -> None:
        self.supervisor: Supervisor | None = None
        self.thread: threading.Thread | None = None

    def start(self, runner: "Runner", precision: str) -> None:
        if os.environ.get("STABLEMATERIALS_TUNE") == "0" or not _is_worthwhile(runner):
            return
        model = runner.model
        name = "starter" if model.name == "starter" else str(model.folder)
        self.supervisor = Supervisor(child_command(name, str(runner.device), precision))
        log = partial(print, file=sys.stderr)
        self.thread = threading.Thread(target=self.supervisor.run, args=[log], daemon=True)
        self.thread.start()

    def stop(self) -> None:
        if self.supervisor:
            self.supervisor.stop()

    def wait(self) -> None:
        """Until the model's files are closed."""
        if self.thread:
            self.thread.join()


def _is_worthwhile(runner: "Runner") -> bool:
    from ..runtime.devices import free_memory
    from .trials import tunable, untried

    used = [network for network in tunable(runner) if network.is_loaded]
    if not any(untried(network) or network.half_copy.is_wanted for network in used):
        return False
    # Trials need a second copy. On Windows a full card does not fail, but slows everything down.
    return free_memory(runner.device) > max(network.half_copy.size for network in used)
