"""Stage 5: textures widen what the model knows, and a latent discriminator keeps its results like
real materials.
"""

from functools import partial

import torch
import torch.nn.functional as F
from stablematerials.core.request import Tile
from stablematerials.networks.unet import UNet, UNetConfig
from torch import Tensor, nn

from ..data.latents import latent_store
from ..loop import Losses
from ..losses import fooling, hinge
from ..parts import warm_start
from ..run import Run
from ..settings import SemiSupervisedSettings
from .diffusion import Batch, DiffusionTask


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

    def forward(self, latent: Tensor, timestep: Tensor, prompt: Tensor, tile: Tile) -> Tensor:  # type: ignore[override]
        features, _ = self.descend(latent, tile, self.time_embedding(timestep, timestep), prompt)
        return self.head(F.silu(self.head_norm(features))).float()


class SemiSupervisedTask(DiffusionTask):
    DATA = ("materials", "textures")
    settings: SemiSupervisedSettings

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run, stage)
        self.textures = latent_store(run, "textures")
        if self.settings.adversarial:
            self.discriminator = warm_start(LatentDiscriminator(self.config), self.unet)

    def forward(self, step: int) -> Losses:
        settings = self.settings
        count, side = self.settings.crop(step)
        tile = self.padding()
        materials = self.draw(self.latents, count, side)
        timestep = self.timesteps(count, self.noising.levels).clamp(min=1)
        error, fake = self._denoised(materials, timestep, tile)
        losses = {"materials": error}
        fakes = [fake]
        prompts = [materials.prompt]
        if settings.textures:  # Equation 1.
            textures = self.draw(self.textures, count, side)
            error, fake = self._denoised(textures, timestep, tile)
            losses["textures"] = settings.textures * error
            fakes = [*fakes, fake]
            prompts = [*prompts, textures.prompt]
        if settings.adversarial:  # Equation 2. Only annotated materials count as real.
            earlier = timestep - 1
            fake = torch.cat(fakes)
            judge = partial(
                self.discriminator,
                timestep=earlier.repeat(len(fakes)),
                prompt=torch.cat(prompts),
                tile=tile,
            )
            real = self.noising.add(materials.latent, torch.randn_like(materials.latent), earlier)
            losses["adversarial"] = settings.adversarial * fooling(judge, fake)
            losses["discriminator"] = hinge(
                self.discriminator(real, earlier, materials.prompt, tile), judge(fake.detach())
            )
        return losses

    def _denoised(self, batch: Batch, timestep: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        """The loss, and the generator's latent at t - 1: its estimate of the clean latent, noised
        anew.

        A sampler's step from t would carry a thousandth of the prediction, and so leave nothing to
        judge.
        """
        noisy, prediction, error = self.denoise(batch, timestep, tile)
        estimate, _ = self.noising.split(noisy, prediction, timestep)
        return error, self.noising.add(estimate, torch.randn_like(estimate), timestep - 1)
