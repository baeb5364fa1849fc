"""Our networks and samplers against diffusers and transformers."""

import itertools
import json

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, DDIMScheduler, LCMScheduler, UNet2DConditionModel
from diffusers.pipelines.latent_consistency_models.pipeline_latent_consistency_text2img import (
    LatentConsistencyModelPipeline,
)
from PIL import Image
from stablematerials import Pipeline
from stablematerials.diffusion.sampling import SAMPLERS, Schedule, seeded_noise
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.clip import TextConfig, TextTower, VisionConfig, VisionTower
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime.model import STARTER, Model
from stablematerials.runtime.placement import Placement
from stablematerials.runtime.variants import tune
from stablematerials.runtime.weights import assign
from transformers import (
    CLIPImageProcessor,
    CLIPTextModelWithProjection,
    CLIPVisionModelWithProjection,
)

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture(params=["small", "starter"])
def folder(request, small):
    return small if request.param == "small" else STARTER


def close(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape
    assert (ours - theirs).norm() / theirs.norm() < tolerance


def circular(network):
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.padding_mode = "circular"
    return network


def both_forms(folder, part, build, kind):
    """As training uses it, and as inference does."""
    return Model(folder).load(part, build, kind).float(), tune(
        Model(folder).load(part, build, kind), Placement(CPU, torch.float32)
    )


@pytest.mark.parametrize("tile", ["none", "xy"])
def test_unet(folder, tile):
    for part in (part for part in ("unet", "unet_lcm") if Model(folder).has(part)):
        theirs = UNet2DConditionModel.from_pretrained(folder / part).float()
        latent = torch.randn(2, 18, 16, 24)
        prompt = torch.randn(2, theirs.config.cross_attention_dim)
        timestep, guidance = torch.tensor([999, 259]), torch.tensor([10.0, 2.5])
        embedded = LatentConsistencyModelPipeline.get_guidance_scale_embedding(
            None, guidance - 1, 256
        )
        theirs = circular(theirs) if tile == "xy" else theirs
        expected = theirs(
            latent, timestep, prompt[:, None], timestep_cond=embedded if "lcm" in part else None
        ).sample
        for ours in both_forms(folder, part, UNet, UNetConfig):
            close(ours(latent, timestep, prompt, guidance, tile), expected)


def test_autoencoder(folder):
    theirs = AutoencoderKL.from_pretrained(folder / "vae").float()
    scale, channels = theirs.config.scaling_factor, torch.rand(2, 9, 64, 96) * 2 - 1
    latent = theirs.encode(channels).latent_dist.mean * scale
    plain = theirs.decode(latent / scale).sample
    wrapped = circular(theirs).decode(latent / scale).sample
    for ours in both_forms(folder, "vae", Autoencoder, AutoencoderConfig):
        close(ours.encode(channels, "none"), latent)
        close(ours.decode(latent, "none"), plain)
        close(ours.decode(latent, "xy"), wrapped)


@pytest.mark.parametrize(
    "text", ["Old wooden parquet floor.", "苔むした石垣 🧱", "very " * 100 + "long"]
)
def test_text_tower(folder, text):
    embedder = Pipeline.load(folder, "cpu").runner.embedder
    theirs = CLIPTextModelWithProjection.from_pretrained(folder / "text_encoder").float()
    close(embedder.embed(text), theirs(embedder.tokenizer(text)).text_embeds)


@pytest.mark.parametrize("size", [(320, 240), (101, 333), (50, 50)])
def test_vision_tower_and_its_preprocessing(folder, size):
    image = Image.fromarray(
        np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    ).resize(size)
    pixels = CLIPImageProcessor.from_pretrained(folder / "processor")(
        image, return_tensors="pt"
    ).pixel_values
    theirs = CLIPVisionModelWithProjection.from_pretrained(folder / "vision_encoder").float()
    close(
        Pipeline.load(folder, "cpu").runner.embedder.embed(image), theirs(pixels).image_embeds, 2e-3
    )


SCHEDULES = [
    {
        "prediction_type": prediction,
        "rescale_betas_zero_snr": zero_snr,
        "timestep_spacing": spacing,
        **rest,
    }
    for (prediction, zero_snr), spacing, rest in itertools.product(
        [("epsilon", False), ("v_prediction", False), ("v_prediction", True)],
        ["leading", "trailing"],
        [
            {"beta_schedule": "scaled_linear", "steps_offset": 1, "set_alpha_to_one": False},
            {"beta_schedule": "linear", "steps_offset": 0, "set_alpha_to_one": True},
        ],
    )
]


@pytest.mark.parametrize("sampler", ["lcm", "ddim"])
@pytest.mark.parametrize(
    "options", SCHEDULES, ids=lambda options: "-".join(map(str, options.values()))
)
def test_samplers(sampler, options):
    options = {"beta_start": 0.00085, "beta_end": 0.012, "clip_sample": False, **options}
    for steps in (1, 3, 4, 7, 8, 16, 50):
        seen = []

        def network(latent, timestep, step=None, seen=seen):
            seen.append(int(timestep))
            return torch.sin(latent.roll(1, 3) + timestep / 300) * 0.3 + 0.5 * latent

        ours = SAMPLERS[sampler](
            network, Schedule.from_json(options), steps, seeded_noise([5], (3, 8, 8), CPU)
        )
        scheduler = {"lcm": LCMScheduler, "ddim": DDIMScheduler}[sampler](**options)
        generator = torch.manual_seed(5)
        scheduler.set_timesteps(steps)
        assert seen == scheduler.timesteps.tolist()
        theirs = torch.randn(1, 3, 8, 8, generator=generator)
        for timestep in scheduler.timesteps:
            theirs = scheduler.step(
                network(theirs, timestep), timestep, theirs, generator=generator
            ).prev_sample
        close(ours, theirs)


def test_every_published_tensor_has_its_place_at_full_size(standin):
    layout = json.loads((standin / "full.json").read_text())
    builders = {"vae": (Autoencoder, AutoencoderConfig), "text_encoder": (TextTower, TextConfig)}
    builders |= {
        "vision_encoder": (VisionTower, VisionConfig),
        "unet": (UNet, UNetConfig),
        "unet_lcm": (UNet, UNetConfig),
    }
    for file, shapes in layout["tensors"].items():
        part = file.partition("/")[0]
        build, kind = builders.pop(part)
        with torch.device("meta"):
            network = build(kind.from_json(layout["configs"][f"{part}/config.json"]))
            assign(network, {name: torch.empty(shape) for name, shape in shapes.items()})
        assert sum(weight.numel() for weight in network.parameters()) == sum(
            map(np.prod, shapes.values())
        )
    assert not builders
