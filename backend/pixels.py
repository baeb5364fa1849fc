"""From tensors to image files."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from .fields import Field

SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"format": "PNG", "compress_level": 1},
    ".jpg": {
        "format": "JPEG",
        "quality": 95,
        "subsampling": 0,
    },  # Subsampling would blur packed channels into each other.
    ".webp": {"format": "WEBP", "lossless": True, "method": 1, "quality": 20},  # Lossy WebP always subsamples.
}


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


def save_images(images: Mapping[str, Image.Image], folder: Path) -> None:
    def save(file: str) -> None:
        # In memory first: writing JPEG to a file, Pillow overlooks a disk that fills during the last block.
        images[file].save(encoded := BytesIO(), **SAVE_OPTIONS[Path(file).suffix])
        (folder / file).write_bytes(encoded.getbuffer())

    with ThreadPoolExecutor() as pool:  # Pillow compresses outside the interpreter lock.
        list(pool.map(save, images))
