"""What a job applies its material to: noted when it begins, and found again when it ends."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import bmesh
import bpy
import numpy as np

from ..core.library import Folder
from . import materials
from .controls import METRES_PER_UNIT
from .uv_size import UvMeasure

Projection = Literal["auto", "uv", "triplanar"]
SURFACES = ("MESH", "CURVE", "SURFACE", "FONT", "META")
SLICE_SECONDS = 0.015
MIN_PER_SLICE = 20


@dataclass(frozen=True)
class Target:
    uid: int  # Unlike a name or a reference, it survives renaming and undo.
    name: str
    slots: list[int | None]  # The uid of each slot's material.
    active_slot: int
    metres_per_uv: float | None  # None for triplanar.
    faces: np.ndarray | None = None  # In Edit Mode, which faces were selected.
    vertex_count: int = 0


@dataclass
class Applied:
    material: bpy.types.Material | None = None  # The first target's. Valid until the next undo.
    # A sentence for each object that was left alone.
    skipped: list[str] = field(default_factory=list)


def selection(context: Any) -> list[bpy.types.Object]:
    """The active object first.

    The view layer is asked, since not every editor's context has a selection.
    """
    objects = context.view_layer.objects
    editing = objects.active is not None and objects.active.mode == "EDIT"
    chosen = [obj for obj in objects if obj.mode == "EDIT"] if editing else list(objects.selected)
    return sorted(chosen, key=lambda obj: obj != objects.active)


def snapshot(objects: Iterable[bpy.types.Object], projection: Projection = "auto") -> list[Target]:
    surfaces = [obj for obj in objects if obj.type in SURFACES]
    targets = []
    measure = UvMeasure(bpy.context.evaluated_depsgraph_get(), len(surfaces))
    for obj in surfaces:
        faces = None
        vertex_count = 0
        if obj.type == "MESH" and obj.mode == "EDIT":
            if not obj.data.total_face_sel:
                continue
            obj.update_from_editmode()
            faces = np.empty(len(obj.data.polygons), bool)
            vertex_count = len(obj.data.vertices)
            obj.data.polygons.foreach_get("select", faces)
        density = None if projection == "triplanar" else measure.metres_per_uv(obj, faces)
        density = density or (1.0 if projection == "uv" else None)
        targets.append(
            Target(
                obj.session_uid,
                obj.name,
                _slots(obj),
                obj.active_material_index,
                density,
                faces,
                vertex_count,
            )
        )
    return targets


def apply(folder: Folder, targets: list[Target], tile_size: float) -> Applied:
    *_, applied = applying(folder, targets, tile_size)
    return applied


def applying(folder: Folder, targets: list[Target], tile_size: float) -> Iterator[Applied]:
    """Yields the outcome so far every few milliseconds.

    No reference is kept across that, since the user may undo.
    """
    applied = Applied()
    waiting = deque(targets)
    chosen = {target.uid for target in targets}
    # By mesh and slot, the material that this call has put there.
    owners: dict[tuple[int, int], int] = {}
    first = None
    while waiting:
        deadline = time.perf_counter() + SLICE_SECONDS
        found = {obj.session_uid: obj for obj in bpy.data.objects}
        shared = {obj.data for uid, obj in found.items() if uid not in chosen}
        made: dict[object, bpy.types.Material] = {}
        for count in itertools.count():
            if not waiting or (count >= MIN_PER_SLICE and time.perf_counter() > deadline):
                break
            target = waiting.popleft()
            obj = found.get(target.uid)
            if obstacle := _obstacle(obj, target):
                applied.skipped.append(f"{target.name} {obstacle}.")
                continue
            assert obj is not None
            # An override cannot save a new property, such as our UV factor.
            exact = bool(obj.override_library)
            if (kind := (target.metres_per_uv is None, exact and target.metres_per_uv)) not in made:
                made[kind] = materials.obtain(
                    folder, target.metres_per_uv, tile_size, exact, [obj.active_material]
                )
            material = made[kind]
            slot = _slot_now(obj, target) or 0
            if target.faces is None:
                taken = (
                    owners.setdefault((obj.data.session_uid, slot), material.session_uid)
                    != material.session_uid
                )
                _fill_slot(obj, slot, material, keep_data=taken or obj.data in shared)
            else:
                _paint_faces(obj, np.flatnonzero(target.faces), material)
            _match_tile_size(obj, material, target.metres_per_uv)
            first = first or material.session_uid
        if waiting:
            yield applied
    applied.material = next(
        (material for material in bpy.data.materials if material.session_uid == first), None
    )
    yield applied


def _slots(obj: bpy.types.Object) -> list[int | None]:
    return [slot.material.session_uid if slot.material else None for slot in obj.material_slots]


def _slot_now(obj: bpy.types.Object, target: Target) -> int | None:
    """Where the slot that was active is now, though others have been added, removed or moved.

    None if it has gone.
    """
    slots = _slots(obj)
    index = target.active_slot
    held = target.slots[index] if index < len(target.slots) else None
    if index < len(slots) and slots[index] == held:
        return index
    if held and held in slots:
        return slots.index(held)
    if not slots:
        return 0
    # An earlier job filled it.
    return min(index, len(slots) - 1) if len(slots) == max(1, len(target.slots)) else None


def _obstacle(obj: bpy.types.Object | None, target: Target) -> str | None:
    if obj is None or not obj.users:
        return "is no longer in this file"
    if not obj.is_editable or (obj.override_library and obj.override_library.is_system_override):
        return "is linked from a library: make it local, or an editable override"
    if obj.override_library and not obj.material_slots:
        return "is an override with no material slot: add one in its library"
    if target.faces is None and _slot_now(obj, target) is None:
        return "has other material slots now: choose one and click the thumbnail"
    if target.faces is not None:
        mesh = bmesh.from_edit_mesh(obj.data) if obj.data.is_editmode else None
        counts = (
            (len(mesh.faces), len(mesh.verts))
            if mesh
            else (len(obj.data.polygons), len(obj.data.vertices))
        )
        if counts != (len(target.faces), target.vertex_count):
            return "has other faces now: select them again and click the thumbnail"
    return None


def _fill_slot(
    obj: bpy.types.Object, index: int, material: bpy.types.Material, keep_data: bool
) -> None:
    """`keep_data` is for a mesh that other objects show too."""
    if not obj.material_slots:
        if not _is_editable(obj.data):  # A slot cannot be added to a library's mesh.
            obj.data = obj.data.copy()
        obj.data.materials.append(None)
    slot = obj.material_slots[index]
    if keep_data or not _is_editable(obj.data):
        slot.link = "OBJECT"
    slot.material = material


def _is_editable(data: bpy.types.ID) -> bool:
    return data.is_editable and not data.override_library


def _paint_faces(obj: bpy.types.Object, faces: np.ndarray, material: bpy.types.Material) -> None:
    """Never replaces a slot's material: undo in Edit Mode restores which slot a face uses, but not
    the slots.
    """
    mesh = obj.data
    held = [slot.material for slot in obj.material_slots]
    if material not in held:
        # The other faces use slot 0, and stay bare.
        for added in [material] if held else [None, material]:
            mesh.materials.append(added)
            held.append(added)
    obj.active_material_index = index = held.index(material)
    if mesh.is_editmode:
        editing = bmesh.from_edit_mesh(mesh)
        table = editing.faces
        table.ensure_lookup_table()
        for face in faces.tolist():
            table[face].material_index = index
        bmesh.update_edit_mesh(mesh, loop_triangles=False, destructive=False)
    else:
        indexes = np.empty(len(mesh.polygons), np.int32)
        mesh.polygons.foreach_get("material_index", indexes)
        indexes[faces] = index
        mesh.polygons.foreach_set("material_index", indexes)
        mesh.update()


def _match_tile_size(
    obj: bpy.types.Object, material: bpy.types.Material, metres_per_uv: float | None
) -> None:
    """One material serves objects whose UVs differ in size, through a factor on each object that
    needs one.
    """
    name = material.get(materials.UV_FACTOR)
    needed = {
        slot.material.get(materials.UV_FACTOR) for slot in obj.material_slots if slot.material
    } - {name}
    for key in list(obj.keys()):
        if key.startswith(materials.UV_FACTOR_PREFIX) and key not in needed:
            del obj[key]
    if metres_per_uv and not math.isclose(
        factor := metres_per_uv / material[METRES_PER_UNIT], 1, rel_tol=0.01
    ):
        obj[name] = factor
    obj.update_tag()
