"""Folders of texture sets and of plain textures, as samples."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from stablematerials.core.checks import MAX_ASPECT
from stablematerials.core.errors import BadInput
from stablematerials.core.library import MAP_SUFFIXES as SUFFIXES
from stablematerials.files.pictures import read_image
from stablematerials.files.sources import Source, read_source
from stablematerials.files.texture_sets import find_set
from stablematerials.imaging.lazy import LazyImage
from stablematerials.imaging.maps import to_channels

from .augment import to_bytes
from .store import Entry, Sample

CAPTION = "caption.txt"
# Words in names that describe no material.
FILLERS = ("textures", "maps", "basecolor", "color", "albedo", "diff")


@dataclass(frozen=True)
class Sizing:
    side: int  # The short side of a stored tile.
    details: int = 0  # How many crops are kept at full resolution.
    enlarges: bool = True  # Or else a smaller set keeps its own size.


def key(name: object) -> str:
    return hashlib.sha256(str(name).encode(errors="surrogateescape")).hexdigest()[:20]


def reduced(image: LazyImage, side: int) -> torch.Tensor:
    """The whole tile, with `side` pixels on its short side."""
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise BadInput(f"Its sides are not within {MAX_ASPECT} to 1.", "Crop it.")
    width, height = (round(length * side / min(image.size) / 64) * 64 for length in image.size)
    return image.resized((width, height)).whole()[0]


def material_sample(name: str, caption: str, source: Source, sizing: Sizing) -> Sample:
    """With close-ups along its diagonal, if it has at least twice the model's own size."""
    channels = source.maps.map(to_channels)
    width, height = source.maps.size
    side = sizing.side if sizing.enlarges else max(64, min(sizing.side, width, height))
    details = sizing.details
    tensors = {"tile": to_bytes(reduced(channels, side))}
    if details and min(width, height) >= 2 * side:
        crops = []
        for index in range(details):
            top = index * height // details
            left = index * width // details
            crops.append(channels.crop(range(top, top + side), range(left, left + side)))
        tensors["details"] = to_bytes(torch.cat(crops))
    filled_in = tuple(note for note in source.notes if " map, so it is " in note)
    return Sample(name, caption, tensors, filled_in)


def pictures_by_folder(root: Path) -> dict[Path, list[Path]]:
    """Links are followed, but no folder is entered twice."""
    found = {}
    seen = {root.resolve()}
    for place, folders, names in os.walk(root, followlinks=True):
        unseen = []
        for folder in _visible(place, folders):
            if folder.resolve() not in seen:
                seen.add(folder.resolve())
                unseen.append(folder.name)
        folders[:] = unseen
        pictures = [file for file in _visible(place, names) if file.suffix.lower() in SUFFIXES]
        if pictures:
            found[Path(place)] = pictures
    return found


def _visible(place: str, names: list[str]) -> list[Path]:
    return [Path(place, name) for name in sorted(names) if not name.startswith(".")]


def own_maps(folder: Path) -> dict[str, Path]:
    with suppress(BadInput):
        return {kind: file.path for kind, file in find_set(folder, depth=0).maps.items()}
    return {}


def data_maps(folder: Path) -> list[Path]:
    """The pictures of a texture set there, but for its base colour."""
    with suppress(BadInput):
        found = find_set(folder, depth=0)
        return [file for file in found.members if file != found.maps["basecolor"].path]
    return []


def words_in(name: str) -> str:
    """Those of "RedBricks012_2K-JPG" are "red bricks"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[^\W\d_]{2,}", spaced)
    return " ".join(word for word in words if f".{word}" not in SUFFIXES and word not in FILLERS)


def written_caption(file: Path) -> str:
    try:
        return " ".join(file.read_text(encoding="utf-8-sig").split()) if file.is_file() else ""
    except (OSError, UnicodeError) as error:
        problem = f"{file} cannot be read as UTF-8 text."
        raise BadInput(problem, "Save it again as UTF-8.") from error


def listed_captions(folder: Path) -> dict[str, str]:
    """By the name of a set in it. A library may keep an `index.json` of its own, for other ends."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        entries = json.loads((folder / "index.json").read_bytes())
        return {entry["id"]: str(entry["caption"]) for entry in entries}
    return {}


def read_set(folder: Path, sizing: Sizing) -> Sample:
    source = read_source(folder)
    if not source.bits.keys() & {"normal", "height"}:
        problem = f"No normal or height map was found in {folder}."
        raise BadInput(problem, "Name them like Bricks_Normal.png.")
    # As in Oak/4K.
    named = next((each for each in (folder, *folder.parents) if words_in(each.name)), folder)
    caption = (
        written_caption(folder / CAPTION)
        or written_caption(named / CAPTION)
        or listed_captions(named.parent).get(named.name)
        or (source.folder and source.folder.recipe.request.text)
        or words_in(named.name)
    )
    return material_sample(named.name, caption, source, sizing)


def material_entries(root: Path, sizing: Sizing) -> Iterator[Entry]:
    folders = pictures_by_folder(root)
    parents = {parent for folder in folders for parent in folder.parents}
    for folder in folders:
        if folder not in parents or own_maps(folder):  # A parent's pictures may be overviews.
            yield key(folder), partial(read_set, folder, sizing)


def texture_entries(root: Path, side: int) -> Iterator[Entry]:
    """Of a texture set among them, only the base colour is taken."""

    def read(file: Path) -> Sample:
        pixels = torch.from_numpy(np.array(read_image(file))).permute(2, 0, 1)
        colour = LazyImage.of(pixels[None], "xy", 255)
        caption = written_caption(file.with_suffix(".txt")) or words_in(file.stem)
        return Sample(file.stem, caption, {"tile": to_bytes(reduced(colour, side) * 2 - 1)})

    for folder, files in pictures_by_folder(root).items():
        others = data_maps(folder)
        yield from ((key(file), partial(read, file)) for file in files if file not in others)
