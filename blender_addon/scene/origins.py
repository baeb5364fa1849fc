"""Finds the folder that a material came from, and the reference picture in it.

A .blend file holds neither that picture nor a path, since it may be shared.
"""

import json
import unicodedata
from contextlib import suppress
from pathlib import Path

import bpy

from ..core import disk, home
from ..core.errors import BadInput
from ..core.library import PROMPT_IMAGE, Folder
from . import materials


def remember(folder: Folder) -> None:
    """Note on this machine where a folder with a reference picture lies."""
    places = _places()
    if folder.extra(PROMPT_IMAGE) and folder.path.parent not in places:
        kept = [str(place) for place in [*places[1:], folder.path.parent] if place.is_dir()]
        with suppress(OSError):
            disk.write_whole(_places_file(), json.dumps(kept))


def folder_name(material: bpy.types.Material) -> str:
    """It may come from a stranger, so it is kept from being a path."""
    name = "".join(filter(_is_plain, str(material.get(materials.FOLDER_NAME))))
    return name if 0 < len(name.encode()) < 256 else "material"


def folder_of(material: bpy.types.Material) -> Folder | None:
    for place in _places():
        with suppress(BadInput):
            folder = Folder.read(place / folder_name(material))
            if folder.recipe.text == material.get(materials.RECIPE):
                return folder
    return None


def find_reference(material: bpy.types.Material) -> Path | bpy.types.Image | None:
    """Version 0.2.0 packed a copy, which serves where the folder is gone."""
    return _in_folder(material) or materials.prompt_picture(material)


def missing_reference(material: bpy.types.Material) -> BadInput:
    problem = (
        f"The picture that {material.name} was made from is kept in its folder, "
        f"{folder_name(material)}, which has been deleted or is not on this machine."
    )
    return BadInput(problem, f"Put that folder in {home.materials_folder()}, or generate anew.")


@bpy.app.handlers.persistent
def drop_packed_references(*_: object) -> None:
    """Before saving. The copies that 0.2.0 packed go, unless one is the only copy."""
    for material in filter(materials.is_generated, bpy.data.materials):
        if not material.is_editable:
            continue
        # Opening an older file, Blender 5 copies custom properties to a second, hidden place.
        if bpy.app.version >= (5, 0) and (hidden := material.bl_system_properties_get()):
            hidden.pop(materials.PROMPT_IMAGE, None)
        if materials.PROMPT_IMAGE in material and _in_folder(material):
            del material[materials.PROMPT_IMAGE]


def _in_folder(material: bpy.types.Material) -> Path | None:
    folder = folder_of(material)
    return folder.extra(PROMPT_IMAGE) if folder else None


def _places_file() -> Path:
    return home.data_folder() / "places.json"


def _places() -> list[Path]:
    places = [home.materials_folder()]
    with suppress(OSError, ValueError, TypeError):
        places += map(Path, json.loads(_places_file().read_bytes()))
    return places


def _is_plain(letter: str) -> bool:
    return letter.isalnum() or letter in "_-" or unicodedata.category(letter) in ("Mn", "Mc")
