"""True displacement, and the geometry that it needs."""

import math

import bpy

from ..core.errors import BadInput
from . import controls, geometry_nodes, instances, nodes

SUBDIVISION = f"{geometry_nodes.PREFIX} Subdivision"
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
    in_scene = set(instances.surfaces(bpy.context.scene.objects))
    meshes = [
        obj
        for obj in nodes.users(material)
        if obj in in_scene and obj.type == "MESH" and obj.is_editable
    ]
    depsgraph = bpy.context.evaluated_depsgraph_get()
    face_counts = {obj: len(obj.evaluated_get(depsgraph).data.polygons) for obj in meshes}
    for obj, faces in face_counts.items():
        geometry_nodes.keep_normals(obj)
        levels = int(math.log(RENDER_FACES / len(meshes) / max(1, faces), 4))
        if levels > 0 and SUBDIVISION not in obj.modifiers:
            modifier = obj.modifiers.new(SUBDIVISION, "SUBSURF")
            # The shape and the UVs stay.
            modifier.subdivision_type = "SIMPLE"
            modifier.uv_smooth = "NONE"
            modifier.levels = max(0, levels - 2)
            modifier.render_levels = levels


def tidy(obj: bpy.types.Object) -> None:
    """After a change of material, remove the modifiers that `displace` added if none needs them."""
    if SUBDIVISION not in obj.modifiers and geometry_nodes.NORMALS not in obj.modifiers:
        return
    shown = [slot.material for slot in obj.material_slots if slot.material]
    if any(material.displacement_method != "BUMP" for material in shown):
        if geometry_nodes.NORMALS not in obj.modifiers:  # 0.2.0 left it out with UVs.
            geometry_nodes.keep_normals(obj)
            obj.modifiers.move(len(obj.modifiers) - 1, obj.modifiers.find(SUBDIVISION))
        return
    for name in (SUBDIVISION, geometry_nodes.NORMALS):
        if modifier := obj.modifiers.get(name):
            obj.modifiers.remove(modifier)
