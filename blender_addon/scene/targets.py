"""What a job applies its material to: noted when it begins, and found again when it ends."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import bmesh
import bpy
import numpy as np

from ..library import Folder
from . import materials
from .controls import METRES_PER_UNIT

Projection = Literal["auto", "uv", "triplanar"]
SURFACES = ("MESH", "CURVE", "SURFACE", "FONT", "META")
SAMPLED_FACES = 200


@dataclass(frozen=True)
class Target:
    uid: int  # Unlike a name or a reference, it survives renaming and undo.
    name: str
    slot: int
    metres_per_uv: float | None  # None for triplanar.
    faces: np.ndarray | None = None  # In Edit Mode, which faces were selected.
    vertex_count: int = 0


@dataclass
class Applied:
    materials: list[bpy.types.Material] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # A sentence for each object that was left alone.


def selection(context: Any) -> list[bpy.types.Object]:
    """The active object first. The view layer is asked, since not every editor's context has a selection."""
    objects = context.view_layer.objects
    editing = objects.active is not None and objects.active.mode == "EDIT"
    chosen = [obj for obj in objects if obj.mode == "EDIT"] if editing else list(objects.selected)
    return sorted(chosen, key=lambda obj: obj != objects.active)


def snapshot(objects: Iterable[bpy.types.Object], projection: Projection = "auto") -> list[Target]:
    depsgraph, targets = bpy.context.evaluated_depsgraph_get(), []
    for obj in (obj for obj in objects if obj.type in SURFACES):
        faces, vertex_count = None, 0
        if obj.type == "MESH" and obj.mode == "EDIT":
            if not obj.data.total_face_sel:
                continue
            obj.update_from_editmode()
            faces, vertex_count = np.empty(len(obj.data.polygons), bool), len(obj.data.vertices)
            obj.data.polygons.foreach_get("select", faces)
        density = None if projection == "triplanar" else _metres_per_uv(obj.evaluated_get(depsgraph))
        density = density or (1.0 if projection == "uv" else None)
        targets.append(Target(obj.session_uid, obj.name, obj.active_material_index, density, faces, vertex_count))
    return targets


def apply(folder: Folder, targets: list[Target], tile_size: float) -> Applied:
    applied, found = Applied(), {obj.session_uid: obj for obj in bpy.data.objects}
    chosen = {target.uid for target in targets}
    shared = {obj.data for uid, obj in found.items() if uid not in chosen}
    made: dict[bool, bpy.types.Material] = {}
    owners: dict[tuple[Any, int], bpy.types.Material] = {}  # What this call has put in a mesh's own slots.
    for target in targets:
        obj = found.get(target.uid)
        if obstacle := _obstacle(obj, target):
            applied.skipped.append(f"{target.name} {obstacle}.")
            continue
        assert obj is not None
        if (triplanar := target.metres_per_uv is None) not in made:
            made[triplanar] = materials.obtain(folder, target.metres_per_uv, tile_size)
        material = made[triplanar]
        if target.faces is None:
            taken = owners.setdefault((obj.data, target.slot), material) != material
            _fill_slot(obj, target.slot, material, keep_data=taken or obj.data in shared)
        else:
            _paint_faces(obj, np.flatnonzero(target.faces), material)
        _match_tile_size(obj, material, target.metres_per_uv)
    applied.materials = list(made.values())
    return applied


def _obstacle(obj: bpy.types.Object | None, target: Target) -> str | None:
    if obj is None or not obj.users:
        return "is no longer in this file"
    if not obj.is_editable or (obj.override_library and obj.override_library.is_system_override):
        return "is linked from a library: make it local, or an editable override"
    if obj.override_library and not obj.material_slots:
        return "is an override with no material slot: add one in its library"
    if target.faces is not None:
        mesh = bmesh.from_edit_mesh(obj.data) if obj.data.is_editmode else None
        counts = (len(mesh.faces), len(mesh.verts)) if mesh else (len(obj.data.polygons), len(obj.data.vertices))
        if counts != (len(target.faces), target.vertex_count):
            return "has other faces now: select them again and click the thumbnail"
    return None


def _fill_slot(obj: bpy.types.Object, index: int, material: bpy.types.Material, keep_data: bool) -> None:
    """`keep_data` is for a mesh that other objects show too."""
    if not obj.material_slots:
        if not _is_editable(obj.data):  # A slot cannot be added to a library's mesh.
            obj.data = obj.data.copy()
        obj.data.materials.append(None)
    slot = obj.material_slots[min(index, len(obj.material_slots) - 1)]
    if keep_data or not _is_editable(obj.data):
        slot.link = "OBJECT"
    slot.material = material


def _is_editable(data: bpy.types.ID) -> bool:
    return data.is_editable and not data.override_library


def _paint_faces(obj: bpy.types.Object, faces: np.ndarray, material: bpy.types.Material) -> None:
    """Never replaces a slot's material: undo in Edit Mode restores which slot a face uses, but not the slots."""
    mesh, held = obj.data, [slot.material for slot in obj.material_slots]
    if material not in held:
        for added in [material] if held else [None, material]:  # The other faces use slot 0, and stay bare.
            mesh.materials.append(added)
            held.append(added)
    obj.active_material_index = index = held.index(material)
    if mesh.is_editmode:
        table = (editing := bmesh.from_edit_mesh(mesh)).faces
        table.ensure_lookup_table()
        for face in faces.tolist():
            table[face].material_index = index
        bmesh.update_edit_mesh(mesh, loop_triangles=False, destructive=False)
        del editing
    else:
        indexes = np.empty(len(mesh.polygons), np.int32)
        mesh.polygons.foreach_get("material_index", indexes)
        indexes[faces] = index
        mesh.polygons.foreach_set("material_index", indexes)
        mesh.update()


def _match_tile_size(obj: bpy.types.Object, material: bpy.types.Material, metres_per_uv: float | None) -> None:
    """One material serves objects whose UVs differ in size, through a factor on each object that needs one."""
    name = material.get(materials.UV_FACTOR)
    needed = {slot.material.get(materials.UV_FACTOR) for slot in obj.material_slots if slot.material} - {name}
    for key in list(obj.keys()):
        if key.startswith(materials.UV_FACTOR_PREFIX) and key not in needed:
            del obj[key]
    if metres_per_uv and not math.isclose(factor := metres_per_uv / material[METRES_PER_UNIT], 1, rel_tol=0.01):
        obj[name] = factor
    obj.update_tag()


def _metres_per_uv(evaluated: bpy.types.Object) -> float | None:
    """From the areas of a sample of faces. None without usable UVs."""
    if evaluated.type != "MESH":
        return None
    mesh = evaluated.to_mesh()
    try:
        layer = next((layer for layer in mesh.uv_layers if layer.active_render), None)
        if layer is None:
            return None
        area = uv_area = 0.0
        to_world, count = evaluated.matrix_world, len(mesh.polygons)
        for index in np.random.default_rng(0).choice(count, min(count, SAMPLED_FACES), replace=False).tolist():
            face = mesh.polygons[index]
            corners = face.vertices[:]
            for offset in range(1, len(corners) - 1):
                triangle = (0, offset, offset + 1)
                a, b, c = (to_world @ mesh.vertices[corners[corner]].co for corner in triangle)
                p, q, r = (layer.uv[face.loop_start + corner].vector for corner in triangle)
                area, uv_area = area + (b - a).cross(c - a).length, uv_area + abs((q - p).cross(r - p))
        return math.sqrt(area / uv_area) * bpy.context.scene.unit_settings.scale_length if area and uv_area else None
    finally:
        evaluated.to_mesh_clear()
