"""What a layer is painted on: a colour attribute of each mesh, or an image for a coarse one."""

from typing import Any

import bpy
import numpy as np

from ..core.errors import BadInput
from . import layers, nodes
from .layers import Layer
from .uv_size import render_uvs

IS_MASK = "stablematerials_mask"  # A custom property of the images made here.
FEWEST_VERTICES = 400  # For painting on vertices, where an image would do.
MASK_SIZE = 1024


def prepare(obj: bpy.types.Object, layer: Layer) -> bpy.types.Image | None:
    """Make something to paint on, if there is nothing yet. Returns it if it is an image."""
    source = _source(layer)
    if source.type == "TEX_IMAGE":
        return source.image
    mesh = obj.data
    if source.attribute_name not in mesh.color_attributes:
        # Other objects would show the same image, and so the same strokes.
        is_alone = nodes.users(layer.material) == [obj]
        if len(mesh.vertices) < FEWEST_VERTICES and render_uvs(mesh) and is_alone:
            return use_image(layer, _blank_image(source.attribute_name))
        attribute = mesh.color_attributes.new(source.attribute_name, "FLOAT_COLOR", "POINT")
        black = np.tile(np.array([0, 0, 0, 1], np.float32), len(attribute.data))
        attribute.data.foreach_set("color", black)
    mesh.color_attributes.active_color_name = source.attribute_name
    return None


def can_be_painted(obj: bpy.types.Object) -> bool:
    return obj.type == "MESH" and obj.data.is_editable and not obj.data.override_library


def start(obj: bpy.types.Object, layer: Layer) -> None:
    """Enter the mode that paints this layer on `obj`, which is the active object."""
    if not can_be_painted(obj):
        raise BadInput(f"{obj.name} cannot be painted on.", "Make it a local mesh first.")
    bpy.ops.object.mode_set(mode="OBJECT")
    if not layer.node.inputs["By Paint"].default_value:
        layer.adjust(by="paint", amount=layers.DEFAULT_AMOUNTS["paint"])
    if image := prepare(obj, layer):
        settings = bpy.context.scene.tool_settings.image_paint
        settings.mode = "IMAGE"
        settings.canvas = image
        obj.data.uv_layers.active = render_uvs(obj.data)
    bpy.ops.object.mode_set(mode="TEXTURE_PAINT" if image else "VERTEX_PAINT")


def use_image(layer: Layer, image: bpy.types.Image) -> bpy.types.Image:
    """Show the layer where `image` is white, on the objects' UVs."""
    layers.check_room(layer.material, {image})
    tree = layer.material.node_tree
    old = _source(layer)
    node = tree.nodes.new("ShaderNodeTexImage")
    node.image = image
    node.extension = "EXTEND"
    node.hide = True
    node.location = old.location
    tree.nodes.remove(old)
    tree.links.new(node.outputs["Color"], layer.node.inputs["Paint"])
    return image


@bpy.app.handlers.persistent
def keep_paint(*_: object) -> None:
    """Blender does not save an image's new strokes with the file."""
    for image in bpy.data.images:
        if IS_MASK in image and image.is_dirty:
            image.pack()


def _source(layer: Layer) -> Any:
    links = layer.node.inputs["Paint"].links
    if not links or links[0].from_node.type not in ("ATTRIBUTE", "TEX_IMAGE"):
        raise BadInput("This layer's Paint input has been rewired.", "Add the layer again.")
    return links[0].from_node


def _blank_image(name: str) -> bpy.types.Image:
    image = bpy.data.images.new(name, MASK_SIZE, MASK_SIZE, is_data=True)
    image[IS_MASK] = True
    return image
