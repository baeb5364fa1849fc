"""A photograph, from the panel and from a script. `tests/window/photo.py` drags its corners."""

import json
import os
import subprocess

import bpy
import numpy as np
import pytest
from blender_helpers import add, images_of
from photo_helpers import picture, wall
from PIL import Image

ops = bpy.ops.stablematerials


@pytest.fixture
def settings():
    settings = bpy.context.scene.stablematerials
    settings.use_image = True
    settings.image_use = "surface"
    settings.tile = "none"
    return settings


def base_colour(material):
    image = images_of(material)["basecolor"]
    return np.array(image.pixels).reshape(image.size[1], image.size[0], -1)[::-1, :, :3]


def likeness(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_corners_set_on_a_sideways_photograph_give_that_part_upright(addon, settings, tmp_path):
    plane = add()
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(wall()).transpose(Image.ROTATE_90).save(tmp_path / "Garden Wall.jpg", exif=exif)
    ops.open_picture(filepath=str(tmp_path / "Garden Wall.jpg"))
    ops.set_corners()
    assert addon.scene.corners.of(settings.image) == addon.scene.corners.INSET
    addon.scene.corners.put(settings.image, ((0, 0.5), (0.75, 0.5), (0.75, 0), (0, 0)))
    ops.generate()
    assert plane.active_material.name.startswith("Garden Wall")
    assert likeness(base_colour(plane.active_material), wall()[:192, :160]) > 0.85

    addon.scene.corners.put(settings.image, ((0, 1), (1, 1), (0, 0), (1, 0)))
    with pytest.raises(RuntimeError, match="corners cross"):
        ops.generate()
    ops.clear_corners()
    ops.generate()
    assert base_colour(plane.active_material).shape == (256, 320, 3)


def test_heic_opens_through_a_copy_outside_the_blend_file(settings, tmp_path):
    picture(wall()).save(tmp_path / "wall.png")
    code = (
        "import pillow_heif as h, PIL.Image as i; h.from_pillow(i.open('wall.png')).save('a.HEIC')"
    )
    subprocess.run([os.environ["STABLEMATERIALS_PYTHON"], "-c", code], cwd=tmp_path, check=True)
    ops.open_picture(filepath=str(tmp_path / "a.HEIC"))
    assert not settings.image.packed_file and settings.image.size[:] == (320, 256)
    plane = add()
    ops.generate()
    assert likeness(base_colour(plane.active_material), wall()) > 0.85


def test_a_script_gets_an_ordinary_material(api, tmp_path):
    plane = add()
    picture(wall()).save(tmp_path / "wall.png")
    corners = [(0, 0), (300, 0), (300, 200), (0, 200)]
    material = api.photo(tmp_path / "wall.png", corners=corners, size=128, objects=[plane])
    assert plane.active_material == material
    assert json.loads(material["stablematerials_recipe"])["request"]["edit"] == "photo"
    with pytest.raises(api.BadInput, match="does not keep the photograph"):
        api.regenerate(material)
    api.enlarge(material)
    assert max(images_of(material)["basecolor"].size) == 256
