"""Every kind of image datablock reaches the worker as the picture that the artist sees."""

import importlib

import bpy
import numpy as np
import pytest
from blender_helpers import PACKAGE, add, render
from PIL import Image

PICTURE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


@pytest.fixture
def module():
    return importlib.import_module(f"{PACKAGE}.scene.prompt_image")


@pytest.fixture
def seen(module, tmp_path):
    return lambda source: np.asarray(Image.open(module.image_file(source, tmp_path)).convert("RGB"), int)


def fill(image, rgb):
    image.pixels.foreach_set(np.dstack([rgb[::-1], np.ones(rgb.shape[:2])]).astype(np.float32).ravel())
    return image


def linear(picture):
    return np.where(picture <= 10, picture / 255 / 12.92, ((picture / 255 + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_file_and_then_packed_with_the_file_gone(seen, tmp_path, suffix):
    Image.fromarray(PICTURE).save(file := tmp_path / f"写真.{suffix}")
    image = bpy.data.images.load(str(file))
    assert np.array_equal(seen(image), PICTURE) and np.array_equal(seen(image.name), PICTURE)
    image.pack()
    file.unlink()
    assert np.array_equal(seen(image), PICTURE)


def test_unsaved_paint_is_used_and_kept(seen, tmp_path):
    Image.new("RGB", (16, 16)).save(tmp_path / "black.png")
    image = fill(bpy.data.images.load(str(tmp_path / "black.png")), PICTURE / 255)
    assert np.array_equal(seen(image), PICTURE)
    assert image.is_dirty and image.filepath == str(tmp_path / "black.png")


def test_float_pixels_and_an_exr_path(seen, tmp_path):
    image = fill(bpy.data.images.new("Float", 16, 16, float_buffer=True), linear(PICTURE))
    assert np.abs(seen(image) - PICTURE).max() <= 1
    bpy.context.scene.render.image_settings.file_format = "OPEN_EXR"
    image.save_render(str(tmp_path / "float.exr"))
    assert np.abs(seen(tmp_path / "float.exr") - PICTURE).max() <= 1
    assert len(bpy.data.images) == 1


def test_a_large_oblong_image_gives_its_middle(seen):
    rgb = np.zeros((1400, 2000, 3))
    rgb[:, 300:1700, 0] = 1
    assert np.unique(seen(fill(bpy.data.images.new("Large", 2000, 1400), rgb)).reshape(-1, 3), axis=0).tolist() == [
        [255, 0, 0]
    ]


def test_a_render_result(seen):
    scene = bpy.context.scene
    scene.world = bpy.data.worlds.new("Blue")
    scene.world.color = (0, 0, 1)
    if bpy.app.version >= (5, 0):
        scene.world.node_tree.nodes["Background"].inputs[0].default_value = (0, 0, 1, 1)
    render()
    assert seen(bpy.data.images["Render Result"]).mean((0, 1)).argmax() == 2
    assert scene.render.image_settings.file_format == "OPEN_EXR"


def test_an_image_whose_file_is_missing(api, seen):
    image = bpy.data.images.new("Lost", 4, 4)
    image.source, image.filepath = "FILE", "/nowhere/lost.png"
    with pytest.raises(api.BadInput, match="missing or damaged"):
        seen(image)


def test_the_default_is_the_selected_image_node(api, module, folder):
    add()
    node = api.apply(folder).node_tree.nodes["Roughness"]
    node.select, node.id_data.nodes.active = True, node
    assert module.default_image(bpy.context) == node.image
