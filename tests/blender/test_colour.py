"""The Color control, and the export that bakes it with the other adjustments."""

import numpy as np
import pytest
from blender_helpers import add, make_folder, near, probe, srgb
from mathutils import Color
from PIL import Image

NOISE = np.random.default_rng(0).random((32, 32, 3))
PATTERNS = {
    "dark": NOISE**3 * 0.15,
    "light": 1 - NOISE**3 * 0.15,
    "chequered": (NOISE[..., :1] > 0.5) * 0.9,
    "motley": (NOISE > 0.5) * 1.0,
    "oak": np.array([0.55, 0.3, 0.1]) * (0.6 + 0.8 * NOISE[..., :1]),
}
ONE_TILE = {"location": (0.5, 0.5, 10), "width": 1}  # A pixel for each of the map's.


def rgba(code):
    return (*Color(np.array(list(bytes.fromhex(code))) / 255).from_srgb_to_scene_linear(), 1)


def shown_levels(material):
    return srgb(probe(material, "Base Color", **ONE_TILE)) * 255


@pytest.mark.parametrize("pattern", PATTERNS)
def test_color_lands_within_two_levels_and_keeps_the_variation(api, tmp_path, pattern):
    add()
    material = api.apply(make_folder(tmp_path / pattern, (32, 32), basecolor=PATTERNS[pattern]))
    before = shown_levels(material)
    near(srgb(np.array(material.stablematerials.color[:3])) * 255, before.mean((0, 1)), 1)
    for code in ("8A6F4D", "14181E", "F0EBE0", "1040C0"):
        material.stablematerials.color = rgba(code)
        after = shown_levels(material)
        near(after.mean((0, 1)), list(bytes.fromhex(code)), 2)
        assert np.corrcoef(before.mean(2).ravel(), after.mean(2).ravel())[0, 1] > 0.7
    material.stablematerials.color = rgba("808080")
    assert shown_levels(material).mean(2).std() > 0.95 * before.mean(2).std()


def test_solid_view_shows_the_colour_and_a_reset_brings_the_map_back(api, addon, tmp_path):
    add()
    material = api.apply(make_folder(tmp_path / "flat", basecolor=(0.6, 0.4, 0.2)))
    live = material.stablematerials
    changes = {"color": rgba("1040C0"), "hue": 0.7, "saturation": 0.5, "value": 0.5}
    near(material.diffuse_color, rgba("996633"), 0.005)
    for control, value in (changes | {"tint": (1, 0.5, 1, 1)}).items():
        before = material.diffuse_color[:3]
        setattr(live, control, value)
        near(probe(material, "Base Color"), material.diffuse_color[:3], 0.005)
        assert material.diffuse_color[:3] != before
    addon.scene.controls.reset_color(material)
    near(probe(material, "Base Color"), np.array(rgba("996633")[:3]) * (1, 0.5, 1), 0.005)


def test_another_candidate_has_its_own_colour_unless_one_was_chosen(api, tmp_path):
    add()
    red, green, blue = (
        make_folder(tmp_path / str(seed), seed=seed, basecolor=np.eye(3)[seed] * 0.6)
        for seed in range(3)
    )
    api.apply(red)
    second = api.apply(green)
    near(shown_levels(second), (0, 153, 0), 1)
    second.stablematerials.color = rgba("8A6F4D")
    near(shown_levels(api.apply(blue)), (0x8A, 0x6F, 0x4D), 1)


def test_a_colour_that_is_asked_for_wins_over_earlier_adjustments(api):
    add()
    quick = {"sample_size": 64, "size": 32, "steps": 1, "seed": 1}
    live = api.generate("oak", **quick).stablematerials
    live.color = rgba("1040C0")
    live.tint = (1, 0.5, 1, 1)
    live.roughness = 0.5
    brown = api.generate("oak #8A6F4D", **quick)
    near(shown_levels(brown).mean((0, 1)), (0x8A, 0x6F, 0x4D), 2)
    assert brown.stablematerials.roughness == 0.5


def exported(folder, name):
    (file,) = folder.glob(f"*_{name}.png")
    return np.asarray(Image.open(file))[::-1] / 255


def test_exported_maps_show_what_the_viewport_shows(api, tmp_path):
    add()
    maps = {"basecolor": NOISE * (0.9, 0.6, 0.3), "roughness": NOISE[..., 0]}
    material = api.apply(make_folder(tmp_path / "noise", (32, 32), **maps))
    adjustments = {
        "color": rgba("4D6F8A"),
        "hue": 0.3,
        "saturation": 1.4,
        "value": 1.2,
        "tint": (1, 0.8, 0.5, 1),
        "roughness": 1.5,
        "override_metal": True,
        "metal": 0.7,
        "normal_strength": 2,
    }
    for control, value in adjustments.items():
        setattr(material.stablematerials, control, value)
    folder = api.export(material, "gltf", out=tmp_path)
    colour_error = np.abs(exported(folder, "baseColor") * 255 - shown_levels(material))
    assert colour_error.mean() < 1
    orm = exported(folder, "orm")
    roughness_error = np.abs(orm[..., 1] - probe(material, "Roughness", **ONE_TILE)[..., 0])
    assert roughness_error.mean() * 255 < 1
    near(orm[..., 2], 0.7, 0.005)
    near(exported(folder, "normal") * 2 - 1, probe(material, "Normal", **ONE_TILE), 0.01)
