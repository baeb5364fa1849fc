"""The parent's end of the worker protocol."""

import json
import queue
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..protocol import PROTOCOL_VERSION, Cancelled, Failure, json_line
from .processes import spawn

Event = dict[str, Any]
POLL_SECONDS = 0.05
MAX_LOG_BYTES = 2**20


class Connection:
    """One worker process. It ends when its stdin closes, so it cannot outlive this one."""

    def __init__(self, python: Path, variables: Mapping[str, str], log: Path) -> None:
        self.python, self.log = python, log
        self.events: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.greeted = False
        command: list[str | Path] = [python, "-I", "-X", "utf8", "-m", "stablematerials", "worker"]
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("wb" if log.exists() and log.stat().st_size > MAX_LOG_BYTES else "ab") as errors:
                self.process = spawn(command, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        except OSError as error:
            remedy = "Use Repair in the add-on's preferences, or correct STABLEMATERIALS_PYTHON."
            raise Failure(f"The engine could not start ({error}).", remedy) from error
        threading.Thread(target=self._read, args=[self.process.stdout], daemon=True).start()

    def send(self, message: Mapping[str, Any]) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # `receive` reports a dead worker.
            self.process.stdin.write(json_line(message).encode())
            self.process.stdin.flush()

    def receive(self) -> Event | None:
        try:
            line = self.events.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return None
        if not line:
            remedy = "Generate again, perhaps smaller." if self.greeted else "Use Repair in the add-on's preferences."
            raise Failure(f"The engine stopped with exit code {self.process.wait()}.", f"{remedy} Details: {self.log}")
        if self.greeted:
            return json.loads(line)
        if line.startswith(b'{"event": "ready"'):  # Whatever Python's start-up files print comes before this.
            self.greeted, hello = True, json.loads(line)
            if hello["protocol"] != PROTOCOL_VERSION:
                problem = f"The engine is version {hello['version']}, which this add-on cannot talk to."
                raise Failure(problem, "Use Repair in the add-on's preferences, or update STABLEMATERIALS_PYTHON.")
        return None

    def close(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self.events.put(line)
        self.process.wait()
        self.events.put(b"")


class Worker:
    """Starts a process when one is needed, keeps it warm, and ends it to give its memory back."""

    def __init__(self, variables: Mapping[str, str], log: Path) -> None:
        self.variables, self.log = variables, log
        self.connection: Connection | None = None
        self.device = "cpu"
        self.idle_seconds = 600.0
        self.rendering = False
        self._busy = threading.Lock()
        self._idle_timer: threading.Timer | None = None
        self._last_id = 0

    def run(self, python: Path, message: Event, on_event: Callable[[Event], None], cancelled: threading.Event) -> None:
        """Block until the job ends. Cancelling returns at once, while the worker finishes its step."""
        try:
            with self._busy:
                self._converse(self._connect(python), message, on_event, cancelled)
        finally:
            self._rest()

    def set_rendering(self, rendering: bool) -> None:
        self.rendering = rendering
        if rendering:
            self._rest()

    def stop(self) -> subprocess.Popen[bytes] | None:
        """Returns the process, which ends within a second or two."""
        connection, self.connection = self.connection, None
        if self._idle_timer:
            self._idle_timer.cancel()
        if connection:
            connection.close()
        return connection.process if connection else None

    def _connect(self, python: Path) -> Connection:
        connection = self.connection
        if connection is None or connection.python != python or connection.process.poll() is not None:
            self.stop()
            self.connection = connection = Connection(python, self.variables, self.log)
        return connection

    def _converse(
        self, connection: Connection, message: Event, on_event: Callable[[Event], None], cancelled: threading.Event
    ) -> None:
        id = self._last_id = self._last_id + 1
        connection.send({**message, "id": id})
        try:
            while not cancelled.is_set():
                event = self._receive(connection)
                if event is None or event["id"] not in (id, None):  # The tail of a job that was cancelled.
                    continue
                if event["event"] == "done":
                    return
                if event["event"] == "error":
                    raise Failure.from_json(event)
                self.device = event.get("device", self.device)
                on_event(event)
            raise Cancelled
        except BaseException:
            connection.send({"id": id, "command": "cancel"})
            raise

    def _receive(self, connection: Connection) -> Event | None:
        try:
            return connection.receive()
        except Failure:
            self.stop()
            raise

    def _rest(self) -> None:
        """Only ending the process frees all of a GPU: an idle CUDA context alone holds hundreds of megabytes."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self.connection:
            delay = 0.5 if self.rendering and self.device != "cpu" else self.idle_seconds
            self._idle_timer = threading.Timer(delay, self._stop_if_idle)
            self._idle_timer.daemon = True
            self._idle_timer.start()

    def _stop_if_idle(self) -> None:
        if self._busy.acquire(blocking=False):
            try:
                self.stop()
            finally:
                self._busy.release()
