"""Texture sets as their sites ship them."""

import pytest
import torch
from material_helpers import CHANNELS, rmse, save, waves
from stablematerials import BadInput
from stablematerials.files.sources import read_source
from stablematerials.imaging.lazy import resize

TRUE = waves()
PARTS = {kind: TRUE[:, part] for kind, part in CHANNELS.items()}
PARTS["directx"] = PARTS["normal"] * torch.tensor([1, -1, 1]).view(3, 1, 1) + torch.tensor(
    [0, 1, 0]
).view(3, 1, 1)
PARTS["arm"] = torch.cat([torch.ones(1, 1, 64, 96), PARTS["roughness"], PARTS["metallic"]], 1)
PARTS["wrong"] = torch.zeros(1, 3, 64, 96)
PARTS["small"] = resize(PARTS["roughness"], (48, 32), "xy")
REST = {"Displacement": "height", "Roughness": "roughness", "Metalness": "metallic"}
SETS = {
    "Metal032_1K-JPG_{}.jpg": {
        "Color": "basecolor",
        "NormalGL": "normal",
        "NormalDX": "wrong",
        "AmbientOcclusion": "wrong",
        **REST,
    },
    "Metal032_1K-PNG_{}.PNG": {"Color": "basecolor", "NormalDX": "directx", **REST},
    "Tiles036_1K_{}.png": {"Color": "basecolor", "Normal": "directx", **REST},
    "A bare name, OpenGL-{}.png": {
        "Base Color": "basecolor",
        "Normal": "normal",
        **REST,
        "Roughness": "small",
    },
    "Metal07_{}.png": {
        "col": "basecolor",
        "nrm": "directx",
        "disp": "height",
        "rgh": "roughness",
        "met": "metallic",
    },
    "rough_metal_05_{}_1k.png": {
        "diff": "basecolor",
        "nor_gl": "normal",
        "disp": "height",
        "arm": "arm",
        "ao": "wrong",
    },
    "no_height_{}_2k.png": {
        "diff": "basecolor",
        "nor_dx": "directx",
        "rough": "roughness",
        "metal": "metallic",
    },
    "no_normal_{}.png": {"albedo": "basecolor", **REST},
}


def write(folder, pattern, parts):
    for word, part in parts.items():
        save(folder / pattern.format(word), PARTS[part], quality=98, subsampling=0)
    return folder


@pytest.mark.parametrize("pattern", SETS)
def test_every_form_reads_as_the_same_material(tmp_path, pattern):
    folder = write(tmp_path / "set", pattern, SETS[pattern])
    save(folder / "rusty_metal.png", PARTS["wrong"])  # The site's preview.
    (folder / f"._{pattern.format('Color')}").write_text("left by macOS")
    assert max(rmse(read_source(folder).maps.whole(), TRUE).values()) < 0.03


def test_a_colour_map_alone_is_enough_and_the_user_is_told_what_was_assumed(tmp_path):
    save(tmp_path / "set/wall_color.jpg", PARTS["roughness"])
    source = read_source(tmp_path / "set")
    assert source.maps.whole()[0, 3:].flatten(1).mean(1).tolist() == pytest.approx(
        [0.5, 0.5, 1, 0.5, 0.5, 0]
    )
    assert len(source.notes) == 4


@pytest.mark.parametrize(
    ("files", "phrase"),
    [
        ({"photo.png": "basecolor"}, "No base colour map"),
        (
            {"a_color.png": "basecolor", "b_color.png": "basecolor"},
            "both a_color.png and b_color.png",
        ),
        ({"a_diff_1k.png": "basecolor", "a_diff_2k.png": "basecolor"}, "own folder"),
        ({"a_color.png": "basecolor", "a_normal.png": "height"}, "is grey"),
        ({"a_diff_1k.png": "basecolor", "a_nor_gl_1k.exr": None}, "as PNG"),
        ({"a_color.png": "basecolor", "a_rough.jpg": None}, "not an image"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_named(tmp_path, files, phrase):
    for name, part in files.items():
        save(tmp_path / name, PARTS[part]) if part else (tmp_path / name).write_text("?")
    with pytest.raises(BadInput, match=phrase):
        read_source(tmp_path)


def test_maps_in_a_subfolder_and_colour_under_transparency(tmp_path):
    (tmp_path / "set").mkdir()
    save(
        tmp_path / "set/textures/a_diff_1k.png",
        torch.cat([PARTS["basecolor"], PARTS["metallic"]], 1),
    )
    source = read_source(tmp_path / "set")
    assert (
        rmse(source.maps.whole(), TRUE)["basecolor"] < 0.002 and "transparency" in source.notes[0]
    )
