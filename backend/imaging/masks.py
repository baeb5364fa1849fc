"""The mask of a repaint: white is made anew, black and transparent stay."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..core.request import Tile
from .lazy import LazyImage
from .maps import STACK, normalised

FEATHER = 1 / 64  # How far the edge fades outwards, as a share of the long side.


def feathered(mask: Image.Image, tile: Tile) -> LazyImage:
    """Grown and then blurred by the same amount, so that what was painted stays at full
    strength.
    """
    radius = max(1, round(max(mask.size) * FEATHER / 2))
    painted = LazyImage.of(torch.from_numpy(np.array(mask))[None, None], tile, 255)
    values = painted.crop(
        range(-2 * radius, mask.height + 2 * radius), range(-2 * radius, mask.width + 2 * radius)
    )
    for pool in (F.max_pool2d, F.avg_pool2d):
        values = pool(pool(values, (2 * radius + 1, 1), 1), (1, 2 * radius + 1), 1)
    return LazyImage.of(values, tile)


def composite(old: Tensor, new: Tensor, mask: Tensor) -> Tensor:
    """Of stacked maps. Where the mask is 0, the old values come through exactly."""
    mixed = torch.lerp(old, new, mask.clamp(0, 1))
    mixed[:, STACK["normal"]] = normalised(mixed[:, STACK["normal"]] * 2 - 1) / 2 + 0.5
    return torch.where(mask > 1e-3, mixed, old)
