"""A material's maps, packed and named for a game engine."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from ..core import home
from ..core.adjustments import Adjustments
from ..core.checks import choice
from ..core.errors import BadInput
from ..core.library import COLOUR_MAPS
from ..core.names import slug
from ..core.progress import Meter, Progress
from ..core.request import ImageFormat, Preset
from ..imaging.adjusting import adjusted, adjusted_extras
from ..imaging.maps import STACK, pick
from ..imaging.relief import flip_green, occlusion_from
from . import writing
from .packings import PACKINGS, Holds
from .sources import Source, read_source
from .textures import Maps, Texture, usual_bits, write_textures

log = logging.getLogger(__name__)
SUFFIXES = {"png": ".png", "jpeg": ".jpg", "webp": ".webp"}
MADE_FROM = {"gloss": "roughness", "normal_dx": "normal"}


def export(
    source: str | PathLike[str],
    preset: Preset = "gltf",
    format: ImageFormat = "png",
    out: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    on_note: Callable[[str], None] = log.warning,
    adjustments: Mapping[str, Any] | None = None,
) -> Path:
    """Write a new folder in `out`, by default the current one, and return it. This needs no model.

    `on_note` is told of whatever had to be derived or assumed. `adjustments` are fields of
    `Adjustments`, which are baked into the maps.
    """
    packing = PACKINGS[choice("preset", preset, get_args(Preset))]
    if choice("format", format, get_args(ImageFormat)) == "webp" and not packing.reads_webp:
        problem = f"The engine of the preset {preset} does not import WebP."
        raise BadInput(problem, "Choose png or jpeg.")
    material = read_source(Path(source))
    if adjustments:
        material = _baked(material, Adjustments.from_json(adjustments))
    parent = home.absolute(out or ".")
    writing.check_writable(parent)
    for note in material.notes:
        on_note(note)

    extras = dict(material.extras)
    if "occlusion" not in extras:
        extras["occlusion"] = occlusion_from(material.maps.map(pick(STACK["height"])))
    name = slug(material.name, 54)
    textures: dict[str, Texture] = {}
    for file, holds in packing.textures.items():
        present = tuple(kind for kind in holds if _kind(kind) in (None, *STACK, *extras))
        if present:
            textures |= _textures(file.format(name), present, material, format, on_note)

    meter = Meter(progress)

    def finish(draft: Path) -> None:
        write_textures(draft, material.maps, extras, textures, meter.part("Packing", 1))
        meter.begin("Saving", 0)

    return writing.write_folder(parent, f"{name}_{preset}", {}, finish)


def _baked(material: Source, by: Adjustments) -> Source:
    bits = dict(material.bits)
    if by.emission > 1 and "emission" in material.extras:
        bits["emission"] = 32
    extras = adjusted_extras(material.extras, by)
    return replace(material, maps=adjusted(material.maps, by), extras=extras, bits=bits)


def _textures(
    stem: str, holds: Holds, material: Source, format: str, on_note: Callable[[str], None]
) -> dict[str, Texture]:
    """The file for the engine, and beside it an EXR where that cannot hold everything."""
    kinds = [kind for each in holds if (kind := _kind(each))]
    bits = max(material.bits.get(kind, usual_bits(kind)) for kind in kinds)
    pack = partial(_packed, holds)
    textures = {}
    if bits == 32:
        textures[f"{stem}.exr"] = Texture(pack, 32, is_colour=kinds[0] in COLOUR_MAPS)
        on_note(f"Only {stem}.exr holds the whole range and precision of the {kinds[0]} map.")
        bits = 16
    has_alpha = "opacity" in holds or len(holds) == 4  # JPEG has none.
    suffix = ".png" if kinds == ["height"] or has_alpha else SUFFIXES[format]
    if suffix != ".png" and bits > 8:
        on_note(f"{stem}{suffix} has 8 bits, where PNG would keep 16.")
        bits = 8
    return textures | {stem + suffix: Texture(pack, bits)}


def _kind(channel: str | None) -> str | None:
    return channel and MADE_FROM.get(channel, channel)


def _packed(holds: Holds, maps: Maps) -> Tensor:
    def channel(kind: str | None) -> Tensor:
        if kind is None:
            return torch.zeros_like(maps["roughness"])
        if kind == "gloss":
            return 1 - maps["roughness"]
        return flip_green(maps["normal"]) if kind == "normal_dx" else maps[kind]

    return torch.cat([channel(kind) for kind in holds], 1)
