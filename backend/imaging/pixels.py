"""Between tensors and pixels as files hold them."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.request import Tile
from .lazy import LazyImage


def to_image(values: Tensor) -> Image.Image:
    """From (1, C, H, W) in [0, 1]."""
    levels = values[0].clamp(0, 1).mul_(255).add_(0.5).numpy().astype(np.uint8)
    planes = [Image.fromarray(plane) for plane in levels]
    return planes[0] if len(planes) == 1 else Image.merge("RGBA"[: len(planes)], planes)


def white(pixels: np.ndarray) -> int:
    return 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max


def reduced_image(pictures: Iterable[np.ndarray], long_side: int, tile: Tile) -> LazyImage:
    """The channels of (H, W, C) pictures together, averaged down to no less than `long_side`."""
    planes = []
    for pixels in pictures:
        step = max(1, max(pixels.shape[:2]) // long_side)
        rows, columns = (side // step for side in pixels.shape[:2])
        whole_cells = pixels[: rows * step, : columns * step]
        sums = whole_cells.reshape(rows, step, -1).sum(1, np.float32)
        sums = sums.reshape(rows, columns, step, -1).sum(2)
        planes.append(sums / (step**2 * white(pixels)))
    values = torch.from_numpy(np.dstack(planes)).permute(2, 0, 1).contiguous()
    return LazyImage.of(values[None], tile)
