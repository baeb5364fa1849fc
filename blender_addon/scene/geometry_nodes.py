"""The modifiers that the add-on adds, for what a material slot or a shader cannot do."""

from collections.abc import Iterable
from typing import Any

import bpy
import numpy as np

from .graph import shared
from .projection import REST_NORMAL
from .uv_size import material_indexes

PREFIX = "StableMaterials"
MATERIAL = f"{PREFIX} Material"
NORMALS = f"{PREFIX} Normals"
MODIFIER = "NODES"

Materials = set[bpy.types.Material | None]


def is_procedural(obj: bpy.types.Object) -> bool:
    modifiers = (each for each in obj.modifiers if not each.name.startswith(PREFIX))
    return any(modifier.type == MODIFIER for modifier in modifiers)


def cover(dressed: dict[bpy.types.Object, bpy.types.Material]) -> None:
    """Geometry that nodes make ignores its object's slots, so set its material with one node more.

    Where only a part of it is bare, the other parts keep the materials that the nodes gave them.
    """
    if not dressed:
        return
    for obj in dressed:
        if modifier := obj.modifiers.get(MATERIAL):
            obj.modifiers.remove(modifier)
    listed, used = _rendered_materials(dressed)
    for obj, material in dressed.items():
        has_empty_slot = any(slot.material is None for slot in obj.material_slots)
        is_partly_bare = None in used[obj]
        if material in listed[obj] and (has_empty_slot or not is_partly_bare):
            continue
        kept = used[obj] - {None, material} if is_partly_bare else set()
        obj.modifiers.new(MATERIAL, MODIFIER).node_group = _material_setter(material, kept)


def keep_normals(obj: bpy.types.Object) -> None:
    """A shader sees only displaced normals, by which steep relief would change sides of the box."""
    if NORMALS not in obj.modifiers:
        obj.modifiers.new(NORMALS, MODIFIER).node_group = normal_keeper()


def realise_instances(obj: bpy.types.Object) -> bpy.types.Modifier:
    modifier = obj.modifiers.new(f"{PREFIX} Instances", MODIFIER)
    modifier.node_group, _ = _tree_around(modifier.name, "GeometryNodeRealizeInstances")
    return modifier


@shared
def normal_keeper() -> bpy.types.NodeTree:
    tree, store = _tree_around(NORMALS, "GeometryNodeStoreNamedAttribute")
    store.data_type = "FLOAT_VECTOR"
    store.domain = "CORNER"
    store.inputs["Name"].default_value = REST_NORMAL
    normal = tree.nodes.new("GeometryNodeInputNormal")
    normal.location = (-200, -150)
    tree.links.new(normal.outputs[0], store.inputs["Value"])
    return tree


def _rendered_materials(
    objects: Iterable[bpy.types.Object],
) -> tuple[dict[bpy.types.Object, Materials], dict[bpy.types.Object, Materials]]:
    """For each object and its instances, the materials in their slots and those on their faces."""
    listed: dict[bpy.types.Object, Materials] = {obj: set() for obj in objects}
    used: dict[bpy.types.Object, Materials] = {obj: set() for obj in objects}
    seen = set()
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        owner = (instance.parent or instance.object).original
        shown = instance.object
        if owner not in listed or shown.type != "MESH":
            continue
        if (mark := (owner, shown.data.as_pointer())) in seen:
            continue
        seen.add(mark)
        slots = [slot.material and slot.material.original for slot in shown.material_slots]
        indexes = material_indexes(shown.data)
        if len(indexes):
            slots = slots or [None]
            listed[owner].update(slots)
            used[owner].update(slots[min(index, len(slots) - 1)] for index in np.unique(indexes))
    return listed, used


def _material_setter(material: bpy.types.Material, kept: Materials) -> bpy.types.NodeTree:
    tree, setter = _tree_around(MATERIAL, "GeometryNodeSetMaterial")
    setter.inputs["Material"].default_value = material
    chosen = None
    for row, other in enumerate(kept, 1):
        has_other = tree.nodes.new("GeometryNodeMaterialSelection")
        has_other.inputs["Material"].default_value = other
        has_other.location = (-400, -150 * row)
        without = tree.nodes.new("FunctionNodeBooleanMath")
        without.operation = "NIMPLY"
        without.inputs[0].default_value = True
        without.location = (-200, -150 * row)
        tree.links.new(has_other.outputs[0], without.inputs[1])
        if chosen:
            tree.links.new(chosen, without.inputs[0])
        chosen = without.outputs[0]
    if chosen:
        tree.links.new(chosen, setter.inputs["Selection"])
    return tree


def _tree_around(name: str, kind: str) -> tuple[bpy.types.NodeTree, Any]:
    """A modifier's tree that passes the geometry through one node, and that node."""
    tree = bpy.data.node_groups.new(name, "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    given = tree.nodes.new("NodeGroupInput")
    given.location = (-200, 0)
    node = tree.nodes.new(kind)
    result = tree.nodes.new("NodeGroupOutput")
    result.location = (200, 0)
    tree.links.new(given.outputs[0], node.inputs[0])
    tree.links.new(node.outputs[0], result.inputs[0])
    return tree, node
