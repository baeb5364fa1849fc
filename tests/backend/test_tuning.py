"""Each speed-up against the plain operation that it stands for."""

import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from stablematerials import Cancelled
from stablematerials.diffusion.detail import _detail
from stablematerials.files.background import overlapped
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig, SpatialAttention
from stablematerials.networks.layers import Conv
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime import attention, convolutions
from stablematerials.runtime.devices import fast_halves
from stablematerials.runtime.fast_layers import ProductConv
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.model import Model
from stablematerials.runtime.norm import FastGroupNorm
from stablematerials.runtime.placement import Placement
from stablematerials.runtime.variants import LAYER_VARIANTS, TRIALS, Variant, tune

CPU = torch.device("cpu")
SLOW_IMPORTS = {"torchvision", "timm", "transformers", "torch._dynamo", "sympy"}
SET_BY_LIBRARIES = ("THP_MEM_ALLOC_ENABLE", "TOKENIZERS_PARALLELISM")


def plain(x, weight, bias, stride, tile):
    for axis, margins in (("x", (1, 1, 0, 0)), ("y", (0, 0, 1, 1))):
        x = F.pad(x, margins, "circular" if axis in tile else "constant")
    return F.conv2d(x.double(), weight.double(), bias.double(), stride)


@pytest.mark.parametrize("seed", range(40))
def test_convolving_by_products_is_convolving(monkeypatch, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    monkeypatch.setattr(convolutions, "BLOCKS", rng.choice([1, 7, 128]))
    monkeypatch.setattr(convolutions, "KERNELS", rng.choice([3, 128]))
    x = torch.randn(rng.randint(1, 3), 5, rng.choice([1, 2, 6, 13, 40]), rng.choice([1, 3, 8, 25]))
    weight = torch.randn(7, 5, 3, 3)
    bias = torch.randn(7)
    tile = rng.choice(["xy", "x", "y", "none"])
    sides = convolutions.POINTS
    results = [(convolutions.winograd(x, weight, bias, tile, side), 1) for side in sides]
    results += [(convolutions.unrolled(x, weight, bias, stride, tile), stride) for stride in (1, 2)]
    for result, stride in results:
        exact = plain(x, weight, bias, stride, tile)
        assert result.shape == exact.shape and (result - exact).norm() / exact.norm() < 2e-5


@pytest.mark.parametrize(("dtype", "kind"), [(torch.float32, ProductConv), (torch.bfloat16, Conv)])
def test_products_serve_wide_layers_in_fp32(dtype, kind):
    wide, narrow = tune(torch.nn.Sequential(Conv(64, 96), Conv(64, 9)), Placement(CPU, dtype))
    assert (type(wide), type(narrow)) == (kind, Conv)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("on_cpu", [True, False])
def test_large_group_norm(monkeypatch, dtype, on_cpu):
    """A GPU's way runs here too. The variance is past the range of fp16, the mean far from 0."""
    torch.manual_seed(0)
    norm = torch.nn.GroupNorm(4, 16).requires_grad_(False)
    norm.weight.normal_()
    norm.bias.normal_()
    x = 4000 + 400 * torch.randn(2, 16, 512, 512) + 300 * torch.randn(2, 16, 1, 1)
    x = x.to(dtype, memory_format=torch.channels_last)
    exact = norm.double()(x.double())
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu)
    monkeypatch.delattr(F, "group_norm")
    result = FastGroupNorm(norm.to(dtype))(x)
    assert result.dtype == dtype
    assert (result - exact).norm() / exact.norm() < max(1e-5, torch.finfo(dtype).eps)


def test_detail_is_taken_without_leaving_the_device():
    assert _detail(torch.empty(1, 8, 144, 80, device="meta"), 2, 0.1).is_meta


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("dtype", "mapped"), [(torch.float32, True), (torch.bfloat16, False)])
def test_weights_are_either_mapped_or_converted_and_never_both(copy, dtype, mapped):
    place = Placement(CPU, dtype)
    unet = tune(Model(copy.folder).load("unet_lcm", UNet, UNetConfig, place), place)
    assert unet.conv_in.weight.dtype == dtype
    assert (str(copy.folder) in Path("/proc/self/maps").read_text()) == mapped


def test_a_material_needs_none_of_the_slow_imports(standin):
    script = f"""
import sys, stablematerials
pipeline = stablematerials.Pipeline.load()
pipeline.generate("oak", image={str(standin / "prompt.png")!r}, sample_size=64)
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "torch" in modules
    assert SLOW_IMPORTS.isdisjoint(modules)


def test_the_callers_environment_and_modules_stay_as_they_were():
    script = """
import os, sys, torch
before = dict(os.environ)
import stablematerials
pipeline = stablematerials.Pipeline.load()
pipeline.runner.embedder.embed("oak")
assert dict(os.environ) == before
ours = {name: module for name, module in sys.modules.items() if name.startswith("stablematerials")}
assert all(module.__name__ == name for name, module in ours.items())
assert not [name for name in sys.modules if "open_clip" in name]
# torch aligns to a page only where it asks for huge ones.
tensors = [torch.empty(2**20) for _ in range(4)]
assert sys.platform != "linux" or not any(each.data_ptr() % 4096 for each in tensors)
"""
    plain = {name: value for name, value in os.environ.items() if name not in SET_BY_LIBRARIES}
    subprocess.run([sys.executable, "-c", script], check=True, env=plain)


def test_variants_apply_in_their_order_and_only_where_they_suit(small):
    def noting(name):
        return lambda call, place: lambda *arguments: called.append(name) or call(*arguments)

    called = []
    variants = [
        Variant("inner", wrap=noting("inner")),
        Variant("unsuited", lambda place: False, wrap=noting("unsuited")),
        Variant("outer", wrap=noting("outer")),
    ]
    loading = Model(small), "vae", Autoencoder, AutoencoderConfig, CPU, [torch.float32]
    latent = torch.randn(1, 18, 8, 8)
    plain = LoadedNetwork(*loading, variants=variants).run(Autoencoder.decode, latent, "xy")
    assert called == ["outer", "inner"]
    fast = LoadedNetwork(*loading).run(Autoencoder.decode, latent, "xy")
    assert 0 < (fast - plain).norm() / plain.norm() < 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "variant",
    [each for each in TRIALS if each.name != "triton" and each.replace],
    ids=lambda variant: variant.name,
)
def test_each_trial_computes_the_plain_layers(variant, dtype, monkeypatch):
    if dtype == torch.bfloat16 and not fast_halves(CPU):
        pytest.skip("oneDNN needs bf16 units")
    monkeypatch.setattr(attention, "QUERIES_ON_CPU", 5)
    torch.manual_seed(0)
    config = UNetConfig(
        *(3, 3, [64, 80], ["DownBlock2D"] * 2, ["UpBlock2D"] * 2),
        layers_per_block=1,
        attention_head_dim=2,
        cross_attention_dim=6,
        norm_num_groups=2,
    )
    networks = torch.nn.ModuleList([UNet(config), SpatialAttention(264, 2)]).requires_grad_(False)
    inputs = torch.randn(2, 3, 4, 6), torch.tensor([500]), torch.randn(2, 6), torch.ones(1), "x"
    picture = torch.randn(2, 264, 3, 4)

    def answers(networks, dtype):
        attended = networks[1](picture.to(dtype)).float() - picture
        return torch.cat([networks[0](*inputs).flatten(), attended.flatten()])

    def kinds():
        return [(type(each), getattr(each, "kernel", None)) for each in networks.modules()]

    exact = answers(networks, torch.float32)
    place = Placement(CPU, dtype)
    tune(networks, place, [each for each in LAYER_VARIANTS if each.name != variant.excludes])
    before = kinds()
    tune(networks, place, [Variant(variant.name, replace=variant.replace)])
    assert kinds() != before
    limit = 0.05 if variant.is_lossy or dtype == torch.bfloat16 else 1e-5
    assert (answers(networks, dtype) - exact).norm() / exact.norm() < limit


def test_writing_overlaps_and_a_cancel_loses_nothing_that_was_made():
    second_has_begun = threading.Event()

    def tasks():
        yield lambda: second_has_begun.wait(60) and "first"
        yield lambda: second_has_begun.set() or "second"
        raise Cancelled

    results = []
    with pytest.raises(Cancelled):
        for result in overlapped(tasks(), 2):
            results.append(result)
    assert results == ["first", "second"]
