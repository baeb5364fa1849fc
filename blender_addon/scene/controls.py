"""`material.stablematerials`: live controls.

They store nothing of their own, so the nodes stay the only truth.
"""

from typing import Any

import bpy
from bpy.props import BoolProperty, FloatProperty, FloatVectorProperty

from . import nodes
from .graph import socket

# Of the coordinates that enter the Mapping node.
METRES_PER_UNIT = "stablematerials_metres_per_unit"
ASPECT = "stablematerials_aspect"  # Height over width of the maps.


def _node(controls: Any, name: str) -> Any:
    return controls.id_data.node_tree.nodes[name]


def _of_type(controls: Any, kind: str) -> Any:
    return next(node for node in controls.id_data.node_tree.nodes if node.type == kind)


def is_intact(material: bpy.types.Material) -> bool:
    """Whether the nodes that the controls adjust are all still there."""
    tree = material.node_tree
    if not tree or METRES_PER_UNIT not in material or nodes.MAPPING not in tree.nodes:
        return False
    needed = [nodes.TINT, nodes.ROUGHNESS, nodes.METAL, nodes.RELIEF, nodes.DISPLACEMENT]
    needed += (
        [] if is_triplanar(material) else [nodes.VARIATION, nodes.TURN_NORMAL, nodes.NORMAL_MAP]
    )
    kinds = {node.type for node in tree.nodes}
    return (
        all(name in tree.nodes for name in needed)
        and {"BSDF_PRINCIPLED", "OUTPUT_MATERIAL"} <= kinds
    )


def is_triplanar(material: bpy.types.Material) -> bool:
    mapping = material.node_tree.nodes.get(nodes.MAPPING)
    return mapping is not None and mapping.type == "GROUP"


def _placement(controls: Any) -> tuple[float, float]:
    """The tile's width in metres, and its rotation."""
    mapping = _node(controls, nodes.MAPPING)
    metres = controls.id_data[METRES_PER_UNIT]
    scale = mapping.inputs["Scale"].default_value[0]
    angle = mapping.inputs["Rotation"].default_value[2]
    if getattr(mapping, "vector_type", "TEXTURE") == "TEXTURE":
        return metres * scale, angle
    return metres / (scale or 1), 0 - angle


def place(controls: Any, size: float, angle: float) -> None:
    material = controls.id_data
    mapping = _node(controls, nodes.MAPPING)
    width = size / material[METRES_PER_UNIT]
    scale = (width, width * material[ASPECT], 1)
    rotation = angle
    if not is_triplanar(material):
        _node(controls, nodes.TURN_NORMAL).inputs["Angle"].default_value = angle
        # USD exports only the Point type, but that type would shear an oblong tile as it turns.
        mapping.vector_type = "TEXTURE" if angle and material[ASPECT] != 1 else "POINT"
        if mapping.vector_type == "POINT":
            scale = (1 / scale[0], 1 / scale[1], 1)
            rotation = -angle
    mapping.inputs["Scale"].default_value = scale
    mapping.inputs["Rotation"].default_value = (0, 0, rotation)


def _socket_control(node: str, name: str | int, in_triplanar: bool = False) -> dict[str, Any]:
    def find(controls: Any) -> Any:
        inputs = _node(
            controls, nodes.MAPPING if in_triplanar and is_triplanar(controls.id_data) else node
        ).inputs
        return inputs[name] if isinstance(name, int) else socket(inputs, name)

    return {
        "get": lambda controls: find(controls).default_value,
        "set": lambda controls, value: setattr(find(controls), "default_value", value),
        "options": set(),  # Keyframes belong on the nodes, where they play without the add-on.
    }


def _metal(controls: Any) -> Any:
    return _of_type(controls, "BSDF_PRINCIPLED").inputs["Metallic"]


def _connect(controls: Any, source: Any, target: Any, connected: bool) -> None:
    links = controls.id_data.node_tree.links
    if connected and not target.is_linked:
        links.new(source, target)
    elif not connected and target.is_linked:
        links.remove(target.links[0])


def _override_metal(controls: Any, override: bool) -> None:
    _connect(controls, _node(controls, nodes.METAL).outputs[0], _metal(controls), not override)


def _metres_per_blender_unit() -> float:
    return bpy.context.scene.unit_settings.scale_length


def _displacement(controls: Any) -> float:
    return (
        _node(controls, nodes.DISPLACEMENT).inputs["Scale"].default_value
        * _metres_per_blender_unit()
    )


def _displace(controls: Any, depth: float) -> None:
    node = _node(controls, nodes.DISPLACEMENT)
    node.inputs["Scale"].default_value = depth / _metres_per_blender_unit()
    _connect(
        controls,
        node.outputs[0],
        _of_type(controls, "OUTPUT_MATERIAL").inputs["Displacement"],
        depth > 0,
    )
    socket(_node(controls, nodes.RELIEF).inputs, "Factor").default_value = float(depth > 0)
    controls.id_data.displacement_method = "BOTH" if depth > 0 else "BUMP"
    # EEVEE culls beyond this.
    controls.id_data.max_vertex_displacement = node.inputs["Scale"].default_value


class Controls(bpy.types.PropertyGroup):
    __annotations__ = {
        "tile_size": FloatProperty(
            name="Tile Size (m)",
            description="Width of one repeat of the texture, in metres",
            **{"min": 0.001, "soft_max": 20, "default": 1, "options": set()},
            get=lambda self: _placement(self)[0],
            set=lambda self, size: place(self, size, _placement(self)[1]),
        ),
        "rotation": FloatProperty(
            name="Rotation",
            description="Turn the texture, and its normals with it",
            **{"subtype": "ANGLE", "step": 100, "options": set()},
            get=lambda self: _placement(self)[1],
            set=lambda self, angle: place(self, _placement(self)[0], angle),
        ),
        "tint": FloatVectorProperty(
            name="Tint",
            description="Multiplies the base colour",
            **{"subtype": "COLOR", "size": 4, "min": 0, "max": 1, "default": (1, 1, 1, 1)},
            **_socket_control(nodes.TINT, "B"),
        ),
        "roughness": FloatProperty(
            name="Roughness",
            description="Multiplies the roughness map: lower is glossier",
            **{"subtype": "FACTOR", "min": 0, "max": 4, "soft_max": 2, "default": 1},
            **_socket_control(nodes.ROUGHNESS, 1),
        ),
        "override_metal": BoolProperty(
            name="Override Metal",
            description=(
                "Use one metallic value instead of the map, which the model sometimes gets wrong"
            ),
            options=set(),
            get=lambda self: not _metal(self).is_linked,
            set=_override_metal,
        ),
        "metal": FloatProperty(
            name="Metal",
            description="The metallic value, when it is overridden",
            **{"subtype": "FACTOR", "min": 0, "max": 1, "options": set()},
            get=lambda self: _metal(self).default_value,
            set=lambda self, value: setattr(_metal(self), "default_value", value),
        ),
        "normal_strength": FloatProperty(
            name="Normal Strength",
            description="How strongly the normal map shades the surface",
            **{"subtype": "FACTOR", "min": 0, "max": 10, "soft_max": 4, "default": 1},
            **_socket_control(nodes.NORMAL_MAP, "Strength", in_triplanar=True),
        ),
        "break_repetition": FloatProperty(
            name="Break Repetition",
            description=(
                "Shift the texture in irregular patches, "
                "which hides the grid on large natural surfaces"
            ),
            **{"subtype": "FACTOR", "min": 0, "max": 1},
            **_socket_control(nodes.VARIATION, "Break Repetition", in_triplanar=True),
        ),
        "displacement": FloatProperty(
            name="Displacement (m)",
            description=(
                "Move the surface by the height map, "
                "in place of the normal map. It needs a dense mesh"
            ),
            **{"min": 0, "soft_max": 0.5, "step": 0.5, "precision": 3, "options": set()},
            get=_displacement,
            set=_displace,
        ),
    }


def register() -> None:
    bpy.utils.register_class(Controls)
    bpy.types.Material.stablematerials = bpy.props.PointerProperty(type=Controls)


def unregister() -> None:
    del bpy.types.Material.stablematerials
    bpy.utils.unregister_class(Controls)
