"""Exports, read back channel by channel."""

import math
import random
from pathlib import Path

import pytest
import torch
from material_helpers import CHANNELS, noise, save, save_deep, values, waves
from PIL import Image
from stablematerials import BadInput, export, import_set
from stablematerials.files.sources import read_source
from stablematerials.imaging.lazy import LazyImage
from stablematerials.imaging.relief import occlusion_from as occlusion

MAPS = waves(192, 128)
R, G, B, X, Y, Z, HEIGHT, ROUGHNESS, METALLIC = MAPS[0]
AO = occlusion(LazyImage.of(HEIGHT[None, None], "xy")).whole()[0, 0]
COLOUR = [R, G, B]
NORMAL = [X, Y, Z]
ORM = [AO, ROUGHNESS, METALLIC]
MASK = [METALLIC, AO, 0 * R, 1 - ROUGHNESS]
EXPECTED = {
    "gltf": {
        "wave_baseColor": COLOUR,
        "wave_normal": NORMAL,
        "wave_orm": ORM,
        "wave_height": [HEIGHT],
    },
    "unreal": {
        "T_wave_BC": COLOUR,
        "T_wave_N": [X, 1 - Y, Z],
        "T_wave_ORM": ORM,
        "T_wave_H": [HEIGHT],
    },
    "unity-urp": {
        "wave_BaseMap": COLOUR,
        "wave_Normal": NORMAL,
        "wave_MetallicOcclusion": MASK,
        "wave_Height": [HEIGHT],
    },
    "unity-hdrp": {
        "wave_BaseMap": COLOUR,
        "wave_Normal": NORMAL,
        "wave_MaskMap": MASK,
        "wave_Height": [HEIGHT],
    },
    "godot": {
        "wave_albedo": COLOUR,
        "wave_normal": NORMAL,
        "wave_orm": ORM,
        "wave_height": [HEIGHT],
    },
}


@pytest.fixture
def source(tmp_path):
    for kind, part in CHANNELS.items():
        save(tmp_path / f"Wave/wave_{kind.replace('normal', 'normalgl')}.png", MAPS[:, part])
    return tmp_path / "Wave"


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
@pytest.mark.parametrize("preset", EXPECTED)
def test_each_channel(source, tmp_path, preset, format):
    if format == "webp" and preset not in ("gltf", "godot"):
        with pytest.raises(BadInput, match="does not import WebP"):
            export(source, preset, format, tmp_path)
        return
    files = {file.stem: file for file in export(source, preset, format, tmp_path).iterdir()}
    assert files.keys() == EXPECTED[preset].keys()
    for name, channels in EXPECTED[preset].items():
        kind = format if len(channels) == 3 else "png"
        assert Image.open(files[name]).format == kind.upper()
        tolerance = 1e-4 if len(channels) == 1 else 0.04 if kind == "jpeg" else 0.003
        torch.testing.assert_close(
            values(files[name])[0], torch.stack(channels), atol=tolerance, rtol=0
        )


def random_material(folder, seed):
    """Maps that have nothing to do with each other, so that none can be guessed from another."""
    chance = random.Random(seed)
    size = chance.randint(24, 80), chance.randint(24, 80)
    channels = {"basecolor": 3, "normalgl": 3, "height": 1, "roughness": 1, "metallic": 1}
    extras = {"occlusion": 1, "opacity": 1, "emission": 3}
    kept = chance.sample(list(extras), seed % 4)
    for kind, count in (channels | {kind: extras[kind] for kind in kept}).items():
        image = noise(count, *size, chance.randrange(2**30))
        if kind in ("height", "emission") and chance.random() < 0.5:
            strength = 20 if kind == "emission" else 1
            save_deep(folder / f"a_{kind}.exr", image * strength, "float")
        else:
            save_deep(folder / f"a_{kind}.png", image, chance.choice(["uint8", "uint16"]))
    return import_set(folder, out=folder.parent), kept


@pytest.mark.parametrize("seed", range(8))
def test_each_export_reads_back_as_the_material_that_went_in(tmp_path, seed):
    material, extras = random_material(tmp_path / "set", seed)
    before = read_source(tmp_path / "set")
    for preset in EXPECTED:
        after = read_source(export(material, preset, out=tmp_path))
        assert after.extras.keys() == set(extras)
        torch.testing.assert_close(after.maps.whole(), before.maps.whole(), atol=2e-7, rtol=0)
        for kind in extras:
            torch.testing.assert_close(after.extras[kind].whole(), before.extras[kind].whole())


def test_the_extras_go_where_engines_look_for_them(source, tmp_path):
    own = noise(5, 192, 128, 0)
    for word, channels in {"ao": own[:, :1], "opacity": own[:, 1:2], "emit": own[:, 2:]}.items():
        save(source / f"wave_{word}.png", channels)
    folder = export(source, "gltf", "jpeg", tmp_path)
    colour = values(folder / "wave_baseColor.png")
    occlusion = values(folder / "wave_orm.jpg")[:, :1]
    found = torch.cat([occlusion, colour[:, 3:], values(folder / "wave_emissive.jpg")], 1)
    assert (found - own).abs().max() < 0.04
    assert (colour[:, :3] - MAPS[:, :3]).abs().max() < 0.003


def test_occlusion_darkens_grooves_only_and_tiles():
    height = torch.full((1, 1, 256, 256), 0.8)
    height[..., :6] = 0.2
    shade = occlusion(LazyImage.of(height, "xy")).whole()[0, 0, 0]
    # From the middle of a long groove, the open share of the sky is the sine of the angle from the
    # zenith to its rim.
    assert float(shade[2]) == pytest.approx(3.5 / math.hypot(3.5, 0.6 * 0.03 * 256), abs=0.08)
    assert shade[6:].min() == 1 and abs(shade[0] - shade[5]) < 1e-4


def test_the_command_never_overwrites(cli, pipeline, tmp_path):
    (made,) = pipeline.generate("sand", seed=1, sample_size=64)
    folders = [
        Path(cli("export", made.folder, "--preset", "godot", "--out", tmp_path).stdout.strip())
        for _ in range(2)
    ]
    assert [folder.name for folder in folders] == ["sand_1_godot", "sand_1_godot-2"]
    assert torch.equal(values(folders[1] / "sand_1_height.png"), values(made.maps["height"]))


def test_what_was_assumed_is_reported(cli, source, tmp_path):
    (source / "wave_height.png").unlink()
    assert "derived from the normals" in cli("export", source, "--out", tmp_path).stderr
