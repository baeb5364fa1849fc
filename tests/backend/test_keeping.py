"""What an edit must leave as it was. The model has random weights, so it keeps nothing itself."""

import random

import pytest
import torch
from material_helpers import CHANNELS, maps_of, noise, record_of, save, save_deep, values, waves
from PIL import Image
from stablematerials import BadInput
from stablematerials.imaging.lazy import LazyImage, resize
from stablematerials.imaging.masks import feathered, mask_from_height
from stablematerials.imaging.means import mean_values, with_means

QUICK = {"sample_size": 64, "steps": 1}
MAPS = waves(64, 64)
EXTRAS = {
    "occlusion": noise(1, 64, 64, 1),
    "opacity": noise(1, 64, 64, 2),
    "emission": noise(3, 64, 64, 3),
}


@pytest.fixture(scope="module")
def deep_set(tmp_path_factory):
    folder = tmp_path_factory.mktemp("set")
    for kind, part in CHANNELS.items():
        save_deep(folder / f"a_{kind}.png", MAPS[:, part])
    for kind, image in EXTRAS.items():
        save_deep(folder / f"a_{kind}.png", image)
    return folder


@pytest.mark.parametrize("edit", ["vary", "repaint", "refine"])
def test_extras_and_bits_come_through(pipeline, deep_set, edit):
    options = {"text": "moss", "mask": "low"} if edit == "repaint" else {}
    (made,) = pipeline.generate(edit=edit, source=deep_set, **options, **QUICK)
    for kind, image in EXTRAS.items():
        kept = values(made.maps[kind])
        expected = resize(image, kept.shape[2:], "xy").clamp(0, 1)
        assert (kept - expected).abs().max() < 3e-5
    for kind in ("basecolor", "normal", "height"):
        assert len(values(made.maps[kind]).unique()) > 256


def test_ten_variations_keep_the_mean_colour_roughness_and_metal(pipeline, deep_set):
    source = deep_set
    for seed in range(10):
        (source,) = pipeline.vary(source, seed=seed, strength="far", **QUICK)
    last = maps_of(source.folder)
    drift = (last - MAPS).mean((0, 2, 3)).abs()
    assert drift[[0, 1, 2, 7, 8]].max() < 1 / 255
    assert (last - MAPS)[:, :3].abs().mean() > 0.05


def test_only_a_new_prompt_frees_the_means(pipeline):
    (original,) = pipeline.generate("sand", seed=1, **QUICK)
    Image.new("RGB", (64, 64), (20, 200, 20)).save(original.maps["basecolor"])

    def drift(text):
        (varied,) = pipeline.vary(original, text, seed=2, steps=1)
        return (maps_of(varied.folder) - maps_of(original.folder))[:, :3].mean((2, 3)).abs().max()

    assert drift("Sand") < 1 / 255
    assert drift("moss") > 10 / 255


@pytest.mark.parametrize("seed", range(4))
def test_means_are_met_despite_clipping_and_sampling(seed):
    generator = torch.Generator().manual_seed(seed)
    maps = LazyImage.of(torch.rand(1, 9, 600, 700, generator=generator).round(), "xy")
    wanted = torch.rand(9, generator=generator)
    wanted[8] = seed % 2
    matched = with_means(maps, wanted)
    assert (matched.whole().mean((0, 2, 3)) - wanted)[[0, 1, 2, 7]].abs().max() < 1 / 255
    assert mean_values(matched)[8] == seed % 2
    assert torch.equal(matched.whole()[:, 3:7], maps.whole()[:, 3:7])


@pytest.mark.parametrize("seed", range(4))
def test_a_repaint_changes_no_pixel_whose_mask_is_black(pipeline, deep_set, tmp_path, seed):
    side = random.Random(seed).choice([16, 32, 64])
    painted = (noise(1, side, side, seed) > 0.6).float()
    save(tmp_path / "mask.png", painted)
    (made,) = pipeline.repaint(deep_set, "moss", mask=tmp_path / "mask.png", **QUICK)
    before = torch.cat([values(deep_set / f"a_{kind}.png") for kind in CHANNELS], 1)
    changed = (maps_of(made.folder) != before).any(1, keepdim=True)
    assert torch.equal(changed, torch.nn.functional.interpolate(painted, 64) > 0)


@pytest.mark.parametrize(("mask", "amount"), [("low", None), ("high", 0.1)])
def test_a_mask_from_the_height(cli, small, deep_set, mask, amount):
    options = ["--mask", mask, "--model", small, "--sample-size", 64, "--steps", 1]
    if amount:
        options += ["--mask-amount", amount]
    folder = deep_set / cli("repaint", deep_set, "moss", *options).stdout.strip()
    changed = ((maps_of(folder) - MAPS).abs() > 1e-4).any(1)[0]
    height = MAPS[0, 6] if mask == "low" else -MAPS[0, 6]
    assert changed.float().mean() == pytest.approx(amount or 0.25, abs=0.01)
    assert height[changed].max() <= height[~changed].min()
    request = record_of(folder)["request"]
    assert (request["mask"], request["mask_amount"]) == (mask, amount or 0.25)


def test_a_height_mask_takes_whole_levels_and_needs_relief(pipeline, tmp_path):
    steps = (torch.arange(100) >= 40).float().expand(1, 1, 20, 100)
    mask = mask_from_height(LazyImage.of(steps, "xy"), 0.25, lowest=True)
    assert mask.getbbox() == (0, 0, 40, 20)
    save(tmp_path / "a_color.png", MAPS[:, :3])
    with pytest.raises(BadInput, match="is flat"):
        pipeline.repaint(tmp_path, "moss", mask="low")
    with pytest.raises(BadInput, match="belongs to the masks low and high"):
        pipeline.repaint(tmp_path, "moss", mask=tmp_path / "a_color.png", mask_amount=0.5)


@pytest.mark.parametrize("width", [1, 4, 30, 300])
def test_the_fade_lies_inside_and_a_joint_of_any_width_reaches_full_strength(width):
    mask = Image.new("L", (2048, 256))
    mask.paste(255, (0, 0, width, 256))
    weights = feathered(mask, "xy").crop(range(1), range(2048)).flatten()
    assert weights[width:].max() == 0
    assert weights.max() > 0.99
    assert width < 30 or max(weights[0], weights[width - 1]) < 0.2


def test_refining_a_ramp_leaves_its_edges_alone(pipeline, tmp_path):
    ramp = torch.linspace(0.1, 0.9, 64).expand(1, 3, 64, 64)
    save(tmp_path / "a_color.png", ramp)
    (made,) = pipeline.refine(tmp_path, **QUICK)
    columns = maps_of(made.folder)[0, :3].mean((0, 1))
    assert (columns - torch.linspace(0.1, 0.9, 128)).abs().max() < 0.05
    assert record_of(made.folder)["request"]["tile"] == "y"
