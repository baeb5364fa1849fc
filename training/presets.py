"""The recipes. Each names its networks, its data, and the settings of the stages that it uses."""

from dataclasses import replace
from typing import Any

from stablematerials.diffusion.sampling import Schedule
from stablematerials.networks.autoencoder import AutoencoderConfig
from stablematerials.networks.config import Config
from stablematerials.networks.unet import UNetConfig
from stablematerials.runtime.model import Model, SamplingDefaults

from .settings import CropSettings, DataSettings, ExportSettings, Recipe
from .stages import STAGES
from .stages.appearance import AppearanceSettings
from .stages.autoencoder import SmallAutoencoderSettings
from .stages.consistency import ConsistencySettings
from .stages.denoising import DenoisingSettings
from .stages.detail import DetailSettings
from .stages.diffusion import DiffusionSettings
from .stages.multi_encoder import MultiEncoderSettings
from .stages.photo import PhotoSettings
from .stages.pixels import PixelSettings
from .stages.reconstruction import AutoencoderSettings
from .stages.semi_supervised import SemiSupervisedSettings
from .stages.towers import TowersSettings
from .starter.subjects import CODE_WIDTH

# Besides the stages.
SECTIONS: dict[str, type[Config]] = {
    "data": DataSettings,
    "vae": AutoencoderConfig,
    "unet": UNetConfig,
    "schedule": Schedule,
    "sampling": SamplingDefaults,
    "export": ExportSettings,
}
LATENT_CHANNELS = 18
# With no signal left at the last timestep, a first step can choose any mean colour.
STARTER_SCHEDULE = Schedule(
    beta_start=0.00085,
    beta_end=0.012,
    beta_schedule="scaled_linear",
    prediction_type="v_prediction",
    rescale_betas_zero_snr=True,
    timestep_spacing="trailing",
)


def with_every_stage(recipe: Recipe) -> Recipe:
    """In the order of `run.json`. A stage that the recipe does not name has 0 steps."""
    sections = {name: recipe[name] for name in SECTIONS}
    stages = {name: recipe.get(name) or stage.SETTINGS() for name, stage in STAGES.items()}
    return sections | stages


def autoencoder(widths: list[int], layers: int, groups: int, size: int) -> AutoencoderConfig:
    return AutoencoderConfig(
        in_channels=9,
        out_channels=9,
        latent_channels=LATENT_CHANNELS,
        block_out_channels=widths,
        down_block_types=["DownEncoderBlock2D" for _ in widths],
        up_block_types=["UpDecoderBlock2D" for _ in widths],
        layers_per_block=layers,
        norm_num_groups=groups,
        sample_size=size,
        scaling_factor=1.0,
    )


def unet(
    widths: list[int], attends: list[bool], layers: int, heads: int, groups: int
) -> UNetConfig:
    return UNetConfig(
        in_channels=LATENT_CHANNELS,
        out_channels=LATENT_CHANNELS,
        block_out_channels=widths,
        down_block_types=["CrossAttnDownBlock2D" if on else "DownBlock2D" for on in attends],
        up_block_types=["CrossAttnUpBlock2D" if on else "UpBlock2D" for on in reversed(attends)],
        layers_per_block=layers,
        attention_head_dim=heads,
        cross_attention_dim=768,  # CLIP ViT-L/14's, until the run's own prompts say otherwise.
        norm_num_groups=groups,
    )


def paper() -> Recipe:
    one_card: dict[str, Any] = {"micro_batch": 1, "checkpointing": True}
    maps: dict[str, Any] = {"batch": 8, "rate": 4.5e-4, "optimiser": "adam", "crops": [256]}
    maps |= one_card | {"lpips": 0.1, "rendering": 0.1}
    distilled = ConsistencySettings(10_000, 16, rate=1e-6, ema=0.95, unconditional=0.0, **one_card)
    adversary: dict[str, Any] = {"adversarial": 0.01, "adversarial_from": 300_000}
    attends = [True, True, True, False]
    return {
        "data": DataSettings(towers="published", views=16, details=4),
        "vae": autoencoder([128, 256, 512, 512], layers=2, groups=32, size=512),
        "unet": unet([320, 640, 1280, 1280], attends, layers=2, heads=8, groups=32),
        "schedule": Schedule(
            0.00085, 0.012, "scaled_linear", steps_offset=1, set_alpha_to_one=False
        ),
        "sampling": SamplingDefaults(),
        "export": ExportSettings(),
        "multi-encoder": MultiEncoderSettings(1_000_000, **adversary, **maps),
        "single-encoder": AutoencoderSettings(100_000, **maps),
        "texture-encoder": AutoencoderSettings(100_000, **maps),
        "diffusion": DiffusionSettings(400_000, 16, rate=3.2e-5, **one_card),
        "semi-supervised": SemiSupervisedSettings(200_000, 8, rate=3.2e-5, **one_card),
        "refiner": DiffusionSettings(50_000, 16, rate=2e-7, unwrapped=1.0, **one_card),
        "consistency": distilled,
        "refiner-consistency": replace(distilled, unwrapped=1.0),
    }


def starter() -> Recipe:
    """For a GPU. Its networks fit into 34 MB."""
    brief: dict[str, Any] = {"optimiser": "muon", "warmup": 60, "cooldown": 0.6, "ema": 0.99}
    brief |= {"save_seconds": 120.0, "graphed": True, "compiled": True}
    vae = autoencoder([32, 48, 80, 128], layers=1, groups=4, size=512)
    return {
        "data": DataSettings(towers="", views=1, details=0, subjects=True),
        "vae": replace(vae, mid_block_add_attention=False),
        "unet": replace(
            unet([64, 96, 128, 96], [False] * 4, layers=1, heads=2, groups=4),
            cross_attention_dim=CODE_WIDTH,
            class_embed_type="projection",
            projection_class_embeddings_input_dim=CODE_WIDTH,
            resnet_time_scale_shift="scale_shift",
        ),
        "schedule": STARTER_SCHEDULE,
        "sampling": SamplingDefaults(steps=4, guidance=1.5),
        "export": ExportSettings(half=True),
        "towers": TowersSettings(6000, 48, 48, rate=3e-3, **brief),
        "autoencoder": SmallAutoencoderSettings(5000, 16, 16, rate=1.5e-3, **brief),
        "denoising": DenoisingSettings(10_000, 72, 72, rate=2e-3, reuse=3, **brief),
        "appearance": AppearanceSettings(12_000, 24, 24, rate=8e-4, momentum=0.8, **brief),
    }


def starter_continued() -> Recipe:
    """As long again for a starter's decoder and UNets. Its encoder and towers stay."""
    recipe = starter()
    del recipe["autoencoder"], recipe["towers"]
    recipe["denoising"] = replace(recipe["denoising"], rate=1e-3)
    recipe["appearance"] = replace(recipe["appearance"], rate=5e-4)
    return recipe


def smoke() -> Recipe:
    """The paper's stages on tiny networks, to try a machine or a data set in a minute.

    Its model makes only noise.
    """
    recipe = paper() | {
        "data": DataSettings(towers="starter", views=2, details=2),
        "vae": autoencoder([8, 8, 16, 16], layers=1, groups=2, size=128),
        "unet": unet([32, 32], [False, True], layers=1, heads=2, groups=4),
    }
    tiny: dict[str, Any] = {"steps": 10, "batch": 2, "rate": 2e-3, "warmup": 2, "crops": [64]}
    for name, settings in recipe.items():
        if isinstance(settings, CropSettings):
            recipe[name] = replace(settings, checkpointing=False, **tiny)
        if isinstance(settings, AutoencoderSettings):
            recipe[name] = replace(recipe[name], lpips=0.0)  # It would download half a gigabyte.
    adversary = {"adversarial_from": 5, "discriminator_width": 8}
    recipe["multi-encoder"] = replace(recipe["multi-encoder"], **adversary)
    return recipe


def on_pixels(stage: str, settings: PixelSettings) -> Recipe:
    """That stage alone, on the sets at their own size. The model's sections go unused."""
    unused = {name: section for name, section in paper().items() if name in SECTIONS}
    data = DataSettings(towers="", views=1, details=0, native=1024)
    return unused | {"data": data, stage: settings}


def photo() -> Recipe:
    brief: dict[str, Any] = {"optimiser": "muon", "warmup": 20, "cooldown": 0.5, "ema": 0.97}
    crops: dict[str, Any] = {"side": 192, "reductions": [1.0, 2.0], "aside": 14, "remixing": 0.5}
    settings = PhotoSettings(4200, 8, 8, rate=2e-3, save_seconds=330.0, **brief, **crops)
    return on_pixels("photo", replace(settings, views=[64, 64, 128, 64, 96]))


def detail() -> Recipe:
    brief: dict[str, Any] = {"optimiser": "muon", "warmup": 50, "cooldown": 0.6, "ema": 0.99}
    return on_pixels("detail", DetailSettings(20_000, 48, 48, rate=2.5e-3, graphed=True, **brief))


def fine_tuning(recipe: Recipe, start: Model) -> Recipe:
    """The towers and the data are no longer the preset's own."""
    data = recipe["data"]
    changed = {
        "data": replace(data, subjects=False, towers=start.name, views=max(2, data.views)),
        "towers": replace(recipe["towers"], steps=0),
        "sampling": start.defaults,
    }
    if data.subjects:  # The starter's own rates and batches were meant for random weights.
        gentle: dict[str, Any] = {"optimiser": "muon", "rate": 3e-4, "warmup": 60, "cooldown": 0.6}
        gentle |= {"ema": 0.99, "save_seconds": 120.0}
        changed |= {
            "autoencoder": replace(recipe["autoencoder"], steps=0),
            "denoising": replace(recipe["denoising"], steps=0),
            "diffusion": DiffusionSettings(1000, 4, 4, image_share=0.25, mean_weight=0.3, **gentle),
            "texture-encoder": AutoencoderSettings(300, 8, 8, crops=[64], l1=1.0, **gentle),
            "semi-supervised": SemiSupervisedSettings(200, 4, 4, crops=[256], **gentle),
            "appearance": AppearanceSettings(
                500, 2, 2, momentum=0.8, graphed=True, decoder=False, **gentle
            ),
        }
    return recipe | changed


PRESETS = {
    "paper": paper,
    "starter": starter,
    "starter-continued": starter_continued,
    "photo": photo,
    "detail": detail,
    "smoke": smoke,
}
