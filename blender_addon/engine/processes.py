"""Child processes: their variables, with nothing of Blender's own Python, and their output."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core.client import POLL_SECONDS, spawn
from ..core.errors import Cancelled

TETHER = Path(__file__).with_name("tether.py")
DROPPED = (
    "PYTHON",
    "BLENDER_",
    "OCIO",
    "VIRTUAL_ENV",
    "__PYVENV_LAUNCHER__",
    "LD_PRELOAD",
    "DYLD_INSERT_LIBRARIES",
)


def scrubbed(variables: Mapping[str, str], blender: Path | None) -> dict[str, str]:
    """Without Python's variables or paths into Blender.

    The user's own library paths stay: a driver may need them.
    """

    def is_blenders(entry: str) -> bool:
        if "steam-runtime" in entry:
            return True
        return blender is not None and Path(entry).is_relative_to(blender)

    clean = {}
    for name, value in variables.items():
        entries = value.split(os.pathsep)
        if name.endswith(("PATH", "_FILE", "_DIR", "_BUNDLE")):
            entries = [entry for entry in entries if not is_blenders(entry)]
        if entries and not name.startswith(DROPPED):
            clean[name] = os.pathsep.join(entries)
    return clean


@contextmanager
def tethered(
    command: Sequence[str | Path], variables: Mapping[str, str], **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """A program that is killed if the block raises, or if Blender is killed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with spawn(
        [sys.executable, "-I", "-S", TETHER, *command], variables, **pipes, **options
    ) as child:
        assert child.stdin
        try:
            yield child
        except BaseException:
            child.stdin.close()
            raise


class Output:
    """A child's stdout. A thread reads it, since on Windows nothing interrupts a read."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.has_ended = False
        threading.Thread(target=self._read, daemon=True).start()

    def lines(self, cancelled: threading.Event | None = None) -> Iterator[bytes]:
        while not self.has_ended:
            if cancelled and cancelled.is_set():
                raise Cancelled
            try:
                line = self.waiting.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            self.has_ended = not line
            if line:
                yield line

    def _read(self) -> None:
        with suppress(ValueError):  # The pipe is closed on cancelling.
            for line in self.process.stdout or ():
                self.waiting.put(line)
        self.waiting.put(b"")
