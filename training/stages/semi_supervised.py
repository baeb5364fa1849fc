"""Stage 5: textures widen what the model knows, and a discriminator keeps it to real materials."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from stablematerials.core.request import Tile
from stablematerials.networks.unet import UNet, UNetConfig
from torch import Tensor, nn

from ..loop.parts import warm_start
from ..loop.run import Run
from ..loop.stage import Losses
from ..losses import fooling, hinge
from .diffusion import Batch, Diffusion, DiffusionSettings
from .encoders import TextureEncoder
from .latents import latent_store


@dataclass(frozen=True)
class SemiSupervisedSettings(DiffusionSettings):
    textures: float = 0.15
    adversarial: float = 0.1


class LatentDiscriminator(UNet):
    """LD: the UNet's encoder half, with a score for each cell at the bottom."""

    def __init__(self, config: UNetConfig) -> None:
        with torch.device("meta"):
            super().__init__(config)
        del self.up_blocks, self.conv_norm_out, self.conv_out
        self.to_empty(device="cpu")
        width = config.block_out_channels[-1]
        self.head_norm = nn.GroupNorm(config.norm_num_groups, width)
        self.head = nn.Conv2d(width, 1, 1)

    def forward(  # type: ignore[override]
        self, latent: Tensor, timestep: Tensor, prompt: Tensor, tile: Tile
    ) -> Tensor:
        time = self.embed(timestep, prompt, torch.ones_like(timestep))
        features, _ = self.descend(latent, tile, time, prompt)
        return self.head(F.silu(self.head_norm(features))).float()


class SemiSupervised(Diffusion):
    NAME = "semi-supervised"
    SETTINGS = SemiSupervisedSettings
    NEEDS = (*Diffusion.NEEDS, "unet", "texture encoder")
    LATENTS = ("materials", "textures")
    settings: SemiSupervisedSettings

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        return TextureEncoder.obstacle(run)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.textures = latent_store(run, "textures")
        if self.settings.adversarial:
            self.discriminator = warm_start(LatentDiscriminator(self.config), self.unet)

    def forward(self, step: int) -> Losses:
        settings = self.settings
        count, side = settings.crop(step)
        tile = self.padding()
        materials = self.draw(self.latents, count, side)
        timestep = self.timesteps(count, self.noising.levels).clamp(min=1)
        error, fake = self._denoised(materials, timestep, tile)
        losses = {"materials": error}
        prompts = materials.prompt
        if settings.textures:  # Equation 1.
            textures = self.draw(self.textures, count, side)
            error, texture_fake = self._denoised(textures, timestep, tile)
            losses["textures"] = settings.textures * error
            fake = torch.cat([fake, texture_fake])
            prompts = torch.cat([prompts, textures.prompt])
        if settings.adversarial:  # Equation 2. Only annotated materials count as real.
            earlier = timestep - 1

            def judge(latents: Tensor) -> Tensor:
                timesteps = earlier.repeat(len(latents) // count)
                return self.discriminator(latents, timesteps, prompts[: len(latents)], tile)

            real = self.noising.add(materials.latent, torch.randn_like(materials.latent), earlier)
            losses["adversarial"] = settings.adversarial * fooling(judge, fake)
            losses["discriminator"] = hinge(judge(real), judge(fake.detach()))
        return losses

    def _denoised(self, batch: Batch, timestep: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        """The loss, and the generator's latent at t - 1: its clean estimate, noised anew.

        A sampler's step from t would carry a thousandth of the prediction, and so leave nothing to
        judge.
        """
        noisy, prediction, error = self.denoise(batch, timestep, tile)
        estimate, _ = self.noising.split(noisy, prediction, timestep)
        return error, self.noising.add(estimate, torch.randn_like(estimate), timestep - 1)
