import numpy as np
import pytest
import torch
from material_helpers import CHANNELS, maps_of, rmse
from PIL import Image
from stablematerials import BadInput, Pipeline
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime import devices
from stablematerials.runtime.embedder import Embedder
from stablematerials.runtime.placement import Placement
from stablematerials.runtime.precision import is_sound
from stablematerials.runtime.variants import tune

CPU, FP16, BF16, FP32 = torch.device("cpu"), torch.float16, torch.bfloat16, torch.float32


def height(model, precision):
    pipeline = Pipeline.load(model, "cpu", precision)
    (made,) = pipeline.generate("cobblestone", seed=1, sample_size=64)
    return np.asarray(Image.open(made.maps["height"])), pipeline


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_stays_near_fp32_and_keeps_thousands_of_heights(precision):
    def maps(precision):
        pipeline = Pipeline.load("starter", "cpu", precision)
        (made,) = pipeline.generate("cobblestone", seed=1, sample_size=128)
        assert pipeline.runner.vae.precision == pipeline.runner.unets["lcm"].precision == precision
        return maps_of(made.folder)

    half = maps(precision)
    full = maps("fp32")
    assert len(half[:, CHANNELS["height"]].unique()) > 3000
    assert 0 < max(rmse(half, full).values()) < 0.01


@pytest.mark.parametrize(
    ("part", "tensor"), [("vae", "decoder.conv_in.weight"), ("unet_lcm", "conv_in.weight")]
)
def test_only_the_stage_that_overflows_reruns_wider(copy, part, tensor):
    copy.change(part, lambda tensors: tensors[tensor].mul_(2e5))
    half, pipeline = height(copy.folder, "fp16")
    networks = pipeline.runner.vae, pipeline.runner.unets["lcm"]
    precisions = {network.part: network.precision for network in networks}
    assert precisions.pop(part) in ("bf16", "fp32")
    assert list(precisions.values()) == ["fp16"]
    assert np.abs(half / 65535 - height(copy.folder, "fp32")[0] / 65535).mean() < 0.02


def test_constant_output_reruns_wider(copy):
    def underflow(tensors):  # Zero in fp16, which leaves only the biases.
        weight = tensors["post_quant_conv.weight"]
        weight.mul_(2e-8 / weight.abs().max())
        tensors["post_quant_conv.bias"].zero_()
        tensors["decoder.conv_in.weight"].mul_(1e4)

    copy.change("vae", underflow)
    pipeline = Pipeline.load(copy.folder, "cpu", "fp16")
    assert pipeline.runner.decode(torch.randn(1, 18, 8, 8) * 1000, "xy").std((2, 3)).min() > 0.01
    assert pipeline.runner.vae.precision != "fp16"


@pytest.mark.parametrize("value", [0, float("nan")])
def test_a_result_that_is_bad_in_fp32_too_is_never_written(copy, home, value):
    copy.change("vae", lambda tensors: tensors["decoder.conv_out.weight"].fill_(value))
    with pytest.raises(BadInput, match="vae gives non-finite or constant values"):
        height(copy.folder, "fp16")
    assert not list((home / "materials").iterdir())


def test_one_flat_map_is_sound_but_one_flat_material_in_a_batch_is_not():
    batch = torch.randn(2, 9, 16, 16)
    batch[:, 7] = -1
    assert is_sound(batch)
    batch[1, :, 1:-1, 1:-1] = 0.5
    assert not is_sound(batch)


@pytest.mark.parametrize(
    ("device", "hardware", "precision", "expected"),
    [
        ("cpu", False, "auto", [FP32]),
        ("cpu", True, "auto", [BF16, FP32]),
        ("cpu", False, "fp16", [FP16, FP32]),
        ("cuda", (7, 5), "auto", [FP16, FP32]),
        ("cuda", (9, 0), "auto", [FP16, BF16, FP32]),
        ("cuda", (9, 0), "bf16", [BF16, FP32]),
        ("cuda", (9, 0), "fp32", [FP32]),
        ("mps", None, "auto", [FP16, FP32]),
        ("xpu", None, "auto", [FP16, FP32]),
    ],
)
def test_the_precisions_for_each_device(monkeypatch, device, hardware, precision, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: hardware)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: hardware)
    assert devices.precisions(torch.device(device), precision) == expected


def test_the_networks_never_read_values_or_leave_their_device(pipeline):
    """CUDA graphs need both. The meta device has no values, and does not mix with the CPU."""
    meta = torch.device("meta")
    load = pipeline.runner.model.load
    unet = tune(load("unet_lcm", UNet, UNetConfig), Placement(meta, FP16))
    vae = tune(load("vae", Autoencoder, AutoencoderConfig), Placement(meta, FP16))
    latent = torch.ones(2, 18, 8, 8, device=meta)
    prompt = torch.ones(2, 48, device=meta)
    one = torch.ones(1, device=meta)
    channels = vae.decode(unet(latent, one, prompt, one, "xy"), "xy")
    assert (channels.device, channels.dtype, channels.shape) == (meta, FP32, (2, 9, 64, 64))
    assert vae.encode(channels, "x").shape == latent.shape


@pytest.mark.parametrize("dtype", [FP16, BF16])
def test_clip_in_half_precision_as_on_a_gpu(pipeline, standin, dtype):
    half = Embedder(pipeline.runner.model, CPU, [dtype])
    for source in ("old oak planks", Image.open(standin / "prompt.png")):
        full = pipeline.runner.embedder.embed(source)
        assert 0 < (half.embed(source) - full).norm() / full.norm() < 0.02


def test_group_norm_stays_exact_on_a_large_flat_map():
    torch.manual_seed(0)
    x = 0.02 * torch.randn(1, 8, 512, 512) + torch.linspace(9.5, 10.5, 8).view(8, 1, 1)
    norm = tune(torch.nn.Sequential(torch.nn.GroupNorm(2, 8)), Placement(CPU, FP32))
    exact = torch.nn.functional.group_norm(x.double(), 2)
    assert (norm(x.contiguous(memory_format=torch.channels_last)) - exact).abs().max() < 1e-3


@pytest.mark.parametrize(
    ("capability", "chosen"), [((6, 1), "cpu"), ((7, 5), "cuda:0"), ((12, 1), "cuda:0")]
)
def test_a_card_that_is_too_old_for_this_torch_is_passed_over(monkeypatch, capability, chosen):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"],
    }
    for name, answer in (answers | {"get_device_capability": capability}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert str(devices.choose_device("auto")) == chosen
