"""Paths as Blender's users write them."""

from os import PathLike
from pathlib import Path

import bpy

from ..core import home
from ..core.library import RECORD


def absolute(path: str | PathLike[str]) -> Path:
    """`//` is the folder of the .blend file."""
    return home.absolute(bpy.path.abspath(str(path)))


def material_folder(path: Path) -> Path | None:
    """The folder of ours that `path` is, or is a file of. Any other is a texture set."""
    folder = path.parent if path.is_file() else path
    return folder if (folder / RECORD).exists() else None
