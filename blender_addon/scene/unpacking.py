"""A Blender material as a folder again, for the worker to edit or export."""

import json
import unicodedata
from pathlib import Path

import bpy
import numpy as np

from ..core import home
from ..core.errors import BadInput
from ..core.image_limits import MAX_IMAGE_BYTES
from ..core.library import MAPS, PROMPT_IMAGE, RECORD, Folder
from . import materials
from .paths import absolute


def source_folder(
    source: bpy.types.Material | str | Path, scratch: Path, with_prompt: bool = True
) -> Path:
    """The maps as they are now, paint included.

    The original folder serves if it is the same, for its latent.
    """
    if not isinstance(source, bpy.types.Material):
        return absolute(source)
    record = json.loads(materials.recipe(source).text)
    maps = materials.own_maps(source)
    if missing := [kind for kind in MAPS if kind not in maps]:
        raise BadInput(
            f"{source.name} no longer has its {missing[0]} map.", "Apply it again from the history."
        )
    name = "".join(filter(_is_plain, str(source.get(materials.FOLDER_NAME))))
    original = home.materials_folder() / name
    if all(map(materials.is_pristine, maps.values())) and _key(original) == str(
        source[materials.FOLDER_KEY]
    ):
        return original
    (folder := scratch / (name if 0 < len(name.encode()) < 256 else "material")).mkdir()
    record["maps"] = {kind: kind for kind in MAPS}
    (folder / RECORD).write_text(json.dumps(record))
    for kind, file in record["maps"].items():
        _write(maps[kind], folder / file)
    if with_prompt and (picture := materials.prompt_picture(source)):
        _write(picture, folder / PROMPT_IMAGE)
    return folder


def _is_plain(letter: str) -> bool:
    return letter.isalnum() or letter in "_-" or unicodedata.category(letter) in ("Mn", "Mc")


def _key(folder: Path) -> str | None:
    try:
        return Folder.read(folder).key
    except BadInput:
        return None


def _write(image: bpy.types.Image, file: Path) -> None:
    if (
        image.get(materials.MAP_KIND) == "height"
        and not materials.is_pristine(image)
        and len(image.pixels)
    ):
        # Blender would pack painted 16-bit pixels as OpenEXR, which the worker cannot read. This is
        # a 16-bit PGM.
        pixels = np.empty((image.size[1], image.size[0], image.channels), np.float32)
        image.pixels.foreach_get(pixels.ravel())
        levels = (pixels[::-1, :, 0].clip(0, 1) * 65535).round().astype(">u2")
        file.write_bytes(b"P5 %d %d 65535\n" % image.size[:] + levels.tobytes())
        return
    if image.is_dirty:
        image.pack()  # As saving a packed image does.
    unpacked = Path(bpy.path.abspath(image.filepath, library=image.library))
    if not image.packed_file and not (
        unpacked.is_file() and unpacked.stat().st_size <= MAX_IMAGE_BYTES
    ):
        raise BadInput(
            f"The file of the image {image.name} is missing, or is no picture.",
            "Use Find Missing Files.",
        )
    file.write_bytes(image.packed_file.data if image.packed_file else unpacked.read_bytes())
