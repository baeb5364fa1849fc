"""Keeps the add-on's engine from being changed while any process runs on it."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from . import disk
from .errors import Failure

LOCK = "engine.lock"  # In the data folder, since Windows could not remove a folder that held it.
GRACE_SECONDS = 5  # For a worker that has just been told to stop.
_held = ExitStack()


def use_engine() -> None:
    """For as long as this process lives, if its Python is the engine's."""

    def refuse() -> None:
        raise Failure("A Blender is changing the engine.", "Try again when it has finished.")

    prefix = Path(sys.prefix)
    if prefix.parts[-2:] == ("engine", "environment"):
        with suppress(OSError):  # An engine that is read-only cannot be changed either.
            _held.enter_context(disk.locked(prefix.parents[1] / LOCK, refuse, shared=True))


@contextmanager
def engine_unused(data_folder: Path) -> Iterator[None]:
    deadline = time.monotonic() + GRACE_SECONDS

    def while_used() -> None:
        if time.monotonic() > deadline:
            problem = "Another Blender or a script is using the engine."
            raise Failure(problem, "Close it, and try again.")

    with disk.locked(data_folder / LOCK, while_used):
        yield
