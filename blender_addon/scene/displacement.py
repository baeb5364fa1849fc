"""True displacement, and the geometry that it needs."""

import math

import bpy

from ..core.errors import BadInput
from . import controls
from .nodes import REST_NORMAL

SUBDIVISION = "StableMaterials Subdivision"
NORMALS = "StableMaterials Normals"
RENDER_FACES = 500_000  # Over all the objects.
RELIEF_DEPTH = 0.03  # Of the tile's width.


def displace(material: bpy.types.Material) -> None:
    """Turn on true displacement, and subdivide the scene's meshes that show `material`."""
    if not controls.is_intact(material):
        raise BadInput(
            "This material was not generated here, or its nodes have been changed.",
            "Connect its height map by hand.",
        )
    live = material.stablematerials
    live.displacement = live.displacement or RELIEF_DEPTH * live.tile_size
    meshes = [obj for obj in bpy.context.scene.objects if obj.type == "MESH" and obj.is_editable]
    meshes = [
        obj for obj in meshes if any(slot.material == material for slot in obj.material_slots)
    ]
    depsgraph = bpy.context.evaluated_depsgraph_get()
    for obj, faces in [(obj, len(obj.evaluated_get(depsgraph).data.polygons)) for obj in meshes]:
        if controls.is_triplanar(material) and NORMALS not in obj.modifiers:
            obj.modifiers.new(NORMALS, "NODES").node_group = _normal_keeper()
        levels = int(math.log(RENDER_FACES / len(meshes) / max(1, faces), 4))
        if levels > 0 and SUBDIVISION not in obj.modifiers:
            modifier = obj.modifiers.new(SUBDIVISION, "SUBSURF")
            # The shape and the UVs stay.
            modifier.subdivision_type = "SIMPLE"
            modifier.uv_smooth = "NONE"
            modifier.levels = max(0, levels - 2)
            modifier.render_levels = levels


def _normal_keeper() -> bpy.types.NodeTree:
    """A shader sees only displaced normals, by which steep relief would switch to another triplanar
    side.
    """
    if tree := bpy.data.node_groups.get((NORMALS, None)):
        return tree
    tree = bpy.data.node_groups.new(NORMALS, "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    kinds = (
        "NodeGroupInput",
        "GeometryNodeInputNormal",
        "GeometryNodeStoreNamedAttribute",
        "NodeGroupOutput",
    )
    given, normal, store, result = map(tree.nodes.new, kinds)
    given.location = (-200, 0)
    normal.location = (-200, -150)
    result.location = (200, 0)
    store.data_type = "FLOAT_VECTOR"
    store.domain = "CORNER"
    store.inputs["Name"].default_value = REST_NORMAL
    tree.links.new(given.outputs[0], store.inputs["Geometry"])
    tree.links.new(normal.outputs[0], store.inputs["Value"])
    tree.links.new(store.outputs[0], result.inputs[0])
    return tree
