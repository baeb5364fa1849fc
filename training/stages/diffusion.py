"""Stages 4 and 6: latent diffusion, on whole materials and then, as the refiner, on close-ups."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import torch
from stablematerials.core.request import Tile
from stablematerials.diffusion.sampling import SAMPLERS
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.clip import TextConfig
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime.model import Model
from torch import Tensor, nn

from ..data.augment import below, chance, cropped
from ..data.latents import latent_store
from ..data.store import Store
from ..loop import Losses, Task
from ..noising import Noising
from ..parts import frozen, warm_start, write_part
from ..rendering import lit
from ..run import Run
from ..settings import DiffusionSettings

log = logging.getLogger(__name__)
FAINT_SIGNAL = 0.3  # An amplitude: that of timestep 660 or so.


class Batch(NamedTuple):
    latent: Tensor
    prompt: Tensor
    unconditional: Tensor


def predict(
    unet: nn.Module,
    latent: Tensor,
    timestep: Tensor,
    prompt: Tensor,
    tile: Tile,
    guidance: Tensor | None = None,
) -> Tensor:
    return unet(
        latent, timestep, prompt, torch.ones_like(timestep) if guidance is None else guidance, tile
    )


class DiffusionTask(Task):
    PART: ClassVar = "unet"
    DATA: ClassVar[tuple[str, ...]] = ("materials",)
    PREVIEW: ClassVar = "ddim", 10

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__()
        self.settings: DiffusionSettings = run.recipe[stage]
        self.latents = latent_store(run, self.DATA[0])
        self.noising = Noising(run.schedule)
        self.vae_source = run.needed("vae", stage)
        self.cell = run.vae_config.pixels_per_cell
        self.side = run.vae_config.sample_size
        self.unet, self.config = self.starting_network(run, stage)

    def starting_network(self, run: Run, stage: str) -> tuple[UNet, UNetConfig]:
        if stage != "diffusion" or run.source("unet", stage):
            return copy_of(run.needed("unet", stage), "unet", guidance_width=None)
        if run.start:
            log.warning(
                "The model %s has no unet/, so training starts from its consistency network.",
                run.start.name,
            )
            return copy_of(run.start, "unet_lcm", guidance_width=None)
        width = run.needed("text_encoder", stage).config("text_encoder", TextConfig).projection_dim
        config = replace(run.recipe["unet"], cross_attention_dim=width)
        unet = UNet(config)
        nn.init.zeros_(unet.conv_out.weight)
        return unet, config

    def draw(self, store: Store, count: int, side: int) -> Batch:
        """As in the paper, a batch has one kind of condition."""
        settings = self.settings
        pictured = chance(self.settings.image_share)
        rows = []
        for tensors in (sample.tensors for sample in store.draw(count)):
            view = below(len(tensors["latent"]))
            cells = min(side, self.side) // self.cell
            latent = cropped(
                tensors["latent"][view], cells, settings.stride, tiles="details" not in self.DATA
            )
            prompt = tensors["image"][view] if pictured else tensors["text"]
            prompt = prompt + settings.condition_noise * prompt.std() * torch.randn_like(prompt)
            plain = tensors["unconditional"]
            rows.append((latent, plain if chance(settings.unconditional) else prompt, plain))
        return Batch(*(torch.stack(column).to(self.device) for column in zip(*rows, strict=True)))

    def padding(self) -> Tile:
        return "none" if chance(self.settings.unwrapped) else "xy"

    def timesteps(self, count: int, levels: int) -> Tensor:
        return torch.randint(levels, (count,), device=self.device)

    def squared(self, error: Tensor, timestep: Tensor) -> Tensor:
        """Per sample. The weight falls towards `noisiest_weight` as the last of the
        signal fades.
        """
        variance, mean = torch.var_mean(error, (2, 3), correction=0)
        fading = (1 - self.noising.signal(timestep).flatten().sqrt() / FAINT_SIGNAL).clamp(min=0)
        weight = 1 + (self.settings.noisiest_weight - 1) * fading
        return weight * (variance + self.settings.mean_weight * mean.square()).mean(1)

    def denoise(self, batch: Batch, timestep: Tensor, tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
        """The noisy latent, the prediction for it, and the loss."""
        noise = torch.randn_like(batch.latent)
        noisy = self.noising.add(batch.latent, noise, timestep)
        prediction = predict(self.unet, noisy, timestep, batch.prompt, tile)
        error = prediction - self.noising.target(batch.latent, noise, timestep)
        return noisy, prediction, self.squared(error, timestep).mean()

    def forward(self, step: int) -> Losses:
        count, side = self.settings.crop(step)
        timestep = self.timesteps(count, self.noising.levels)
        return {
            "denoising": self.denoise(
                self.draw(self.latents, count, side), timestep, self.padding()
            )[2]
        }

    def preview(self) -> Tensor:
        batch = self.draw(self.latents, 2, self.side)
        sampler, steps = self.PREVIEW

        def denoiser(latent: Tensor, timestep: int, step: int) -> Tensor:
            return predict(
                self.unet, latent, torch.tensor([timestep], device=self.device), batch.prompt, "xy"
            )

        latents = SAMPLERS[sampler](
            denoiser, self.noising.schedule, steps, partial(torch.randn_like, batch.latent)
        )
        vae = frozen(self.vae_source, "vae", Autoencoder, AutoencoderConfig).to(self.device)
        return lit(torch.cat([vae.decode(latent[None], "xy") for latent in latents]))

    def save(self, folder: Path) -> None:
        write_part(folder, self.PART, self.unet, self.config, sample_size=self.side // self.cell)


class RefinerTask(DiffusionTask):
    PART = "refiner"
    DATA = ("details",)

    def starting_network(self, run: Run, stage: str) -> tuple[UNet, UNetConfig]:
        """A starting model's own refiner goes on learning."""
        if earlier := run.source("refiner", stage):
            return copy_of(earlier, "refiner", guidance_width=None)
        return super().starting_network(run, stage)


@torch.no_grad()
def copy_of(model: Model, part: str, guidance_width: int | None) -> tuple[UNet, UNetConfig]:
    """To train. A guidance input that it gains has no effect at first, and one that it loses is
    held at 1.
    """
    source = model.load(part, UNet, UNetConfig)
    config = model.config(part, UNetConfig)
    config = replace(config, time_cond_proj_dim=guidance_width)
    with torch.device("meta"):
        unet = UNet(config)
    time = unet.to_empty(device="cpu").time_embedding
    if time.cond_proj:
        time.cond_proj.weight.zero_()
    warm_start(unet, source)
    if (lost := source.time_embedding.cond_proj) and not time.cond_proj:
        # At guidance 1 they are all 1, and the sines 0.
        cosines = lost.weight[:, lost.in_features // 2 :]
        time.linear_1.bias.add_(time.linear_1.weight @ cosines.float().sum(1))
    return unet, config
