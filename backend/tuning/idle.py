"""Tuning between a worker's jobs."""

import os
import sys
import threading
from functools import partial
from typing import TYPE_CHECKING

from . import courtesy
from .process import GAVE_WAY, Supervisor, child_command

if TYPE_CHECKING:
    from ..runtime.runner import Runner

IDLE_SECONDS = 20


class IdleTuning:
    """What it keeps is used when a network next loads, so no job waits for a change."""

    def __init__(self) -> None:
        self.supervisor: Supervisor | None = None
        self.thread: threading.Thread | None = None

    def start(self, runner: "Runner", precision: str) -> None:
        if os.environ.get("STABLEMATERIALS_TUNE") == "0":
            return
        size = _largest_untuned(runner)
        if not size or not _has_room(runner, size):
            return
        model = runner.model
        name = "starter" if model.name == "starter" else str(model.folder)
        command = child_command(name, str(runner.device), precision)
        self.supervisor = Supervisor([*command, "--give-way"])
        self.thread = threading.Thread(target=_tune, args=[self.supervisor, size], daemon=True)
        self.thread.start()

    def stop(self) -> None:
        if self.supervisor:
            self.supervisor.stop()

    def wait(self) -> None:
        """Until the model's files are closed."""
        if self.thread:
            self.thread.join()


def _tune(supervisor: Supervisor, size: int) -> None:
    """Each start costs seconds, so a machine that keeps getting busy is tried ever more seldom."""
    pause = IDLE_SECONDS
    while True:
        if not courtesy.must_give_way(size):
            if supervisor.run(partial(print, file=sys.stderr)) != GAVE_WAY:
                return
            pause *= 2
        if supervisor.stopped.wait(pause):
            return


def _largest_untuned(runner: "Runner") -> int:
    """The bytes of the largest network in use, or 0 if nothing is left to try for any."""
    from .trials import tunable, untried

    used = [network for network in tunable(runner) if network.is_loaded]
    if not any(untried(network) or network.half_copy.is_wanted for network in used):
        return 0
    return max(network.half_copy.size for network in used)


def _has_room(runner: "Runner", size: int) -> bool:
    """Trials need a second copy. On Windows a full card does not fail, but slows everything."""
    from ..runtime.devices import free_memory, release_memory

    if free_memory(runner.device) <= size:
        release_memory(runner.device)
    return free_memory(runner.device) > size
