"""Handlers that keep materials right while the artist works."""

import bpy

from . import exporting, nodes, painting, uv_size


@bpy.app.handlers.persistent
def _measure_again(scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    """The nodes follow an object's scale, but not Apply Scale or scaling in Edit Mode."""
    for update in depsgraph.updates:
        obj = update.id.original
        if not update.is_updated_geometry or not isinstance(obj, bpy.types.Object):
            continue
        if obj.type == "MESH" and obj.mode == "OBJECT" and obj.is_editable:
            _refresh_uv_sizes(obj, depsgraph)


def _refresh_uv_sizes(obj: bpy.types.Object, depsgraph: bpy.types.Depsgraph) -> None:
    for index, slot in enumerate(obj.material_slots):
        stem = slot.material.get(nodes.UV_PROPERTY) if slot.material else None
        if stem and uv_size.is_outdated(obj, stem):
            has_several = len(obj.material_slots) > 1
            faces = uv_size.material_indexes(obj.data) == index if has_several else None
            uv_size.store(obj, stem, uv_size.UvMeasure(depsgraph).size(obj, faces))


def _before_data_is_saved_or_replaced() -> list[list[object]]:
    return [bpy.app.handlers.save_pre, bpy.app.handlers.load_pre, bpy.app.handlers.undo_pre]


def register() -> None:
    bpy.app.handlers.depsgraph_update_post.append(_measure_again)
    bpy.app.handlers.save_pre.append(painting.keep_paint)
    for handlers in _before_data_is_saved_or_replaced():
        handlers.append(exporting.finish)


def unregister() -> None:
    bpy.app.handlers.depsgraph_update_post.remove(_measure_again)
    bpy.app.handlers.save_pre.remove(painting.keep_paint)
    for handlers in _before_data_is_saved_or_replaced():
        handlers.remove(exporting.finish)
    if bpy.app.timers.is_registered(exporting.finish):
        bpy.app.timers.unregister(exporting.finish)
    exporting.finish()
