"""The parent's end of the worker protocol."""

import json
import math
import queue
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from . import disk
from .errors import Cancelled, Failure
from .messages import MAX_MESSAGE_BYTES, Event, Listener, json_line
from .version import PROTOCOL_VERSION, VERSION

POLL_SECONDS = 0.05
MAX_LOG_BYTES = 2**20
GREETING = b'{"event": "ready"'
ADDON_REPAIR = "Use Repair in the add-on's preferences, or correct STABLEMATERIALS_PYTHON."


def spawn(
    command: Sequence[str | Path], variables: Mapping[str, str], **streams: Any
) -> subprocess.Popen[bytes]:
    """No console window, and no Ctrl+C from the terminal: the parent decides when a child stops."""
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    return subprocess.Popen(
        command, env=variables, creationflags=flags, start_new_session=True, **streams
    )


def engine_command(python: Path, *arguments: str, foreign: bool = True) -> list[str | Path]:
    """`stablematerials ARGUMENTS`. A `foreign` Python ignores this one's variables."""
    isolation = "-I" if foreign else "-P"
    return [python, isolation, "-X", "utf8", "-m", "stablematerials", *arguments]


class Connection:
    """One worker process. It ends when its stdin closes, so it cannot outlive this one."""

    def __init__(
        self, python: Path, variables: Mapping[str, str], log: Path, foreign: bool
    ) -> None:
        self.python = python
        self.log = log
        self.repair = ADDON_REPAIR if foreign else "Install StableMaterials again."
        self.events: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.version: str | None = None  # Known once it has greeted.
        command = engine_command(python, "worker", foreign=foreign)
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            is_full = log.exists() and log.stat().st_size > MAX_LOG_BYTES
            errors = log.open("wb" if is_full else "ab")
        except OSError as error:
            raise disk.failure(f"Cannot write to {log.parent}", error) from error
        try:
            with errors:
                self.process = spawn(
                    command, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
                )
        except OSError as error:
            raise Failure(f"The engine could not start ({error}).", self.repair) from error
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
            raise self._death()
        if self.version is not None:
            return self._parse(line, "event", "id")
        if GREETING in line:  # Whatever Python's start-up files print comes before this.
            hello = self._parse(line[line.index(GREETING) :], "protocol", "version")
            self.version = hello["version"]
            if hello["protocol"] != PROTOCOL_VERSION:
                problem = f"The engine is version {self.version}, which {VERSION} cannot talk to."
                raise Failure(problem, self.repair)
        return None

    def refusal(self, event: Event) -> Failure:
        """Another version may speak our protocol, and yet lack a command or a field."""
        remedy = event["remedy"]
        if self.version != VERSION:
            remedy += f" The engine is version {self.version}, not {VERSION}. {self.repair}"
        return Failure.from_json({**event, "remedy": remedy})

    def close(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def _parse(self, line: bytes, *keys: str) -> Event:
        with suppress(ValueError, RecursionError):
            if isinstance(event := json.loads(line), dict) and event.keys() >= set(keys):
                return event
        raise Failure("The engine's answer cannot be read.", self.repair)

    def _death(self) -> Failure:
        code = self.process.wait()
        problem = f"The engine stopped with exit code {code}."
        if -code == getattr(signal, "SIGKILL", None):
            problem = f"The engine stopped with exit code {code}, as when memory runs out."
        remedy = self.repair if self.version is None else "Generate again, perhaps smaller."
        return Failure(problem, f"{remedy} Details: {self.log}")

    def _read(self, output: IO[bytes]) -> None:
        with output:
            while line := output.readline(MAX_MESSAGE_BYTES):
                self.events.put(line)
        self.process.wait()
        self.events.put(b"")


class WorkerClient:
    """Starts a process when one is needed, keeps it warm, and ends it to give its memory back."""

    def __init__(self, variables: Mapping[str, str], log: Path, foreign: bool = True) -> None:
        """A `foreign` Python is not the one that runs this."""
        self.variables = variables
        self.log = log
        self.foreign = foreign
        self.connection: Connection | None = None
        self.device = "cpu"
        self.idle_seconds = 600.0
        self.patience_seconds = math.inf  # For a job that says nothing, as when a GPU hangs.
        self.rendering = False
        self._busy = threading.Lock()
        self._idle_timer: threading.Timer | None = None
        self._last_id = 0

    def run(
        self,
        python: Path,
        message: Event,
        listener: Listener,
        cancelled: threading.Event,
    ) -> None:
        """Block until the job ends.

        Cancelling returns at once, while the worker finishes its step.
        """
        try:
            with self._busy:
                self._converse(self._connect(python), message, listener, cancelled)
        finally:
            self._rest()

    def set_rendering(self, rendering: bool) -> None:
        self.rendering = rendering
        if rendering:
            self._rest()

    def stop(self) -> subprocess.Popen[bytes] | None:
        """Returns the process, which ends within a second or two."""
        connection = self.connection
        self.connection = None
        if self._idle_timer:
            self._idle_timer.cancel()
        if connection:
            connection.close()
        return connection.process if connection else None

    def _connect(self, python: Path) -> Connection:
        connection = self.connection
        if connection and connection.python == python and connection.process.poll() is None:
            return connection
        self.stop()
        self.connection = Connection(python, self.variables, self.log, self.foreign)
        return self.connection

    def _converse(
        self,
        connection: Connection,
        message: Event,
        listener: Listener,
        cancelled: threading.Event,
    ) -> None:
        self._last_id += 1
        id = self._last_id
        connection.send({**message, "id": id})
        silence = 0.0
        try:
            while not cancelled.is_set():
                event = self._receive(connection, silence)
                # Not by the clock, which runs on in sleep mode.
                silence = 0 if event else silence + POLL_SECONDS
                # The tail of a job that was cancelled.
                if event is None or event["id"] not in (id, None):
                    continue
                if event["event"] == "done":
                    return
                if event["event"] == "error":
                    if not event["bad_input"]:
                        self.stop()  # After a fault, a GPU stays unusable for the whole process.
                    raise connection.refusal(event)
                self.device = event.get("device", self.device)
                listener.hear(event)
            raise Cancelled
        except BaseException:
            connection.send({"id": id, "command": "cancel"})
            raise

    def _receive(self, connection: Connection, silence: float) -> Event | None:
        try:
            if silence > self.patience_seconds:
                connection.process.kill()
                problem = f"The engine said nothing for {silence:.0f} s."
                raise Failure(problem, f"Generate again. Details: {self.log}")
            return connection.receive()
        except Failure:
            self.stop()
            raise

    def _rest(self) -> None:
        """Only ending the process frees all of a GPU: an idle CUDA context is large."""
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
