"""A material's maps, packed and named as game engines want them.

`docs/editing.md` has the table.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import get_args

import torch
from torch import Tensor

from ..core import home
from ..core.checks import choice
from ..core.errors import BadInput
from ..core.names import slug
from ..core.progress import Meter, Progress
from ..core.request import ImageFormat, Preset
from ..imaging.lazy import LazyImage
from ..imaging.maps import STACK, pick
from ..imaging.pixels import to_images
from . import writing
from .sources import ASSUMED_DEPTH, flip_green, read_source

log = logging.getLogger(__name__)
OCCLUSION = slice(9, 10)  # After the stacked maps.
DIRECTIONS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
# As shares of the long side.
HORIZON_DISTANCES = (1 / 512, 1 / 256, 1 / 128, 1 / 85, 1 / 64, 1 / 40)


def _unity_mask(maps: Tensor) -> Tensor:
    """Metallic, occlusion, no detail mask, smoothness."""
    metallic = maps[:, STACK["metallic"]]
    return torch.cat(
        [metallic, maps[:, OCCLUSION], torch.zeros_like(metallic), 1 - maps[:, STACK["roughness"]]],
        1,
    )


COLOUR = pick(STACK["basecolor"])
OPENGL = pick(STACK["normal"])
ORM = pick(OCCLUSION, STACK["roughness"], STACK["metallic"])


@dataclass(frozen=True)
class Packing:
    textures: dict[str, Callable[[Tensor], Tensor]]  # By file name, with {} for the material's.
    height: str
    reads_webp: bool


PACKINGS = {
    "gltf": Packing(
        {"{}_baseColor": COLOUR, "{}_normal": OPENGL, "{}_orm": ORM}, "{}_height", True
    ),
    "unreal": Packing(
        {"T_{}_BC": COLOUR, "T_{}_N": lambda maps: flip_green(OPENGL(maps)), "T_{}_ORM": ORM},
        "T_{}_H",
        False,
    ),
    "unity-urp": Packing(
        {"{}_BaseMap": COLOUR, "{}_Normal": OPENGL, "{}_MetallicOcclusion": _unity_mask},
        "{}_Height",
        False,
    ),
    "unity-hdrp": Packing(
        {"{}_BaseMap": COLOUR, "{}_Normal": OPENGL, "{}_MaskMap": _unity_mask}, "{}_Height", False
    ),
    "godot": Packing({"{}_albedo": COLOUR, "{}_normal": OPENGL, "{}_orm": ORM}, "{}_height", True),
}


def export(
    source: str | PathLike[str],
    preset: Preset = "gltf",
    format: ImageFormat = "png",
    out: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    on_note: Callable[[str], None] = log.warning,
) -> Path:
    """Write a new folder in `out`, by default the current one, and return it. This needs no model.

    `on_note` is told of whatever had to be derived or assumed.
    """
    packing = PACKINGS[choice("preset", preset, get_args(Preset))]
    if choice("format", format, get_args(ImageFormat)) == "webp" and not packing.reads_webp:
        raise BadInput(
            f"The engine of the preset {preset} does not import WebP.", "Choose png or jpeg."
        )
    material = read_source(Path(source))
    parent = home.absolute(out or ".")
    writing.check_writable(parent)
    for note in material.notes:
        on_note(note)
    name = slug(material.name, 54)
    maps = material.maps
    textures = {file.format(name): pack for file, pack in packing.textures.items()}
    height = packing.height.format(name)
    with_occlusion = maps.map(
        lambda *parts: torch.cat(parts, 1), occlusion(maps.map(pick(STACK["height"])))
    )
    meter = Meter(progress or (lambda stage, fraction: None), 2)
    images = to_images(
        with_occlusion,
        textures | {height: pick(STACK["height"])},
        {height},
        meter.part("Packing", 1),
    )
    meter.begin("Saving", 1)
    # Only PNG holds 16 bits, and JPEG has no alpha.
    kinds = {"I;16": "png", "RGBA": "png"}
    named = {
        f"{file}.{kinds.get(image.mode, format).replace('jpeg', 'jpg')}": image
        for file, image in images.items()
    }
    return writing.write_folder(parent, f"{name}_{preset}", named)


def occlusion(height: LazyImage) -> LazyImage:
    """The cosine-weighted share of the sky that is open: the mean, over directions, of cos² of the
    horizon's angle.
    """
    distances = sorted({max(1, round(share * max(height.size))) for share in HORIZON_DISTANCES})
    reach = distances[-1]
    depth = ASSUMED_DEPTH * max(height.size)

    def crop(rows: range, columns: range) -> Tensor:
        around = (
            height.crop(*(range(span.start - reach, span.stop + reach) for span in (rows, columns)))
            * depth
        )

        def ground(down: int, right: int) -> Tensor:
            return around.narrow(2, reach + down, len(rows)).narrow(3, reach + right, len(columns))

        sky = torch.zeros_like(ground(0, 0))
        for y, x in DIRECTIONS:
            steepest = torch.zeros_like(sky)
            for distance in distances:
                rise = ground(y * distance, x * distance) - ground(0, 0)
                torch.maximum(steepest, rise.div_(distance * math.hypot(y, x)), out=steepest)
            sky += steepest.square_().add_(1).reciprocal_()
        return sky / len(DIRECTIONS)

    return LazyImage(height.size, height.tile, crop)
