"""Folders of texture sets and of plain textures, as samples."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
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


def key(name: object) -> str:
    return hashlib.sha256(str(name).encode(errors="surrogateescape")).hexdigest()[:20]


def reduced(field: LazyImage, side: int) -> torch.Tensor:
    """The whole tile, with `side` pixels on its short side."""
    if max(field.size) > MAX_ASPECT * min(field.size):
        raise BadInput(f"Its sides are not within {MAX_ASPECT} to 1.", "Crop it.")
    width, height = (round(length * side / min(field.size) / 64) * 64 for length in field.size)
    return field.resized((width, height)).whole()[0]


def material_sample(name: str, caption: str, source: Source, side: int, details: int) -> Sample:
    """With close-ups along its diagonal, if it is at least twice as large as the
    model's own size.
    """
    channels = source.maps.map(to_channels)
    width, height = source.maps.size
    tensors = {"tile": to_bytes(reduced(channels, side))}
    if details and min(width, height) >= 2 * side:
        corners = [
            (index * height // details, index * width // details) for index in range(details)
        ]
        crops = [
            channels.crop(range(top, top + side), range(left, left + side)) for top, left in corners
        ]
        tensors["details"] = to_bytes(torch.cat(crops))
    return Sample(
        name,
        caption,
        tensors,
        tuple(note for note in source.notes if " map, so it is " in note),
    )


def pictures_by_folder(root: Path) -> dict[Path, list[Path]]:
    """Links are followed, but no folder is entered twice."""
    found = {}
    seen = {root.resolve()}
    for place, folders, names in os.walk(root, followlinks=True):
        unseen = {
            Path(place, name).resolve(): name
            for name in sorted(folders, reverse=True)
            if name[0] != "."
        }
        folders[:] = sorted(name for target, name in unseen.items() if target not in seen)
        seen |= set(unseen)
        if pictures := [
            name
            for name in sorted(names)
            if Path(name).suffix.lower() in SUFFIXES and name[0] != "."
        ]:
            found[Path(place)] = [Path(place, name) for name in pictures]
    return found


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
    words = re.findall(r"[^\W\d_]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return " ".join(
        word for word in map(str.lower, words) if f".{word}" not in SUFFIXES and word not in FILLERS
    )


def written_caption(file: Path) -> str:
    try:
        return " ".join(file.read_text(encoding="utf-8-sig").split()) if file.is_file() else ""
    except (OSError, UnicodeError) as error:
        raise BadInput(
            f"{file} cannot be read as UTF-8 text.", "Save it again as UTF-8."
        ) from error


def material_entries(root: Path, side: int, details: int) -> Iterator[Entry]:
    def read(folder: Path) -> Sample:
        source = read_source(folder)
        if not source.bits.keys() & {"normal", "height"}:
            raise BadInput(
                f"No normal or height map was found in {folder}.",
                "Name them like Bricks_Normal.png.",
            )
        # As in Oak/4K.
        named = next((each for each in (folder, *folder.parents) if words_in(each.name)), folder)
        written = written_caption(folder / CAPTION) or written_caption(named / CAPTION)
        prompt = source.folder.recipe.request.text if source.folder else ""
        return material_sample(
            named.name, written or prompt or words_in(named.name), source, side, details
        )

    folders = pictures_by_folder(root)
    # Their own pictures may be overviews.
    parents = {parent for folder in folders for parent in folder.parents}
    return (
        (key(each), partial(read, each))
        for each in folders
        if each not in parents or own_maps(each)
    )


def texture_entries(root: Path, side: int) -> Iterator[Entry]:
    """Of a texture set among them, only the base colour is taken."""

    def read(file: Path) -> Sample:
        colour = LazyImage.of(
            torch.from_numpy(np.array(read_image(file))).permute(2, 0, 1)[None], "xy", 255
        )
        caption = written_caption(file.with_suffix(".txt")) or words_in(file.stem)
        return Sample(file.stem, caption, {"tile": to_bytes(reduced(colour, side) * 2 - 1)})

    for folder, files in pictures_by_folder(root).items():
        others = data_maps(folder)
        yield from ((key(file), partial(read, file)) for file in files if file not in others)
