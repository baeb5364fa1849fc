"""The mask of a repaint: white is made anew, black and transparent stay."""

import math
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageChops
from torch import Tensor

from .fields import Field, fitted
from .images import read_plain
from .maps import STACK, normalised
from .protocol import BadInput, Size, Tile

WORKING_SIDE = 1024
FEATHER = 1 / 64  # How far the edge fades outwards, as a share of the long side.


def read_mask(path: str, material: Size) -> Image.Image:
    """Stretched over the material, whatever its own size."""
    values = _strength(read_plain(path))
    for length in reversed(fitted(material, min(WORKING_SIDE, max(material)))):
        values = _strongest_rows(values, length).T
    mask = Image.fromarray(values)
    mask = mask.point(lambda value: value if value > 4 else 0)  # JPEG leaves specks in what was black.
    if not mask.getbbox():
        raise BadInput("The mask is all black or transparent.", "Paint white where the material should change.")
    return mask


def _strength(image: Image.Image) -> np.ndarray:
    """The brightest channel, so that a stroke of pure blue counts in full, and then as far as it is opaque."""
    strength = reduce(ImageChops.lighter, (image.getchannel(band) for band in image.getbands() if band != "A"))
    return np.asarray(ImageChops.multiply(strength, image.getchannel("A")) if image.has_transparency_data else strength)


def _strongest_rows(values: np.ndarray, count: int) -> np.ndarray:
    """Stretched to `count` rows by the maximum, since an average would turn a thin white line grey."""
    values, rows = np.ascontiguousarray(values), len(values)
    return np.stack([values[row * rows // count : math.ceil((row + 1) * rows / count)].max(0) for row in range(count)])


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
    mixed[:, STACK["normal"]] = normalised(mixed[:, STACK["normal"]] * 2 - 1) / 2 + 0.5
    return torch.where(mask > 1e-3, mixed, old)
