"""`material.stablematerials`: live controls.

They store nothing of their own, so the nodes stay the only truth.
"""

import colorsys
import math
from typing import Any

import bpy
from bpy.props import BoolProperty, FloatProperty, FloatVectorProperty
from mathutils import Color

from ..core.colours import to_hex
from ..core.errors import BadInput
from ..core.library import MAPS
from . import legacy, nodes, surface
from .graph import first_of_type, socket
from .images import colour_range, own_maps

# For each control, the name of its input on the material's node group, and what that takes.
INPUTS = {label.lower().replace(" ", "_"): label for label in surface.ALL_INPUTS}
PORTS = {control: surface.ALL_INPUTS[label] for control, label in INPUTS.items()}
LENGTHS = ("tile_size", "displacement")  # In metres, where nodes count in the scene's units.
COLOUR_CONTROLS = ("color", "hue", "saturation", "value")


def available(material: bpy.types.Material) -> list[str]:
    """The controls that work on it. There are none once its nodes have been taken apart."""
    if is_grouped(material):
        inputs = nodes.base(material).inputs
        return [control for control, label in INPUTS.items() if label in inputs]
    if legacy.is_as_built(material):
        return [*legacy.CONTROLS, *COLOUR_CONTROLS]
    return list(legacy.CONTROLS) if legacy.is_intact(material) else []


def is_intact(material: bpy.types.Material) -> bool:
    return is_grouped(material) or legacy.is_intact(material)


def is_grouped(material: bpy.types.Material) -> bool:
    if not nodes.base(material):
        return False
    needed = ("BSDF_PRINCIPLED", "OUTPUT_MATERIAL")
    return all(first_of_type(material.node_tree, kind) for kind in needed)


def read(material: bpy.types.Material, control: str) -> Any:
    if node := nodes.base(material):
        return read_input(node, control)
    if legacy.is_intact(material) and control in legacy.CONTROLS:
        return legacy.read(material, control)
    if control == "color" and (image := own_maps(material).get("basecolor")):
        return colour_range(image)["Average"]
    return PORTS[control].default


def write(material: bpy.types.Material, control: str, value: Any) -> None:
    if legacy.is_intact(material) and control in legacy.CONTROLS:
        legacy.write(material, control, value)
        return
    require_group(material)
    base = nodes.base(material)
    before = read_input(base, control)
    for node in material.node_tree.nodes:
        # A layer of the same maps, such as a wet one, keeps in step unless it was set apart.
        is_twin = surface.is_surface(node) and node.node_tree == base.node_tree
        if is_twin and read_input(node, control) == before:
            write_input(node, control, value)
    if control == "displacement":
        nodes.switch_displacement(material, base.inputs["Displacement"].default_value)
    refresh(material)


def read_input(node: Any, control: str) -> Any:
    if INPUTS[control] not in node.inputs:
        return PORTS[control].default
    value = node.inputs[INPUTS[control]].default_value
    if control in LENGTHS:
        return value * bpy.context.scene.unit_settings.scale_length
    if control == "override_metal":
        return value > 0.5
    return value if isinstance(value, float) else value[:]


def write_input(node: Any, control: str, value: Any) -> None:
    if control in LENGTHS:
        value = value / bpy.context.scene.unit_settings.scale_length
    if INPUTS[control] in node.inputs:
        node.inputs[INPUTS[control]].default_value = value


def settings(material: bpy.types.Material) -> dict[str, Any]:
    """What its controls are set to. `color` is left out until one has been chosen."""
    if node := nodes.base(material):
        return node_settings(node)
    values = {control: legacy.read(material, control) for control in legacy.CONTROLS}
    return values | {"tint": values["tint"][:]}


def node_settings(node: Any) -> dict[str, Any]:
    values = {control: read_input(node, control) for control in INPUTS}
    if not has_chosen_colour(node):
        del values["color"]
    return values


def has_chosen_colour(node: Any) -> bool:
    average = surface.average_colour(node.node_tree)
    return math.dist(read_input(node, "color")[:3], average[:3]) > 1e-5


def is_recoloured(material: bpy.types.Material) -> bool:
    values = settings(material)
    shifts = [control for control in COLOUR_CONTROLS[1:] if control in values]
    return "color" in values or any(values[shift] != PORTS[shift].default for shift in shifts)


def reset_color(material: bpy.types.Material) -> None:
    if node := nodes.base(material):
        write(material, "color", surface.average_colour(node.node_tree))
        for control in COLOUR_CONTROLS[1:]:
            write(material, control, PORTS[control].default)


def assume_uv_size(material: bpy.types.Material, size: float) -> None:
    """Follow the UVs of objects that have not been measured, taking them to span `size`."""
    for node in filter(surface.is_surface, material.node_tree.nodes):
        node.inputs["UV Size"].default_value = size


def adjustments(material: bpy.types.Material) -> dict[str, Any]:
    """What an export bakes into the maps, as the fields of the backend's `Adjustments`."""
    if not is_intact(material):
        return {}
    values = settings(material)
    kept = ("hue", "saturation", "value", "roughness", "normal_strength", "occlusion", "emission")
    baked = {control: values[control] for control in kept if control in values}
    baked["tint"] = Color(values["tint"][:3]).from_scene_linear_to_rec709_linear()[:]
    if "color" in values:
        baked["color"] = to_hex(Color(values["color"][:3]).from_scene_linear_to_srgb())
    if values["override_metal"]:
        baked["metal"] = values["metal"]
    return baked


def refresh(material: bpy.types.Material) -> None:
    """Bring along what cannot read the nodes: Solid view, and the exporters' mapping."""
    hue, saturation, value = colorsys.rgb_to_hsv(*read(material, "color")[:3])
    colour = colorsys.hsv_to_rgb(
        (hue + read(material, "hue") + 0.5) % 1,
        min(saturation * read(material, "saturation"), 1),
        value * read(material, "value"),
    )
    tint = read(material, "tint")
    material.diffuse_color = (*(min(a * b, 1) for a, b in zip(colour, tint, strict=False)), 1)
    nodes.place_for_exporters(material)


def require_group(material: bpy.types.Material) -> None:
    """A material from 0.2.0 gets its group now, with its adjustments and its objects' mapping."""
    if is_grouped(material):
        return
    images = own_maps(material)
    if not legacy.is_as_built(material) or not images.keys() >= set(MAPS):
        raise BadInput(
            f"The nodes of {material.name} have been changed, or were not made here.",
            "Apply it afresh from the history, or work in the Shader Editor.",
        )
    values = settings(material)
    shader_values = legacy.shader_values(material)
    uv_sizes = legacy.uv_sizes(material)
    del material[legacy.METRES_PER_UNIT]
    nodes.build(material, surface.build(material.name, images), images)
    shader = first_of_type(material.node_tree, "BSDF_PRINCIPLED")
    for name, value in shader_values.items():
        socket(shader.inputs, name).default_value = value
    for obj, size in uv_sizes.items():
        nodes.map_object(obj, material, size, follow=True)
    for control, value in values.items():
        write(material, control, value)


def _control(control: str, kind: Any = FloatProperty, **options: Any) -> Any:
    port = PORTS[control]
    if port.limits and kind is FloatProperty:
        options = {"min": port.limits[0], "max": port.limits[1]} | options
    if port.subtype in ("FACTOR", "ANGLE") and kind is FloatProperty:
        options["subtype"] = port.subtype
    return kind(
        name=f"{INPUTS[control]} (m)" if control in LENGTHS else INPUTS[control],
        description=port.description,
        default=port.default,
        get=lambda self: read(self.id_data, control),
        set=lambda self, value: write(self.id_data, control, value),
        options=set(),  # Keyframes belong on the nodes, where they play without the add-on.
        **options,
    )


def _colour(control: str) -> Any:
    return _control(control, FloatVectorProperty, subtype="COLOR", size=4, min=0, max=1)


class Controls(bpy.types.PropertyGroup):
    __annotations__ = {
        "tile_size": _control("tile_size", min=0.001, soft_max=20),
        "rotation": _control("rotation", step=100),
        "color": _colour("color"),
        "hue": _control("hue"),
        "saturation": _control("saturation"),
        "value": _control("value"),
        "tint": _colour("tint"),
        "roughness": _control("roughness", soft_max=2),
        "override_metal": _control("override_metal", BoolProperty),
        "metal": _control("metal"),
        "normal_strength": _control("normal_strength", soft_max=4),
        "break_repetition": _control("break_repetition"),
        "displacement": _control("displacement", soft_max=0.5, step=0.5, precision=3),
        "occlusion": _control("occlusion"),
        "emission": _control("emission", soft_max=20),
    }


def register() -> None:
    bpy.utils.register_class(Controls)
    bpy.types.Material.stablematerials = bpy.props.PointerProperty(type=Controls)


def unregister() -> None:
    del bpy.types.Material.stablematerials
    bpy.utils.unregister_class(Controls)
