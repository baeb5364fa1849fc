"""The plain materials of a scene, and the prompts that their names suggest."""

import re
from collections.abc import Mapping

import bpy

from ..core import names
from ..core.errors import BadInput
from ..core.text import quote
from . import materials, principled

# Words of naming conventions, and the names that Blender and importers give by themselves.
NOT_PROMPTS = {
    *("m", "mi", "mt", "mat", "mtl", "material", "shader", "sg", "sm", "geo", "mesh", "lod"),
    *("default", "none", "untitled", "object", "lambert", "blinn", "phong", "initialshadinggroup"),
    *("cube", "plane", "sphere", "icosphere", "cylinder", "cone", "torus", "circle", "grid"),
    *("suzanne", "text"),
}
PLAIN_NODES = ("BSDF_PRINCIPLED", "BSDF_DIFFUSE", "RGB", "VALUE")


def suggested_prompts(scene: bpy.types.Scene) -> dict[bpy.types.Material, str]:
    """For each plain material, from its name. For one such as Material.003, from its object's.

    A prompt is empty if neither name tells.
    """
    owners: dict[bpy.types.Material, bpy.types.Object] = {}
    for obj in _objects(scene):
        for material in _materials(obj):
            owners.setdefault(material, obj)
    return {
        material: prompt_from(material.name) or prompt_from(owners[material].name)
        for material in sorted(filter(is_plain, owners), key=lambda material: material.name)
    }


def prompts(
    scene: bpy.types.Scene, corrections: Mapping[str, str]
) -> dict[bpy.types.Material, str]:
    """The suggested ones, corrected by the materials' names, and without the empty ones."""
    suggested = suggested_prompts(scene)
    known = {material.name for material in suggested}
    for name in corrections:
        if name not in known:
            problem = f"The scene has no plain material {quote(name)}."
            raise BadInput(problem, "Check its name. It must have no textures, and not be linked.")
    corrected = {each: corrections.get(each.name, prompt) for each, prompt in suggested.items()}
    return {material: prompt for material, prompt in corrected.items() if str(prompt).strip()}


def is_plain(material: bpy.types.Material) -> bool:
    """One opaque colour. Glass, lamps and anything with a texture are somebody's work."""
    if not material.is_editable or material.override_library:
        return False
    if material.is_grease_pencil or materials.is_generated(material):
        return False
    if bpy.app.version < (5, 0) and not material.use_nodes:
        return material.diffuse_color[3] == 1
    output = principled.output_node(material)
    if output is None:
        return True
    nodes = [
        found.node
        for socket in output.inputs
        for found in principled.upstream(principled.Place(socket))
    ]
    return all(map(_is_plain_node, nodes))


def prompt_from(name: str) -> str:
    """`M_OldBrick_Red02.001` gives "old brick red"."""
    colours = re.findall(r"#[0-9a-fA-F]{6}\b", name)
    spaced = re.sub(r"#[0-9a-fA-F]{6}\b|(?<=[a-z])(?=[A-Z])|\d+[kK]\b|\d+", " ", name)
    words = [word for word in names.words(spaced) if word not in NOT_PROMPTS]
    if "".join(words) in NOT_PROMPTS or not words:
        return ""
    return " ".join(words + colours)


def _is_plain_node(node: bpy.types.Node) -> bool:
    if node.type != "BSDF_PRINCIPLED":
        return node.type in PLAIN_NODES
    inputs = node.inputs
    is_clear = inputs["Transmission Weight"].default_value > 0 or inputs["Alpha"].default_value < 1
    has_colour = any(inputs["Emission Color"].default_value[:3])
    glows = has_colour and inputs["Emission Strength"].default_value > 0
    return not is_clear and not glows


def _objects(scene: bpy.types.Scene) -> list[bpy.types.Object]:
    found = list(scene.objects)
    seen = set(found)
    for obj in found:
        inside = obj.instance_collection.all_objects if obj.instance_collection else []
        found += [each for each in inside if each not in seen]
        seen.update(inside)
    return found


def _materials(obj: bpy.types.Object) -> set[bpy.types.Material]:
    """Those of its slots, and those that geometry nodes set."""
    found = {slot.material for slot in obj.material_slots}
    if any(modifier.type == "NODES" for modifier in obj.modifiers):
        evaluated = obj.evaluated_get(bpy.context.evaluated_depsgraph_get())
        made = getattr(evaluated.data, "materials", ())
        found |= {material.original for material in made if material}
    return found - {None}
