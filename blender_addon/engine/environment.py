"""Where the private environment lives, and what state it is in."""

import json
import os
import sys
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core import home


class State(Enum):
    MISSING = "missing"
    UNFINISHED = "unfinished"
    # Complete, but for another version of the add-on, or on a Python that has gone.
    STALE = "stale"
    READY = "ready"


@dataclass(frozen=True)
class Bundle:
    """What `build_addon.py` put in the zip for set-up."""

    folder: Path

    @cached_property
    def facts(self) -> dict[str, Any]:
        return json.loads((self.folder / "bundle.json").read_bytes())

    def torch_pins(self, source: str) -> str:
        """The name of a file. A build that the latest release has dropped has one of its own."""
        own = f"torch-{source}.txt"
        return own if (self.folder / own).exists() else "torch.txt"


@dataclass(frozen=True)
class Environment:
    root: Path
    bundle: Bundle

    @property
    def venv(self) -> Path:
        return self.root / "environment"

    @property
    def own_python(self) -> Path:
        return self.venv / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")

    @property
    def python(self) -> Path:
        chosen = os.environ.get("STABLEMATERIALS_PYTHON")
        return home.absolute(chosen) if chosen else self.own_python

    @property
    def marker(self) -> Path:
        """Written last, after the self-test."""
        return self.root / "complete.json"

    @property
    def is_external(self) -> bool:
        return self.python != self.own_python

    def record(self) -> dict[str, Any]:
        try:
            return json.loads(self.marker.read_bytes())
        except (OSError, ValueError):
            return {}

    def device(self, chosen: str) -> str:
        """The CPU in place of an automatic choice that has failed its self-test."""
        has_failed = not self.is_external and self.record().get("fault")
        return "cpu" if chosen == "auto" and has_failed else chosen

    def has_python(self) -> bool:
        """Whether the interpreter, and the Python that it was built on, are still there."""
        try:
            lines = (self.venv / "pyvenv.cfg").read_text(encoding="utf-8").splitlines()
        except OSError:
            return False
        bases = [line.partition("=")[2].strip() for line in lines if line.startswith("home")]
        return self.own_python.exists() and any(Path(base).is_dir() for base in bases)

    def state(self) -> State:
        if self.is_external:
            return State.READY
        if not (record := self.record()):
            return State.UNFINISHED if self.root.exists() else State.MISSING
        if record.get("bundle") == self.bundle.facts["digest"] and self.has_python():
            return State.READY
        return State.STALE
