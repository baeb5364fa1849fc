"""From any of Pillow's modes, any colour profile and linear light to sRGB."""

import io
import itertools
from contextlib import suppress

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageCms, ImageFile
from torch import Tensor

STRIP_ROWS = 64
PROFILE_MODES = {"GRAY": "L", "CMYK": "CMYK", "RGB ": "RGB"}
PROBE = Image.fromarray(np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8))
LATTICE = np.arange(0, 256, 3, dtype=np.uint8)


def linear_to_srgb(linear: Tensor) -> Tensor:
    """The curve goes on above 1, so bright light keeps its strength."""
    curved = 1.055 * linear.clamp(min=0.0031308) ** (1 / 2.4) - 0.055
    return torch.where(linear <= 0.0031308, 12.92 * linear, curved)


def srgb_to_linear(srgb: Tensor) -> Tensor:
    curved = ((srgb.clamp(min=0.04045) + 0.055) / 1.055) ** 2.4
    return torch.where(srgb <= 0.04045, srgb / 12.92, curved)


def to_srgb(image: Image.Image) -> Image.Image:
    """In the mode L, LA, RGB or RGBA, without metadata.

    `image` is used up, since a copy may take 500 MB.
    """
    transform = profile_transform(image.info.get("icc_profile"), image.mode)
    if transform is None:
        image = in_plain_mode(image)
    else:
        alpha = None
        if image.has_transparency_data:
            image = in_plain_mode(image)
            alpha = image.getchannel("A")
        image = in_mode(image, transform.input_mode)
        image = transform.apply(image, image if image.mode == "RGB" else None)
        if alpha:
            image.putalpha(alpha)
    # It holds on to its decoder, which may fill `info` again.
    if isinstance(image, ImageFile.ImageFile):
        image = image.copy()
    image.info.clear()
    return image


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


def in_plain_mode(image: Image.Image) -> Image.Image:
    """L, LA, RGB or RGBA."""
    colours = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    return in_mode(image, colours + "A" if image.has_transparency_data else colours)


def profile_transform(stored: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None without a usable profile, or for one that only says sRGB, which is slow to apply."""
    if not stored:
        return None
    # Editors leave a profile behind when they change the mode. It then describes other pixels.
    fitting_modes = ("CMYK",) if mode == "CMYK" else ("RGB", Image.getmodebase(mode))
    with suppress(OSError, TypeError, ValueError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(stored))
        described = PROFILE_MODES.get(profile.profile.xcolor_space, "")
        if described not in fitting_modes:
            return None
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(profile, srgb, described, "RGB")
        if described != "RGB" or _changes_colours(transform):
            return transform
    return None


def deep_to_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """16-bit (H, W, C) through its profile.

    Pillow applies a profile to bytes only, so a lattice of its results is interpolated.
    """
    colours = 3 if pixels.shape[2] >= 3 else 1
    transform = profile_transform(profile, "RGB" if colours == 3 else "L")
    if transform is None:
        return pixels
    blue, green, red = np.meshgrid(LATTICE, LATTICE, LATTICE, indexing="ij")
    lattice = np.stack([red, green, blue], -1)
    picture = Image.fromarray(lattice.reshape(-1, len(LATTICE), 3))
    converted = np.array(transform.apply(in_mode(picture, transform.input_mode)))
    table = torch.from_numpy(converted.reshape(lattice.shape)).permute(3, 0, 1, 2)[None] * 257.0
    for strip in _strips(pixels):
        values = torch.from_numpy(strip[..., :colours].astype(np.float32)).expand(-1, -1, 3)
        places = values[None, None] / 65535 * 2 - 1
        found = F.grid_sample(table, places, align_corners=True)[0, :colours, 0]
        strip[..., :colours] = found.permute(1, 2, 0).round().numpy()
    return pixels


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    """From (H, W, C) of 16 bits, or of floats, which hold linear light."""
    if pixels.dtype == np.uint8:
        return pixels
    colours = 3 if pixels.shape[2] >= 3 else 1
    result = np.empty(pixels.shape, np.uint8)
    for strip, target in zip(_strips(pixels), _strips(result), strict=True):
        values = torch.from_numpy(strip.astype(np.float32))
        if pixels.dtype == np.uint16:
            values /= 65535
        else:
            values[..., :colours] = linear_to_srgb(values[..., :colours])
        target[:] = (values.clamp(0, 1) * 255).round().numpy()
    return result


def _changes_colours(transform: ImageCms.ImageCmsTransform) -> bool:
    change = np.asarray(transform.apply(PROBE), int) - np.asarray(PROBE)
    return bool(np.abs(change).max() > 1)


def _strips(pixels: np.ndarray) -> list[np.ndarray]:
    return [pixels[top : top + STRIP_ROWS] for top in range(0, len(pixels), STRIP_ROWS)]
