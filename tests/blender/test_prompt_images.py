"""Every kind of image datablock reaches the worker as the picture that the artist sees."""

import importlib
import struct

import bpy
import numpy as np
import pytest
from blender_helpers import PACKAGE, add, render
from image_helpers import tiff
from PIL import Image

PICTURE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


@pytest.fixture
def module():
    return importlib.import_module(f"{PACKAGE}.scene.prompt_image")


@pytest.fixture
def seen(module, tmp_path):
    return lambda source: np.asarray(
        Image.open(module.image_file(source, tmp_path)).convert("RGB"), int
    )


def fill(image, rgb):
    image.pixels.foreach_set(
        np.dstack([rgb[::-1], np.ones(rgb.shape[:2])]).astype(np.float32).ravel()
    )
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


def test_float_pixels_and_an_exr(seen, tmp_path):
    image = fill(bpy.data.images.new("Float", 16, 16, float_buffer=True), linear(PICTURE))
    assert np.abs(seen(image) - PICTURE).max() <= 1
    bpy.context.scene.render.image_settings.file_format = "OPEN_EXR"
    image.save_render(str(tmp_path / "float.exr"))
    assert np.abs(seen(bpy.data.images.load(str(tmp_path / "float.exr"))) - PICTURE).max() <= 1


def test_a_large_mask_keeps_its_edges_and_its_thin_lines(seen):
    rgb = np.zeros((1401, 1500, 3))
    rgb[:, -1] = rgb[0] = 1
    assert np.array_equal(seen(fill(bpy.data.images.new("Large", 1500, 1401), rgb)), rgb * 255)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "avif"])
def test_the_worker_gets_the_file_itself_for_its_rotation_and_profile(module, tmp_path, suffix):
    Image.fromarray(PICTURE).save(file := tmp_path / f"苔 CON.{suffix}")
    assert module.image_file(str(file), tmp_path) == file
    copy = module.image_file(bpy.data.images.load(str(file)), tmp_path)
    assert copy.name == "苔_con_file" and copy.read_bytes() == file.read_bytes()


def test_paint_on_16_bits_which_blender_packs_as_exr(seen, tmp_path):
    Image.new("I;16", (16, 16)).save(tmp_path / "deep.png")
    image = fill(bpy.data.images.load(str(tmp_path / "deep.png")), linear(PICTURE))
    image.pack()
    assert not image.is_dirty and np.abs(seen(image) - PICTURE).max() <= 1


def test_a_tiff_with_floating_point_colour_is_as_blender_shows_it(seen, tmp_path):
    (file := tmp_path / "float.tif").write_bytes(
        tiff(16, 16, 32, (PICTURE / 255).astype("<f4").tobytes(), 3, True)
    )
    assert np.abs(seen(bpy.data.images.load(str(file))) - PICTURE).max() <= 1


def test_a_colour_space_chosen_in_blender_is_heeded(seen, tmp_path):
    Image.fromarray((linear(PICTURE[..., 0]) * 65535).round().astype(np.uint16)).save(
        tmp_path / "linear.png"
    )
    image = bpy.data.images.load(str(tmp_path / "linear.png"))
    image.colorspace_settings.name = "Linear Rec.709"
    assert np.abs(seen(image) - PICTURE[..., :1]).max() <= 1


def test_a_packed_channel_is_not_transparency(module, tmp_path):
    Image.new("RGBA", (4, 4), (200, 100, 50, 10)).save(tmp_path / "packed.png")
    image = bpy.data.images.load(str(tmp_path / "packed.png"))
    image.alpha_mode = "CHANNEL_PACKED"
    assert Image.open(module.image_file(image, tmp_path)).getcolors() == [(16, (200, 100, 50, 255))]


def test_premultiplied_overexposed_and_undefined_light(module, tmp_path):
    image = bpy.data.images.new("Light", 3, 1, alpha=True, float_buffer=True)
    image.pixels.foreach_set([0.05, 0.2, 0, 0.2, 900, np.inf, -1, 1, np.nan, 0.25, 0.25, 1])
    pixels = np.asarray(Image.open(module.image_file(image, tmp_path)), int)[0]
    assert np.abs(pixels - [[137, 255, 0, 51], [255, 255, 0, 255], [0, 137, 137, 255]]).max() <= 1


def test_a_huge_exr_is_refused_from_its_header(api, tmp_path):
    image = bpy.data.images.new("Sky", 4, 4, float_buffer=True)
    image.file_format = "OPEN_EXR"
    image.save(filepath=str(tmp_path / "sky.exr"))
    data = (tmp_path / "sky.exr").read_bytes()
    huge = data.replace(
        struct.pack("<5i", 16, 0, 0, 3, 3), struct.pack("<5i", 16, 0, 0, 24575, 12287)
    )
    (tmp_path / "sky.exr").write_bytes(huge + bytes(2**20))
    with pytest.raises(api.BadInput, match="is 24576x12288"):
        api.generate(image=tmp_path / "sky.exr")


def test_any_prompt_names_a_material_and_a_long_one_says_where_it_was_cut(api, capsys):
    add()
    material = api.generate(
        "लाल ईंट 🧱/" + "𠮷" * 30 + " Blue Tiles", seed=2147483647, sample_size=64, steps=1
    )
    assert material.name.startswith("लाल ईंट 🧱/") and material.name.endswith(" 2147483647")
    assert all(
        block.name.encode()[63:] == b""
        for block in (*bpy.data.images, *bpy.data.node_groups, material)
    )
    assert all(image.name.endswith(".png") for image in bpy.data.images)
    assert "𠮷 Blue Tiles'" in capsys.readouterr().out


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
