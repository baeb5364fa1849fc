"""From a material folder to a Blender material that needs nothing outside its .blend file."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy

from ..core import names
from ..core.errors import BadInput
from ..core.library import Folder, Recipe
from . import controls, layers, nodes, surface
from .images import (
    FOLDER_KEY,
    MAP_KIND,
    Images,
    colour_range,
    height_levels,
    images_in,
    is_own_map,
    is_pristine,
    own_maps,
    packing,
    read_pixels,
    shorten,
)
from .projection import projection_group
from .recolouring import colour_group

# Custom properties, which Blender keeps with or without the add-on.
RECIPE = "stablematerials_recipe"
FOLDER_NAME = "stablematerials_folder"
PREVIEW = "stablematerials_preview"
PROMPT_IMAGE = "stablematerials_prompt"
FIRST_TILE_SIZE = "stablematerials_first_tile_size"
NOT_TAGS = {"a", "an", "and", "at", "by", "from", "in", "of", "on", "the", "with"}


def is_generated(material: bpy.types.Material | None) -> bool:
    return material is not None and RECIPE in material


def recipe(material: bpy.types.Material) -> Recipe:
    if not is_generated(material):
        raise BadInput("This material was not made by StableMaterials.", "Choose one that was.")
    return Recipe.parse(material[RECIPE])


def prompt_picture(material: bpy.types.Material) -> bpy.types.Image | None:
    """The copy of an image prompt that 0.2.0 packed.

    Nothing shows it, so a stranger's file could point it at one of the user's pictures unnoticed.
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
    path = Path(os.path.realpath(bpy.path.abspath(image.filepath, library=image.library)))
    beside = Path(bpy.path.abspath("//", library=image.library))
    is_beside = beside.is_absolute() and path.is_relative_to(beside.resolve())
    return image.source == "FILE" and bool(image.packed_file or is_beside)


def obtain(
    folder: Folder,
    tile_size: float | None = None,
    projection: str = "auto",
    replaced: bpy.types.Material | None = None,
) -> bpy.types.Material:
    """The material that this file has for the folder, with its adjustments, or a new one.

    It takes over the adjustments of `replaced` if that is akin to it, and an edit those of its
    source. `projection` is for objects that get it by hand: "uv" follows their UVs.
    """
    model = replaced if is_akin(replaced, folder) else None
    if known := _known(folder, tile_size, projection, model):
        return known
    model = model or _source_of(folder)
    maps = dict(packing(folder))
    if model and controls.is_grouped(model) and own_maps(model).keys() == maps.keys() - {"preview"}:
        material = copy_of(model)
        material.name = _name(folder)
        material.pop(PROMPT_IMAGE, None)
        replace_maps(material, folder)
    else:
        material = bpy.data.materials.new(_name(folder))
        fill(material, folder)
        if model:
            material[FIRST_TILE_SIZE] = model.get(FIRST_TILE_SIZE, 1.0)
            for control, value in controls.settings(model).items():
                controls.write(material, control, value)
    if model and _asks_for_another_colour(folder, model):
        controls.reset_color(material)
        controls.write(material, "tint", surface.WHITE)
    if not _was_asked_for(material, tile_size):
        _start_at(material, tile_size or 1.0)
    if projection == "uv":
        controls.assume_uv_size(material, 1 / bpy.context.scene.unit_settings.scale_length)
    return material


def fill(material: bpy.types.Material, folder: Folder, tile_size: float = 1.0) -> None:
    """Replace all the nodes of `material` with those of the folder's."""
    maps = dict(packing(folder))
    nodes.build(material, surface.build(_name(folder), maps), maps)
    _remember(material, folder, maps)
    _start_at(material, tile_size)


def copy_of(material: bpy.types.Material) -> bpy.types.Material:
    copy = material.copy()
    copy.use_fake_user = False
    nodes.name_uv_property(copy)
    return copy


def is_akin(material: bpy.types.Material | None, folder: Folder) -> bool:
    """Whether the two are candidates for one prompt, or one is an edit of the other."""
    if material is None or not is_generated(material) or not controls.is_intact(material):
        return False
    with suppress(BadInput):
        ours = recipe(material).request
        theirs = folder.recipe.request
        if theirs.source == material.get(FOLDER_NAME) or ours.source == folder.path.name:
            return True
        # An enlarged candidate has a source, and is still one of its prompt's.
        is_enlarged = ours.edit == "refine" and bool(ours.text or ours.image)
        has_same_prompt = (ours.text, ours.image) == (theirs.text, theirs.image)
        return has_same_prompt and (is_enlarged or ours.source == theirs.source)
    return False


def replace_maps(material: bpy.types.Material, folder: Folder) -> None:
    """Swap the material's own maps.

    A copy of it that shares its images or node groups keeps the old ones.
    """
    maps = dict(packing(folder))
    old = set(own_maps(material).values())
    copies: dict[bpy.types.NodeTree, bpy.types.NodeTree] = {}

    def swap_group(node: Any) -> None:
        group = node.node_tree
        if group not in copies:
            copies[group] = group.copy()
            swap(copies[group])
        keeps_own_colour = surface.is_surface(node) and not controls.has_chosen_colour(node)
        node.node_tree = copies[group]
        if surface.is_surface(node):
            node.node_tree.name = _name(folder)
            surface.describe(node.node_tree, maps)
        if keeps_own_colour:
            node.inputs["Color"].default_value = surface.average_colour(node.node_tree)

    def swap(tree: bpy.types.NodeTree) -> None:
        for node in tree.nodes:
            if node.type == "GROUP" and node.node_tree and images_in(node.node_tree) & old:
                swap_group(node)
            elif node.type == "TEX_IMAGE" and is_own_map(node.image, material):
                # Paint stays in the file, though nothing shows it any more.
                if node.image.is_editable and not is_pristine(node.image):
                    node.image.use_fake_user = True
                node.image = maps.get(node.image.get(MAP_KIND), node.image)

    swap(material.node_tree)
    _remember(material, folder, maps)
    if controls.is_grouped(material):
        controls.refresh(material)


def preparing(folder: Folder) -> Iterator[object]:
    """The slow parts of `obtain`, in steps.

    Each looks its data up afresh, since the user may undo in between.
    """
    yield from packing(folder)
    yield colour_range(dict(packing(folder))["basecolor"])
    yield height_levels(dict(packing(folder))["height"])
    yield projection_group()
    yield colour_group()


def add_tags(asset: bpy.types.Material, tags: Iterable[str]) -> None:
    for tag in (shorten(tag, 60) for tag in tags):
        # Even with `skip_if_exists`, Blender would print a warning on stdout.
        if tag not in asset.asset_data.tags:
            asset.asset_data.tags.new(tag)


def mark_as_asset(material: bpy.types.Material) -> None:
    made = recipe(material)
    material.asset_mark()
    material.asset_data.description = material.asset_data.description or made.title
    words = names.words(made.request.text)
    words = [word for word in words if word not in NOT_TAGS and not word.isdigit()]
    add_tags(material, [*words[:12], "StableMaterials", "PBR"])
    picture = material.get(PREVIEW)  # Blender's own preview render can hang headless.
    if isinstance(picture, bpy.types.Image) and _is_the_files_own(picture):
        preview = material.preview_ensure()
        preview.image_size = picture.size[:]
        preview.image_pixels_float.foreach_set(read_pixels(picture).ravel())


def _known(
    folder: Folder, tile_size: float | None, projection: str, model: bpy.types.Material | None
) -> bpy.types.Material | None:
    key = folder.key
    for material in (model, *bpy.data.materials):
        if not material or material.get(FOLDER_KEY) != key or not material.is_editable:
            continue
        if not controls.is_grouped(material) or not _was_asked_for(material, tile_size):
            continue
        if model and _adjusted_state(material) == _adjusted_state(model):
            return material
        follows_any_uvs = nodes.base(material).inputs["UV Size"].default_value > 0
        if not model and not layers.of(material) and follows_any_uvs == (projection == "uv"):
            return material
    return None


def _adjusted_state(material: bpy.types.Material) -> list[object]:
    state: list[object] = [controls.settings(material)]
    for layer in layers.of(material):
        state += [layer.name, layer.by, controls.node_settings(layer.top)]
        state += [each.default_value for _, each in layer.sockets()]
    return state


def _asks_for_another_colour(folder: Folder, model: bpy.types.Material) -> bool:
    """A repaint's colour is only that of the new part."""
    request = folder.recipe.request
    return not request.mask and request.color not in (None, recipe(model).request.color)


def _source_of(folder: Folder) -> bpy.types.Material | None:
    name = folder.recipe.request.source
    sources = [each for each in bpy.data.materials if name and each.get(FOLDER_NAME) == name]
    return max(filter(controls.is_intact, sources), key=lambda each: each.users, default=None)


def _was_asked_for(material: bpy.types.Material, tile_size: float | None) -> bool:
    """Whether it began at that tile size. A change since then is an adjustment, and stays."""
    return tile_size is None or math.isclose(material.get(FIRST_TILE_SIZE, 0), tile_size)


def _start_at(material: bpy.types.Material, tile_size: float) -> None:
    material[FIRST_TILE_SIZE] = float(tile_size)
    controls.write(material, "tile_size", tile_size)


def _remember(material: bpy.types.Material, folder: Folder, maps: Images) -> None:
    material[RECIPE] = folder.recipe.text
    material[FOLDER_NAME] = folder.path.name
    material[FOLDER_KEY] = folder.key
    if "preview" in maps:
        material[PREVIEW] = maps["preview"]


def _name(folder: Folder) -> str:
    title = shorten(folder.recipe.title, 36)
    seed = folder.recipe.request.seed
    return title if seed is None else f"{title} {seed}"
