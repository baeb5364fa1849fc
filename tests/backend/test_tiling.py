import random

import pytest
import torch
import torch.nn.functional as F
from material_helpers import maps_of
from stablematerials import Pipeline, Request
from stablematerials.imaging.lazy import resize
from stablematerials.imaging.maps import USED
from stablematerials.imaging.tiling import seam_ratio, wrap
from stablematerials.networks.unet import UNet
from stablematerials.operations.generate import sample

AXES = {"y": 2, "x": 3}
TILES = ["xy", "x", "y", "none"]


def assert_rolls_only_where_it_tiles(function, x, tile, shift, scale):
    output = function(x)
    for axis, dimension in AXES.items():
        error = (
            function(x.roll(shift, dimension)) - output.roll(int(shift * scale), dimension)
        ).norm() / output.norm()
        assert error < 1e-4 if axis in tile else error > 1e-2


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("tile", TILES)
def test_the_decoder_rolls(pipeline, tile):
    assert_rolls_only_where_it_tiles(
        lambda z: pipeline.runner.decode(z, tile), torch.randn(1, 18, 8, 16), tile, 3, 8
    )


@pytest.mark.parametrize("tile", TILES)
def test_the_encoder_rolls(pipeline, tile):
    assert_rolls_only_where_it_tiles(
        lambda x: pipeline.runner.encode(x, tile), torch.randn(1, 9, 64, 96), tile, 24, 1 / 8
    )


@pytest.mark.parametrize("tile", TILES)
def test_a_unet_step_rolls(pipeline, tile):
    rest = torch.tensor([499]), torch.randn(1, 48), torch.tensor([10.0]), tile
    step = pipeline.runner.unets["lcm"].run
    assert_rolls_only_where_it_tiles(
        lambda z: step(UNet.forward, z, *rest), torch.randn(1, 18, 16, 24), tile, 8, 1
    )


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("scale", [0.5, 2])
def test_resizing_rolls(tile, scale):
    size = int(24 * scale), int(16 * scale)
    assert_rolls_only_where_it_tiles(
        lambda x: resize(x, size, tile), torch.randn(1, 2, 16, 24), tile, 6, scale
    )


def test_resizing_is_antialiased_bicubic_of_the_repeated_tile():
    rng = random.Random(0)
    for _ in range(20):
        height, width, *size = (rng.randint(8, 70) for _ in range(4))
        x = torch.randn(1, 2, height, width)
        repeated = F.interpolate(
            x.repeat(1, 1, 3, 3), (3 * size[1], 3 * size[0]), mode="bicubic", antialias=True
        )
        middle = repeated[..., size[1] : 2 * size[1], size[0] : 2 * size[0]]
        torch.testing.assert_close(resize(x, size, "xy"), middle, atol=2e-4, rtol=0)


def test_wrap_is_circular_padding_with_its_gradient():
    rng = random.Random(0)
    for _ in range(40):
        x = torch.randn(2, 3, rng.randint(1, 5), rng.randint(1, 5), requires_grad=True)
        tile, before = rng.choice(TILES[:3]), rng.randint(0, 1)
        margins = [margin * (axis in tile) for axis in "xy" for margin in (before, 1)]
        ours, theirs = wrap(x, tile, before), F.pad(x, margins, "circular")
        assert torch.equal(ours, theirs)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs))
        )


def test_starter_materials_have_no_seam():
    starter = Pipeline.load("starter", "cpu", "fp32")
    prompts = ["red brick wall", "gravel", "tree bark", "green grass"]

    def materials(tile):
        requests = [Request(prompt, seed=seed, tile=tile) for seed, prompt in enumerate(prompts)]
        return torch.cat([sample(starter.runner, each).channels for each in requests])[:, USED]

    assert seam_ratio(materials("xy")) <= 1.25
    assert seam_ratio(materials("none")) > 1.5


def test_the_starter_draws_no_grid_of_dots():
    """No place within a latent cell has much more grain than the others."""
    (made,) = Pipeline.load("starter", "cpu").generate("grey gravel", seed=1, sample_size=256)
    maps = maps_of(made.folder)
    grain = maps - F.avg_pool2d(wrap(maps, "xy"), 3, 1)
    by_place = grain.reshape(9, 32, 8, 32, 8).square().mean((0, 1, 3)).sqrt()
    assert by_place.max() < 2 * by_place.median()
