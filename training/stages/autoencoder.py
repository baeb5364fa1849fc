"""A small autoencoder in one stage. It is judged by how its result looks, beside where it lies."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import USED
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from torch import Tensor, nn

from ..cosines import Cosines
from ..data.augment import with_ninth
from ..data.crops import Crops, with_varied_colour
from ..loop.parts import frozen, warm_start, write_part
from ..loop.run import Run
from ..loop.stage import Losses, Stage
from ..recolouring import mean_colour, recoloured, sometimes_other_colours
from ..rendering import lit
from ..settings import LoopSettings, require
from ..texture import Features, moments, random_views, seen_as, total_distance

LAYERS = ("relu1_2", "relu2_2", "relu3_2")
REDUCTIONS = (1.0, 1.0, 1.4)
FLAT = 0.05  # Under the features' deviation, so that a nearly flat surface cannot swamp the others.
LAST_COSINES = 0.04  # The share of that term that is left in the end. It keeps the latent's scale.
SCALE_BATCHES = 8


@dataclass(frozen=True)
class SmallAutoencoderSettings(LoopSettings):
    """Most fields weigh the loss term of that name."""

    side: int = 256
    l1: float = 8.0
    features: float = 1.0
    texture: float = 0.3
    cosines: float = 1.0
    latent_noise: float = 0.08  # So that the decoder bears a UNet's errors.
    latent_deviation: float = 1.6

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.side and self.side % 64 == 0, "a side that is a multiple of 64")
        require(self.latent_deviation, "a latent_deviation")


class SmallAutoencoder(Stage):
    NAME = "autoencoder"
    SETTINGS = SmallAutoencoderSettings
    MAKES = ("encoder",)
    OUTDATES = ("unet", "unet_lcm", "refiner", "refiner_lcm")
    CYCLE = 1
    settings: SmallAutoencoderSettings

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        fits = run.vae_config.latent_channels == Cosines.COUNT
        return None if fits else f"it needs a latent of {Cosines.COUNT} channels"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.config = replace(run.vae_config, scaling_factor=1.0)
        self.vae = Autoencoder(self.config)
        if start := run.source("vae", before=self.NAME):
            warm_start(self.vae, frozen(start, "vae", Autoencoder, AutoencoderConfig))
        self.features = Features(LAYERS)
        self.cosines = Cosines(self.config.pixels_per_cell)
        self.materials = run.materials

    def load_data(self) -> None:
        tiles = (each.tensors["tile"] for each in self.materials)
        self.crops = Crops(tiles, self.settings.side, REDUCTIONS, self.device)

    def worth_compiling(self) -> list[nn.Module]:
        return [self.vae.encoder, self.vae.decoder]

    def forward(self, step: int) -> Losses:
        settings = self.settings
        real = self._draw(settings.micro_batch)
        latent = self.vae.encode(real, "xy")
        noisy = latent + settings.latent_noise * torch.randn_like(latent)
        made = self.vae.decode(noisy, "xy").float()

        views = random_views(real)
        ours = self.features.maps(seen_as(made[:, USED], views))
        theirs = self.features.maps(seen_as(real[:, USED], views))
        errors = [_relative_error(*pair) for pair in zip(ours, theirs, strict=True)]
        fading = (1 - 2 * self.progress).clamp(min=LAST_COSINES)
        losses = {
            "l1": F.l1_loss(made, real),
            "features": torch.stack(errors).mean(),
            "texture": total_distance([*map(moments, ours)], [*map(moments, theirs)]).mean(),
            "cosines": fading * F.smooth_l1_loss(latent, self.cosines(real), beta=0.2),
        }
        return {name: getattr(settings, name) * loss for name, loss in losses.items()}

    def preview(self) -> Tensor:
        real = self._draw(4)
        return lit(torch.cat([real, self.vae.decode(self.vae.encode(real, "xy"), "xy")]))

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """With the latent centred and scaled for diffusion. What it decodes to does not change."""
        batches = (self._draw(self.settings.micro_batch) for _ in range(SCALE_BATCHES))
        latents = torch.cat([self.vae.encode(batch, "xy") for batch in batches])
        centre = latents.mean((0, 2, 3))
        self.vae.quant_conv.get_parameter("bias")[: len(centre)] -= centre
        first_layer = self.vae.post_quant_conv
        first_layer.get_parameter("bias").add_(first_layer.weight.flatten(1) @ centre)
        scale = self.settings.latent_deviation / float((latents - centre[:, None, None]).std())
        write_part(folder, "vae", self.vae, replace(self.config, scaling_factor=round(scale, 5)))

    def _draw(self, count: int) -> Tensor:
        real = with_varied_colour(self.crops.draw(count).channels)
        own = mean_colour(real)
        return with_ninth(recoloured(real, own, sometimes_other_colours(own, 0.3)).clamp(-1, 1))


def _relative_error(made: Tensor, real: Tensor) -> Tensor:
    error = (made - real).abs().mean((1, 2, 3), dtype=torch.float32)
    deviations = real - real.mean((2, 3), keepdim=True)
    return error / (deviations.abs().mean((1, 2, 3), dtype=torch.float32) + FLAT)
