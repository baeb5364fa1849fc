"""A generated material as a folder again, for the worker to edit or export."""

import json
import shutil
from pathlib import Path

import bpy

from ..core.errors import BadInput
from ..core.image_limits import MAX_IMAGE_BYTES
from ..core.library import EXTRAS, MAPS, PROMPT_IMAGE, RECORD
from . import images, materials, origins


def source_folder(material: bpy.types.Material, scratch: Path, with_prompt: bool = True) -> Path:
    """The maps as they are now, paint included.

    The original folder serves if it is the same, for its latent.
    """
    record = json.loads(materials.recipe(material).text)
    maps = images.own_maps(material)
    if missing := [kind for kind in MAPS if kind not in maps]:
        problem = f"{material.name} no longer has its {missing[0]} map."
        raise BadInput(problem, "Apply it again from the History.")
    original = origins.folder_of(material)
    is_untouched = all(map(images.is_pristine, maps.values()))
    if original and is_untouched and original.key == material[images.FOLDER_KEY]:
        return original.path

    folder = scratch / origins.folder_name(material)
    folder.mkdir()
    record["maps"] = {kind: kind for kind in (*MAPS, *EXTRAS) if kind in maps}
    (folder / RECORD).write_text(json.dumps(record))
    for kind in record["maps"]:
        _write(maps[kind], folder / kind)
    picture = origins.find_reference(material) if with_prompt else None
    if isinstance(picture, Path):
        shutil.copyfile(picture, folder / PROMPT_IMAGE)
    elif picture:
        _write(picture, folder / PROMPT_IMAGE)
    return folder


def _write(image: bpy.types.Image, file: Path) -> None:
    if image.is_dirty:
        image.pack()  # As saving a packed image does. Deep pixels become OpenEXR.
    if image.packed_file:
        file.write_bytes(image.packed_file.data)
        return
    unpacked = Path(bpy.path.abspath(image.filepath, library=image.library))
    if not unpacked.is_file() or unpacked.stat().st_size > MAX_IMAGE_BYTES:
        problem = f"The file of the image {image.name} is missing, or is no picture."
        raise BadInput(problem, "Use Find Missing Files.")
    shutil.copyfile(unpacked, file)
