"""The controls of a material that 0.2.0 saved, whose tree is loose nodes and not a group.

Such a tree is adjusted where it stands, so that an artist's own nodes and keyframes stay.
"""

from dataclasses import replace
from typing import Any

import bpy
import numpy as np

from . import nodes, uv_size
from .graph import first_of_type, socket

# Custom properties.
METRES_PER_UNIT = "stablematerials_metres_per_unit"  # Of the coordinates that enter Mapping.
ASPECT = "stablematerials_aspect"  # Height over width of the maps.

CONTROLS = (
    "tile_size",
    "rotation",
    "tint",
    "roughness",
    "override_metal",
    "metal",
    "normal_strength",
    "break_repetition",
    "displacement",
)
COMMON_NODES = {
    "Mapping",
    "Tint",
    "Roughness Scale",
    "Metal Source",
    "Relief Source",
    "Displacement",
}
UV_NODES = {"Variation", "Turn Normal", "Normal Map"}
NODE_COUNTS = {"uv": 27, "box": 21}


def is_intact(material: bpy.types.Material) -> bool:
    """Whether it is such a material, with all the nodes that the controls adjust."""
    tree = material.node_tree
    if not tree or METRES_PER_UNIT not in material or not set(tree.nodes.keys()) >= COMMON_NODES:
        return False
    if not is_box(material) and not set(tree.nodes.keys()) >= UV_NODES:
        return False
    return all(first_of_type(tree, kind) for kind in ("BSDF_PRINCIPLED", "OUTPUT_MATERIAL"))


def is_box(material: bpy.types.Material) -> bool:
    return material.node_tree.nodes["Mapping"].type == "GROUP"


def is_as_built(material: bpy.types.Material) -> bool:
    """Whether building its tree anew would lose no node or keyframe of the artist's."""
    tree = material.node_tree
    if not is_intact(material) or tree.animation_data:
        return False
    return len(tree.nodes) == NODE_COUNTS["box" if is_box(material) else "uv"]


def read(material: bpy.types.Material, control: str) -> Any:
    if control == "tile_size":
        return _placement(material)[0]
    if control == "rotation":
        return _placement(material)[1]
    if control == "override_metal":
        return not _socket(material, "metal").is_linked
    value = _socket(material, control).default_value
    if control == "displacement":
        return value * bpy.context.scene.unit_settings.scale_length
    return value


def write(material: bpy.types.Material, control: str, value: Any) -> None:
    found = material.node_tree.nodes
    if control == "tile_size":
        _place(material, value, _placement(material)[1])
    elif control == "rotation":
        _place(material, _placement(material)[0], value)
    elif control == "override_metal":
        nodes.connect(found["Metal Source"].outputs[0], _socket(material, "metal"), not value)
    elif control == "displacement":
        depth = value / bpy.context.scene.unit_settings.scale_length
        _socket(material, control).default_value = depth
        socket(found["Relief Source"].inputs, "Factor").default_value = float(depth > 0)
        nodes.switch_displacement(material, depth)
    else:
        _socket(material, control).default_value = value


def shader_values(material: bpy.types.Material) -> dict[str, Any]:
    """What the artist may have set on the Principled BSDF itself, such as a coat."""
    inputs = first_of_type(material.node_tree, "BSDF_PRINCIPLED").inputs
    values = {each.name: each.default_value for each in inputs if each.enabled}
    return {name: np.array(value).tolist() for name, value in values.items()}


def uv_sizes(material: bpy.types.Material) -> dict[bpy.types.Object, uv_size.UvSize]:
    """Its objects' UVs, at the size that it shows them, whether or not that is still true."""
    if is_box(material):
        return {}
    objects = [obj for obj in nodes.users(material) if obj.is_editable]
    measure = uv_size.UvMeasure(bpy.context.evaluated_depsgraph_get(), len(objects))
    span = material[METRES_PER_UNIT] / bpy.context.scene.unit_settings.scale_length
    sizes = {}
    for obj in objects:
        if size := measure.size(obj, keep_stretch=True):
            shown = span * obj.get(material.get(nodes.UV_PROPERTY, ""), 1)
            change = (shown / size.mean) ** 2
            sizes[obj] = replace(size, u=size.u * change, v=size.v * change, mean=shown)
    return sizes


def _socket(material: bpy.types.Material, control: str) -> Any:
    found = material.node_tree.nodes
    box = found["Mapping"] if is_box(material) else None
    return {
        "tint": socket(found["Tint"].inputs, "B"),
        "roughness": found["Roughness Scale"].inputs[1],
        "metal": first_of_type(material.node_tree, "BSDF_PRINCIPLED").inputs["Metallic"],
        "normal_strength": (box or found["Normal Map"]).inputs["Strength"],
        "break_repetition": (box or found["Variation"]).inputs["Break Repetition"],
        "displacement": found["Displacement"].inputs["Scale"],
    }[control]


def _placement(material: bpy.types.Material) -> tuple[float, float]:
    """The tile's width in metres, and its rotation."""
    mapping = material.node_tree.nodes["Mapping"]
    metres = material[METRES_PER_UNIT]
    scale = mapping.inputs["Scale"].default_value[0]
    angle = mapping.inputs["Rotation"].default_value[2]
    if is_box(material) or mapping.vector_type == "TEXTURE":
        return metres * scale, angle
    return metres / (scale or 1), 0 - angle


def _place(material: bpy.types.Material, size: float, angle: float) -> None:
    found = material.node_tree.nodes
    width = size / material[METRES_PER_UNIT]
    height = width * material[ASPECT]
    if is_box(material):
        found["Mapping"].inputs["Scale"].default_value = (width, height, 1)
        found["Mapping"].inputs["Rotation"].default_value = (0, 0, angle)
    else:
        found["Turn Normal"].inputs["Angle"].default_value = angle
        nodes.place(found["Mapping"], width, height, angle)
