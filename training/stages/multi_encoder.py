"""Stage 1: an encoder for each map, their latents side by side, and one decoder."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from stablematerials.core.errors import BadInput
from stablematerials.core.request import Tile
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig, Encoder
from torch import Tensor, nn

from ..loop.parts import frozen, warm_start, write_part
from ..loop.run import Run
from ..loop.stage import Losses
from ..losses import MAPS, fooling, hinge, kl_divergence
from ..rendering import lit
from ..settings import require
from ..storage import write_tensors
from .reconstruction import AutoencoderSettings, ReconstructionStage

ENCODERS = "encoders.safetensors"
SCALE_SAMPLES = 128


@dataclass(frozen=True)
class MultiEncoderSettings(AutoencoderSettings):
    kl: float = 1e-6
    adversarial: float = 0.0
    adversarial_from: int = 0
    discriminator_width: int = 64
    # Latent channels per map. One number makes one encoder for all, which needs no stage 2.
    latent_split: list[int] = field(default_factory=lambda: [6, 6, 2, 2, 2])
    latent_deviation: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        is_split = len(self.latent_split) in (1, len(MAPS)) and all(self.latent_split)
        require(is_split, "a latent_split of one or five counts")
        require(self.latent_deviation, "a latent_deviation")
        require(self.discriminator_width, "a discriminator_width")


class MapEncoder(nn.Module):
    """From some of the channels to the mean and log variance of a latent.

    Its tensors are named as in the autoencoder.
    """

    def __init__(self, config: AutoencoderConfig, inputs: slice, latents: int) -> None:
        super().__init__()
        count: Any = inputs.stop - inputs.start
        self.inputs = inputs
        self.encoder = Encoder(replace(config, in_channels=count, latent_channels=latents))
        self.quant_conv = nn.Conv2d(2 * latents, 2 * latents, 1)
        # At first, noise would drown the little that it says.
        nn.init.constant_(self.quant_conv.get_parameter("bias")[latents:], -6)

    def forward(self, channels: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        features = self.encoder(channels[:, self.inputs], tile)
        mean, log_variance = self.quant_conv(features).float().chunk(2, 1)
        return mean, log_variance.clamp(-30, 20)


class MapEncoders(nn.Module):
    def __init__(self, config: AutoencoderConfig, split: list[int]) -> None:
        super().__init__()
        channels = config.latent_channels
        if sum(split) != channels:
            problem = f"The latent_split {split} does not add up to {channels} channels."
            raise BadInput(problem, "Change it with --set multi-encoder.latent_split.")
        parts = MAPS.values() if len(split) > 1 else [slice(0, config.in_channels)]
        self.each: Any = nn.ModuleList()
        for inputs, latents in zip(parts, split, strict=True):
            self.each.append(MapEncoder(config, inputs, latents))

    def forward(self, channels: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        means, log_variances = zip(*(encoder(channels, tile) for encoder in self.each), strict=True)
        return torch.cat(means, 1), torch.cat(log_variances, 1)


def patch_discriminator(width: int) -> nn.Module:
    """PatchGAN (Isola et al. 2017). Its norm is per sample, since a pass may hold only one."""
    layers = nn.Sequential(nn.Conv2d(9, width, 4, 2, 1), nn.LeakyReLU(0.2))
    for inputs, stride in ((width, 2), (2 * width, 2), (4 * width, 1)):
        layers.append(nn.Conv2d(inputs, 2 * inputs, 4, stride, 1))
        layers.append(nn.GroupNorm(2, 2 * inputs))
        layers.append(nn.LeakyReLU(0.2))
    return layers.append(nn.Conv2d(8 * width, 1, 4, 1, 1))


class MultiEncoder(ReconstructionStage):
    NAME = "multi-encoder"
    SETTINGS = MultiEncoderSettings
    MAKES = ("encoder",)
    OUTDATES = ("unet", "unet_lcm", "refiner", "refiner_lcm")
    settings: MultiEncoderSettings

    @classmethod
    def is_usual(cls, run: Run) -> bool:
        """Fine-tuning keeps the autoencoder, since a new latent would make the UNet start over."""
        return not run.inputs.start

    def __init__(self, run: Run) -> None:
        super().__init__(run, ninth=1.0)
        self.config = replace(run.vae_config, scaling_factor=1.0)
        self.vae = Autoencoder(self.config)
        self.encoders = MapEncoders(self.config, self.settings.latent_split)
        if start := run.source("vae", before=self.NAME):
            earlier = frozen(start, "vae", Autoencoder, AutoencoderConfig)
            for network in (self.vae, *self.encoders.each):
                warm_start(network, earlier)
        for unused in (self.vae.encoder, self.vae.quant_conv):  # Stage 2 trains them.
            unused.requires_grad_(False)
        if self.settings.adversarial:
            self.discriminator = patch_discriminator(self.settings.discriminator_width)

    def forward(self, step: int) -> Losses:
        settings = self.settings
        real = self.draw(*settings.crop(step))
        tile = self.padding()
        mean, log_variance = self.encoders(real, tile)
        latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        made = self.vae.decode(latent, tile).float()
        losses = self.compare(made, real)
        losses["kl"] = settings.kl * kl_divergence(mean, log_variance)
        if settings.adversarial and step >= settings.adversarial_from:
            judge = self.discriminator
            losses["adversarial"] = settings.adversarial * fooling(judge, made)
            losses["discriminator"] = hinge(judge(real), judge(made.detach()))
        return losses

    def preview(self) -> Tensor:
        real = self.draw(4, max(self.settings.crops))
        made = self.vae.decode(self.encoders(real, "xy")[0], "xy")
        return lit(torch.cat([real, made]))

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        """With the latent centred and scaled for diffusion. What it decodes to does not change."""
        side = max(self.settings.crops)
        count = min(SCALE_SAMPLES, 4 * len(self.materials))
        latents = torch.cat([self.encoders(self.draw(1, side), "xy")[0] for _ in range(count)])
        centre = latents.mean((0, 2, 3))
        shares = centre.split(self.settings.latent_split)
        for encoder, share in zip(self.encoders.each, shares, strict=True):
            encoder.quant_conv.bias[: len(share)] -= share
        first_layer = self.vae.post_quant_conv
        first_layer.get_parameter("bias").add_(first_layer.weight.flatten(1) @ centre)
        scale = self.settings.latent_deviation / float((latents - centre[:, None, None]).std())
        write_tensors(folder / ENCODERS, self.encoders.state_dict(), {})
        vae = warm_start(self.vae, self.encoders.each[0])
        write_part(folder, "vae", vae, replace(self.config, scaling_factor=round(scale, 5)))


def lacks_single_encoder(run: Run) -> bool:
    has_several = len(run.recipe[MultiEncoder.NAME].latent_split) > 1
    return has_several and run.maker("vae") == MultiEncoder.NAME
