"""Trials run in a process of their own: a variant may crash it, and a job may end it at once."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..core import disk, home
from ..core.client import engine_command, spawn
from ..core.faults import explain
from . import courtesy

if TYPE_CHECKING:
    from ..runtime.runner import Runner
    from .trials import Tuner

TRYING = "Trying "
REFUSED = 3  # The exit status of a child that has said why it cannot go on.
UNFINISHED = 4
GAVE_WAY = 5  # To the user's own work.


def child_command(model: str | None, device: str, precision: str) -> list[str | Path]:
    options = [f"--device={device}", f"--precision={precision}"]
    if model:
        options.append(f"--model={model}")
    is_isolated = bool(sys.flags.isolated)
    return engine_command(Path(sys.executable), "tune", "--child", *options, foreign=is_isolated)


class Supervisor:
    def __init__(self, command: Sequence[str | Path]) -> None:
        self.command = command
        self.lock = threading.Lock()
        self.child: subprocess.Popen[bytes] | None = None
        self.stopped = threading.Event()

    def run(self, on_line: Callable[[str], None]) -> int:
        """Returns the exit status. After a crash, a new child goes on with the next variant."""
        while True:
            with self.lock:
                if self.stopped.is_set():
                    return 1
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                child = self.child = spawn(self.command, os.environ, **pipes)
            assert child.stdout
            has_tried = False
            with child:
                try:
                    for line in (each.decode(errors="replace").rstrip() for each in child.stdout):
                        has_tried |= line.startswith(TRYING)
                        on_line(line)
                    child.wait()
                except BaseException:
                    self.stop()
                    raise
            if child.returncode in (0, REFUSED, GAVE_WAY) or not has_tried:
                return child.returncode

    def stop(self) -> None:
        """From any thread. The child ends at once, and its trial is left for another time."""
        with self.lock:
            self.stopped.set()
            if self.child and self.child.stdin:
                self.child.stdin.close()


def serve(open_runner: Callable[[], "Runner"], gives_way: bool = False) -> int:
    """The child. It ends when its stdin closes, so it cannot outlive its parent."""
    # On Windows, a read that waits on descriptor 0 holds up whatever else touches that.
    parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tuner: Tuner | None = None

    def end_after(wait: Callable[[], object], status: int) -> NoReturn:
        try:
            wait()
            if tuner:
                tuner.abandon()
        finally:
            os._exit(status)

    ends: list[tuple[Callable[[], object], int]] = [(lambda: os.read(parent, 1), REFUSED)]
    if gives_way:
        courtesy.lower_priority()
        ends.append((_until_the_machine_is_needed, GAVE_WAY))
    for end in ends:
        threading.Thread(target=end_after, args=end, daemon=True).start()
    from . import trials

    try:
        # Two at once would spoil each other's times.
        with disk.locked(home.tuning_folder() / "lock", lambda: None):
            tuner = trials.Tuner(open_runner(), _announce)
            return 0 if tuner.run() else UNFINISHED
    except Exception as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        return REFUSED


def _until_the_machine_is_needed() -> None:
    while not courtesy.must_give_way():
        pass


def _announce(trial: str) -> None:
    print(TRYING + trial, flush=True)
