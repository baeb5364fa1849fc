"""Any Blender image as a file that the worker can read."""

import os
import struct
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Color

from ..core.errors import BadInput
from ..core.image_limits import check_image_bytes, check_image_size
from ..core.names import slug
from .masks import IS_MASK
from .paths import absolute

NO_TRANSPARENCY = ("NONE", "CHANNEL_PACKED")
MAY_HOLD_FLOATS = (b"II*\0", b"MM\0*", b"v/1\x01")  # How TIFF and OpenEXR files start.
STRIP_ROWS = 16
_LIGHT = np.linspace(0, 1, 2**16)
_ENCODED = np.where(_LIGHT <= 0.0031308, 12.92 * _LIGHT, 1.055 * _LIGHT ** (1 / 2.4) - 0.055)
SRGB_LEVELS = (_ENCODED * 255 + 0.5).astype(np.uint8)


def default_image(context: Any) -> bpy.types.Image | None:
    """The selected Image Texture node's image, or else the one in an Image Editor."""
    material = context.object.active_material if context.object else None
    tree = getattr(context.space_data, "edit_tree", None) or getattr(material, "node_tree", None)
    node = tree.nodes.active if tree else None
    if node and node.select and getattr(node, "image", None):
        return node.image
    for window in context.window_manager.windows:
        for area in window.screen.areas:
            image = area.spaces.active.image if area.type == "IMAGE_EDITOR" else None
            if image and IS_MASK not in image:
                return image
    return None


def image_file(source: bpy.types.Image | str | Path, scratch: Path) -> Path:
    """`source` is a datablock, a file's path or a datablock's name.

    A datablock is copied as it is now.
    """
    if isinstance(source, bpy.types.Image):
        return _export(source, scratch)
    if named := next((image for image in bpy.data.images if image.name == source), None):
        return _export(named, scratch)
    path = absolute(source)
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib's raises on a long name)
        problem = f"There is no image named {source}, and no file at {path}."
        raise BadInput(problem, "Check the name or the path.")
    return path


def saved_bytes(image: bpy.types.Image) -> bytes | None:
    """Those of its file, packed or not, unless it has been painted on since."""
    if image.is_dirty or image.source != "FILE":
        return None
    if image.packed_file:
        return image.packed_file.data
    path = Path(bpy.path.abspath(image.filepath, library=image.library))
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    try:
        check_image_bytes(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        problem = f"The image {path} cannot be read ({error.strerror})."
        raise BadInput(problem, "Check its permissions.") from error


def _export(image: bpy.types.Image, scratch: Path) -> Path:
    """Its own file where that will do, since the engine heeds EXIF and colour profiles."""
    name = slug(Path(image.name).stem)
    if image.source == "VIEWER":
        return _save_render(image, scratch / f"{name}_render.png")
    data = saved_bytes(image)
    if not data or _is_reinterpreted(image, data):
        return _save_pixels(image, scratch / f"{name}_pixels.tga")
    file = scratch / f"{name}_file"
    file.write_bytes(data)
    return file


def _is_reinterpreted(image: bpy.types.Image, data: bytes) -> bool:
    """Whether Blender shows another picture than the engine would see in the file."""
    if image.alpha_mode in NO_TRANSPARENCY or IS_MASK in image:
        return True
    # Blender may take floats for sRGB. Asking for `is_float` decodes the image.
    has_own_space = image.colorspace_settings.name not in ("", "sRGB")
    return (has_own_space or data.startswith(MAY_HOLD_FLOATS)) and image.is_float


def _save_render(image: bpy.types.Image, file: Path) -> Path:
    """A render has no pixels to read.

    This gives it as the artist sees it, with the view transform.
    """
    for scene in sorted(bpy.data.scenes, key=lambda scene: scene != bpy.context.scene):
        settings = scene.render.image_settings
        wanted = {
            "media_type": "IMAGE",
            "file_format": "PNG",
            "color_mode": "RGBA",
            "color_depth": "8",
        }
        before = {name: getattr(settings, name) for name in wanted if hasattr(settings, name)}
        try:
            for name in before:
                setattr(settings, name, wanted[name])
            image.save_render(str(file), scene=scene)
            return file
        except RuntimeError:
            continue  # Another scene rendered it, or none has.
        finally:
            for name, value in before.items():
                if value:
                    setattr(settings, name, value)
    raise BadInput(f"{image.name} is empty.", "Render first, or choose another image.")


def _save_pixels(image: bpy.types.Image, file: Path) -> Path:
    """At full size, so that the worker treats it exactly as it does a file."""
    width, height = image.size
    check_image_size(image.name, width, height)
    pixels = np.empty((height, width, image.channels), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    has_alpha = image.channels == 4 and image.alpha_mode not in NO_TRANSPARENCY
    # Scene-linear, with premultiplied alpha.
    is_light = image.is_float and not image.colorspace_settings.is_data
    axes = [Color(axis).from_scene_linear_to_rec709_linear()[:] for axis in np.eye(3)]
    to_rec709 = np.array(axes, np.float32).T
    is_grey = image.channels < 3 or IS_MASK in image
    with file.open("wb") as tga, np.errstate(all="ignore"):  # Uncompressed, bottom row first.
        tga.write(struct.pack("<2xB9xHHBB", 2, width, height, 32, 8))
        for top in range(0, height, STRIP_ROWS):
            strip = pixels[top : top + STRIP_ROWS].reshape(-1, image.channels).T
            rgb = strip[[0, 0, 0] if is_grey else [0, 1, 2]]
            alpha = strip[3] if has_alpha else np.ones_like(strip[0])
            if is_light:
                straight = rgb / np.where(alpha > 0, alpha, 1)
                light = to_rec709 @ np.nan_to_num(straight, copy=False, posinf=1, neginf=0)
                red, green, blue = SRGB_LEVELS.take(_levels(light, np.uint16))
            else:
                red, green, blue = _levels(rgb, np.uint8)
            tga.write(np.stack([blue, green, red, _levels(alpha, np.uint8)], 1).data)
    return file


def _levels(values: np.ndarray, kind: type[np.integer]) -> np.ndarray:
    clipped = np.fmax(values, 0).clip(max=1)  # fmax also turns NaN to 0.
    return (clipped * np.float32(np.iinfo(kind).max) + 0.5).astype(kind)
