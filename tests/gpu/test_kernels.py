"""The Triton kernels against the plain layers: on the card, or without one in the interpreter."""

import copy
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.layers import Conv, Resnet, Upsample
from stablematerials.networks.unet import TransformerBlock, UNet, UNetConfig
from stablematerials.runtime.model import Model
from stablematerials.runtime.norm import measure_norms, with_norms
from stablematerials.runtime.placement import Placement
from stablematerials.runtime.variants import VARIANTS, Variant, tune

pytest.importorskip("triton")
NAMES = ("folded upsampling", "pointwise", "group norm", "joint products", "triton")
FUSING = [Variant(each.name, replace=each.replace) for each in VARIANTS if each.name in NAMES]
LIMITS = {torch.float32: 2e-5, torch.float16: 3e-3}
TILES = ("xy", "x", "y", "none")


@pytest.fixture
def device(is_real, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return torch.device("cuda" if is_real else "cpu")


def error(layer, inputs, device, dtype, method=lambda layer, *inputs: layer(*inputs)):
    """Against the plain layer in fp32 on the CPU, from the same rounded values."""

    def moved(device, *dtypes):
        for each in inputs:
            for dtype in dtypes if torch.is_tensor(each) else ():
                each = each.to(device, dtype)
            yield each

    (fast,) = tune(torch.nn.Sequential(copy.deepcopy(layer)), Placement(device, dtype), FUSING)
    assert any("Fused" in type(each).__name__ for each in fast.modules())
    with torch.inference_mode():
        exact = method(layer.to(dtype).float(), *moved("cpu", dtype, torch.float32))
        result = method(fast.to(device), *moved(device, dtype))
    assert result.shape == exact.shape
    return float((result.cpu() - exact).norm() / exact.norm())


def shaken(layer):
    """A new norm scales by 1 and shifts by 0, which would hide a mistake in either."""
    for weight in layer.requires_grad_(False).parameters():
        if weight.ndim == 1:
            weight += 0.3 * torch.randn_like(weight)
    return layer


def tiny_config(**changes):
    options = {
        "in_channels": 3,
        "out_channels": 3,
        "block_out_channels": [8, 12],
        "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D"],
        "layers_per_block": 1,
        "attention_head_dim": 2,
        "cross_attention_dim": 6,
        "norm_num_groups": 2,
    }
    return UNetConfig(**options | changes)


@pytest.mark.parametrize("seed", range(12))
def test_a_resnet(seed, device):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    dtype = list(LIMITS)[seed % 2]
    groups = rng.choice([1, 2, 3])
    inputs, outputs = (groups * rng.choice([4, 10, 30]) for _ in range(2))
    time_width = 5 if seed % 3 else None
    resnet = shaken(Resnet(inputs, outputs, groups, 1e-5, time_width, scales=seed % 3 == 2))
    batch = rng.choice([1, 2])
    x = torch.randn(batch, inputs, rng.choice([1, 5, 16]), rng.choice([3, 9]))
    x += torch.randn(batch, inputs, 1, 1)
    time = torch.randn(rng.choice([1, batch]), 5) if time_width else None
    assert error(resnet, (x, TILES[seed % 4], time), device, dtype) < LIMITS[dtype]


@pytest.mark.parametrize("tile", TILES)
def test_changes_of_size(tile, device):
    for layer in (Conv(6, 5, stride=2), Upsample(6)):
        inputs = torch.randn(2, 6, 4, 10), tile
        assert error(layer, inputs, device, torch.float32) < LIMITS[torch.float32]


@pytest.mark.parametrize("dtype", LIMITS)
def test_a_norm_whose_variance_is_past_the_range_of_fp16(dtype, device):
    """It has more pixels than spans, and its mean lies far from 0."""
    torch.manual_seed(0)
    x = 4000 + 400 * torch.randn(1, 130, 25, 25) + 300 * torch.randn(1, 130, 1, 1)
    assert error(shaken(torch.nn.GroupNorm(1, 130)), (x,), device, dtype) < LIMITS[dtype]


@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(("width", "prompts"), [(10, 1), (40, 2)])
def test_a_transformer_block(width, prompts, dtype, device):
    torch.manual_seed(0)
    block = shaken(TransformerBlock(width, tiny_config()))
    inputs = torch.randn(2, 67, width) + 2, torch.randn(prompts, 6)
    assert error(block, inputs, device, dtype) < LIMITS[dtype]


@pytest.mark.parametrize("kind", ["default", "scale_shift"])
def test_a_whole_unet(kind, device):
    torch.manual_seed(0)
    unet = shaken(UNet(tiny_config(resnet_time_scale_shift=kind)))
    inputs = torch.randn(2, 3, 4, 6), torch.tensor([500]), torch.randn(2, 6), torch.ones(1), "xy"
    assert error(unet, inputs, device, torch.float32) < 1e-4


def test_norms_measured_by_the_kernels_serve_the_plain_layers_too(device):
    """A network may be loaded anew between patches, if memory runs out."""
    torch.manual_seed(0)
    resnet = torch.nn.Sequential(shaken(Resnet(8, 8, 2, 1e-5)))
    place = Placement(device, torch.float32)
    plain, fast = (tune(copy.deepcopy(resnet), place, each)[0] for each in (FUSING[:-1], FUSING))
    typical, patch = torch.randn(2, 1, 8, 6, 6, device=device)

    def method(network, x, tile):
        return network(x, tile)

    statistics = measure_norms(fast, 2 * typical + 1, method)
    expected = with_norms(plain, patch, method, measure_norms(plain, 2 * typical + 1, method))
    assert not torch.allclose(expected, plain(patch, "none"), atol=0.01)
    for network in (plain, fast):
        assert torch.allclose(with_norms(network, patch, method, statistics), expected, atol=1e-4)


@pytest.mark.large
@pytest.mark.parametrize("dtype", LIMITS)
def test_the_small_stand_ins_decoder(small, dtype, device, is_real):
    if not is_real:
        pytest.skip("the interpreter would take minutes")
    vae = Model(small).load("vae", Autoencoder, AutoencoderConfig)
    inputs = 0.2 * torch.randn(2, 18, 64, 48), "xy"
    decoder = vae.decoder
    assert error(decoder, inputs, device, dtype, _decode) < 5 * LIMITS[dtype]


def _decode(decoder, latent, tile):
    decoder.conv_norm_out.float()
    decoder.conv_out.float()
    return decoder(latent, tile)


@pytest.mark.parametrize(
    "targets",
    [["86"], pytest.param(["75", "89", "90", "120", "gfx1100"], marks=pytest.mark.large)],
)
def test_they_build_for_each_architecture(targets):
    variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("build_kernels.py"), *targets]
    built = subprocess.check_output(command, env=variables, text=True).splitlines()
    kernels = {"_moments", "_statistics", "_normalise", "_add", "_gated_gelu", "_layer_norm"}
    assert {tuple(line.split()[:2]) for line in built} == {(a, b) for a in targets for b in kernels}
