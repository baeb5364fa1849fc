"""Pictures as prompts: whatever was saved, the model gets it upright in 8-bit sRGB."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, ImageStat, UnidentifiedImageError

from . import home
from .protocol import MAX_IMAGE_PIXELS, BadInput

# Named, because Pillow would otherwise hand a PostScript file to Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000", "PSD", "DDS", "PPM", "TGA")
REMEDY = "Save it as PNG or JPEG and try again."


def read_image(path: str | Path, background: tuple[int, int, int] | None = None) -> Image.Image:
    """Transparency shows `background`, or else the picture's average, which adds no colour of its own."""
    image = read_rgba(path)
    if image.mode == "RGB":
        return image
    alpha, image = image.getchannel("A"), image.convert("RGB")
    average = ImageStat.Stat(image, alpha if alpha.getbbox() else None).mean
    return Image.composite(image, Image.new("RGB", image.size, background or tuple(map(round, average))), alpha)


def read_rgba(path: str | Path) -> Image.Image:
    """RGB, or RGBA if it has transparency."""
    with _opened(path) as image:
        return _plain(image)


def read_data(path: str | Path) -> np.ndarray:
    """A map's values as stored, with no colour management: (H, W, C) bytes, or floats from 0 to 1 where it has more."""
    with _opened(path) as image:
        if image.mode == "F" or image.mode.startswith("I"):
            return np.nan_to_num(np.atleast_3d(np.asarray(image, np.float32)) / (1 if image.mode == "F" else 65535))
        return np.atleast_3d(np.array(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")))


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    file = home.absolute(path)
    too_large = BadInput(f"The image {file} has over {MAX_IMAGE_PIXELS:,} pixels.", "Scale it down and try again.")
    try:
        if not file.is_file():
            raise BadInput(f"There is no image file at {file}.", "Check the path.")
        quietly = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
        with quietly, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise too_large
            image.load()
            with suppress(SyntaxError, ValueError, struct.error):  # Viewers ignore broken metadata, and so do we.
                ImageOps.exif_transpose(image, in_place=True)
            yield image
    except BadInput:
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise BadInput(f"The file {file} is not an image in a format that can be read.", REMEDY) from error
    except PermissionError as error:
        raise BadInput(f"The image {file} may not be read.", "Check its permissions.") from error
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise BadInput(f"The image {file} is damaged ({error}).", REMEDY) from error


def centre_square(image: Image.Image, side: int) -> Image.Image:
    """CLIP's view, rounded as transformers rounds it: the short side resized to `side`, and the middle cut out."""
    width, height = (int(side * length / min(image.size)) for length in image.size)
    left, top = (width - side) // 2, (height - side) // 2
    x, y = image.width / width, image.height / height
    # Only the square is resampled, or a long thin strip would grow to gigabytes.
    box = left * x, top * y, min((left + side) * x, image.width), min((top + side) * y, image.height)
    return image.resize((side, side), Image.Resampling.BICUBIC, box)


def _plain(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode == "F":  # Floating point holds linear light.
        image, profile = Image.fromarray(np.uint8(srgb(np.nan_to_num(np.asarray(image))) * 255 + 0.5)), None
    elif image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits instead of scaling them.
        image = Image.fromarray(np.uint8(np.asarray(image).clip(0, 65535) / np.float32(257) + 0.5))
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if Image.getmodebase(image.mode) == "L" else "RGBA")
        alpha = image.getchannel("A")
    if profile:
        with suppress(OSError, ImageCms.PyCMSError):
            image = _apply_profile(image, ImageCms.ImageCmsProfile(io.BytesIO(profile)))
    image = image.convert("RGB")
    if alpha:
        image.putalpha(alpha)
    image.info.clear()
    return image


def _apply_profile(image: Image.Image, profile: ImageCms.ImageCmsProfile) -> Image.Image:
    mode = {"GRAY": "L", "CMYK": "CMYK", "RGB ": "RGB"}.get(profile.profile.xcolor_space)
    # Editors leave a profile behind when they change the mode. It then describes other pixels than these.
    if mode is None or (mode != "RGB" and not image.mode.startswith(mode)) or (mode, image.mode) == ("RGB", "CMYK"):
        return image
    return (
        ImageCms.profileToProfile(image.convert(mode), profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
        or image
    )


def srgb(linear: np.ndarray) -> np.ndarray:
    linear = linear.clip(0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
