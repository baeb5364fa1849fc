"""Variables for child processes, which must inherit nothing of Blender's own Python."""

import os
from collections.abc import Mapping
from pathlib import Path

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

    def foreign(entry: str) -> bool:
        return "steam-runtime" in entry or (
            blender is not None and Path(entry).is_relative_to(blender)
        )

    clean = {}
    for name, value in variables.items():
        searched = name.endswith(("PATH", "_FILE", "_DIR", "_BUNDLE"))
        kept = [entry for entry in value.split(os.pathsep) if not (searched and foreign(entry))]
        if kept and not name.startswith(DROPPED):
            clean[name] = os.pathsep.join(kept)
    return clean
