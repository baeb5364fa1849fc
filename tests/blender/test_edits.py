"""Vary, repaint, refine and export, through a real worker."""

import io
import json
import shutil

import bpy
import numpy as np
import pytest
from blender_helpers import add, images_of
from PIL import Image

QUICK = {"sample_size": 64, "seed": 1}


def pixels(material, kind="basecolor"):
    return np.asarray(Image.open(io.BytesIO(images_of(material)[kind].packed_file.data)))


def recipe(material):
    return json.loads(material["stablematerials_recipe"])


def test_the_panels_edits_make_new_materials_that_keep_the_tweaks(api):
    plane, settings = add(), bpy.context.scene.stablematerials
    original = api.generate("sand", tile_size=2, **QUICK)
    original = plane.active_material = original.copy()  # Not the first with this folder.
    original.stablematerials.rotation, settings.count, before = 0.5, 1, pixels(original)
    bpy.ops.stablematerials.vary(strength="far")
    varied = plane.active_material
    assert recipe(varied)["parent"]["key"] == original["stablematerials_key"]
    assert np.array_equal(pixels(original), before) and not np.array_equal(pixels(varied), before)
    assert (varied.stablematerials.tile_size, varied.stablematerials.rotation) == pytest.approx(
        (2, 0.5)
    )
    bpy.ops.stablematerials.enlarge(size="256")
    assert pixels(plane.active_material).shape == (256, 256, 3)
    with pytest.raises(api.BadInput, match="Refine it"):
        api.regenerate(plane.active_material)


def test_a_painted_mask_on_a_painted_material_whose_folder_is_gone(api, home):
    plane, settings = add(), bpy.context.scene.stablematerials
    original = api.generate("stone", **QUICK)
    shutil.rmtree(home / "materials" / original["stablematerials_folder"])
    images_of(original)["basecolor"].pixels[:] = [0, 0, 1, 1] * 64 * 64
    images_of(original)["height"].pixels[:] = [0.3, 0.3, 0.3, 1] * 64 * 64
    painted = np.zeros((40, 100, 4), np.float32)
    painted[30:, :20] = 1  # The top left corner: Blender's rows run upwards.
    settings.mask = bpy.data.images.new("Mask", 100, 40, alpha=True)
    settings.edit_prompt = "moss"
    settings.count = 1
    settings.mask.pixels.foreach_set(painted.ravel())
    bpy.ops.stablematerials.repaint()
    still_blue = (pixels(plane.active_material) == (0, 0, 255)).all(2)
    assert not still_blue[:16, :12].any() and still_blue[22:58].all() and still_blue[:, 18:58].all()
    heights = np.reshape(images_of(plane.active_material)["height"].pixels[:], (64, 64, 4))
    assert np.abs(heights[::-1, :, 0][still_blue] - 0.3).max() < 1e-5


def test_a_texture_set_is_refined_onto_the_selection(api, addon, folder, tmp_path):
    (folder / "material.json").unlink()
    plane = add()
    assert api.refine(folder, sample_size=64) == plane.active_material
    assert pixels(plane.active_material).shape == (128, 128, 3)
    assert (
        addon.command.main(
            ["vary", str(folder), "--sample-size", "64", "--out", str(tmp_path / "out")]
        )
        == 0
    )
    assert len(list((tmp_path / "out").iterdir())) == 1


def test_export(api, addon, folder, tmp_path):
    add()
    material = api.apply(folder)
    orm = np.asarray(Image.open(api.export(material, "unreal", out=tmp_path) / "T_known_ORM.png"))
    assert (orm == (255, 153, 51)).all()
    bpy.ops.stablematerials.export(directory=str(tmp_path), preset="godot", format="webp")
    assert addon.command.main(["export", str(folder), "--out", str(tmp_path)]) == 0
    assert (tmp_path / "known_godot/known_albedo.webp").exists() and (
        tmp_path / "known_gltf/known_orm.png"
    ).exists()
