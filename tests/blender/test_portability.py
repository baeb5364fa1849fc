"""The material away from the add-on: in another Blender, in glTF and in USD."""

import re
import shutil

import bpy
import numpy as np
import pytest
from blender_helpers import TILT, add, near, other_blender, render
from gltf_round_trip import CASES, CHANNELS, cell
from PIL import Image


def middle(path):
    image = Image.open(path).convert("RGB")
    return np.array(image.getpixel((image.width // 4, image.height // 2))) / 255


@pytest.mark.parametrize("uv", ["own", False])
def test_a_saved_file_is_whole_without_the_add_on_or_its_folders(api, folder, tmp_path, uv):
    bpy.ops.object.light_add(type="SUN")
    (deep := tmp_path / "a rather long way down/Private").mkdir(parents=True)
    folder = folder.rename(deep / "known")
    material = api.apply(folder, [add(uv=uv, size=1, location=(5, 0, 0)), add(uv=uv)])
    material.stablematerials.rotation = 0.4
    material.stablematerials.break_repetition = 1
    material.stablematerials.color = (0.5, 0.3, 0.1, 1)
    api.layer(material, material, by="slope", value=0.5)
    np.save(tmp_path / "before.npy", render())
    (tmp_path / "project").mkdir()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "project/scene.blend"), compress=False)
    moved = (tmp_path / "project").rename(tmp_path / "moved") / "scene.blend"
    shutil.rmtree(folder)
    assert b"Private" not in moved.read_bytes()
    script = """
        bpy.ops.wm.open_mainfile(filepath=sys.argv[1])
        assert PACKAGE not in sys.modules
        before = np.load(sys.argv[2])
        assert before.std() > 0.01 and np.allclose(render(), before, atol=1e-3)
    """
    (tmp_path / "fresh").mkdir()
    other_blender(script, moved, tmp_path / "before.npy", BLENDER_USER_RESOURCES=tmp_path / "fresh")


@pytest.fixture(scope="module")
def gltf_renders(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("gltf")
    script = """
        import gltf_round_trip
        gltf_round_trip.run(enable(), Path(sys.argv[1]))
        os._exit(0)
    """
    other_blender(script, scratch, seconds=600)
    return np.load(scratch / "renders.npz")


@pytest.mark.parametrize("case", CASES)
def test_gltf_shows_what_the_viewport_shows(gltf_renders, case):
    pairs = zip(CHANNELS, gltf_renders["before"], gltf_renders["after"], strict=True)
    for name, whole_before, whole_after in pairs:
        before = cell(whole_before, case)
        after = cell(whole_after, case)
        covered = (before > -0.99).any(2) | (after > -0.99).any(2)
        assert covered.sum() > 20
        assert np.abs(before - after)[covered].mean() < 0.01, name


def test_gltf_carries_occlusion(gltf_renders):
    near(gltf_renders["occlusion"], 0.4, 0.005)


def test_gltf_leaves_the_scene_as_it_was(gltf_renders):
    assert np.array_equal(gltf_renders["restored"], gltf_renders["before"])


def test_usd_carries_the_maps_and_the_tile_size(api, folder, tmp_path):
    add()
    api.apply(folder, tile_size=0.5).stablematerials.rotation = 0.3
    bpy.ops.wm.usd_export(filepath=str(tmp_path / "scene.usda"))
    text = (tmp_path / "scene.usda").read_text()
    shaders = dict(re.findall(r'def Shader "(\w+)"[^{]*\{(.*?)\}', text, re.DOTALL))

    def source(shader, name):
        return shaders[re.search(rf"inputs:{name}\.connect = <.*/(\w+)\.outputs", shader)[1]]

    surface = next(shader for shader in shaders.values() if "UsdPreviewSurface" in shader)
    expected = {
        "diffuseColor": (0.25, 0.5, 0.5),
        "roughness": 0.6,
        "metallic": 0.2,
        "normal": TILT / 2 + 0.5,
    }
    for name, value in expected.items():
        texture = source(surface, name)
        near(middle(tmp_path / re.search("inputs:file = @(.*)@", texture)[1]), value)
        scale = re.search(r"inputs:scale = \((.*), (.*)\)", source(texture, "st")).groups()
        near(np.array(scale, float), 4, 1e-3)
