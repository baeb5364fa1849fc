"""Image files: whatever was saved, the model gets it upright in 8-bit sRGB."""

import math
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from ..core import home
from ..core.errors import BadInput
from ..core.image_limits import MAX_IMAGE_PIXELS, check_image_bytes, check_image_size
from ..imaging.colour import (
    deep_values,
    in_mode,
    is_deep,
    profile_transform,
    srgb_bytes,
    strips,
    to_srgb,
)
from . import radiance

# Named, because Pillow would otherwise hand a PostScript file to Ghostscript.
FORMATS = (
    "PNG",
    "JPEG",
    "WEBP",
    "AVIF",
    "TIFF",
    "BMP",
    "GIF",
    "JPEG2000",
    "PSD",
    "DDS",
    "PPM",
    "TGA",
)
REMEDY = "Save it as PNG or JPEG and try again."
BLENDER_REMEDY = "Save it as PNG, or use it from the Blender add-on."
# What people are likely to try, by how the file begins.
UNREADABLE = {
    rb"v/1\x01": ("OpenEXR", BLENDER_REMEDY),
    rb"II\*\0|MM\0\*": (
        "a damaged TIFF, or one with channels such as floating-point colour",
        BLENDER_REMEDY,
    ),
    rb"....ftyp(hei|hev|mif1)": ("HEIC", REMEDY),
    rb"\xff\x0a|....JXL ": ("JPEG XL", REMEDY),
    rb"8BPS": ("a damaged Photoshop file, or one with more than 8 bits", REMEDY),
}
# Pillow's readers do not agree on what to raise.
DAMAGE = (
    OSError,
    ValueError,
    SyntaxError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    OverflowError,
    struct.error,
)


def read_image(path: str | Path, enough: int | None = None) -> Image.Image:
    """RGB. Transparency shows the picture's average, which adds no colour of its own.

    A JPEG may be decoded at a fraction of its size that leaves `enough` pixels on the short side.
    """
    image = read_plain(path, enough)
    if not image.has_transparency_data:
        return in_mode(image, "RGB")
    image = in_mode(image, "RGBA")
    alpha = image.getchannel("A")
    # Where nothing at all would show, the channel is an unused one.
    if alpha.getextrema() in ((255, 255), (0, 0)):
        return image.convert("RGB")
    flat = Image.new("RGB", image.size, tuple(map(round, ImageStat.Stat(image, alpha).mean[:3])))
    flat.paste(image, mask=alpha)
    return flat


def read_plain(path: str | Path, enough: int | None = None) -> Image.Image:
    """Upright 8-bit sRGB, in the mode L, LA, RGB or RGBA."""
    with _opened(path, enough) as image:
        return to_srgb(image)


def read_data(path: str | Path, channels: slice) -> np.ndarray:
    """A map's values as stored, with no colour management: (H, W, C) bytes, or floats from 0 to 1
    where it has more.

    Grey counts as one channel.
    """
    with _opened(path) as image:
        if is_deep(image):
            values = np.empty((image.height, image.width, 1), np.float32)
            for rows in strips(image):
                values[rows.start : rows.stop, :, 0] = deep_values(image, rows)
            return values[..., channels]
        image = in_mode(image, "L" if image.mode in ("1", "L", "LA") else "RGB")
        wanted = image.getbands()[channels]
        return np.atleast_3d(np.array(image.getchannel(wanted[0]) if len(wanted) == 1 else image))[
            ..., : len(wanted)
        ]


def centre_square(image: Image.Image, side: int) -> Image.Image:
    """CLIP's view, rounded as transformers rounds it: the short side resized to `side`, and the
    middle cut out.
    """
    width, height = (int(side * length / min(image.size)) for length in image.size)
    left = (width - side) // 2
    top = (height - side) // 2
    x = image.width / width
    y = image.height / height
    # Only the square is resampled, or a long thin strip would grow to gigabytes.
    box = (
        left * x,
        top * y,
        min((left + side) * x, image.width),
        min((top + side) * y, image.height),
    )
    return image.resize((side, side), Image.Resampling.BICUBIC, box)


@contextmanager
def _opened(path: str | Path, enough: int | None = None) -> Iterator[Image.Image]:
    file = home.absolute(path)
    if not os.path.isfile(file):  # noqa: PTH113 (pathlib's raises on a long name)
        raise BadInput(f"There is no image file at {file}.", "Check the path.")
    try:
        check_image_bytes(file, file.stat().st_size)
        with warnings.catch_warnings(action="ignore"), file.open("rb") as stream:
            yield _decoded(file, stream, enough)
    except BadInput:
        raise
    except Image.DecompressionBombError as error:
        problem = f"The image {file} has over {MAX_IMAGE_PIXELS:,} pixels."
        raise BadInput(problem, "Scale it down and try again.") from error
    except PermissionError as error:
        raise BadInput(f"The image {file} may not be read.", "Check its permissions.") from error
    except DAMAGE as error:
        raise BadInput(f"The image {file} is damaged ({str(error)[:200]}).", REMEDY) from error


def _decoded(file: Path, stream: IO[bytes], enough: int | None) -> Image.Image:
    start = stream.read(16)
    stream.seek(0)
    if start.startswith(radiance.SIGNATURES):
        return _decoded_radiance(file, stream)
    try:
        image = Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError as error:
        for signature, (name, remedy) in UNREADABLE.items():
            if re.match(signature, start, re.DOTALL):
                raise BadInput(
                    f"The image {file} is {name}, which cannot be read.", remedy
                ) from error
        raise BadInput(
            f"The file {file} is not an image in a format that can be read.", REMEDY
        ) from error
    check_image_size(file, *image.size)
    # Only by a step that divides both sides, and only in sRGB, so that nothing shifts in place or
    # in colour.
    if enough and not profile_transform(image):
        step = max(1, min(math.gcd(*image.size, 8), min(image.size) // enough))
        image.draft(None, (image.width // step, image.height // step))
    image.load()
    with suppress(*DAMAGE):  # Viewers ignore broken metadata, and so do we.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _decoded_radiance(file: Path, stream: IO[bytes]) -> Image.Image:
    width, height = radiance.read_size(stream)
    check_image_size(file, width, height)
    levels = srgb_bytes(radiance.LIGHT)
    rows = (radiance.read_row(stream, width) for _ in range(height))
    return Image.fromarray(np.stack([levels[row[:, 3:], row[:, :3]] for row in rows]))
