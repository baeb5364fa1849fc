"""Stage 1: an encoder for each map, their latents side by side, and one decoder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from stablematerials.core.errors import BadInput
from stablematerials.core.request import Tile
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig, Encoder
from torch import Tensor, nn

from ..data.augment import chance, material_batch
from ..loop import Losses, Task
from ..losses import MAPS, Reconstruction, fooling, hinge, kl_divergence
from ..parts import frozen, warm_start, write_part
from ..rendering import lit
from ..run import Run
from ..settings import MultiEncoderSettings
from ..storage import write_tensors

ENCODERS = "encoders.safetensors"
SCALE_SAMPLES = 128


class MapEncoder(nn.Module):
    """From some of the channels to the mean and log variance of a latent.

    Its tensors are named as in the VAE.
    """

    def __init__(self, config: AutoencoderConfig, inputs: slice, latents: int) -> None:
        super().__init__()
        count: Any = inputs.stop - inputs.start
        self.inputs = inputs
        self.encoder = Encoder(replace(config, in_channels=count, latent_channels=latents))
        self.quant_conv = nn.Conv2d(2 * latents, 2 * latents, 1)
        assert self.quant_conv.bias is not None
        # At first, noise would drown the little that it says.
        nn.init.constant_(self.quant_conv.bias[latents:], -6)

    def forward(self, channels: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        mean, log_variance = (
            self.quant_conv(self.encoder(channels[:, self.inputs], tile)).float().chunk(2, 1)
        )
        return mean, log_variance.clamp(-30, 20)


class MultiEncoder(nn.Module):
    def __init__(self, config: AutoencoderConfig, split: list[int]) -> None:
        super().__init__()
        if sum(split) != config.latent_channels:
            problem = (
                f"The latent_split {split} does not add up to the "
                f"latent's {config.latent_channels} channels."
            )
            raise BadInput(problem, "Change it with --set multi-encoder.latent_split.")
        inputs = MAPS.values() if len(split) > 1 else [slice(0, config.in_channels)]
        self.each: Any = nn.ModuleList(
            MapEncoder(config, *pair) for pair in zip(inputs, split, strict=True)
        )

    def forward(self, channels: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        means, log_variances = zip(*(encoder(channels, tile) for encoder in self.each), strict=True)
        return torch.cat(means, 1), torch.cat(log_variances, 1)


def patch_discriminator(width: int) -> nn.Module:
    """PatchGAN (Isola et al. 2017). Its norm is per sample, since a pass may hold only one."""
    layers: list[nn.Module] = [nn.Conv2d(9, width, 4, 2, 1), nn.LeakyReLU(0.2)]
    for inputs, stride in ((width, 2), (2 * width, 2), (4 * width, 1)):
        layers += (
            nn.Conv2d(inputs, 2 * inputs, 4, stride, 1),
            nn.GroupNorm(2, 2 * inputs),
            nn.LeakyReLU(0.2),
        )
    return nn.Sequential(*layers, nn.Conv2d(8 * width, 1, 4, 1, 1))


class MultiEncoderTask(Task):
    def __init__(self, run: Run, stage: str) -> None:
        super().__init__()
        self.settings: MultiEncoderSettings = run.recipe[stage]
        self.materials = run.materials
        self.config = replace(run.vae_config, scaling_factor=1.0)
        self.vae = Autoencoder(self.config)
        self.encoders = MultiEncoder(self.config, self.settings.latent_split)
        if start := run.source("vae", before=stage):
            earlier = frozen(start, "vae", Autoencoder, AutoencoderConfig)
            for network in (self.vae, *self.encoders.each):
                warm_start(network, earlier)
        for unused in (self.vae.encoder, self.vae.quant_conv):  # Stage 2 trains them.
            unused.requires_grad_(False)
        self.reconstruction = Reconstruction(self.settings)
        if self.settings.adversarial:
            self.discriminator = patch_discriminator(self.settings.discriminator_width)

    def forward(self, step: int) -> Losses:
        settings = self.settings
        real = material_batch(self.materials, *settings.crop(step)).to(self.device)
        tile: Tile = "none" if chance(settings.unwrapped) else "xy"
        mean, log_variance = self.encoders(real, tile)
        made = self.vae.decode(
            mean + (log_variance / 2).exp() * torch.randn_like(mean), tile
        ).float()
        losses = self.reconstruction(made, real) | {
            "kl": settings.kl * kl_divergence(mean, log_variance)
        }
        if settings.adversarial and step >= settings.adversarial_from:
            losses["adversarial"] = settings.adversarial * fooling(self.discriminator, made)
            losses["discriminator"] = hinge(
                self.discriminator(real), self.discriminator(made.detach())
            )
        return losses

    def preview(self) -> Tensor:
        real = material_batch(self.materials, 4, max(self.settings.crops)).to(self.device)
        return lit(torch.cat([real, self.vae.decode(self.encoders(real, "xy")[0], "xy")]))

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """With the latent centred and scaled for diffusion. What it decodes to does not change."""
        side = max(self.settings.crops)
        count = min(SCALE_SAMPLES, 4 * len(self.materials))
        batches = (material_batch(self.materials, 1, side).to(self.device) for _ in range(count))
        latents = torch.cat([self.encoders(batch, "xy")[0] for batch in batches])
        centre = latents.mean((0, 2, 3))
        for encoder, share in zip(
            self.encoders.each, centre.split(self.settings.latent_split), strict=True
        ):
            encoder.quant_conv.bias[: len(share)] -= share
        self.vae.post_quant_conv.get_parameter("bias").add_(
            self.vae.post_quant_conv.weight.flatten(1) @ centre
        )
        scale = self.settings.latent_deviation / float((latents - centre[:, None, None]).std())
        write_tensors(folder / ENCODERS, self.encoders.state_dict(), {})
        vae = warm_start(self.vae, self.encoders.each[0])
        write_part(folder, "vae", vae, replace(self.config, scaling_factor=round(scale, 5)))
