"""A .blend file that 0.2.0 saved in Blender 4.2, and the picture that it rendered there."""

from pathlib import Path

import bpy
import numpy as np
import pytest
from blender_helpers import images_of, probe, render, shader, srgb
from PIL import Image

RELEASED = Path(__file__).parents[1] / "fixtures/0.2.0"
# Where a camera sees one object of each material, and nothing else.
VIEWS = {
    "UV bricks": {"location": (1, 1, 10), "width": 1.5},
    "Box bricks": {"location": (-1, -1, 10), "width": 1.5},
}
ADJUSTED = {
    "UV bricks": {
        "tile_size": 1.5,
        "rotation": 0.5,
        "roughness": 0.7,
        "normal_strength": 2,
        "break_repetition": 0.5,
        "override_metal": False,
    },
    "Box bricks": {"tile_size": 2, "rotation": 0.25, "override_metal": True, "metal": 0.3},
    "Displaced bricks": {"tile_size": 3, "displacement": 0.09},
}


@pytest.fixture(autouse=True)
def released_scene(empty_scene):
    bpy.ops.wm.open_mainfile(filepath=str(RELEASED / "scene.blend"))


def assert_renders_as_it_did():
    then = np.asarray(Image.open(RELEASED / "scene.png"))[::-1]
    now = srgb(render(width=4, side=64)).clip(0, 1) * 255
    assert then.std() > 20
    assert np.abs(now - then).mean() < 1.5


def assert_adjusted(material, name):
    values = {control: getattr(material.stablematerials, control) for control in ADJUSTED[name]}
    assert values == pytest.approx(ADJUSTED[name])


def test_it_renders_as_it_did_and_its_controls_read_as_they_were_set():
    assert_renders_as_it_did()
    for name in ADJUSTED:
        assert_adjusted(bpy.data.materials[name], name)


@pytest.mark.parametrize("name", VIEWS)
def test_its_controls_work(name):
    material = bpy.data.materials[name]
    live = material.stablematerials
    view = VIEWS[name]
    live.break_repetition = 0
    live.tint = (1, 1, 1, 1)
    live.roughness = 1
    colour = probe(material, "Base Color", **view)
    roughness = probe(material, "Roughness", **view)
    live.tint = (0.5, 0.5, 0.5, 1)
    live.roughness = 0.5
    live.normal_strength = 0
    assert np.allclose(probe(material, "Base Color", **view), colour / 2, atol=0.005)
    assert np.allclose(probe(material, "Roughness", **view), roughness / 2, atol=0.005)
    assert np.allclose(probe(material, "Normal", **view), (0, 0, 1), atol=0.01)

    live.rotation = 0
    live.tile_size = 0.75
    two_tiles = probe(material, "Base Color", **view)
    a_tile_apart = np.abs(two_tiles[:, :16] - two_tiles[:, 16:]).mean()
    half_a_tile_apart = np.abs(two_tiles[:, :16] - two_tiles[:, 8:24]).mean()
    assert a_tile_apart < half_a_tile_apart / 10


def test_it_can_be_edited_without_its_folder(api):
    original = bpy.data.materials["UV bricks"]
    floor = bpy.data.objects["Large floor"]
    varied = api.vary(original, objects=[floor], seed=1)
    assert floor.active_material == varied
    assert images_of(varied)["basecolor"] != images_of(original)["basecolor"]
    assert_adjusted(varied, "UV bricks")


def test_it_keeps_its_look_on_getting_the_controls_that_are_newer(api, folder):
    names = ["UV bricks", "Box bricks", "Displaced bricks"]
    shader(bpy.data.materials["UV bricks"]).inputs["IOR"].default_value = 1.501
    for name in names:
        api.layer(bpy.data.materials[name], folder, amount=0)
        assert_adjusted(bpy.data.materials[name], name)
    assert_renders_as_it_did()
    material = bpy.data.materials["UV bricks"]
    assert shader(material).inputs["IOR"].default_value == pytest.approx(1.501)
    material.stablematerials.saturation = 0
    grey = probe(material, "Base Color", **VIEWS["UV bricks"]) / (1, 0.8, 0.6)
    assert np.ptp(grey, axis=2).max() < 0.005


def test_an_artists_own_nodes_are_never_thrown_away(api, addon, folder):
    material = bpy.data.materials["UV bricks"]
    material.node_tree.nodes.new("ShaderNodeInvert")
    assert "color" not in addon.scene.controls.available(material)
    with pytest.raises(api.BadInput, match="have been changed"):
        api.layer(material, folder)
    material.stablematerials.roughness = 0.7
    assert "Invert Color" in material.node_tree.nodes
    assert_renders_as_it_did()
