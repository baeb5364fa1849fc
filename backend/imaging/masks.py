"""The mask of a repaint: white is made anew, and black stays exactly as it was."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..core.request import Size, Tile
from .lazy import LazyImage, fitted
from .maps import STACK, normalised

FEATHER = 1 / 128  # How far the edge fades inwards at most, as a share of the long side.
WORKING_SIDE = 1024
HEIGHT_LEVELS = 2**16


def stretched(values: np.ndarray, size: Size) -> np.ndarray:
    """(H, W) at another size. It shrinks by the maximum, so that a thin white line stays white."""
    for length in reversed(size):
        values = _stretched_rows(np.ascontiguousarray(values), length).T
    return values


def mask_from_height(height: LazyImage, amount: float, lowest: bool) -> Image.Image | None:
    """That share of the area, as nearly as its levels allow. None if the height is flat."""

    def ranked(values: Tensor) -> Tensor:
        levels = (values.clamp(0, 1) * (HEIGHT_LEVELS - 1)).round()
        return levels if lowest else HEIGHT_LEVELS - 1 - levels

    ranks = height.map(ranked)
    counts = torch.zeros(HEIGHT_LEVELS, dtype=torch.long)
    for _, _, block in ranks.blocks():
        counts += block.flatten().long().bincount(minlength=HEIGHT_LEVELS)
    present = counts.nonzero()[:, 0]
    if len(present) == 1:
        return None
    if amount < 1:
        present = present[:-1]  # Something must stay.
    shares = counts.cumsum(0)[present] / math.prod(height.size)
    limit = present[(shares - amount).abs().argmin()]
    white = ranks.map(lambda values: (values <= limit) * 255.0).whole(torch.uint8)
    return Image.fromarray(white[0, 0].numpy())


def feathered(mask: Image.Image, tile: Tile) -> LazyImage:
    """With its edges faded inwards. However thin a part is, its middle keeps its strength."""
    values = np.array(mask)
    size = fitted(mask.size, min(WORKING_SIDE, max(mask.size)))
    covered = torch.from_numpy(stretched(values, size) > 0)[None, None]
    fade = LazyImage.of(_fade(LazyImage.of(covered, tile)), tile).resized(mask.size)
    painted = LazyImage.of(torch.from_numpy(values)[None, None], tile, 255)
    return painted.map(lambda strength, share: strength * share.clamp(0, 1), fade)


def composite(old: Tensor, new: Tensor, mask: Tensor) -> Tensor:
    """Of stacked maps. Where the mask is 0, the old values come through exactly."""
    mixed = torch.lerp(old, new.to(old), mask)
    mixed[:, STACK["normal"]] = normalised(mixed[:, STACK["normal"]] * 2 - 1) / 2 + 0.5
    return torch.where(mask > 0, mixed, old)


def _fade(covered: LazyImage) -> Tensor:
    """From 0 at the edge of what is covered to 1, at half the depth that it has nearby."""
    width, height = covered.size
    steps = 2 * max(2, round(max(covered.size) * FEATHER))
    margin = 3 * steps
    inside = covered.crop(range(-margin, height + margin), range(-margin, width + margin))
    depth = torch.zeros_like(inside)
    for _ in range(steps):
        depth += inside
        inside = -_over_square(F.max_pool2d, -inside, 1)
    deepest = _over_square(F.max_pool2d, depth, steps)
    deepest = _over_square(F.avg_pool2d, deepest, steps // 2)  # Or the fade would have steps.
    fade = ((2 * depth - 1) / deepest.clamp(min=1)).clamp(0, 1)
    # Carried on past the edge, so that enlarging it does not weaken a thin line.
    fade = torch.where(depth > 0, fade, _over_square(F.max_pool2d, fade, 2))
    return fade[..., margin:-margin, margin:-margin]


def _over_square(pool: Callable[..., Tensor], values: Tensor, radius: int) -> Tensor:
    side = 2 * radius + 1
    values = pool(values, (side, 1), 1, (radius, 0))
    return pool(values, (1, side), 1, (0, radius))


def _stretched_rows(values: np.ndarray, count: int) -> np.ndarray:
    rows = len(values)
    if count >= rows:
        return values[((np.arange(count) + 0.5) * rows / count).astype(int)]
    return np.maximum.reduceat(values, np.arange(count) * rows // count)
