"""An exact average colour, through each way of asking for one."""

import numpy as np
import pytest
import torch
from material_helpers import maps_of, noise, record_of
from PIL import Image
from stablematerials import BadInput, export
from stablematerials.core.request import Request
from stablematerials.imaging.adjusting import recoloured
from stablematerials.imaging.lazy import LazyImage

QUICK = {"sample_size": 64, "steps": 1, "seed": 1}
OAK = "#8A6F4D"


def levels(code):
    return torch.tensor(list(bytes.fromhex(code[1:]))).float()


def off_by(colour, code):
    """In levels, for (1, 3, ...) from 0 to 1."""
    return float((colour.flatten(2).mean(2)[0] * 255 - levels(code)).abs().max())


def with_colour(colour, code):
    maps = torch.cat([colour, torch.full((1, 6, *colour.shape[2:]), 0.5)], 1)
    result = recoloured(LazyImage.of(maps, "xy"), code).whole()
    assert torch.equal(result[:, 3:], maps[:, 3:])
    return (result[:, :3] * 255).round() / 255


PATTERNS = {
    "dark": lambda seed: noise(3, 64, 64, seed) ** 3 * 0.15,
    "light": lambda seed: 1 - noise(3, 64, 64, seed) ** 3 * 0.15,
    "chequered": lambda seed: (noise(1, 64, 64, seed) > 0.5).float().expand(1, 3, 64, 64),
    "motley": lambda seed: (noise(3, 64, 64, seed) > 0.5).float(),
    "specks": lambda seed: (noise(3, 64, 64, seed) > 0.88).float(),
    "flat": lambda seed: torch.full((1, 3, 64, 64), seed % 2).float(),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_any_material_lands_within_two_levels_of_any_colour(pattern):
    random = np.random.default_rng(0)
    codes = ["#000000", "#FFFFFF", "#FF0000", *(f"#{random.bytes(3).hex()}" for _ in range(20))]
    for seed, code in enumerate(codes):
        assert off_by(with_colour(PATTERNS[pattern](seed), code), code) <= 2, code


def test_the_variation_stays_and_grey_mortar_stays_grey():
    is_mortar = noise(1, 64, 64, 0) > 0.7
    brick = torch.tensor([0.6, 0.25, 0.2]).view(1, 3, 1, 1) * (0.8 + 0.4 * noise(1, 64, 64, 1))
    wall = torch.where(is_mortar, 0.7, brick)
    blue = with_colour(wall, "#505C96")
    assert 0.98 < blue.mean(1).std() / wall.mean(1).std() < 1.02
    mortar = blue[0][:, is_mortar[0, 0]].mean(1)
    assert mortar.max() - mortar.min() < 0.05


@pytest.fixture(scope="module")
def oak(pipeline, tmp_path_factory):
    return pipeline.generate("oak", color=OAK, out=tmp_path_factory.mktemp("oak"), **QUICK)[0]


def test_a_hex_code_in_the_prompt_is_the_same_as_the_option(pipeline, oak):
    (coded,) = pipeline.generate("oak, #8a6f4d", **QUICK)
    assert off_by(maps_of(oak.folder)[:, :3], OAK) <= 2
    assert torch.equal(maps_of(coded.folder), maps_of(oak.folder))
    assert record_of(coded.folder)["request"] == record_of(oak.folder)["request"]


@pytest.mark.parametrize(
    ("text", "color", "used", "note"),
    [
        ("sandpaper #120", None, None, ""),
        ("#FF0000 and #0000FF tiles", None, None, "were not used"),
        ("oak #FF0000", OAK, OAK, "not the prompt's #FF0000"),
    ],
)
def test_other_hashes_in_a_prompt(pipeline, text, color, used, note):
    plan = pipeline.plan(Request(text, color=color, **QUICK))
    assert plan.color == used
    assert note in " ".join(plan.notes)


def test_a_variation_takes_a_new_colour_and_otherwise_keeps_the_old(pipeline, oak):
    (green,) = pipeline.vary(oak, "#305020", seed=2)
    (again,) = pipeline.vary(green, seed=3)
    assert record_of(green.folder)["request"]["text"] == "oak"
    assert off_by(maps_of(green.folder)[:, :3], "#305020") <= 2
    assert off_by(maps_of(again.folder)[:, :3], "#305020") <= 2


def test_a_repaint_colours_only_what_is_repainted(pipeline, oak, tmp_path):
    mask = Image.new("L", (64, 64))
    mask.paste(255, (0, 0, 32, 64))
    mask.save(tmp_path / "mask.png")
    (mossy,) = pipeline.repaint(oak, "moss", mask=tmp_path / "mask.png", color="#305020", seed=2)
    maps = maps_of(mossy.folder)
    assert torch.equal(maps[..., 32:], maps_of(oak.folder)[..., 32:])
    assert off_by(maps[:, :3, :, 2:30], "#305020") <= 2


def test_the_option_and_a_sheets_column(cli, small, tmp_path):
    (tmp_path / "sheet.csv").write_text("prompt,Colour\noak,305020\nash,\n")
    options = ["--model", small, "--sample-size=64", "--steps=1", "--color", OAK]
    cli("batch", tmp_path / "sheet.csv", "--out", tmp_path / "out", *options)
    for name, code in (("oak", "#305020"), ("ash", OAK)):
        (folder,) = (tmp_path / "out").glob(f"{name}_*")
        assert off_by(maps_of(folder)[:, :3], code) <= 2


@pytest.mark.parametrize("color", ["brown", "#8A6F4", "", 0x8A6F4D, (1, 0, 0)])
def test_what_is_no_hex_code_is_refused(color):
    with pytest.raises(BadInput, match="hex code of six digits"):
        Request("oak", color=color)


@pytest.mark.parametrize("adjustments", [{"glow": 1}, {"roughness": -1}, {"tint": [1, 1]}])
def test_an_export_refuses_a_bad_adjustment(oak, tmp_path, adjustments):
    with pytest.raises(BadInput, match="cannot be"):
        export(oak, out=tmp_path, adjustments=adjustments)
    assert not list(tmp_path.iterdir())
