"""Icons of material folders. Blender decodes each in the background when it is first drawn."""

from pathlib import Path
from typing import Any

import bpy.utils.previews

from ..core.library import PREVIEW, extra

_collections: list[Any] = []


def icon(folder: Path) -> int:
    icons = _collections[0]
    key = str(folder)
    if key not in icons:
        icons.load(key, str(extra(folder, PREVIEW) or ""), "IMAGE")
    return icons[key].icon_id


def forget(folder: Path) -> None:
    """Another material may get its name."""
    if str(folder) in _collections[0]:
        del _collections[0][str(folder)]


def register() -> None:
    _collections.append(bpy.utils.previews.new())


def unregister() -> None:
    bpy.utils.previews.remove(_collections.pop())
