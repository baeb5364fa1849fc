"""Giving displacement enough geometry to move."""

import math

import bpy

MODIFIER = "StableMaterials Subdivision"
RENDER_FACES = 500_000
RELIEF_DEPTH = 0.03  # Of the tile's width.


def displace(material: bpy.types.Material, objects: list[bpy.types.Object]) -> None:
    controls = material.stablematerials
    controls.displacement = controls.displacement or RELIEF_DEPTH * controls.tile_size
    for obj in objects:
        shows_it = any(slot.material == material for slot in obj.material_slots)
        if obj.type == "MESH" and shows_it and obj.is_editable and MODIFIER not in obj.modifiers:
            evaluated = obj.evaluated_get(bpy.context.evaluated_depsgraph_get())
            levels = int(math.log(RENDER_FACES / max(1, len(evaluated.data.polygons)), 4))
            if levels > 0:
                modifier = obj.modifiers.new(MODIFIER, "SUBSURF")
                modifier.subdivision_type, modifier.uv_smooth = "SIMPLE", "NONE"  # The shape and the UVs stay.
                modifier.levels, modifier.render_levels = max(0, levels - 2), levels
