"""For the length of an export, objects show plain materials on UVs that make them look the same."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import bpy
import numpy as np

from . import baking, export_uvs, geometry_nodes, instances, plain_textures, uv_size

DATA = ("objects", "meshes", "curves", "materials", "images", "node_groups")
ASIDE = "StableMaterials Exporting"
CURVES = ("CURVE", "SURFACE", "FONT")

# The glTF exporter calls nobody after an error, so whoever comes next undoes its changes.
_unfinished = ExitStack()


@contextmanager
def exportable(objects: Iterable[bpy.types.Object], apply_modifiers: bool = True) -> Iterator[None]:
    with ExitStack() as undo:
        before = _all_data()
        made: set[bpy.types.ID] = set()
        undo.callback(bpy.data.batch_remove, made)
        try:
            _Substitution(undo, apply_modifiers).run(objects)
        finally:
            made.update(_all_data() - before)
        yield


def before_gltf(settings: dict[str, Any]) -> None:
    finish()
    objects = bpy.data.objects
    if settings["gltf_selected"]:
        objects = bpy.context.view_layer.objects.selected
    _unfinished.enter_context(exportable(list(objects), settings["gltf_apply"]))
    if not bpy.app.background:
        bpy.app.timers.register(finish)


@bpy.app.handlers.persistent
def finish(*_: object) -> None:
    _unfinished.close()


def _all_data() -> set[bpy.types.ID]:
    return {each for kind in DATA for each in getattr(bpy.data, kind)}


class _Substitution:
    def __init__(self, undo: ExitStack, apply_modifiers: bool) -> None:
        self.undo = undo
        self.apply_modifiers = apply_modifiers
        self.tiling: dict[bpy.types.Material, bpy.types.Material] = {}
        self.renamed: set[bpy.types.ID] = set()
        self.shared_meshes: dict[object, bpy.types.Mesh] = {}

    def run(self, objects: Iterable[bpy.types.Object]) -> None:
        ours = [
            obj
            for obj in dict.fromkeys(instances.surfaces(objects))
            if obj.is_editable and obj.users and obj.type != "META" and self._shows_ours(obj)
        ]
        for obj in filter(self._is_flattened, ours):
            if geometry_nodes.is_procedural(obj):
                self.undo.callback(obj.modifiers.remove, geometry_nodes.realise_instances(obj))
        # All are read before any is changed, since one may shape another.
        depsgraph = bpy.context.evaluated_depsgraph_get()
        meshes = {obj: self._plain_mesh(obj, depsgraph) for obj in ours}
        for obj, mesh in meshes.items():
            if obj.type in CURVES:
                self._replace_curve(obj, mesh)
            else:
                self._replace_mesh(obj, mesh)
        for material, plain in self.tiling.items():
            self._lend_name(material, plain)
        bpy.context.view_layer.update()

    def _shows_ours(self, obj: bpy.types.Object) -> bool:
        return any(plain_textures.can_be_plain(slot.material) for slot in obj.material_slots)

    def _is_flattened(self, obj: bpy.types.Object) -> bool:
        """Whether its modifiers go into the mesh. A skinned mesh has to stay as it is."""
        kinds = {modifier.type for modifier in obj.modifiers}
        if obj.type in CURVES:
            return True
        return self.apply_modifiers and bool(kinds) and "ARMATURE" not in kinds

    def _plain_mesh(self, obj: bpy.types.Object, depsgraph: Any) -> bpy.types.Mesh:
        if self._is_flattened(obj):
            shown = obj.evaluated_get(depsgraph)
            mesh = bpy.data.meshes.new_from_object(
                shown, preserve_all_data_layers=True, depsgraph=depsgraph
            )
            for index, slot in enumerate(obj.material_slots[: len(mesh.materials)]):
                if slot.link == "OBJECT":
                    mesh.materials[index] = slot.material
            return self._textured(obj, mesh)

        materials = [slot.material for slot in obj.material_slots]
        ours = list(filter(plain_textures.can_be_plain, materials))
        scale = np.round(obj.matrix_world.to_scale(), 4)
        likeness = (obj.data, *scale, *materials, *(export_uvs.span(obj, each) for each in ours))
        if likeness not in self.shared_meshes or not all(map(plain_textures.repeats, ours)):
            mesh = obj.data.copy()
            for index, material in enumerate(materials):
                mesh.materials[index] = material
            self.shared_meshes[likeness] = self._textured(obj, mesh)
        return self.shared_meshes[likeness]

    def _textured(self, obj: bpy.types.Object, mesh: bpy.types.Mesh) -> bpy.types.Mesh:
        slots = export_uvs.per_corner(mesh, uv_size.material_indexes(mesh))
        layer = uv_size.render_uvs(mesh)
        uvs = uv_size.read_uvs(layer) if layer else np.zeros((len(slots), 2), np.float32)
        replacements = {}
        for index, material in enumerate(mesh.materials):
            corners = slots == index
            if not corners.any() or not plain_textures.can_be_plain(material):
                continue
            if plain_textures.repeats(material):
                if material not in self.tiling:
                    self.tiling[material] = plain_textures.tiling(material)
                replacements[index] = self.tiling[material]
                uvs[corners] = export_uvs.tiled(obj, mesh, material)[corners]
            else:
                kinds = plain_textures.kinds_to_bake(material)
                baked, atlas_uvs = baking.atlas(obj, mesh, index, kinds)
                replacements[index] = plain_textures.from_atlas(material, baked)
                replacements[index].name = f"{obj.name} {material.name}"
                uvs[corners] = atlas_uvs[corners]
        for index, plain in replacements.items():
            mesh.materials[index] = plain
        layer = layer or mesh.uv_layers.new()
        # Writing through `layer.uv` would also change the original, which shares its memory.
        mesh.attributes[layer.name].data.foreach_set("vector", uvs.astype(np.float32).ravel())
        layer.active_render = True
        mesh.uv_layers.active = layer
        return mesh

    def _replace_mesh(self, obj: bpy.types.Object, mesh: bpy.types.Mesh) -> None:
        if self._is_flattened(obj):
            for modifier in obj.modifiers:
                self._set(modifier, "show_viewport", False)
        self.undo.callback(setattr, obj, "active_material_index", obj.active_material_index)
        for index, slot in enumerate(obj.material_slots):
            if slot.link == "OBJECT":
                self.undo.callback(_link_to_object, obj, index, slot.material)
                slot.link = "DATA"
        self._lend_name(obj.data, mesh)
        self._set(obj, "data", mesh)

    def _replace_curve(self, obj: bpy.types.Object, mesh: bpy.types.Mesh) -> None:
        """It cannot hold a mesh, so it is left without faces, and gets a child that does."""
        child = bpy.data.objects.new(f"{obj.name} Mesh", mesh)
        child.parent = obj
        child.hide_render = obj.hide_render
        for collection in obj.users_collection:
            collection.objects.link(child)
        if obj.name in bpy.context.view_layer.objects:
            child.select_set(obj.select_get())
            child.hide_set(obj.hide_get())
        hollow = obj.data.copy()
        hollow.bevel_mode = "ROUND"
        hollow.bevel_depth = 0
        hollow.extrude = 0
        if obj.type == "FONT":
            hollow.body = ""
        elif obj.type == "SURFACE" or hollow.dimensions == "2D":
            hollow.splines.clear()
        for modifier in obj.modifiers:
            self._set(modifier, "show_viewport", False)
        self._set(obj, "data", hollow)

    def _lend_name(self, original: bpy.types.ID, substitute: bpy.types.ID) -> None:
        """Names go into the file, and game engines match their assets by them."""
        name = original.name
        if original.is_editable and not original.override_library and original not in self.renamed:
            self.renamed.add(original)
            self._set(original, "name", f"{ASIDE} {original.session_uid}")
            self._set(substitute, "name", name)

    def _set(self, owner: Any, name: str, value: Any) -> None:
        self.undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def _link_to_object(obj: bpy.types.Object, index: int, material: bpy.types.Material) -> None:
    obj.material_slots[index].link = "OBJECT"
    obj.material_slots[index].material = material
