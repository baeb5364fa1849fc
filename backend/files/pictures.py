"""Image files: whatever was saved, a map keeps its bits and a prompt is upright 8-bit sRGB."""

import math
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from ..core import home
from ..core.errors import BadInput
from ..core.image_limits import MAX_IMAGE_PIXELS, check_image_bytes, check_image_size
from ..imaging import colour
from ..imaging.colour import in_mode
from . import deep

# Pillow reads these well, but opens the second kind at 8 bits whatever they hold. They are named
# because it would otherwise hand a PostScript file to Ghostscript.
EIGHT_BIT_FORMATS = ("JPEG", "WEBP", "AVIF", "BMP", "GIF", "DDS")
ANY_DEPTH_FORMATS = ("PNG", "TIFF", "JPEG2000", "PSD", "PPM")
FORMATS = (*EIGHT_BIT_FORMATS, *ANY_DEPTH_FORMATS, "TGA")  # Targa has no signature, so it is last.
REMEDY = "Save it as PNG or JPEG and try again."
HEIC = re.compile(rb"....ftyp(hei|hev|mif1)", re.DOTALL)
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
    red, green, blue, _ = map(round, ImageStat.Stat(image, alpha).mean)
    flat = Image.new("RGB", image.size, (red, green, blue))
    flat.paste(image, mask=alpha)
    return flat


def read_plain(path: str | Path, enough: int | None = None) -> Image.Image:
    """Upright 8-bit sRGB, in the mode L, LA, RGB or RGBA."""
    with _opened(path) as picture:
        if not isinstance(picture, deep.Reader):
            return colour.to_srgb(_decoded(picture, enough))
        pixels = picture.pixels()
        profile = None if pixels.dtype.kind == "f" else picture.header.profile
        pixels = colour.to_bytes(pixels)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.info["icc_profile"] = profile
        return colour.to_srgb(image)


def read_pixels(path: str | Path, is_colour: bool = False) -> np.ndarray:
    """Upright (H, W, C) at the file's own precision: grey or RGB, perhaps with alpha.

    They are uint8, uint16, float16 or float32. Colour in integers is converted to sRGB, while
    floats and data stay as they are stored.
    """
    with _opened(path) as picture:
        if isinstance(picture, deep.Reader):
            pixels = picture.pixels()
            if is_colour and pixels.dtype == np.uint16:
                return colour.deep_to_srgb(pixels, picture.header.profile)
            return pixels
        image = _decoded(picture)
        image = colour.to_srgb(image) if is_colour else colour.in_plain_mode(image)
        return np.atleast_3d(np.array(image))


def read_exif(path: str | Path) -> dict[int, Any]:
    """By tag. Its orientation is the turn that is left to do by a viewer that heeds no EXIF."""
    with _opened(path) as picture, suppress(*DAMAGE):
        if isinstance(picture, deep.Reader):
            return {ExifTags.Base.Orientation: picture.spec.get_int_attribute("Orientation", 1)}
        exif = picture.getexif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        # There the turn belongs to the format, and Pillow only reports it as EXIF.
        return tags | {ExifTags.Base.Orientation: 1} if picture.format == "AVIF" else tags
    return {}


def pixels_and_bits(path: Path) -> tuple[int, int]:
    """How much a picture holds, from its header alone."""
    with _opened(path) as picture:
        if isinstance(picture, deep.Reader):
            return math.prod(picture.header.size), picture.header.bits
        return math.prod(picture.size), 8


def centre_square(image: Image.Image, side: int) -> Image.Image:
    """CLIP's view: the short side resized to `side`, and the middle cut out.

    It is rounded as transformers rounds it.
    """
    width, height = (int(side * length / min(image.size)) for length in image.size)
    left = (width - side) // 2
    top = (height - side) // 2
    x = image.width / width
    y = image.height / height
    # Only the square is resampled, or a long thin strip would grow to gigabytes.
    right = min((left + side) * x, image.width)
    bottom = min((top + side) * y, image.height)
    box = (left * x, top * y, right, bottom)
    return image.resize((side, side), Image.Resampling.BICUBIC, box)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image | deep.Reader]:
    """Within the limits, and not yet decoded. Whatever goes wrong inside becomes `BadInput`."""
    file = home.absolute(path)
    if not os.path.isfile(file):  # noqa: PTH113 (pathlib's raises on a long name)
        raise BadInput(f"There is no image file at {file}.", "Check the path.")
    try:
        check_image_bytes(file, file.stat().st_size)
        with (
            warnings.catch_warnings(action="ignore"),
            file.open("rb") as stream,
            _best_reader(file, stream) as picture,
        ):
            yield picture
    except BadInput:
        raise
    except Image.DecompressionBombError as error:
        problem = f"The image {file} has over {MAX_IMAGE_PIXELS:,} pixels."
        raise BadInput(problem, "Scale it down and try again.") from error
    except PermissionError as error:
        raise BadInput(f"The image {file} may not be read.", "Check its permissions.") from error
    except DAMAGE as error:
        raise BadInput(f"The image {file} is damaged ({str(error)[:200]}).", REMEDY) from error


@contextmanager
def _best_reader(file: Path, stream: IO[bytes]) -> Iterator[Image.Image | deep.Reader]:
    start = stream.read(16)
    image = None
    with suppress(UnidentifiedImageError):
        image = Image.open(stream, formats=FORMATS)
        check_image_size(file, *image.size)
    if image is None or image.format in ANY_DEPTH_FORMATS:
        with deep.opened(file) as reader:
            if reader and (image is None or reader.header.bits > 8):
                check_image_size(file, *reader.header.size)
                yield reader
                return
    if image is None and HEIC.match(start):
        from pillow_heif import HeifImageFile  # Its codecs take 30 MB.

        stream.seek(0)
        image = HeifImageFile(stream)
        check_image_size(file, *image.size)
    if image is None:
        raise BadInput(f"The file {file} is not an image in a format that can be read.", REMEDY)
    yield image


def _decoded(image: Image.Image, enough: int | None = None) -> Image.Image:
    # Only by a step that divides both sides, and only in sRGB, so that nothing shifts in place or
    # in colour.
    if enough and not colour.profile_transform(image.info.get("icc_profile"), image.mode):
        step = max(1, min(math.gcd(*image.size, 8), min(image.size) // enough))
        image.draft(None, (image.width // step, image.height // step))
    image.load()
    with suppress(*DAMAGE):  # Viewers ignore broken metadata, and so do we.
        ImageOps.exif_transpose(image, in_place=True)
    return image
