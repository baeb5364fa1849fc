"""From tensors to Pillow's images."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.request import Tile
from .lazy import LazyImage


def to_image(values: Tensor, bits: int = 8) -> Image.Image:
    """From (1, C, H, W) in [0, 1]."""
    levels = (
        values[0]
        .clamp(0, 1)
        .mul_(2**bits - 1)
        .add_(0.5)
        .numpy()
        .astype(np.uint16 if bits == 16 else np.uint8)
    )
    planes = [Image.fromarray(plane) for plane in levels]
    return planes[0] if len(planes) == 1 else Image.merge("RGBA"[: len(planes)], planes)


def to_images(
    field: LazyImage,
    picks: Mapping[str, Callable[[Tensor], Tensor]],
    deep: set[str],
    on_block: Callable[[float], None],
) -> dict[str, Image.Image]:
    """An image for each of `picks`, in one pass over the field.

    Those named in `deep` get 16 bits.
    """
    images: dict[str, Image.Image] = {}
    for rows, columns, block in field.blocks(on_block):
        for name, pick in picks.items():
            piece = to_image(pick(block), 16 if name in deep else 8)
            if name not in images:
                images[name] = Image.new(piece.mode, field.size)
            images[name].paste(piece, (columns.start, rows.start))
    return images


def reduced_field(images: Iterable[Image.Image], long_side: int, tile: Tile) -> LazyImage:
    """The images' channels together, averaged down to no less than `long_side`."""
    planes = []
    for image in images:
        plain, top = (image.convert("I"), 65535) if image.mode == "I;16" else (image, 255)
        planes.append(
            np.asarray(plain.reduce(max(1, max(image.size) // long_side)), np.float32) / top
        )
    return LazyImage.of(
        torch.from_numpy(np.dstack(planes)).permute(2, 0, 1).contiguous()[None], tile
    )
