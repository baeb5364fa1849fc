import importlib
import json

import bmesh
import bpy
import numpy as np
import pytest
from blender_helpers import PACKAGE, add, gradients, images_of, make_folder, near


@pytest.fixture
def targets():
    return importlib.import_module(f"{PACKAGE}.scene.targets")


@pytest.fixture
def read():
    return importlib.import_module(f"{PACKAGE}.core.library").Folder.read


def slots(obj):
    return [slot.material for slot in obj.material_slots]


def face_materials(obj):
    return [slots(obj)[face.material_index] for face in obj.data.polygons]


def select_faces(obj, *indexes):
    bpy.ops.object.mode_set(mode="EDIT")
    bpy.ops.mesh.select_mode(type="FACE")
    bpy.ops.mesh.select_all(action="DESELECT")
    mesh = bmesh.from_edit_mesh(obj.data)
    for face in mesh.faces:
        face.select_set(face.index in indexes)
    bmesh.update_edit_mesh(obj.data)


def test_every_selected_surface_gets_it_and_other_slots_stay(api, folder):
    unselected = add()
    plain = add(uv=False)
    slotted = add()
    first, second, third = (bpy.data.materials.new(name) for name in "abc")
    for material in (first, second, third):
        slotted.data.materials.append(material)
    slotted.active_material_index = 1
    bpy.ops.object.text_add()
    text = bpy.context.object
    bpy.ops.object.light_add()
    bpy.ops.object.select_all(action="SELECT")
    unselected.select_set(False)
    bpy.context.view_layer.objects.active = slotted
    material = api.apply(folder)
    assert slots(slotted) == [first, material, third] and not slots(unselected)
    assert slots(plain) == slots(text) == [material]
    assert len(bpy.data.images) == 6


def test_applying_again_reuses_the_material_with_its_tweaks(api, folder):
    add()
    api.apply(folder).stablematerials.roughness = 0.5
    add()
    assert api.apply(folder).stablematerials.roughness == 0.5 and len(bpy.data.materials) == 1


def test_an_unselected_linked_duplicate_stays_as_it_was(api, folder):
    original = add()
    old = bpy.data.materials.new("Old")
    original.data.materials.append(old)
    bpy.ops.object.duplicate(linked=True)
    duplicate = bpy.context.object
    material = api.apply(folder)
    assert slots(original) == [old]
    assert slots(duplicate) == [material]
    assert original.data == duplicate.data


def test_data_from_a_library(api, folder, tmp_path):
    add().name = "Linked"
    add().data.materials.append(bpy.data.materials.new("Theirs"))
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "library.blend"))
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(str(tmp_path / "library.blend"), link=True) as (source, target):
        target.objects, target.meshes = ["Linked"], source.meshes
    local = [
        bpy.data.objects.new(f"Local {index}", mesh) for index, mesh in enumerate(target.meshes)
    ]
    for obj in (*local, *target.objects):
        bpy.context.scene.collection.objects.link(obj)
    with pytest.raises(api.BadInput, match="Linked is linked from a library"):
        api.apply(folder, [*target.objects, *local])
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert all(
        "stablematerials_recipe" in bpy.data.objects[f"Local {index}"].active_material
        for index in (0, 1)
    )
    assert not slots(bpy.data.objects["Linked"])


@pytest.mark.parametrize("had_material", [False, True])
@pytest.mark.parametrize("leaves_edit_mode", [False, True])
def test_the_faces_selected_at_the_start(targets, read, folder, had_material, leaves_edit_mode):
    cube = add("cube")
    old = bpy.data.materials.new("Old") if had_material else None
    if old:
        cube.data.materials.append(old)
    select_faces(cube, 1, 4)
    chosen = targets.snapshot(targets.selection(bpy.context))
    select_faces(cube, 0)
    if leaves_edit_mode:
        bpy.ops.object.mode_set(mode="OBJECT")
    material = targets.apply(read(folder), chosen, 1).material
    bpy.ops.object.mode_set(mode="OBJECT")
    assert face_materials(cube) == [old, material, old, old, material, old]


def test_faces_that_have_changed_are_left_alone(targets, read, folder):
    cube = add("cube")
    select_faces(cube, 1)
    chosen = targets.snapshot([cube])
    bpy.ops.mesh.subdivide()
    applied = targets.apply(read(folder), chosen, 1)
    assert "other faces now" in applied.skipped[0] and not slots(cube)


def test_an_objects_other_material_keeps_its_mapping(api, folder, tmp_path):
    cube = add("cube")
    first = api.apply(folder, projection="uv", tile_size=2)
    before = gradients(first)
    select_faces(cube, 1)
    api.apply(make_folder(tmp_path / "second", text="Second"))
    bpy.ops.object.mode_set(mode="OBJECT")
    near(gradients(first), before)
    assert before[0, 0] < 0  # The UVs of a cube's top are turned, and the box is not.


def test_mark_as_asset(api, folder):
    add()
    material = api.apply(folder)
    bpy.ops.stablematerials.mark_asset()
    tags = {tag.name for tag in material.asset_data.tags}
    assert tags == {"known", "test", "tiles", "clay", "StableMaterials", "PBR"}
    assert material.preview.image_size[:] == (32, 32) and material.preview.is_image_custom
    near(material.preview.image_pixels_float[:3], np.array([200, 100, 50]) / 255, 0.01)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda record: record["maps"].update(normal="../outside.png"), "has no file"),
        (lambda record: record["maps"].pop("height"), "has no file"),
        (lambda record: record.update(format=2), "newer StableMaterials"),
        (lambda record: record.pop("model"), "damaged"),
    ],
)
def test_a_folder_that_cannot_be_trusted(api, folder, change, phrase):
    (folder.parent / "outside.png").write_bytes((folder / "preview.png").read_bytes())
    change(record := json.loads((folder / "material.json").read_text()))
    (folder / "material.json").write_text(json.dumps(record))
    with pytest.raises(api.BadInput, match=phrase):
        api.apply(folder)
    assert not bpy.data.images


def test_another_tile_size_gives_another_material(api, folder):
    small, large = (api.apply(folder, [add()], tile_size=size) for size in (1, 4))
    assert small.stablematerials.tile_size == 1
    assert large.stablematerials.tile_size == 4


@pytest.mark.parametrize(("removed", "expected"), [(0, [None, "c"]), (1, ["a", "c"])])
def test_the_slot_is_found_again_after_slots_were_removed(targets, read, folder, removed, expected):
    plane = add()
    for name in "abc":
        plane.data.materials.append(bpy.data.materials.new(name))
    plane.active_material_index = 1
    chosen = targets.snapshot([plane])
    plane.active_material_index = removed
    bpy.ops.object.material_slot_remove()
    applied = targets.apply(read(folder), chosen, 1)
    assert slots(plane) == [
        bpy.data.materials[name] if name else applied.material for name in expected
    ]
    assert bool(applied.skipped) == (removed == 1)


def test_uv_size_is_of_the_selected_faces_and_of_disabled_objects_too(targets, tmp_path):
    cube = add("cube")
    for vertex in cube.data.vertices:
        vertex.co.z *= 4
    top = next(face.index for face in cube.data.polygons if face.normal.z > 0.9)
    hidden = add()
    hidden.scale = (10, 10, 10)
    hidden.hide_viewport = True
    bpy.context.view_layer.objects.active = cube
    select_faces(cube, top)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    sizes = [target.uv_size.mean for target in targets.snapshot(bpy.data.objects)]
    assert sizes == pytest.approx([8, 20])


def test_a_named_object_with_no_selected_face_is_an_error(api, folder):
    select_faces(cube := add("cube"))
    with pytest.raises(api.BadInput, match="select some faces"):
        api.apply(folder, [cube])


def test_hundreds_of_objects_share_one_material_across_ticks(targets, read, folder, monkeypatch):
    monkeypatch.setattr(targets, "SLICE_SECONDS", 0)
    mesh = add().data
    objects = [bpy.data.objects.new("Copy", mesh.copy()) for _ in range(200)]
    for obj in objects:
        bpy.context.scene.collection.objects.link(obj)
    assert len(list(targets.applying(read(folder), targets.snapshot(objects), 1))) == 10
    (material,) = bpy.data.materials
    assert {obj.active_material for obj in objects} == {material}


def test_replacing_maps_keeps_paint_and_leaves_other_materials_maps(
    api, addon, read, folder, tmp_path
):
    material = api.apply(folder)
    moss = images_of(api.apply(make_folder(tmp_path / "moss", text="Moss")))["basecolor"]
    painted = images_of(material)["basecolor"]
    painted.pixels[0] = 0.5
    layer = material.node_tree.nodes.new("ShaderNodeTexImage")
    layer.image = moss
    addon.scene.materials.replace_maps(material, read(make_folder(tmp_path / "larger", (128, 128))))
    assert layer.image == moss and material.node_tree.nodes["Base Color"].image.size[0] == 128
    assert painted.use_fake_user and sum(image.use_fake_user for image in bpy.data.images) == 1


def test_what_was_prepared_in_steps_is_used(api, addon, read, folder):
    list(addon.scene.materials.preparing(read(folder)))
    images = set(bpy.data.images)
    groups = set(bpy.data.node_groups)
    api.apply(folder, [add()])
    assert set(bpy.data.images) == images
    assert len(set(bpy.data.node_groups) - groups) == 2  # The material's own.
