"""Paths as Blender's users write them."""

from os import PathLike
from pathlib import Path

import bpy

from ..core import home


def absolute(path: str | PathLike[str]) -> Path:
    """`//` is the folder of the .blend file."""
    return home.absolute(bpy.path.abspath(str(path)))
