"""Reading the mask of a repaint: white is made anew, black and transparent stay."""

from functools import reduce

import numpy as np
from PIL import Image, ImageChops

from ..core.errors import BadInput
from ..core.request import Size
from ..imaging.masks import stretched
from .pictures import read_plain

SPECKS = 4  # JPEG leaves up to this level in what was black.


def read_mask(path: str, material: Size) -> Image.Image:
    """Stretched over the material, whatever its own size."""
    strength = np.asarray(_strength(read_plain(path)))
    mask = Image.fromarray(stretched(strength, material))
    mask = mask.point(lambda value: value if value > SPECKS else 0)
    if not mask.getbbox():
        remedy = "Paint white where the material should change."
        raise BadInput("The mask is all black or transparent.", remedy)
    return mask


def _strength(image: Image.Image) -> Image.Image:
    """The brightest channel, so that a stroke of pure blue counts in full, times its opacity."""
    colours = (image.getchannel(band) for band in image.getbands() if band != "A")
    brightest = reduce(ImageChops.lighter, colours)
    if image.has_transparency_data:
        return ImageChops.multiply(brightest, image.getchannel("A"))
    return brightest
