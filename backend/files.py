"""Writing a material folder. It appears whole or not at all, and never replaces another."""

import itertools
import json
import re
import shutil
import time
import unicodedata
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.torch import save
from torch import Tensor

from .fields import Field
from .library import LATENT, RECORD
from .protocol import BadInput, Failure

DRAFT, ABANDONED_SECONDS = ".partial-", 24 * 3600
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"compress_level": 1},
    ".jpg": {"quality": 95, "subsampling": 0},  # Subsampling would blur packed channels into each other.
    ".webp": {"lossless": True, "method": 1, "quality": 20},  # Lossy WebP always subsamples.
}


def slug(words: str, length: int = 40) -> str:
    """Safe in a file name on every system, once something is appended: alone it could be a name such as CON."""
    return (
        "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", words).lower()))[:length].strip("_") or "material"
    )


def to_image(values: Tensor, bits: int = 8) -> Image.Image:
    """From (1, C, H, W) in [0, 1]."""
    levels = (values[0].clamp(0, 1) * (2**bits - 1)).round_().permute(1, 2, 0).squeeze(2).numpy()
    return Image.fromarray(levels.astype(np.uint16 if bits == 16 else np.uint8, order="C"))


def to_images(
    field: Field, picks: Mapping[str, Callable[[Tensor], Tensor]], deep: set[str], on_block: Callable[[float], None]
) -> dict[str, Image.Image]:
    """An image for each of `picks`, in one pass over the field. Those named in `deep` get 16 bits."""
    images: dict[str, Image.Image] = {}
    for rows, columns, block in field.blocks(on_block):
        for name, pick in picks.items():
            piece = to_image(pick(block), 16 if name in deep else 8)
            if name not in images:
                images[name] = Image.new(piece.mode, field.size)
            images[name].paste(piece, (columns.start, rows.start))
    return images


def check_writable(parent: Path) -> None:
    """Find out before the work is done, and not after."""
    try:
        with _draft(parent):
            for draft in parent.glob(DRAFT + "[0-9a-f]" * 12):  # Left by a process that was killed.
                with suppress(OSError):
                    if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                        shutil.rmtree(draft)
    except OSError as error:
        raise BadInput(f"Cannot write to {parent} ({error.strerror}).", "Choose another output folder.") from error


def add_recipe(latent: Tensor, record: Mapping[str, Any], folder: Path) -> None:
    (folder / LATENT).write_bytes(save({"latent": latent.cpu().contiguous()}))
    record = {**record, "bytes": {kind: (folder / file).stat().st_size for kind, file in record["maps"].items()}}
    (folder / RECORD).write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_folder(
    parent: Path, name: str, images: Mapping[str, Image.Image], finish: Callable[[Path], None] = lambda folder: None
) -> Path:
    try:
        with _draft(parent) as draft:
            with ThreadPoolExecutor() as pool:  # Pillow compresses outside the interpreter lock.
                list(pool.map(lambda file: images[file].save(draft / file, **SAVE_OPTIONS[Path(file).suffix]), images))
            finish(draft)
            return _publish(draft, name)
    except OSError as error:
        problem = f"The material could not be written to {parent} ({error.strerror or error})."
        raise Failure(problem, "Free some space, or choose another output folder.") from error


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    draft = parent / (DRAFT + uuid.uuid4().hex[:12])
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, name: str) -> Path:
    names = (draft.with_name(name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    folder, deadline = next(names), time.monotonic() + 2
    while True:
        while folder.exists():
            folder = next(names)
        try:
            return draft.rename(folder)
        except OSError:  # Another process took the name just now, or a virus scanner holds one of the files.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
