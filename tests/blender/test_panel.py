"""The panel's buttons, pressed headless. `tests/window` presses them in a window."""

import json
import shutil
import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
from blender_helpers import add, images_of, make_folder, near, probe, srgb
from PIL import Image

ROOT = Path(__file__).parents[2]
OLD = ROOT / "tests/fixtures/0.2.0"
QUICK = {"sample_size": 64, "steps": 1, "seed": 1}
ops = bpy.ops.stablematerials


@pytest.fixture
def settings():
    settings = bpy.context.scene.stablematerials
    settings.count = 1
    settings.size = "custom"
    settings.custom_size = (64, 64)
    settings.use_sample_size = True
    settings.sample_size = (64, 64)
    return settings


@pytest.fixture
def session(addon):
    return addon.jobs.session.current()


def request_of(material):
    return json.loads(material["stablematerials_recipe"])["request"]


def colours(obj):
    return srgb(probe(obj.active_material, "Base Color"))


def test_enlarging_a_shared_material_keeps_its_name_users_and_look(api, folder):
    unselected, selected = add(location=(0, 0, 1)), add()
    material = api.apply(folder, [unselected, selected], tile_size=2)
    material.name = "Wall"
    material.stablematerials.value = 0.5
    before = colours(unselected)
    ops.enlarge(size="256")
    assert bpy.data.materials[:] == [material]
    assert material.name == "Wall"
    assert unselected.active_material == selected.active_material == material
    assert images_of(material)["basecolor"].size[:] == (256, 256)
    assert np.abs(colours(unselected) - before).mean() < 0.04


def test_reuse_recipe_makes_the_same_material_again(api, settings, tmp_path):
    plane = add()
    picture = tmp_path / "picture.png"
    Image.new("RGB", (32, 32), (40, 90, 160)).save(picture)
    unusual = {"negative": "moss", "image_weight": 0.3, "guidance": 2.7, "steps": 3, "tile": "x"}
    shape = {"size": (192, 96), "sample_size": (128, 64), "detail": "network", "detail_amount": 0.4}
    original = api.generate("tiles #8A6F4D", image=picture, **unusual, **shape)
    before = colours(plane)
    ops.reuse_recipe()
    plane.data.materials.clear()
    ops.generate()
    assert request_of(plane.active_material) == request_of(original)
    near(colours(plane), before, 0.004)


def test_the_color_option_is_for_the_prompt_and_not_for_a_layer(settings):
    plane = add()
    settings.prompt = "oak"
    settings.use_color = True
    settings.color = np.array([0x8A, 0x6F, 0x4D]) / 255
    settings.tile_size = 2
    ops.generate()
    shown = srgb(probe(plane.active_material, "Base Color", side=64))
    near(shown.mean((0, 1)) * 255, (0x8A, 0x6F, 0x4D), 2)
    settings.layer_prompt = "#305020 moss"
    settings.layer_by = "slope"
    ops.add_layer()
    near(colours(plane).mean((0, 1)) * 255, (0x30, 0x50, 0x20), 8)


def test_grain_sets_how_much_detail_enlarging_adds(api, settings, tmp_path):
    rough = np.random.default_rng(0).random((64, 64, 1)) / 2 + 0.25
    folder = make_folder(tmp_path / "rough", basecolor=rough, height=rough[..., 0])
    settings.use_seed = True

    def enlarged(enlarge):
        material = api.apply(folder, [add()])
        enlarge(material)
        return np.array(images_of(material)["basecolor"].pixels[:])

    smooth = enlarged(lambda material: api.enlarge(material, 256, detail_amount=0, seed=0))
    added = []
    for settings.detail_amount in (0, 0.5, 2):
        added.append((enlarged(lambda _: ops.enlarge(size="256")) - smooth).std())
    assert added[0] == 0 < added[1] < added[2]


def test_guidance_starts_from_the_models_own(api, settings):
    plane = add()
    own = request_of(api.generate("sand", **QUICK))["guidance"]
    ops.toggle_guidance()
    assert settings.use_guidance
    assert settings.guidance == pytest.approx(own)
    ops.reuse_recipe()
    assert not settings.use_guidance
    assert plane.active_material


def test_a_repaint_of_the_low_parts_keeps_the_rest_and_the_name(api, settings, tmp_path):
    plane = add()
    slope = np.tile(np.linspace(0, 1, 64), (64, 1))
    folder = make_folder(tmp_path / "wall", text="blue wall", basecolor=(0, 0, 1), height=slope)
    api.apply(folder, tile_size=2)
    settings.mask_from = "low"
    settings.mask_amount = 0.5
    with pytest.raises(RuntimeError, match="nothing to repaint with"):
        ops.repaint()
    settings.edit_prompt = "green moss"
    ops.repaint()
    is_blue = (np.abs(colours(plane) - (0, 0, 1)) < 0.02).all(2)
    assert 0.45 < is_blue.mean() < 0.6
    ops.vary(strength="near")
    assert plane.active_material.name.startswith("blue wall ")


def test_a_new_mask_shows_the_material_and_covers_only_what_is_painted(api, settings, folder):
    plane = add()
    before = images_of(api.apply(folder))["basecolor"].pixels[:]
    ops.new_mask()
    pixels = np.reshape(settings.mask.pixels[:], (1024, 1024, 4))
    assert pixels[-1, -1, 1] > pixels[0, 0, 1] + 0.5  # The base colour is lightest there.
    pixels[:256] = 1
    settings.mask.pixels.foreach_set(pixels.astype(np.float32).ravel())
    settings.edit_prompt = "moss"
    ops.repaint()
    after = images_of(plane.active_material)["basecolor"].pixels[:]
    changed = np.reshape(np.subtract(after, before), (64, 64, 4)).any(2)
    assert changed[2:14].all()
    assert not changed[16:].any()


def test_layers_from_a_prompt_from_the_history_and_wet(api, settings, tmp_path):
    plane = add()
    material = api.apply(make_folder(tmp_path / "red", basecolor=(0.8, 0, 0)))
    settings.layer_by = "slope"
    ops.add_wet_layer()
    assert api.layers(material)[0].name == "Wet"
    red, green, _ = colours(plane).mean((0, 1))
    assert 0.3 < red < 0.65
    assert green < 0.02

    settings.layer_prompt = "grass #208020"
    ops.add_layer()
    assert colours(plane).mean((0, 1)).argmax() == 1
    ops.layer_from_history(folder=str(make_folder(tmp_path / "blue", basecolor=(0, 0, 1))))
    near(colours(plane), (0, 0, 1))
    ops.place_layer(index=2, by="paint")
    assert colours(plane).mean((0, 1)).argmax() == 1
    for _ in range(3):
        ops.remove_layer(index=0)
    near(colours(plane), (0.8, 0, 0))
    assert plane.active_material == material


def test_making_a_wall_wet_leaves_its_moss(api, settings, tmp_path):
    plane = add()
    slope = np.tile(np.linspace(0, 1, 64), (64, 1))
    wall = api.apply(make_folder(tmp_path / "wall", basecolor=(0.8, 0, 0), height=slope))
    api.layer(wall, make_folder(tmp_path / "moss", text="Moss", basecolor=(0, 1, 0)))
    before = colours(plane)
    is_moss = before[..., 1] > 0.999
    is_bare = before[..., 1] < 0.001
    settings.layer_by = "slope"
    ops.add_wet_layer()
    assert is_moss.mean() > 0.1
    near(colours(plane)[is_moss], (0, 1, 0), 0.05)
    assert colours(plane)[is_bare].max() < 0.65


def test_a_dark_and_glossy_material_gets_darker_and_glossier_still(api, settings, folder):
    plane = add()
    material = api.apply(folder)
    material.stablematerials.value = 0.3
    material.stablematerials.roughness = 0.3
    dry = colours(plane)
    settings.layer_by = "slope"
    ops.add_wet_layer()
    assert colours(plane).mean() < 0.8 * dry.mean()
    assert probe(material, "Roughness").mean() < 0.3 * 0.6 / 2


@pytest.mark.parametrize("packed", [False, True])
def test_one_click_makes_a_linked_or_packed_asset_local(api, folder, tmp_path, packed):
    if packed and bpy.app.version < (5, 0):
        pytest.skip("Blender packs assets from version 5")
    api.mark_as_asset(api.apply(folder, []))
    bpy.data.libraries.write(str(tmp_path / "asset.blend"), set(bpy.data.materials))
    bpy.ops.wm.read_homefile(use_empty=True)
    how = {"link": True, "pack": True} if packed else {"link": True}
    with bpy.data.libraries.load(str(tmp_path / "asset.blend"), **how) as (source, target):
        target.materials = source.materials
    other, plane = add(), add(location=(0, 0, 1))
    other.active_material = plane.active_material = target.materials[0]
    before = colours(plane)
    assert ops.reuse_recipe.poll()
    assert ops.export.poll()
    with pytest.raises(RuntimeError, match="Press Make Local"):
        ops.displace()

    ops.make_local()
    near(colours(plane), before, 0.002)
    assert plane.active_material == other.active_material
    plane.active_material.stablematerials.color = (0, 0, 0.2, 1)
    ops.add_wet_layer()
    ops.displace()
    (tmp_path / "asset.blend").unlink()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    assert colours(bpy.context.object).mean((0, 1)).argmax() == 2


def test_the_history_has_names_search_and_favourites_that_last(addon, session, tmp_path):
    history = addon.jobs.history.History()
    for name, text in [("a", "Red brick wall"), ("b", "oak planks"), ("c", "red sand")]:
        history.add(make_folder(tmp_path / name, text=text))
    assert [entry.title for entry in history.search("RED")] == ["red sand", "Red brick wall"]
    assert [entry.title for entry in history.search("wall red")] == ["Red brick wall"]
    for name in "abb":
        history.toggle_favourite(tmp_path / name)
    later = addon.jobs.history.History()
    later.load(tmp_path).join()
    assert len(later.entries) == 3
    assert [entry.title for entry in later.search("", favourites_only=True)] == ["Red brick wall"]


@pytest.mark.skipif(sys.platform != "linux", reason="moves the trash")
def test_a_removed_material_is_in_the_trash(session, folder, tmp_path, monkeypatch):
    monkeypatch.setitem(session.variables, "XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setitem(session.variables, "HOME", str(tmp_path))
    with pytest.raises(RuntimeError, match="not in the History"):
        ops.trash(folder=str(folder))
    session.history.add(folder)
    ops.trash(folder=str(folder))
    assert (tmp_path / "data/Trash/files/known/material.json").is_file()
    assert not folder.exists()
    assert folder not in [entry.folder for entry in session.history.entries]


def test_a_saved_file_holds_no_reference_picture(api, session, tmp_path):
    add()
    picture = tmp_path / "private.png"
    Image.effect_noise((64, 64), 60).save(picture)
    material = api.generate("tiles", image=picture, out=tmp_path / "out", **QUICK)
    api.mark_as_asset(material)
    maps = images_of(material)["basecolor"].packed_file.data
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shared.blend"), compress=False)
    saved = (tmp_path / "shared.blend").read_bytes()
    (reference,) = tmp_path.glob("out/*/prompt.png")
    assert maps in saved
    assert reference.read_bytes() not in saved
    assert str(tmp_path / "out").encode() not in saved

    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shared.blend"))
    material = bpy.context.object.active_material
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(api.BadInput, match=r"kept in its folder, tiles_1, which has been deleted"):
        api.regenerate(material)
    ops.reuse_recipe()
    assert bpy.context.scene.stablematerials.prompt == "tiles"
    assert "has been deleted" in session.message


def test_the_copy_that_0_2_0_packed_goes_unless_it_is_the_only_one(home, tmp_path):
    (folder,) = OLD.glob("material/*")
    reference = (folder / "prompt.png").read_bytes()

    def is_in_a_saved_copy():
        bpy.ops.wm.open_mainfile(filepath=str(OLD / "scene.blend"))
        bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "copy.blend"), compress=False)
        return reference in (tmp_path / "copy.blend").read_bytes()

    assert is_in_a_saved_copy()
    shutil.copytree(folder, home / "materials" / folder.name)
    try:
        assert not is_in_a_saved_copy()
    finally:
        shutil.rmtree(home / "materials" / folder.name)
