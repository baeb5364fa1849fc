"""Starting child processes that inherit nothing of Blender's own Python."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

DROPPED = ("PYTHON", "BLENDER_", "OCIO", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__", "LD_PRELOAD", "DYLD_INSERT_LIBRARIES")


def scrubbed(variables: Mapping[str, str], blender: Path | None) -> dict[str, str]:
    """Without Python's variables or paths into Blender. The user's own library paths stay: a driver may need them."""

    def foreign(entry: str) -> bool:
        return "steam-runtime" in entry or (blender is not None and Path(entry).is_relative_to(blender))

    clean = {}
    for name, value in variables.items():
        searched = name.endswith(("PATH", "_FILE", "_DIR", "_BUNDLE"))
        kept = [entry for entry in value.split(os.pathsep) if not (searched and foreign(entry))]
        if kept and not name.startswith(DROPPED):
            clean[name] = os.pathsep.join(kept)
    return clean


def spawn(command: Sequence[str | Path], variables: Mapping[str, str], **streams: Any) -> subprocess.Popen[bytes]:
    """No console window, and no Ctrl+C from Blender's terminal: the parent decides when a child stops."""
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    return subprocess.Popen(command, env=variables, creationflags=flags, start_new_session=True, **streams)
