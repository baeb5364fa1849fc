"""The material away from the add-on: in another Blender, in glTF and in USD."""

import json
import re
import shutil

import bpy
import numpy as np
import pytest
from blender_helpers import TILT, add, other_blender, render
from PIL import Image

TWEAKED = """
    api = enable().api
    bpy.ops.wm.read_homefile(use_empty=True)
    add()
    live = api.apply(sys.argv[1], tile_size=0.5, projection=sys.argv[4]).stablematerials
    if sys.argv[3] == "True":
        live.tint = (1, 0.5, 0.25, 1)
        live.roughness, live.normal_strength, live.rotation = 0.5, 2, 0.3
        live.break_repetition, live.displacement = 1, 0.1
"""


def middle(path):
    image = Image.open(path).convert("RGB")
    return np.array(image.getpixel((image.width // 4, image.height // 2))) / 255


@pytest.mark.parametrize("uv", [True, False])
def test_a_saved_file_is_whole_without_the_add_on_or_its_folders(api, folder, tmp_path, uv):
    bpy.ops.object.light_add(type="SUN")
    (deep := tmp_path / "a rather long way down/Private").mkdir(parents=True)
    folder = folder.rename(deep / "known")
    material = api.apply(folder, [add(uv=uv, size=1, location=(5, 0, 0)), add(uv=uv)])
    material.stablematerials.rotation, material.stablematerials.break_repetition = 0.4, 1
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


@pytest.mark.parametrize(
    ("tweaked", "projection"), [(False, "uv"), (True, "uv"), (False, "triplanar")]
)
def test_gltf(folder, tmp_path, tweaked, projection):
    export = '    bpy.ops.export_scene.gltf(filepath=sys.argv[2], export_format="GLTF_SEPARATE")'
    export += "; os._exit(0)"  # The exporter makes the bpy 4.2 module crash as Python exits.
    other_blender(TWEAKED + export, folder, tmp_path / "scene.gltf", tweaked, projection)
    gltf = json.loads((tmp_path / "scene.gltf").read_text())
    (material,) = gltf["materials"]
    pbr = material["pbrMetallicRoughness"]
    uses = [pbr["baseColorTexture"], pbr["metallicRoughnessTexture"], material["normalTexture"]]
    colour, packed, normal = (
        middle(tmp_path / gltf["images"][gltf["textures"][use["index"]]["source"]]["uri"])
        for use in uses
    )
    assert [*colour, *packed[1:], *normal] == pytest.approx(
        [0.25, 0.5, 0.5, 0.6, 0.2, *(TILT / 2 + 0.5)], abs=0.02
    )
    for transform in (
        use["extensions"]["KHR_texture_transform"] for use in uses if projection == "uv"
    ):
        assert transform["scale"] == pytest.approx([4, 4])
        assert transform.get("rotation", 0) == pytest.approx(-0.3 * tweaked)
    factors = [
        *pbr.get("baseColorFactor", [1] * 4),
        pbr.get("roughnessFactor", 1),
        uses[2].get("scale", 1),
    ]
    assert factors == pytest.approx([1, 0.5, 0.25, 1, 0.5, 2] if tweaked else [1] * 6)


@pytest.mark.parametrize(
    ("tweaked", "projection"), [(False, "uv"), (True, "uv"), (False, "triplanar")]
)
def test_usd(folder, tmp_path, tweaked, projection):
    other_blender(
        TWEAKED + "    bpy.ops.wm.usd_export(filepath=sys.argv[2])",
        folder,
        tmp_path / "scene.usda",
        tweaked,
        projection,
    )
    text = (tmp_path / "scene.usda").read_text()
    shaders = dict(re.findall(r'def Shader "(\w+)"[^{]*\{(.*?)\}', text, re.DOTALL))

    def source(shader, name):
        return shaders[re.search(rf"inputs:{name}\.connect = <.*/(\w+)\.outputs", shader)[1]]

    surface = next(shader for shader in shaders.values() if "UsdPreviewSurface" in shader)
    textures = [
        source(surface, name) for name in ("diffuseColor", "roughness", "metallic", "normal")
    ]
    files = [tmp_path / re.search("inputs:file = @(.*)@", texture)[1] for texture in textures]
    expected = [(0.25, 0.5, 0.5), [0.6] * 3, [0.2] * 3, TILT / 2 + 0.5]
    np.testing.assert_allclose([middle(file) for file in files], expected, atol=0.02)
    if projection == "uv":
        scales = [
            re.search(r"inputs:scale = \((.*), (.*)\)", source(texture, "st")).groups()
            for texture in textures
        ]
        np.testing.assert_allclose(np.array(scales, float), [[4, 4]] * 4, rtol=1e-4)
