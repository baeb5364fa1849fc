"""From a material folder to a Blender material that needs nothing outside its .blend file."""

import math
import os
import uuid
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import bpy
import numpy as np

from ..core import names
from ..core.errors import BadInput
from ..core.library import MAPS, Folder, Recipe
from . import controls, nodes

# Custom properties, which Blender keeps with or without the add-on.
RECIPE = "stablematerials_recipe"
UV_FACTOR = "stablematerials_uv_property"
FOLDER_NAME = "stablematerials_folder"
FOLDER_KEY = "stablematerials_key"
PREVIEW = "stablematerials_preview"
PROMPT_IMAGE = "stablematerials_prompt"
MAP_KIND = "stablematerials_map"
FIRST_TILE_SIZE = "stablematerials_first_tile_size"
PACKED_SIZE = "stablematerials_packed_size"
UV_FACTOR_PREFIX = "stablematerials_uv_"
NOT_TAGS = {"a", "an", "and", "at", "by", "from", "in", "of", "on", "the", "with"}


def is_generated(material: bpy.types.Material | None) -> bool:
    return material is not None and RECIPE in material


def recipe(material: bpy.types.Material) -> Recipe:
    if not is_generated(material):
        raise BadInput("This material was not made by StableMaterials.", "Choose one that was.")
    return Recipe.parse(material[RECIPE])


def prompt_picture(material: bpy.types.Material) -> bpy.types.Image | None:
    """Nothing shows this picture, so a stranger's file could point it at one of the user's and
    nobody would notice.
    """
    picture = material.get(PROMPT_IMAGE)
    if not isinstance(picture, bpy.types.Image):
        return None
    if not _is_the_files_own(picture):
        problem = (
            f"The picture that {material.name} was made from is not in this file's folder: "
            f"{picture.filepath}."
        )
        raise BadInput(
            problem, "If that is the right picture, use File > External Data > Pack Resources."
        )
    return picture


def _is_the_files_own(image: bpy.types.Image) -> bool:
    """Packed, or below the .blend file's folder, where Blender's Unpack puts it."""
    path, beside = (
        Path(bpy.path.abspath(each, library=image.library)) for each in (image.filepath, "//")
    )
    is_beside = beside.is_absolute() and Path(os.path.realpath(path)).is_relative_to(
        beside.resolve()
    )
    return image.source == "FILE" and bool(image.packed_file or is_beside)


def obtain(
    folder: Folder,
    metres_per_uv: float | None,
    tile_size: float,
    exact: bool = False,
    shown: Iterable[bpy.types.Material | None] = (),
) -> bpy.types.Material:
    """The material that this file has for these choices, with its tweaks, or a new one.

    It is triplanar if `metres_per_uv` is None. `exact` asks for one that was made for UVs of just
    that size. An edit keeps the tweaks of what it was made from, preferably one of `shown`.
    """
    key = folder.key
    triplanar = metres_per_uv is None

    def suits(material: bpy.types.Material) -> bool:
        if (
            not material.is_editable
            or material.get(FIRST_TILE_SIZE) != tile_size
            or not controls.is_intact(material)
        ):
            return False
        same_uvs = math.isclose(
            material[controls.METRES_PER_UNIT], metres_per_uv or 0, rel_tol=0.01
        )
        return controls.is_triplanar(material) == triplanar and (triplanar or same_uvs or not exact)

    if known := next(
        (m for m in bpy.data.materials if m.get(FOLDER_KEY) == key and suits(m)), None
    ):
        return known
    name = _name(folder)
    parent = folder.recipe.request.source
    width, height = folder.recipe.request.size or (1, 1)
    originals = (
        m
        for m in (*shown, *bpy.data.materials)
        if m and parent and m.get(FOLDER_NAME) == parent and suits(m)
    )
    if (original := next(originals, None)) and math.isclose(
        original[controls.ASPECT], height / width, rel_tol=0.01
    ):
        material = original.copy()
        material.name = name
        replace_maps(material, folder)
        return material
    images = _load_images(folder)
    material = bpy.data.materials.new(name)
    if not triplanar:
        material[UV_FACTOR] = UV_FACTOR_PREFIX + uuid.uuid4().hex[:8]
    nodes.build(material, images, material.get(UV_FACTOR))
    material[controls.ASPECT] = height / width
    material[FIRST_TILE_SIZE] = float(tile_size)
    material[controls.METRES_PER_UNIT] = (
        metres_per_uv or bpy.context.scene.unit_settings.scale_length
    )
    controls.place(material.stablematerials, tile_size, 0)
    _remember(material, folder, images)
    return material


def replace_maps(material: bpy.types.Material, folder: Folder) -> None:
    """Swap the material's own maps.

    A copy of it that shares its images or node groups keeps the old ones.
    """
    images = _load_images(folder)
    copies = dict[bpy.types.NodeTree, bpy.types.NodeTree]()

    def holds_own_map(node: bpy.types.Node) -> bool:
        inner = node.node_tree.nodes if node.type == "GROUP" and node.node_tree else []
        return any(_is_own_map(child, material) or holds_own_map(child) for child in inner)

    def swap(tree: bpy.types.NodeTree) -> None:
        for node in tree.nodes:
            if _is_own_map(node, material) and node.image.get(MAP_KIND) in images:
                # Paint stays in the file, though nothing shows it any more.
                if not is_pristine(node.image):
                    node.image.use_fake_user = True
                node.image = images[node.image[MAP_KIND]]
            elif holds_own_map(node):
                if (group := node.node_tree) not in copies:
                    copies[group] = group.copy()
                    swap(copies[group])
                node.node_tree = copies[group]

    swap(material.node_tree)
    _remember(material, folder, images)


def own_maps(material: bpy.types.Material) -> dict[str, bpy.types.Image]:
    images = [node.image for node in material.node_tree.nodes if _is_own_map(node, material)]
    return {image.get(MAP_KIND): image for image in images}


def _is_own_map(node: bpy.types.Node, material: bpy.types.Material) -> bool:
    return (
        node.type == "TEX_IMAGE"
        and bool(node.image)
        and node.image.get(FOLDER_KEY) == material.get(FOLDER_KEY, "")
    )


def add_tags(asset: bpy.types.Material, tags: Iterable[str]) -> None:
    for tag in (_shorten(tag, 60) for tag in tags):
        # Even with `skip_if_exists`, Blender would print a warning on stdout.
        if tag not in asset.asset_data.tags:
            asset.asset_data.tags.new(tag)


def mark_as_asset(material: bpy.types.Material) -> None:
    made = recipe(material)
    material.asset_mark()
    material.asset_data.description = material.asset_data.description or made.title
    words = [
        word
        for word in names.words(made.request.text)
        if word not in NOT_TAGS and not word.isdigit()
    ]
    add_tags(material, [*words[:12], "StableMaterials", "PBR"])
    picture = material.get(PREVIEW)  # Blender's own preview render can hang headless.
    if isinstance(picture, bpy.types.Image) and _is_the_files_own(picture):
        pixels = np.empty(len(picture.pixels), np.float32)
        picture.pixels.foreach_get(pixels)
        preview = material.preview_ensure()
        preview.image_size = picture.size[:]
        preview.image_pixels_float.foreach_set(pixels)


def _remember(material: bpy.types.Material, folder: Folder, images: nodes.Images) -> None:
    material[RECIPE] = folder.recipe.text
    material[FOLDER_NAME] = folder.path.name
    material[FOLDER_KEY] = folder.key
    for name, kind in ((PREVIEW, "preview"), (PROMPT_IMAGE, "prompt")):
        if kind in images:
            material[name] = images[kind]


def packing(folder: Folder) -> Iterator[tuple[str, bpy.types.Image]]:
    """The folder's images by kind.

    Each is packed as it is asked for, so that a timer can take one per tick.
    """
    extras = {kind: file for kind in ("preview", "prompt") if (file := folder.extra(f"{kind}.png"))}
    key = folder.key
    stem = _shorten(folder.maps["normal"].stem.removesuffix("_normal"), 32)
    for kind, file in {**folder.maps, **extras}.items():
        known = (
            image
            for image in bpy.data.images
            if (image.get(FOLDER_KEY), image.get(MAP_KIND)) == (key, kind)
        )
        image = next(filter(is_pristine, known), None) or _pack(
            file, f"{stem}_{key}_{kind}.png", kind
        )
        image[FOLDER_KEY] = key
        yield kind, image


def preparing(folder: Folder, triplanar: bool) -> Iterator[object]:
    """The slow parts of `obtain`, in steps.

    Each looks its data up afresh, since the user may undo in between.
    """
    yield from packing(folder)
    for count in range(1, 4 if triplanar else 2):
        yield list(islice(nodes.groups(_name(folder), _load_images(folder), triplanar), count))


def _name(folder: Folder) -> str:
    return f"{_shorten(folder.recipe.title, 36)} {folder.recipe.request.seed}"


def _load_images(folder: Folder) -> dict[str, bpy.types.Image]:
    return dict(packing(folder))


def is_pristine(image: bpy.types.Image) -> bool:
    unchanged = image.packed_file and image.packed_file.size == image.get(PACKED_SIZE)
    return bool(unchanged) and image.is_editable and not image.is_dirty


def _pack(file: Path, name: str, kind: str) -> bpy.types.Image:
    image = bpy.data.images.load(str(file))
    if kind in MAPS and kind != "basecolor":
        # The name "Non-Color" does not exist in every OCIO configuration.
        image.colorspace_settings.is_data = True
    image.pack()
    image.name = name
    image[MAP_KIND] = kind
    image[PACKED_SIZE] = image.packed_file.size
    # The real path would give the user's name away. Blender saves the whole buffer, so it is
    # written over first.
    for path in ("_" * 1023, f"//textures/{name}"):
        image.filepath_raw = image.packed_files[0].filepath = path
    return image


def _shorten(text: str, limit: int) -> str:
    """Blender limits names in bytes."""
    return text.encode()[:limit].decode(errors="ignore").strip()
