"""Any Blender image as a file that the worker can read."""

import struct
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Color

from ..protocol import MAX_IMAGE_PIXELS, BadInput
from .paths import absolute

# The worker reads these itself, with their EXIF rotation and colour profile, which Blender ignores.
PASSED_ON = (".png", ".jpg", ".jpeg", ".webp")
BLENDER_ONLY = (".exr", ".hdr", ".dpx", ".cin")
ENOUGH_PIXELS = 672  # Three times what CLIP looks at.


def default_image(context: Any) -> bpy.types.Image | None:
    """The selected Image Texture node's image, or else the one in an Image Editor."""
    material = context.object.active_material if context.object else None
    tree = getattr(context.space_data, "edit_tree", None) or (material.node_tree if material else None)
    node = tree.nodes.active if tree else None
    if node and node.select and getattr(node, "image", None):
        return node.image
    areas = (area for window in context.window_manager.windows for area in window.screen.areas)
    return next(
        (area.spaces.active.image for area in areas if area.type == "IMAGE_EDITOR" and area.spaces.active.image), None
    )


def image_file(source: bpy.types.Image | str | Path, scratch: Path, whole: bool = False) -> Path:
    """`source` is a datablock, a file's path or a datablock's name. A datablock is copied as it is now.

    Unless `whole`, as for a mask, only the middle square that CLIP looks at may be kept.
    """
    if isinstance(source, bpy.types.Image):
        return _export(source, scratch, whole)
    path = absolute(source)
    if isinstance(source, str) and source in bpy.data.images:
        return _export(bpy.data.images[source], scratch, whole)
    if not path.is_file():
        raise BadInput(f"There is no image named {source}, and no file at {path}.", "Check the name or the path.")
    if path.suffix.lower() not in BLENDER_ONLY:
        return path
    image = bpy.data.images.load(str(path))
    try:
        return _export(image, scratch, whole)
    finally:
        bpy.data.images.remove(image)


def _export(image: bpy.types.Image, scratch: Path, whole: bool) -> Path:
    stem = scratch / bpy.path.clean_name(Path(image.name).stem[:40] or "image")
    if image.source == "VIEWER":
        return _save_render(image, stem.with_name(f"{stem.name}_render.png"))
    if image.source == "FILE" and not image.is_dirty and (data := _original_bytes(image)):
        (file := stem.with_name(f"{stem.name}_file")).write_bytes(data)
        return file
    rgba = _srgb_pixels(image, whole)
    header = struct.pack("<2xB9xHHBB", 2, rgba.shape[1], rgba.shape[0], 32, 8)  # Uncompressed TGA, bottom row first.
    (file := stem.with_name(f"{stem.name}_pixels.tga")).write_bytes(header + rgba[..., [2, 1, 0, 3]].tobytes())
    return file


def _original_bytes(image: bpy.types.Image) -> bytes | None:
    path = Path(bpy.path.abspath(image.filepath, library=image.library))
    if path.suffix.lower() not in PASSED_ON:
        return None
    if image.packed_file:
        return image.packed_file.data
    return path.read_bytes() if path.is_file() else None


def _save_render(image: bpy.types.Image, file: Path) -> Path:
    """A render has no pixels to read. This gives it as the artist sees it, with the view transform."""
    for scene in sorted(bpy.data.scenes, key=lambda scene: scene != bpy.context.scene):
        settings = scene.render.image_settings
        wanted = {"media_type": "IMAGE", "file_format": "PNG", "color_mode": "RGBA", "color_depth": "8"}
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


def _srgb_pixels(image: bpy.types.Image, whole: bool) -> np.ndarray:
    """(rows, columns, 4) bytes, reduced if the image is large."""
    width, height = image.size
    if not width * height:
        raise BadInput(
            f"The image {image.name} has no pixels: its file is missing or damaged.", "Reload or replace it."
        )
    if width * height > MAX_IMAGE_PIXELS:
        raise BadInput(f"The image {image.name} has over {MAX_IMAGE_PIXELS:,} pixels.", "Scale it down and try again.")
    pixels = np.empty((height, width, image.channels), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    step = max(1, min(width, height) // ENOUGH_PIXELS)
    rows, columns = (side // step for side in ((height, width) if whole else [min(width, height)] * 2))
    top, left = (height - rows * step) // 2, (width - columns * step) // 2
    kept = pixels[top : top + rows * step, left : left + columns * step]
    kept = np.nan_to_num(kept.reshape(rows, step, -1).mean(1).reshape(rows, columns, step, -1).mean(2))
    rgb = kept[..., :3] if image.channels >= 3 else kept[..., [0, 0, 0]]
    alpha = kept[..., 3:] if image.channels == 4 else np.ones_like(rgb[..., :1])
    if image.is_float and not image.colorspace_settings.is_data:  # Scene-linear, with premultiplied alpha.
        to_rec709 = np.array([Color(axis).from_scene_linear_to_rec709_linear()[:] for axis in np.eye(3)])
        linear = (rgb / np.where(alpha > 0, alpha, 1) @ to_rec709).clip(0, 1)
        rgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (np.concatenate([rgb, alpha], 2).clip(0, 1) * 255 + 0.5).astype(np.uint8)
