"""A folder's pictures as packed Blender images, and what the nodes need to know of them."""

from collections.abc import Iterator
from pathlib import Path

import bpy
import numpy as np
from mathutils import Color

from ..core.library import COLOUR_MAPS, PREVIEW, Folder

# Custom properties, which Blender keeps with or without the add-on.
FOLDER_KEY = "stablematerials_key"
MAP_KIND = "stablematerials_map"
PACKED_SIZE = "stablematerials_packed_size"
SUMMARY = "stablematerials_summary"

SAMPLE_PIXELS = 2**18
OUTLIERS = 0.005  # The share of pixels, at each end, that lie outside a map's range.
LEVELS = 16

Images = dict[str, bpy.types.Image]
Colour = tuple[float, ...]


def packing(folder: Folder) -> Iterator[tuple[str, bpy.types.Image]]:
    """The folder's images by kind.

    Each is packed as it is asked for, so that a timer can take one per tick.
    """
    files = dict(folder.maps)
    if preview := folder.extra(PREVIEW):
        files["preview"] = preview
    key = folder.key
    stem = shorten(folder.maps["normal"].stem.removesuffix("_normal"), 32)
    for kind, file in files.items():
        image = _packed_already(key, kind)
        if image is None:
            image = _pack(file, f"{stem}_{key}_{kind}{file.suffix or '.png'}", kind)
            image[FOLDER_KEY] = key
        yield kind, image


def images_in(tree: bpy.types.NodeTree) -> set[bpy.types.Image]:
    found = set()
    for node in tree.nodes:
        if node.type == "TEX_IMAGE" and node.image:
            found.add(node.image)
        elif node.type == "GROUP" and node.node_tree:
            found |= images_in(node.node_tree)
    return found


def own_maps(material: bpy.types.Material) -> Images:
    """By kind. A layer's maps, and pictures that the artist has added, are not among them."""
    found = images_in(material.node_tree) if material.node_tree else set()
    return {image.get(MAP_KIND): image for image in found if is_own_map(image, material)}


def is_own_map(image: bpy.types.Image | None, material: bpy.types.Material) -> bool:
    return image is not None and image.get(FOLDER_KEY) == material.get(FOLDER_KEY, "")


def is_pristine(image: bpy.types.Image) -> bool:
    unchanged = image.packed_file and image.packed_file.size == image.get(PACKED_SIZE)
    return bool(unchanged) and image.is_editable and not image.is_dirty


def colour_range(image: bpy.types.Image) -> dict[str, Colour]:
    """Measured on sRGB values, as a paint program does, and given in the scene's colour space."""
    if SUMMARY not in image or not is_pristine(image):
        values = _sample(image)
        if image.is_float:
            values = _srgb(values)
        darkest, lightest = np.quantile(values, [OUTLIERS, 1 - OUTLIERS], axis=0)
        average = values.mean(0, dtype=float)
        image[SUMMARY] = np.concatenate([average, darkest, lightest]).tolist()
    rows = np.reshape(image[SUMMARY], (3, 3))
    colours = [(*Color(row).from_srgb_to_scene_linear(), 1.0) for row in rows]
    return dict(zip(["Average", "Darkest", "Lightest"], colours, strict=True))


def height_levels(image: bpy.types.Image) -> tuple[float, float, list[float]]:
    """The height's range, and for even steps through it the share of the surface that is lower."""
    if SUMMARY not in image or not is_pristine(image):
        heights = np.sort(_sample(image)[:, 0])
        lowest, highest = np.quantile(heights, [OUTLIERS, 1 - OUTLIERS])
        steps = np.linspace(lowest, highest, LEVELS).astype(heights.dtype)
        # A plateau counts half, so that a flat map is in the middle.
        lower = np.searchsorted(heights, steps, "left") + np.searchsorted(heights, steps, "right")
        image[SUMMARY] = [float(lowest), float(highest), *(lower / 2 / len(heights)).tolist()]
    lowest, highest, *shares = image[SUMMARY]
    return lowest, highest, shares


def read_pixels(image: bpy.types.Image) -> np.ndarray:
    """A row for each pixel."""
    pixels = np.empty(len(image.pixels), np.float32)
    image.pixels.foreach_get(pixels)
    return pixels.reshape(-1, image.channels or 4)


def shorten(text: str, limit: int) -> str:
    """Blender limits names in bytes."""
    return text.encode()[:limit].decode(errors="ignore").strip()


def _sample(image: bpy.types.Image) -> np.ndarray:
    pixels = read_pixels(image)[:, :3]
    if not len(pixels):  # Blender cannot decode it.
        return np.full((1, 3), 0.5, np.float32)
    if len(pixels) <= SAMPLE_PIXELS:
        return pixels
    # At random, since a stride could fall in step with a pattern.
    return pixels[np.random.default_rng(0).integers(len(pixels), size=SAMPLE_PIXELS)]


def _srgb(scene_linear: np.ndarray) -> np.ndarray:
    to_rec709 = [Color(primary).from_scene_linear_to_rec709_linear() for primary in np.eye(3)]
    linear = (scene_linear @ np.array(to_rec709)).clip(0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _packed_already(key: str, kind: str) -> bpy.types.Image | None:
    for image in bpy.data.images:
        if image.get(FOLDER_KEY) == key and image.get(MAP_KIND) == kind and is_pristine(image):
            return image
    return None


def _pack(file: Path, name: str, kind: str) -> bpy.types.Image:
    image = bpy.data.images.load(str(file))
    if kind not in (*COLOUR_MAPS, "preview"):
        # The name "Non-Color" does not exist in every OCIO configuration.
        image.colorspace_settings.is_data = True
    image.pack()
    image.name = name
    image[MAP_KIND] = kind
    image[PACKED_SIZE] = image.packed_file.size
    # The real path would give the user's name away. Blender saves the whole buffer, so it is
    # written over first.
    for path in ("_" * 1023, f"//textures/{name}"):
        image.filepath_raw = path
        image.packed_files[0].filepath = path
    return image
