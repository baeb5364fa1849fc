import json
from dataclasses import replace
from pathlib import Path

import pytest
from material_helpers import CHANNELS, maps_of, record_of, rmse, save, waves
from PIL import Image
from safetensors.torch import load_file
from stablematerials import Pipeline
from stablematerials.diffusion import detail
from stablematerials.files.masks import read_mask
from stablematerials.imaging.enlarging import Enlargement
from stablematerials.imaging.masks import feathered
from stablematerials.imaging.tiling import seam_ratio
from stablematerials.runtime.runner import Runner


@pytest.fixture(scope="module")
def starter():
    return Pipeline.load("starter", "cpu", "fp32")


@pytest.fixture(scope="module")
def original(starter, tmp_path_factory):
    return starter.generate(
        "red gravel", seed=1, sample_size=256, out=tmp_path_factory.mktemp("out")
    )[0].folder


@pytest.fixture
def mask(tmp_path):
    """A stripe along the left edge, in a size of its own, on transparency that hides white."""
    image = Image.new("RGBA", (100, 50), (255, 255, 255, 0))
    image.paste("white", (0, 0, 40, 50))
    image.save(tmp_path / "mask.png")
    return tmp_path / "mask.png"


@pytest.fixture
def texture_set(tmp_path):
    for word, kind in {
        "Color": "basecolor",
        "NormalGL": "normal",
        "Roughness": "roughness",
    }.items():
        save(tmp_path / f"Wave001/Wave001_1K_{word}.png", waves(100, 70)[:, CHANNELS[kind]])
    return tmp_path / "Wave001"


def test_near_is_nearer_than_far_and_the_original_is_untouched(starter, original):
    before = {file: file.read_bytes() for file in original.iterdir()}
    near, far = (
        starter.vary(original, strength=strength, seed=2)[0].folder for strength in ("near", "far")
    )
    distances = [rmse(maps_of(folder), maps_of(original))["basecolor"] for folder in (near, far)]
    assert 0.005 < distances[0] < distances[1]
    assert before == {file: file.read_bytes() for file in original.iterdir()}
    record = record_of(near)
    assert (record["parent"]["name"], record["request"]["text"]) == (original.name, "red gravel")
    assert str(original.parent) not in json.dumps(record) and seam_ratio(maps_of(far)) < 1.25


def test_a_new_prompt_steers_a_variation(starter, original):
    def greenness(text):
        (varied,) = starter.vary(original, text, strength="far", seed=2)
        colour = maps_of(varied.folder)[0, :3].mean((1, 2))
        return colour[1] - colour[0]

    assert greenness("green grass") > greenness("") + 0.03


def test_repaint_changes_only_what_is_under_the_mask_and_still_tiles(starter, original, mask):
    old = maps_of(original)
    new = maps_of(starter.repaint(original, "green grass", mask=mask, seed=3)[0].folder)
    changed = (old != new).any(1)[0].any(0)
    assert changed[:102].all() and not changed[102:].any()
    assert (new - old)[0, 1, :, :100].mean() - (new - old)[0, 0, :, :100].mean() > 0.05
    # The stripe crosses the vertical wrap. Its left edge lies on the other wrap, and fades as its
    # right edge does.
    assert seam_ratio(new[..., :100], "y") < 1.25
    change = (new - old).abs().mean((0, 1, 2))
    assert max(change[0], change[101]) < 0.3 * change[10:90].mean()


def test_a_large_repaint_decodes_only_the_patches_under_its_mask(starter, tmp_path, monkeypatch):
    monkeypatch.setattr(
        starter.runner, "vae_config", replace(starter.runner.vae_config, sample_size=64)
    )
    (base,) = starter.generate("sand", size=(256, 64), seed=1)
    (painted := Image.new("L", (256, 64))).paste(255, (80, 20, 110, 40))
    painted.save(tmp_path / "spot.png")
    finished, take, run = [], detail._detail, Enlargement.run
    monkeypatch.setattr(
        detail,
        "_detail",
        lambda patch, **options: finished.append(1) or take(patch, **options),
    )

    def repaint():
        finished.clear()
        mask = tmp_path / "spot.png"
        (made,) = starter.repaint(base, "moss", mask=mask, seed=1, detail="diffusion")
        return maps_of(made.folder), len(finished)

    sparing, few = repaint()
    monkeypatch.setattr(
        Enlargement, "run", lambda self, base, seed, meter, mask: run(self, base, seed, meter)
    )
    whole, many = repaint()
    assert few < many and (sparing - whole).abs().max() < 1.5 / 255


@pytest.mark.parametrize("sampler", ["lcm", "ddim"])
def test_repainting_holds_the_latent_outside_the_mask(pipeline, mask, sampler):
    (base,) = pipeline.generate("sand", sample_size=128)
    (edit,) = pipeline.repaint(base.folder, "moss", mask=mask, sampler=sampler, steps=4)
    old, new = (load_file(made.folder / "latent.safetensors")["latent"] for made in (base, edit))
    difference = (old - new).abs().mean((0, 1, 2))
    assert difference[8:15].max() < 0.05 and difference[:6].min() > 1


def test_a_stored_latent_is_used_only_with_its_autoencoder_and_its_maps(
    pipeline, copy, mask, monkeypatch
):
    encoded = []
    encode = Runner.encode
    monkeypatch.setattr(
        Runner, "encode", lambda *arguments: encoded.append(1) or encode(*arguments)
    )
    (base,) = pipeline.generate("sand", sample_size=64)
    pipeline.vary(base.folder)
    assert not encoded
    copy.change("vae", lambda tensors: tensors["quant_conv.bias"].add_(0.1))
    Pipeline.load(copy.folder).vary(base.folder)
    assert len(encoded) == 1
    pipeline.vary(pipeline.repaint(base.folder, "moss", mask=mask)[0].folder)
    assert len(encoded) == 2
    Image.new("RGB", (64, 64), "blue").save(base.maps["basecolor"])
    pipeline.vary(base.folder)
    assert len(encoded) == 3


@pytest.mark.parametrize(
    ("command", "shape"), [("vary", (70, 100)), ("repaint", (70, 100)), ("refine", (140, 200))]
)
def test_a_texture_set_through_the_command_line(cli, texture_set, mask, command, shape):
    extra = ["moss", "--mask", mask] if command == "repaint" else []
    result = cli(command, texture_set, *extra, "--sample-size", 64, "--json")
    folder = Path(json.loads(result.stdout)["folder"])
    assert maps_of(folder).shape[2:] == shape
    assert record_of(folder)["parent"] == {"name": "Wave001", "key": None}
    assert "no height map" in result.stderr and "stretched" not in result.stderr
    if command == "repaint":
        assert (maps_of(folder) - waves(100, 70))[:, :6, :, 48:92].abs().max() < 0.51 / 255


def test_bad_edits(cli, original, mask, tmp_path, home):
    Image.new("RGB", (8, 8)).save(tmp_path / "black.png")
    for arguments, phrase in [
        (["vary", tmp_path / "nowhere"], "no folder"),
        (["vary", original, "--strength", "medium"], "strength cannot be"),
        (["repaint", original, "--mask", mask], "prompt is empty"),
        (["repaint", original, "moss"], "--mask"),
        (["repaint", original, "moss", "--mask", tmp_path / "black.png"], "all black"),
        (["refine", original, "--size", 128], "256 px already"),
        (["refine", original, "--size", 9000], "to 8192"),
    ]:
        result = cli(*arguments)
        assert result.returncode == 2
        assert phrase in result.stderr
        assert len(result.stderr.splitlines()) == 1
    assert not home.exists()


def test_a_thin_line_in_a_large_mask_keeps_its_strength(tmp_path):
    image = Image.new("L", (4096, 512))
    image.paste(255, (1001, 0, 1002, 512))
    image.save(tmp_path / "line.png")
    mask = read_mask(str(tmp_path / "line.png"), image.size)
    assert feathered(mask, "xy").whole().max() == pytest.approx(1)
