"""What a material's nodes compute, as images, for formats that know only plain textures."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import bpy
import numpy as np

from . import controls, nodes, surface
from .graph import first_of_type
from .images import Images, own_maps
from .uv_size import material_indexes, read_uvs

ATLAS = "StableMaterials Atlas"
SMALLEST = 256
MARGIN = 8  # In pixels.
# The inputs of the Principled BSDF in the red, green and blue of the image "packed".
PACKED = ("Alpha", "Roughness", "Metallic")


def tile(material: bpy.types.Material, kinds: list[str]) -> Images:
    """One unturned tile without occlusion, at the size of its maps. See `_bake` for the kinds."""
    width, height = own_maps(material)["basecolor"].size
    with _workshop(material) as (scene, flat):
        for control in ("rotation", "break_repetition", "occlusion"):
            controls.write(flat, control, 0)
        controls.assume_uv_size(flat, 0)
        span = nodes.base(flat).inputs["Tile Size"].default_value
        square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
        corners = [(u * span, v * span * height / width, 0) for u, v in square]
        mesh = bpy.data.meshes.new("Tile")
        mesh.from_pydata(corners, [], [range(4)])
        mesh.uv_layers.new(name=ATLAS).uv.foreach_set("vector", square.ravel())
        mesh.materials.append(flat)
        _enter(scene, bpy.data.objects.new("Tile", mesh))
        return {kind: _bake(flat, kind, width, height) for kind in kinds}


def atlas(
    obj: bpy.types.Object, mesh: bpy.types.Mesh, slot: int, kinds: list[str]
) -> tuple[Images, np.ndarray]:
    """All of the surface that has that slot's material, with `mesh` in the place of `obj`.

    Returns the images, and the UVs that they are laid out for.
    """
    material = mesh.materials[slot]
    to_world = obj.matrix_world.copy()
    with _workshop(material) as (scene, flat):
        model = bpy.data.objects.new("Model", mesh.copy())
        model.matrix_world = to_world
        for key, value in obj.items():
            if key.startswith(material[nodes.UV_PROPERTY]):
                model[key] = value
        for index in range(len(mesh.materials)):
            model.data.materials[index] = flat if index == slot else None
        _enter(scene, model)
        faces = material_indexes(mesh) == slot
        side = _side(model, faces, material)
        uvs = _unwrap(model, slot, side)
        return {kind: _bake(flat, kind, side, side) for kind in kinds}, uvs


@contextmanager
def _workshop(material: bpy.types.Material) -> Iterator[tuple[Any, bpy.types.Material]]:
    """An empty scene to bake in, and a copy of the material to change. Neither is left behind."""
    present = bpy.context.scene
    scene = bpy.data.scenes.new("StableMaterials Baking")
    flat = material.copy()
    try:
        scene.unit_settings.scale_length = present.unit_settings.scale_length
        scene.render.engine = "CYCLES"
        scene.cycles.device = present.cycles.device
        scene.cycles.samples = 1
        scene.cycles.use_denoising = False
        controls.require_group(flat)
        controls.write(flat, "displacement", 0)  # So that the relief is in the normals.
        with bpy.context.temp_override(scene=scene, view_layer=scene.view_layers[0]):
            yield scene, flat
    finally:
        objects = list(scene.objects)
        bpy.data.batch_remove([scene, flat, *objects, *(obj.data for obj in objects)])


def _enter(scene: bpy.types.Scene, obj: bpy.types.Object) -> None:
    layer = scene.view_layers[0]
    scene.collection.objects.link(obj)
    layer.update()
    obj.select_set(True, view_layer=layer)
    layer.objects.active = obj


def _side(obj: bpy.types.Object, faces: np.ndarray, material: bpy.types.Material) -> int:
    """Enough pixels to keep the maps' detail, up to a limit."""
    areas = np.empty(len(faces), np.float32)
    obj.data.polygons.foreach_get("area", areas)
    groups = filter(surface.is_surface, material.node_tree.nodes)
    tile_size = min(node.inputs["Tile Size"].default_value for node in groups)
    tiles = math.sqrt(areas[faces].sum()) * obj.matrix_world.median_scale / tile_size
    width = own_maps(material)["basecolor"].size[0]
    # Blender stands still while it bakes, so only enlarged maps get the larger limit.
    largest = 4096 if width >= 1024 else 2048
    return 2 ** math.ceil(math.log2(np.clip(tiles * width, SMALLEST, largest)))


def _unwrap(obj: bpy.types.Object, slot: int, side: int) -> np.ndarray:
    """Into a new UV map. The material goes on reading the one for rendering."""
    mesh = obj.data
    if not mesh.uv_layers:
        mesh.uv_layers.new(do_init=False)
    mesh.uv_layers.active = mesh.uv_layers.new(name=ATLAS)
    with _acting_on(obj):
        bpy.ops.object.mode_set(mode="EDIT")
        try:
            with bpy.context.temp_override(edit_object=obj):
                bpy.ops.mesh.reveal()
                bpy.ops.mesh.select_all(action="DESELECT")
                obj.active_material_index = slot
                bpy.ops.object.material_slot_select()
                bpy.ops.uv.smart_project(island_margin=MARGIN / side, scale_to_bounds=True)
        finally:
            bpy.ops.object.mode_set(mode="OBJECT")
    return read_uvs(mesh.uv_layers[ATLAS])


def _bake(material: bpy.types.Material, kind: str, width: int, height: int) -> bpy.types.Image:
    """`kind` is "basecolor", "emission", "normal" or "packed"."""
    tree = material.node_tree
    shader = first_of_type(tree, "BSDF_PRINCIPLED")
    is_data = kind in ("normal", "packed")
    image = bpy.data.images.new(f"{material.name} {kind}", width, height, is_data=is_data)
    target = tree.nodes.new("ShaderNodeTexImage")
    target.image = image
    target.select = True
    tree.nodes.active = target
    shown = shader.outputs[0] if kind == "normal" else _as_light(shader, kind)
    tree.links.new(shown, first_of_type(tree, "OUTPUT_MATERIAL").inputs["Surface"])
    with _acting_on(bpy.context.view_layer.objects.active):
        pass_type = "NORMAL" if kind == "normal" else "EMIT"
        bpy.ops.object.bake(type=pass_type, uv_layer=ATLAS, margin=MARGIN, use_clear=False)
    tree.nodes.remove(target)
    return image


def _as_light(shader: Any, kind: str) -> Any:
    tree = shader.id_data

    def copy_input(name: str, target: Any) -> None:
        source = shader.inputs[name]
        if source.is_linked:
            tree.links.new(source.links[0].from_socket, target)
        else:
            target.default_value = source.default_value

    light = tree.nodes.new("ShaderNodeEmission")
    if kind == "packed":
        channels = tree.nodes.new("ShaderNodeCombineXYZ")
        for name, channel in zip(PACKED, channels.inputs, strict=True):
            copy_input(name, channel)
        tree.links.new(channels.outputs[0], light.inputs["Color"])
    else:
        copy_input(surface.LABELS[kind], light.inputs["Color"])
    return light.outputs[0]


def _acting_on(obj: bpy.types.Object) -> Any:
    """Operators ask the window for these, and it shows another scene."""
    return bpy.context.temp_override(
        object=obj, active_object=obj, selected_objects=[obj], selected_editable_objects=[obj]
    )
