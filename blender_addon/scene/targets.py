"""What a job applies its material to: noted when it begins, and found again when it ends."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import bmesh
import bpy
import numpy as np

from ..core.library import Folder
from . import controls, displacement, geometry_nodes, materials, nodes
from .instances import surfaces
from .uv_size import UvMeasure, UvSize, material_indexes

Projection = Literal["auto", "uv", "triplanar"]
SLICE_SECONDS = 0.015
MIN_PER_SLICE = 20


@dataclass(frozen=True)
class Target:
    uid: int  # Unlike a name or a reference, it survives renaming and undo.
    name: str
    slots: list[int | None]  # The uid of each slot's material.
    active_slot: int
    uv_size: UvSize | None
    follows_uvs: bool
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
    found = list(dict.fromkeys(surfaces(objects)))
    measure = UvMeasure(bpy.context.evaluated_depsgraph_get(), len(found))
    targets = []
    for obj in found:
        faces = None
        if obj.type == "MESH" and obj.mode == "EDIT":
            if not obj.data.total_face_sel:
                continue
            obj.update_from_editmode()
            faces = np.empty(len(obj.data.polygons), bool)
            obj.data.polygons.foreach_get("select", faces)
        size = measure.size(obj, faces, keep_stretch=projection == "uv")
        target = Target(
            uid=obj.session_uid,
            name=obj.name,
            slots=_slots(obj),
            active_slot=obj.active_material_index,
            uv_size=size,
            follows_uvs=_follows_uvs(size, projection),
            faces=faces,
            vertex_count=0 if faces is None else len(obj.data.vertices),
        )
        targets.append(target)
    return targets


def fit(
    objects: Iterable[bpy.types.Object],
    material: bpy.types.Material,
    projection: Projection = "auto",
) -> None:
    """Choose the mapping for objects that show `material` already."""
    editable = [obj for obj in objects if obj.is_editable]
    measure = UvMeasure(bpy.context.evaluated_depsgraph_get(), len(editable))
    for obj in editable:
        size = measure.size(obj, keep_stretch=projection == "uv")
        nodes.map_object(obj, material, size, _follows_uvs(size, projection))


def apply(folder: Folder, targets: list[Target], tile_size: float | None = None) -> Applied:
    *_, applied = applying(folder, targets, tile_size)
    return applied


def applying(
    folder: Folder, targets: list[Target], tile_size: float | None = None
) -> Iterator[Applied]:
    """Yields the outcome so far every few milliseconds.

    No reference is kept across that, since the user may undo.
    """
    application = _Application(folder, targets, tile_size)
    while application.waiting:
        application.advance()
        if application.waiting:
            yield application.outcome
    application.outcome.material = _by_uid(bpy.data.materials).get(application.first)
    yield application.outcome


class _Application:
    def __init__(self, folder: Folder, targets: list[Target], tile_size: float | None) -> None:
        self.folder = folder
        self.tile_size = tile_size
        self.waiting = deque(targets)
        self.chosen = {target.uid for target in targets}
        self.outcome = Applied()
        self.first: int | None = None  # The first object's material.
        # By the material that an object showed, the one that it gets.
        self.replacements: dict[int | None, int] = {}
        # By mesh and slot, the material that has been put there.
        self.filled: dict[tuple[int, int], int] = {}

    def advance(self) -> None:
        deadline = time.perf_counter() + SLICE_SECONDS
        objects = _by_uid(bpy.data.objects)
        known = _by_uid(bpy.data.materials)
        shared = {obj.data for uid, obj in objects.items() if uid not in self.chosen}
        procedural = {}
        for count in range(len(self.waiting)):
            if count >= MIN_PER_SLICE and time.perf_counter() > deadline:
                break
            target = self.waiting.popleft()
            obj = objects.get(target.uid)
            if obj is None or not obj.users:
                self.outcome.skipped.append(f"{target.name} is no longer in this file.")
            elif obstacle := _obstacle(obj, target):
                self.outcome.skipped.append(f"{target.name} {obstacle}.")
            else:
                material = self._material_for(obj, target, known)
                self.first = self.first or material.session_uid
                self._dress(obj, target, material, obj.data in shared)
                if target.faces is None and geometry_nodes.is_procedural(obj):
                    procedural[obj] = material
        geometry_nodes.cover(procedural)

    def _material_for(
        self, obj: bpy.types.Object, target: Target, known: dict[Any, bpy.types.Material]
    ) -> bpy.types.Material:
        """All get the first one's, unless they show a candidate with adjustments of its own."""
        slot = _slot_now(obj, target) or 0
        replaced = obj.material_slots[slot].material if obj.material_slots else None
        uid = replaced.session_uid if replaced else None
        material = known.get(self.replacements.get(uid))
        if material is None and not materials.is_akin(replaced, self.folder):
            material = known.get(next(iter(self.replacements.values()), None))
        if material is None:
            material = materials.obtain(self.folder, self.tile_size, replaced=replaced)
        known[material.session_uid] = material
        self.replacements[uid] = material.session_uid
        if obj.override_library and target.uv_size and target.follows_uvs:
            # An override cannot save new properties, so the size of its UVs goes in a material.
            material = materials.copy_of(material)
            controls.assume_uv_size(material, target.uv_size.mean / obj.matrix_world.median_scale)
        return material

    def _dress(
        self, obj: bpy.types.Object, target: Target, material: bpy.types.Material, is_shared: bool
    ) -> None:
        if target.faces is None:
            slot = _slot_now(obj, target) or 0
            there = self.filled.setdefault((obj.data.session_uid, slot), material.session_uid)
            _fill_slot(obj, slot, material, keep_data=is_shared or there != material.session_uid)
        else:
            _paint_faces(obj, np.flatnonzero(target.faces), material)
        if not obj.override_library:
            nodes.map_object(obj, material, target.uv_size, target.follows_uvs)
        displacement.tidy(obj)


def _follows_uvs(size: UvSize | None, projection: Projection) -> bool:
    if size is None or projection == "triplanar":
        return False
    return projection == "uv" or size.is_deliberate


def _by_uid(collection: Any) -> dict[Any, Any]:
    return {each.session_uid: each for each in collection}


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


def _obstacle(obj: bpy.types.Object, target: Target) -> str | None:
    if not obj.is_editable or (obj.override_library and obj.override_library.is_system_override):
        return "is linked from a library: make it local, or an editable override"
    if obj.override_library and not obj.material_slots:
        return "is an override with no material slot: add one in its library"
    if target.faces is None and _slot_now(obj, target) is None:
        return "has other material slots now: choose one and click the thumbnail"
    if target.faces is not None and _counts(obj.data) != (len(target.faces), target.vertex_count):
        return "has other faces now: select them again and click the thumbnail"
    return None


def _counts(mesh: bpy.types.Mesh) -> tuple[int, int]:
    """Of faces and of vertices."""
    if mesh.is_editmode:
        editing = bmesh.from_edit_mesh(mesh)
        return len(editing.faces), len(editing.verts)
    return len(mesh.polygons), len(mesh.vertices)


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
    """Never replaces a slot's material: Edit Mode's undo restores the faces, but not the slots."""
    mesh = obj.data
    held = [slot.material for slot in obj.material_slots]
    if material not in held:
        # The other faces use slot 0, and stay bare.
        for added in [material] if held else [None, material]:
            mesh.materials.append(added)
            held.append(added)
    index = held.index(material)
    obj.active_material_index = index
    if mesh.is_editmode:
        editing = bmesh.from_edit_mesh(mesh)
        table = editing.faces
        table.ensure_lookup_table()
        for face in faces.tolist():
            table[face].material_index = index
        bmesh.update_edit_mesh(mesh, loop_triangles=False, destructive=False)
    else:
        indexes = material_indexes(mesh)
        indexes[faces] = index
        mesh.polygons.foreach_set("material_index", indexes)
        mesh.update()
