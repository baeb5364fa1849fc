"""From a material folder to a Blender material that needs nothing outside its .blend file."""

import re
import uuid
from pathlib import Path

import bpy
import numpy as np

from ..library import Folder, Recipe
from ..protocol import MAPS, BadInput
from . import controls, nodes

# Custom properties, which Blender keeps with or without the add-on.
RECIPE, UV_FACTOR = "stablematerials_recipe", "stablematerials_uv_property"
FOLDER_NAME, FOLDER_KEY = "stablematerials_folder", "stablematerials_key"
PREVIEW, PROMPT_IMAGE, MAP_KIND = "stablematerials_preview", "stablematerials_prompt", "stablematerials_map"
UV_FACTOR_PREFIX = "stablematerials_uv_"
NOT_TAGS = {"a", "an", "and", "at", "by", "from", "in", "of", "on", "the", "with"}


def is_generated(material: bpy.types.Material | None) -> bool:
    return material is not None and RECIPE in material


def recipe(material: bpy.types.Material) -> Recipe:
    if not is_generated(material):
        raise BadInput("This material was not made by StableMaterials.", "Choose one that was.")
    return Recipe.parse(material[RECIPE])


def obtain(folder: Folder, metres_per_uv: float | None, tile_size: float) -> bpy.types.Material:
    """The file's material for this folder, with its tweaks, or a new one. Triplanar if `metres_per_uv` is None."""
    key, triplanar = folder.key, metres_per_uv is None
    for material in bpy.data.materials:
        usable = material.get(FOLDER_KEY) == key and material.is_editable and controls.is_intact(material)
        if usable and controls.is_triplanar(material) == triplanar:
            return material
    images = _load_images(folder)
    material = bpy.data.materials.new(f"{_shorten(folder.recipe.title, 36)} {folder.recipe.request.seed}")
    if not triplanar:
        material[UV_FACTOR] = UV_FACTOR_PREFIX + uuid.uuid4().hex[:8]
    nodes.build(material, images, material.get(UV_FACTOR))
    width, height = folder.recipe.request.size or (1, 1)
    material[controls.ASPECT] = height / width
    material[controls.METRES_PER_UNIT] = metres_per_uv or bpy.context.scene.unit_settings.scale_length
    controls.place(material.stablematerials, tile_size, 0)
    _remember(material, folder, images)
    return material


def replace_maps(material: bpy.types.Material, folder: Folder) -> None:
    """Other materials that share the old images or node groups, such as a copy of this one, keep them."""
    images, copies = _load_images(folder), dict[bpy.types.NodeTree, bpy.types.NodeTree]()

    def swap(tree: bpy.types.NodeTree) -> None:
        for node in tree.nodes:
            if _map_kind(node) in MAPS:
                node.image = images[node.image[MAP_KIND]]
            elif node.type == "GROUP" and _uses_maps(group := node.node_tree):
                if group not in copies:
                    copies[group] = group.copy()
                    swap(copies[group])
                node.node_tree = copies[group]

    swap(material.node_tree)
    _remember(material, folder, images)


def mark_as_asset(material: bpy.types.Material) -> None:
    made = recipe(material)
    material.asset_mark()
    material.asset_data.description = material.asset_data.description or made.title
    words = [word for word in re.findall(r"[^\W\d_]+", made.request.text.lower()) if word not in NOT_TAGS]
    for tag in [*words[:12], "StableMaterials", "PBR"]:
        material.asset_data.tags.new(_shorten(tag, 60), skip_if_exists=True)
    if isinstance(picture := material.get(PREVIEW), bpy.types.Image):  # Blender's own preview render can hang headless.
        pixels = np.empty(len(picture.pixels), np.float32)
        picture.pixels.foreach_get(pixels)
        preview = material.preview_ensure()
        preview.image_size = picture.size[:]
        preview.image_pixels_float.foreach_set(pixels)


def _map_kind(node: bpy.types.Node) -> str | None:
    return node.image.get(MAP_KIND) if node.type == "TEX_IMAGE" and node.image else None


def _uses_maps(tree: bpy.types.NodeTree | None) -> bool:
    return tree is not None and any(
        _map_kind(node) or _uses_maps(getattr(node, "node_tree", None)) for node in tree.nodes
    )


def _remember(material: bpy.types.Material, folder: Folder, images: nodes.Images) -> None:
    material[RECIPE], material[FOLDER_NAME], material[FOLDER_KEY] = folder.recipe.text, folder.path.name, folder.key
    for name, kind in ((PREVIEW, "preview"), (PROMPT_IMAGE, "prompt")):
        if kind in images:
            material[name] = images[kind]


def _load_images(folder: Folder) -> dict[str, bpy.types.Image]:
    extras = {kind: file for kind in ("preview", "prompt") if (file := folder.extra(f"{kind}.png"))}
    stem = f"{_shorten(folder.maps['normal'].stem.removesuffix('_normal'), 32)}_{folder.key}"
    return {kind: _packed(file, f"{stem}_{kind}.png", kind) for kind, file in {**folder.maps, **extras}.items()}


def _packed(file: Path, name: str, kind: str) -> bpy.types.Image:
    known = bpy.data.images.get((name, None))
    if known and not known.is_dirty and known.packed_file and known.packed_file.size == file.stat().st_size:
        return known
    image = bpy.data.images.load(str(file))
    if kind in MAPS and kind != "basecolor":
        image.colorspace_settings.is_data = True  # The name "Non-Color" does not exist in every OCIO configuration.
    image.pack()
    # Where Unpack should put it. The real path would also give the user's name away in a shared file.
    image.filepath_raw = image.packed_files[0].filepath = f"//textures/{name}"
    image.name, image[MAP_KIND] = name, kind
    return image


def _shorten(text: str, limit: int) -> str:
    """Blender limits names in bytes."""
    return text.encode()[:limit].decode(errors="ignore").strip()
