"""A collection's instance stands for what is in the collection."""

from collections.abc import Iterable, Iterator

import bpy

SURFACES = ("MESH", "CURVE", "SURFACE", "FONT", "META")


def surfaces(objects: Iterable[bpy.types.Object]) -> Iterator[bpy.types.Object]:
    for obj in objects:
        if obj.type in SURFACES:
            yield obj
        elif obj.instance_type == "COLLECTION" and obj.instance_collection:
            yield from surfaces(obj.instance_collection.all_objects)


def active_material(obj: bpy.types.Object) -> bpy.types.Material | None:
    """An instance has none of its own, so it is the first one in its collection."""
    inside = (each.active_material for each in surfaces([obj]))
    return obj.active_material or next(filter(None, inside), None)
