"""The mask of a repaint: white is made anew, black and transparent stay."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .fields import Field, fitted
from .images import read_image
from .maps import STACK
from .protocol import BadInput, Size, Tile

WORKING_SIDE = 1024
FEATHER = 1 / 64  # How far the edge fades outwards, as a share of the long side.


def read_mask(path: str, material: Size) -> Image.Image:
    """Stretched over the material, whatever its own size."""
    mask = read_image(path, background=(0, 0, 0)).convert("L")
    size = fitted(material, min(WORKING_SIDE, max(material)))
    # By the maximum, since an average would turn a thin white line grey.
    reduced = F.adaptive_max_pool2d(torch.from_numpy(np.array(mask, np.float32))[None], size[::-1])
    mask = Image.fromarray(reduced[0].byte().numpy())
    mask = mask.point(lambda value: value if value > 4 else 0)  # JPEG leaves specks in what was black.
    if not mask.getbbox():
        raise BadInput("The mask is all black or transparent.", "Paint white where the material should change.")
    return mask


def feathered(mask: Image.Image, tile: Tile) -> Field:
    """Grown and then blurred by the same amount, so that what was painted stays at full strength."""
    radius = max(1, round(max(mask.size) * FEATHER / 2))
    painted = Field.of(torch.from_numpy(np.array(mask))[None, None], tile, 255)
    values = painted.crop(range(-2 * radius, mask.height + 2 * radius), range(-2 * radius, mask.width + 2 * radius))
    for pool in (F.max_pool2d, F.avg_pool2d):
        values = pool(pool(values, (2 * radius + 1, 1), 1), (1, 2 * radius + 1), 1)
    return Field.of(values, tile)


def composite(old: Tensor, new: Tensor, mask: Tensor) -> Tensor:
    """Of stacked maps. Where the mask is 0, the old values come through exactly."""
    mixed = torch.lerp(old, new, mask.clamp(0, 1))
    mixed[:, STACK["normal"]] = F.normalize(mixed[:, STACK["normal"]] * 2 - 1) / 2 + 0.5
    return torch.where(mask > 1e-3, mixed, old)
