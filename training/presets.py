"""The three recipes.

Each maps a section's name to its settings, and the stages stand in the order that they run.
"""

from dataclasses import replace
from typing import Any

from stablematerials.diffusion.sampling import Schedule
from stablematerials.networks.autoencoder import AutoencoderConfig
from stablematerials.networks.unet import UNetConfig
from stablematerials.runtime.model import Model, SamplingDefaults

from .settings import (
    AutoencoderSettings,
    ConsistencySettings,
    DataSettings,
    DiffusionSettings,
    ExportSettings,
    LoopSettings,
    MultiEncoderSettings,
    SemiSupervisedSettings,
)

Recipe = dict[str, Any]
LATENT_CHANNELS = 18


def autoencoder(widths: list[int], layers: int, groups: int, size: int) -> AutoencoderConfig:
    down: Any = ["DownEncoderBlock2D"] * len(widths)
    up: Any = ["UpDecoderBlock2D"] * len(widths)
    return AutoencoderConfig(
        9, 9, LATENT_CHANNELS, widths, down, up, layers, groups, size, scaling_factor=1.0
    )


def unet(
    widths: list[int], attention: list[bool], layers: int, heads: int, groups: int
) -> UNetConfig:
    """The prompt's width is CLIP ViT-L/14's until the run's own towers say otherwise."""
    down: Any = ["CrossAttn" * attends + "DownBlock2D" for attends in attention]
    up: Any = ["CrossAttn" * attends + "UpBlock2D" for attends in reversed(attention)]
    return UNetConfig(
        LATENT_CHANNELS, LATENT_CHANNELS, widths, down, up, layers, heads, 768, groups
    )


def paper() -> Recipe:
    one_card: dict[str, Any] = {"micro_batch": 1, "checkpointing": True}
    maps: dict[str, Any] = {
        **one_card,
        "batch": 8,
        "rate": 4.5e-4,
        "optimiser": "adam",
        "crops": [256],
    }
    maps |= {"lpips": 0.1, "rendering": 0.1}
    consistency = ConsistencySettings(
        10_000, 16, rate=1e-6, ema=0.95, unconditional=0.0, **one_card
    )
    return {
        "data": DataSettings(towers="published", views=16, details=4),
        "vae": autoencoder([128, 256, 512, 512], layers=2, groups=32, size=512),
        "unet": unet(
            [320, 640, 1280, 1280], [True, True, True, False], layers=2, heads=8, groups=32
        ),
        "schedule": Schedule(
            0.00085, 0.012, "scaled_linear", steps_offset=1, set_alpha_to_one=False
        ),
        "sampling": SamplingDefaults(),
        "export": ExportSettings(),
        "towers": LoopSettings(0, 1, 1, 0.0),
        "multi-encoder": MultiEncoderSettings(
            1_000_000, adversarial=0.01, adversarial_from=300_000, **maps
        ),
        "single-encoder": AutoencoderSettings(100_000, **maps),
        "texture-encoder": AutoencoderSettings(100_000, **maps),
        "diffusion": DiffusionSettings(400_000, 16, rate=3.2e-5, **one_card),
        "semi-supervised": SemiSupervisedSettings(200_000, 8, rate=3.2e-5, **one_card),
        "refiner": DiffusionSettings(50_000, 16, rate=2e-7, unwrapped=1.0, **one_card),
        "consistency": consistency,
        "refiner-consistency": replace(consistency, unwrapped=1.0),
    }


def starter() -> Recipe:
    """What two CPU cores can train in an afternoon.

    Its sets have 512 px, so there is nothing to teach a refiner.
    """
    brief: dict[str, Any] = {
        "optimiser": "muon",
        "warmup": 60,
        "cooldown": 0.6,
        "ema": 0.99,
        "save_seconds": 120.0,
    }
    maps: dict[str, Any] = {**brief, "unwrapped": 0.15, "l2": 2.0, "l1": 1.0}
    one_encoder: dict[str, Any] = {"latent_split": [18], "latent_deviation": 1.6, "kl": 4e-3}
    one_encoder |= {"rendering": 0.05, "renders": 3}
    latents: dict[str, Any] = {**brief, "crops": [256] * 7 + [512], "stride": 8, "unwrapped": 0.2}
    latents |= {
        "image_share": 0.25,
        "condition_noise": 0.1,
        "mean_weight": 0.15,
        "noisiest_weight": 0.25,
    }
    distilled: dict[str, Any] = {
        **latents,
        "unconditional": 0.0,
        "mean_weight": 3.0,
        "noisiest_weight": 1.0,
        "skip": 100,
    }
    return {
        "data": DataSettings(towers="", views=1, details=0, samples=2400),
        "vae": autoencoder([16, 32, 64, 64], layers=1, groups=2, size=512),
        "unet": unet([48, 64, 96, 96], [False, False, True, True], layers=1, heads=2, groups=4),
        "schedule": Schedule(
            0.00085, 0.012, "scaled_linear", 1000, "v_prediction", True, "trailing"
        ),
        "sampling": SamplingDefaults(steps=4, guidance=1.5),
        "export": ExportSettings(half=True),
        "towers": LoopSettings(2500, 32, 32, 2e-3, **brief),
        "multi-encoder": MultiEncoderSettings(
            4400, 12, 6, 2e-3, crops=[64, 64, 64, 128], **maps, **one_encoder
        ),
        "single-encoder": AutoencoderSettings(80, 2, 1, 1e-4, crops=[256], **maps),
        "texture-encoder": AutoencoderSettings(300, 12, 6, 1e-3, crops=[64, 64, 64, 128], **maps),
        "diffusion": DiffusionSettings(6400, 16, 8, 2e-3, **latents),
        "semi-supervised": SemiSupervisedSettings(200, 8, 4, 4e-4, **latents),
        "refiner": DiffusionSettings(0, 16, 8, 1e-4, **latents),
        "consistency": ConsistencySettings(720, 16, 8, 2e-4, guidance=[1.0, 3.0], **distilled),
        "refiner-consistency": ConsistencySettings(
            0, 16, 8, 2e-4, guidance=[1.0, 3.0], **distilled
        ),
    }


def smoke() -> Recipe:
    """The paper's stages on tiny networks, to try a machine or a data set in a minute.

    Its model makes only noise.
    """
    recipe = paper() | {
        "data": DataSettings(towers="starter", views=2, details=2),
        "vae": autoencoder([8, 8, 16, 16], layers=1, groups=2, size=128),
        "unet": unet([32, 32], [False, True], layers=1, heads=2, groups=4),
    }
    for name, settings in recipe.items():
        if isinstance(settings, AutoencoderSettings | DiffusionSettings):
            recipe[name] = replace(
                settings, steps=10, batch=2, rate=2e-3, warmup=2, crops=[64], checkpointing=False
            )
        if isinstance(settings, AutoencoderSettings):
            recipe[name] = replace(recipe[name], lpips=0.0)  # It would download half a gigabyte.
    recipe["multi-encoder"] = replace(
        recipe["multi-encoder"], adversarial_from=5, discriminator_width=8
    )
    return recipe


def fine_tuning(recipe: Recipe, start: Model) -> Recipe:
    """The towers and the data are no longer the preset's own, and the starter's rate was meant for
    random weights.
    """
    if recipe["data"].samples:
        recipe["diffusion"] = replace(recipe["diffusion"], steps=1000, rate=3e-4)
        recipe["consistency"] = replace(recipe["consistency"], steps=200)
    return recipe | {
        "data": replace(
            recipe["data"], samples=0, towers=start.name, views=max(2, recipe["data"].views)
        ),
        "towers": replace(recipe["towers"], steps=0),
        "sampling": start.defaults,
    }


PRESETS = {"paper": paper, "starter": starter, "smoke": smoke}
