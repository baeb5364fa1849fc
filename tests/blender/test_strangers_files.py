"""A .blend file that was made to do harm."""

import json
import os
import shutil
import sys

import bpy
import pytest
from blender_helpers import add, images_of, make_folder


@pytest.fixture
def secret(folder, tmp_path):
    return shutil.copy(folder / "preview.png", tmp_path / "secret.png")


@pytest.fixture
def material(api, folder, tmp_path):
    material = api.apply(folder, [add()])
    (tmp_path / "gift").mkdir()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "gift/scene.blend"))
    return material


def rewrite(material, model="starter", **request):
    record = json.loads(material["stablematerials_recipe"])
    record["request"] |= {"sample_size": 64, "steps": 1, **request}
    record["model"]["name"] = model
    material["stablematerials_recipe"] = json.dumps(record)


def test_a_recipe_chooses_no_model_folder_and_starts_no_download(api, material, tmp_path, home):
    for model in (str(tmp_path / "gift"), "stranger/model"):
        rewrite(material, model)
        assert (
            json.loads(api.regenerate(material)["stablematerials_recipe"])["model"]["name"]
            == "starter"
        )
    rewrite(material, "published")
    with pytest.raises(api.BadInput, match="has not been downloaded"):
        api.regenerate(material)
    assert not (home / "models").exists()


def test_no_setting_that_a_file_holds_is_about_the_engine(addon):
    """A new one has to be thought about: does it run, fetch or read anything?"""
    saved = bpy.context.scene.stablematerials.bl_rna.properties
    texts = {name for name, kind in saved.items() if kind.type == "STRING"} - {"name"}
    assert texts == {"prompt", "negative", "edit_prompt", "layer_prompt"}


def test_paths_in_a_recipe_are_not_read(api, material, secret):
    rewrite(material, image=str(secret))
    with pytest.raises(api.BadInput, match="has been deleted"):
        api.regenerate(material)
    rewrite(material, image=None, edit="repaint", source=str(secret.parent), mask=str(secret))
    with pytest.raises(api.BadInput, match="from its recipe alone"):
        api.regenerate(material)


@pytest.mark.parametrize("path", ["{}", "//../secret.png", "//link.png"])
def test_hidden_pictures_cannot_be_the_users_own(api, material, secret, tmp_path, path):
    (tmp_path / "gift/link.png").symlink_to(secret)
    picture = bpy.data.images.load(str(secret))
    picture.filepath = path.format(secret)
    material["stablematerials_prompt"] = material["stablematerials_preview"] = picture
    rewrite(material, image="prompt.png")
    for action in (
        api.regenerate,
        api.vary,
        lambda material: bpy.ops.stablematerials.reuse_recipe(),
    ):
        with pytest.raises(RuntimeError, match="not in this file's folder"):
            action(material)
    assert len(list(api.export(material, out=tmp_path).iterdir())) == 4  # It needs no prompt.
    api.mark_as_asset(material)
    assert not (material.preview and material.preview.is_image_custom)


def test_a_file_that_its_owner_has_unpacked_still_works(api, addon, material, secret, tmp_path):
    material["stablematerials_prompt"] = picture = bpy.data.images.load(str(secret))
    picture.pack()
    bpy.ops.file.unpack_all(method="WRITE_LOCAL")
    (scratch := tmp_path / "scratch").mkdir()
    unpacked = addon.scene.unpacking.source_folder(material, scratch)
    assert not picture.packed_file and (unpacked / "prompt.png").read_bytes() == secret.read_bytes()


@pytest.mark.parametrize(
    "name", ["../../known", "{}", "x" * 5000, 7], ids=lambda name: str(name)[:12]
)
def test_the_name_of_a_materials_folder_is_no_path(addon, material, folder, tmp_path, name):
    material["stablematerials_folder"] = str(folder) if name == "{}" else name
    (scratch := tmp_path / "scratch").mkdir()
    assert addon.scene.unpacking.source_folder(material, scratch).resolve().parent == scratch


def test_a_name_with_combining_marks_finds_its_folder(api, addon, home, tmp_path):
    folder = make_folder(home / "materials/लाल_ईंट_5")
    assert addon.scene.unpacking.source_folder(api.apply(folder, [add()]), tmp_path) == folder


def test_a_thumbnail_is_no_link_out_of_its_folder(addon, folder, secret):
    (folder / "preview.png").unlink()
    (folder / "preview.png").symlink_to(secret)
    addon.ui.thumbnails.icon(folder)
    assert addon.ui.thumbnails._collections[0][str(folder)].image_size[:] == (0, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="uses a pipe")
def test_a_map_that_would_never_end(api, material, tmp_path):
    os.mkfifo(tmp_path / "gift/pipe")
    image = images_of(material)["metallic"]
    image.unpack(method="REMOVE")
    image.filepath_raw = "//pipe"
    with pytest.raises(api.BadInput, match="is no picture"):
        api.export(material, out=tmp_path)


@pytest.mark.parametrize(
    "recipe", [7, [1, 2], {"a": 1}, "[" * 100_000], ids=lambda recipe: str(recipe)[:8]
)
def test_a_damaged_recipe(api, material, recipe):
    material["stablematerials_recipe"] = recipe
    for action in (api.regenerate, api.vary, api.mark_as_asset):
        with pytest.raises(api.BadInput, match="recipe is damaged"):
            action(material)
