"""From any of Pillow's modes and colour profiles to 8-bit sRGB."""

import io
import itertools
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

STRIP_ROWS = 64
PROBE = Image.fromarray(np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8))


def to_srgb(image: Image.Image) -> Image.Image:
    """In the mode L, LA, RGB or RGBA, without metadata.

    `image` is used up, since a copy may take 500 MB.
    """
    transform = profile_transform(image)
    if is_deep(image):
        image = _eight_bits(image)
    colours = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    if image.has_transparency_data:
        image = in_mode(image, colours + "A")
    if transform:
        alpha = image.getchannel("A") if image.has_transparency_data else None
        image = in_mode(image, transform.input_mode)
        image = transform.apply(image, image if image.mode == "RGB" else None)
        if alpha:
            image.putalpha(alpha)
    elif not image.has_transparency_data:
        image = in_mode(image, colours)
    # It holds on to its decoder, which may fill `info` again.
    if isinstance(image, ImageFile.ImageFile):
        image = image.copy()
    image.info.clear()
    return image


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def is_deep(image: Image.Image) -> bool:
    """Pillow keeps more than 8 bits only for grey."""
    return image.mode == "F" or image.mode.startswith("I")


def deep_values(image: Image.Image, rows: range) -> np.ndarray:
    """Floats, with 1 for white.

    Pillow leaves the numbers as they are stored, and its own conversion clips them.
    """
    stored = np.asarray(image.crop((0, rows.start, image.width, rows.stop)))
    tags = getattr(image, "tag_v2", {})
    if image.mode == "F":
        return np.nan_to_num(stored)
    is_signed = tags.get(SAMPLEFORMAT, (1,))[0] == 2  # As Python programs save 16-bit values.
    bits = 16 if is_signed else tags.get(BITSPERSAMPLE, (16,))[0]
    values = (stored.view(np.uint32) if bits == 32 else stored).astype(np.float32) / np.float32(
        2**bits - 1
    )
    return 1 - values if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else values


def strips(image: Image.Image) -> list[range]:
    return [
        range(image.height)[top : top + STRIP_ROWS] for top in range(0, image.height, STRIP_ROWS)
    ]


def srgb_bytes(linear: np.ndarray) -> np.ndarray:
    linear = linear.clip(0, 1)
    return _bytes(
        np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    )


def profile_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """None if the image has no usable profile, or one that only says sRGB, which is slow to apply
    for nothing.
    """
    if image.mode == "F" or not (stored := image.info.get("icc_profile")):
        return None
    with suppress(OSError, TypeError, ValueError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(stored))
        mode = {"GRAY": "L", "CMYK": "CMYK", "RGB ": "RGB"}.get(profile.profile.xcolor_space)
        # Editors leave a profile behind when they change the mode. It then describes other pixels
        # than these.
        if mode and mode in (
            ("CMYK",) if image.mode == "CMYK" else ("RGB", Image.getmodebase(image.mode))
        ):
            transform = ImageCms.buildTransform(
                profile, ImageCms.createProfile("sRGB"), mode, "RGB"
            )
            if (
                mode != "RGB"
                or np.abs(np.asarray(transform.apply(PROBE), int) - np.asarray(PROBE)).max() > 1
            ):
                return transform
    return None


def _eight_bits(image: Image.Image) -> Image.Image:
    encode = srgb_bytes if image.mode == "F" else _bytes  # Floating point holds linear light.
    grey = Image.fromarray(
        np.concatenate([encode(deep_values(image, rows)) for rows in strips(image)])
    )
    if (hidden := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(np.asarray(image) != hidden))
    return grey


def _bytes(values: np.ndarray) -> np.ndarray:
    return (values.clip(0, 1) * 255 + 0.5).astype(np.uint8)
