"""A texture set, or a table of maps, as a material folder. This needs no model."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import torch

from ..core import checks, home
from ..core.errors import BadInput
from ..core.library import COLOUR_MAPS, EXTRAS, MAPS, PREVIEW
from ..core.messages import Material
from ..core.names import slug
from ..core.operations import IMPORT
from ..core.progress import SAVE_COST, Meter, Progress
from ..core.request import Request, Tile
from ..core.text import quote
from ..imaging.colour import linear_to_srgb
from .materials import write_material
from .sources import Source, assemble, read_source
from .texture_sets import MapFile, TextureSet
from .writing import check_writable

CHANNELS = ("r", "g", "b", "a")
ENTRY_KEYS = ("file", "channel", "invert", "space", "factor")
MAX_FACTOR = 1e6
GREY = 0.8  # Blender's base colour, for a table that gives none.


def import_set(
    source: str | PathLike[str] | None = None,
    *,
    maps: Mapping[str, Any] | None = None,
    name: str | None = None,
    tile: Tile | None = None,
    out: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Material:
    """Write a new material folder from `source`, or from `maps`, as `docs/formats.md` has them."""
    if tile is not None:
        checks.choice("tile", tile, get_args(Tile))
    parent = home.absolute(out) if out else home.materials_folder()
    if source and maps is None:
        material = read_source(Path(source), tile)
    elif maps and not source:
        material = assemble("Material", _from_table(maps), tile, may_stretch=True)
    else:
        raise BadInput("An import takes a source or a table of maps.", "Give one of the two.")
    check_writable(parent)
    name = checks.text("name", name or material.name) or "Material"
    meter = Meter(progress, math.prod(material.maps.size) * SAVE_COST)
    folder, files = write_material(
        parent,
        slug(name, 54),
        material.maps,
        _recipe(name, material),
        meter,
        extras=material.extras,
        bits=material.bits,
    )
    return Material(folder, files, folder / PREVIEW, 0, "", 0, material.notes)


def _recipe(name: str, material: Source) -> dict[str, Any]:
    maps = material.maps
    request = Request(edit=IMPORT.name, source=name, size=maps.size, tile=maps.tile)
    model = {"name": "", "weights": {}, "precision": {}}
    return {"request": request.to_json(), "parent": {"name": name, "key": None}, "model": model}


def _from_table(table: Mapping[str, Any]) -> TextureSet:
    found = TextureSet({})
    for kind, entry in ({"basecolor": GREY} | dict(table)).items():
        checks.choice("map", kind, (*MAPS, *EXTRAS))
        if isinstance(entry, str | PathLike):
            found.maps[kind] = _map_file(kind, {"file": entry})
        elif isinstance(entry, Mapping):
            found.maps[kind] = _map_file(kind, entry)
        else:
            found.constants[kind] = _constant(kind, entry)
    if not found.maps:
        raise BadInput("None of the maps is a picture.", "Give at least one file.")
    return found


def _map_file(kind: str, entry: Mapping[str, Any]) -> MapFile:
    for key in entry:
        checks.choice(f"key of the {kind} map", key, ENTRY_KEYS)
    path = checks.path(f"{kind} map", entry.get("file"))
    channel = entry.get("channel")
    space = entry.get("space")
    factor = entry.get("factor")
    if channel is not None:
        if kind == "normal":
            raise BadInput("A normal map has three channels.", "Leave its channel out.")
        channel = CHANNELS.index(checks.choice("channel", channel, CHANNELS))
    if space is not None:
        checks.choice("space", space, ("srgb", "linear"))
    if factor is not None:
        factor = _numbers(kind, factor, MAX_FACTOR)
    is_neutral = factor is None or set(factor) == {1}
    return MapFile(
        path=home.absolute(path or ""),
        channel=channel,
        inverted=bool(entry.get("invert")),
        space=space,
        factor=None if is_neutral else factor,
    )


def _constant(kind: str, entry: object) -> tuple[float, ...]:
    values = _numbers(kind, entry, MAX_FACTOR if kind == "emission" else 1)
    if kind in COLOUR_MAPS:
        return tuple(linear_to_srgb(torch.tensor(values)).tolist())
    return values


def _numbers(kind: str, entry: object, limit: float) -> tuple[float, ...]:
    """One for each of the map's channels."""
    count = 3 if kind in (*COLOUR_MAPS, "normal") else 1
    values = entry if isinstance(entry, list | tuple) else [entry] * count
    if len(values) != count:
        raise BadInput(f"The {kind} cannot be {quote(entry)}.", f"Give 1 or {count} numbers.")
    return tuple(checks.number(kind, value, 0, limit) for value in values)
