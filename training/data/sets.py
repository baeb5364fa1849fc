"""Folders of texture sets and of plain textures, as samples."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from stablematerials.fields import Field
from stablematerials.images import read_image
from stablematerials.library import RECORD
from stablematerials.maps import to_channels
from stablematerials.protocol import MAX_ASPECT, BadInput
from stablematerials.sources import SUFFIXES, find_maps, read_source

from .augment import to_bytes
from .store import Entry, Sample

CAPTION = "caption.txt"


def key(name: object) -> str:
    return hashlib.sha256(str(name).encode(errors="surrogateescape")).hexdigest()[:20]


def reduced(field: Field, side: int) -> torch.Tensor:
    """The whole tile, with `side` pixels on its short side."""
    if max(field.size) > MAX_ASPECT * min(field.size):
        raise BadInput(f"Its sides are not within {MAX_ASPECT} to 1.", "Crop it.")
    width, height = (round(length * side / min(field.size) / 64) * 64 for length in field.size)
    return field.resized((width, height)).whole()[0]


def material_sample(name: str, caption: str, maps: Field, side: int, details: int) -> Sample:
    """With close-ups along its diagonal, if it is at least twice as large as the model's own size."""
    channels, (width, height) = maps.map(to_channels), maps.size
    tensors = {"tile": to_bytes(reduced(channels, side))}
    if details and min(maps.size) >= 2 * side:
        corners = [(index * height // details, index * width // details) for index in range(details)]
        crops = [channels.crop(range(top, top + side), range(left, left + side)) for top, left in corners]
        tensors["details"] = to_bytes(torch.cat(crops))
    return Sample(name, caption, tensors)


def _is_picture(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES and not file.name.startswith(".")


def set_folders(folder: Path) -> Iterator[Path]:
    """Each folder that holds pictures and has no such folder below it, apart from Poly Haven's `textures`."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    own = (folder / RECORD).exists()
    below = [found for entry in entries if entry.is_dir() and not own for found in set_folders(entry)]
    if below and below != [folder / "textures"] and not _has_maps(folder):
        yield from below
    elif below or any(map(_is_picture, entries)):
        yield folder
        yield from (each for each in below if each != folder / "textures")


def _has_maps(folder: Path) -> bool:
    try:
        return any(file.parent == folder for file in find_maps(folder).values())
    except BadInput:
        return False


def caption_of(file: Path, name: str) -> str:
    """The file's text, or else the words in the name: "RedBricks012_2K-JPG" is "red bricks"."""
    if not file.is_file():
        words = re.findall(r"[^\W\d_]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        return " ".join(word for word in map(str.lower, words) if f".{word}" not in SUFFIXES)
    try:
        return " ".join(file.read_text(encoding="utf-8-sig").split())
    except (OSError, UnicodeError) as error:
        raise BadInput(f"{file} cannot be read as UTF-8 text.", "Save it again as UTF-8.") from error


def material_entries(root: Path, side: int, details: int) -> Iterator[Entry]:
    def read(folder: Path) -> Sample:
        source = read_source(folder)
        prompt = source.folder.recipe.request.text if source.folder and not (folder / CAPTION).exists() else ""
        return material_sample(
            folder.name, prompt or caption_of(folder / CAPTION, folder.name), source.maps, side, details
        )

    return ((key(folder), partial(read, folder)) for folder in set_folders(root))


def texture_entries(root: Path, side: int) -> Iterator[Entry]:
    def read(file: Path) -> Sample:
        colour = Field.of(torch.from_numpy(np.array(read_image(file))).permute(2, 0, 1)[None], "xy", 255)
        caption = caption_of(file.with_suffix(".txt"), file.stem)
        return Sample(file.stem, caption, {"tile": to_bytes(reduced(colour, side) * 2 - 1)})

    files = sorted(file for file in root.rglob("*") if _is_picture(file) and file.is_file())
    return ((key(file), partial(read, file)) for file in files)
