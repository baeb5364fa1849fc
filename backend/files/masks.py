"""Reading the mask of a repaint: white is made anew, black and transparent stay."""

import math
from functools import reduce

import numpy as np
from PIL import Image, ImageChops

from ..core.errors import BadInput
from ..core.request import Size
from ..imaging.lazy import fitted
from .pictures import read_plain

WORKING_SIDE = 1024


def read_mask(path: str, material: Size) -> Image.Image:
    """Stretched over the material, whatever its own size."""
    values = _strength(read_plain(path))
    for length in reversed(fitted(material, min(WORKING_SIDE, max(material)))):
        values = _strongest_rows(values, length).T
    mask = Image.fromarray(values)
    # JPEG leaves specks in what was black.
    mask = mask.point(lambda value: value if value > 4 else 0)
    if not mask.getbbox():
        raise BadInput(
            "The mask is all black or transparent.", "Paint white where the material should change."
        )
    return mask


def _strength(image: Image.Image) -> np.ndarray:
    """The brightest channel, so that a stroke of pure blue counts in full, and then as far as it is
    opaque.
    """
    strength = reduce(
        ImageChops.lighter, (image.getchannel(band) for band in image.getbands() if band != "A")
    )
    return np.asarray(
        ImageChops.multiply(strength, image.getchannel("A"))
        if image.has_transparency_data
        else strength
    )


def _strongest_rows(values: np.ndarray, count: int) -> np.ndarray:
    """Stretched to `count` rows by the maximum, since an average would turn a thin
    white line grey.
    """
    values, rows = np.ascontiguousarray(values), len(values)
    return np.stack(
        [
            values[row * rows // count : math.ceil((row + 1) * rows / count)].max(0)
            for row in range(count)
        ]
    )
