"""Stage 4: latent diffusion on whole materials. The later stages build on its class."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import torch
from accelerate import Accelerator
from stablematerials.core.request import Sampler, Tile
from stablematerials.diffusion.sampling import SAMPLERS, Schedule
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime.model import Model
from torch import Tensor, nn

from ..data.augment import below, chance, cropped
from ..data.store import Sample, Store
from ..loop.parts import frozen, warm_start, write_part
from ..loop.run import Run
from ..loop.stage import Losses, Stage
from ..noising import Noising
from ..rendering import lit
from ..settings import CropSettings, require
from .latents import Kind, latent_store, prepare_latents

log = logging.getLogger(__name__)
FAINT_SIGNAL = 0.3  # An amplitude: that of timestep 660 or so.


@dataclass(frozen=True)
class DiffusionSettings(CropSettings):
    image_share: float = 0.75
    unconditional: float = 0.1
    condition_noise: float = 0.0
    # An error in a latent's mean, or under heavy noise, pulls all cells one way. In a small batch
    # that drowns the rest.
    mean_weight: float = 1.0
    noisiest_weight: float = 1.0
    stride: int = 1  # Latents are shifted by multiples of this many cells.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.image_share <= 1, "an image_share of at most 1")
        require(self.unconditional <= 1, "an unconditional share of at most 1")
        require(self.stride, "a stride of at least 1")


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
    if guidance is None:
        guidance = torch.ones_like(timestep)
    return unet(latent, timestep, prompt, guidance, tile)


class Diffusion(Stage):
    NAME = "diffusion"
    SETTINGS: ClassVar[type[DiffusionSettings]] = DiffusionSettings
    NEEDS: ClassVar[tuple[str, ...]] = ("towers", "encoder")
    MAKES: ClassVar[tuple[str, ...]] = ("unet",)  # The first is the part that it saves.
    OUTDATES: ClassVar[tuple[str, ...]] = ("unet_lcm",)
    LATENTS: ClassVar[tuple[Kind, ...]] = ("materials",)
    PREVIEW: ClassVar[tuple[Sampler, int]] = "ddim", 10
    settings: DiffusionSettings

    @classmethod
    def prepare(cls, run: Run, accelerator: Accelerator) -> None:
        for kind in cls.LATENTS:
            prepare_latents(run, kind, cls.NAME, accelerator)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.latents = latent_store(run, self.LATENTS[0])
        self.noising = Noising(run.schedule)
        self.vae_source = run.needed("vae", self.NAME)
        self.cell = run.vae_config.pixels_per_cell
        self.side = run.vae_config.sample_size
        self.unet, self.config = self.starting_network(run)

    def starting_network(self, run: Run) -> tuple[UNet, UNetConfig]:
        if self.NAME != Diffusion.NAME:
            return copy_of(run.needed("unet", self.NAME), "unet", guidance_width=None)
        return first_unet(run, self.NAME, len(self.latents[0].tensors["unconditional"]))

    def forward(self, step: int) -> Losses:
        count, side = self.settings.crop(step)
        timestep = self.timesteps(count, self.noising.levels)
        batch = self.draw(self.latents, count, side)
        _, _, loss = self.denoise(batch, timestep, self.padding())
        return {"denoising": loss}

    def draw(self, store: Store, count: int, side: int) -> Batch:
        """As in the paper, a batch has one kind of condition."""
        pictured = chance(self.settings.image_share)
        rows = [self._example(sample, side, pictured) for sample in store.draw(count)]
        return Batch(*(torch.stack(column).to(self.device) for column in zip(*rows, strict=True)))

    def padding(self) -> Tile:
        return "none" if chance(self.settings.unwrapped) else "xy"

    def timesteps(self, count: int, levels: int) -> Tensor:
        return torch.randint(levels, (count,), device=self.device)

    def squared(self, error: Tensor, timestep: Tensor) -> Tensor:
        """Per sample. The weight falls towards `noisiest_weight` as the signal's last fades."""
        variance, mean = torch.var_mean(error, (2, 3), correction=0)
        amplitude = self.noising.signal(timestep).flatten().sqrt()
        fading = (1 - amplitude / FAINT_SIGNAL).clamp(min=0)
        weight = 1 + (self.settings.noisiest_weight - 1) * fading
        return weight * (variance + self.settings.mean_weight * mean.square()).mean(1)

    def denoise(self, batch: Batch, timestep: Tensor, tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
        """The noisy latent, the prediction for it, and the loss."""
        noise = torch.randn_like(batch.latent)
        noisy = self.noising.add(batch.latent, noise, timestep)
        prediction = predict(self.unet, noisy, timestep, batch.prompt, tile)
        error = prediction - self.noising.target(batch.latent, noise, timestep)
        return noisy, prediction, self.squared(error, timestep).mean()

    def preview(self) -> Tensor:
        batch = self.draw(self.latents, 2, self.side)
        vae = frozen(self.vae_source, "vae", Autoencoder, AutoencoderConfig).to(self.device)
        shape = batch.latent.shape[1:]
        return previews(self.unet, vae, self.noising.schedule, self.PREVIEW, batch.prompt, shape)

    def save(self, folder: Path) -> None:
        cells = self.side // self.cell
        write_part(folder, self.MAKES[0], self.unet, self.config, sample_size=cells)

    def _example(self, sample: Sample, side: int, pictured: bool) -> tuple[Tensor, Tensor, Tensor]:
        views = sample.tensors["latent"]
        view = below(len(views))
        cells = min(side, self.side) // self.cell
        tiles = "details" not in self.LATENTS
        latent = cropped(views[view], cells, self.settings.stride, tiles)
        prompt = sample.tensors["image"][view] if pictured else sample.tensors["text"]
        prompt = prompt + self.settings.condition_noise * prompt.std() * torch.randn_like(prompt)
        unconditional = sample.tensors["unconditional"]
        if chance(self.settings.unconditional):
            prompt = unconditional
        return latent, prompt, unconditional


def previews(
    unet: UNet,
    vae: Autoencoder,
    schedule: Schedule,
    sampling: tuple[Sampler, int],
    prompts: Tensor,
    shape: Sequence[int],
) -> Tensor:
    def denoiser(latent: Tensor, timestep: int, step: int) -> Tensor:
        return predict(unet, latent, torch.tensor([timestep], device=latent.device), prompts, "xy")

    sampler, steps = sampling
    noise = partial(torch.randn, len(prompts), *shape, device=prompts.device)
    latents = SAMPLERS[sampler](denoiser, schedule, steps, noise)
    return lit(torch.cat([vae.decode(latent[None], "xy") for latent in latents]))


def first_unet(run: Run, stage: str, prompt_width: int) -> tuple[UNet, UNetConfig]:
    """The run's latest UNet, or else a new one."""
    if earlier := run.source("unet", stage):
        return copy_of(earlier, "unet", guidance_width=None)
    if run.start:
        message = "The model %s has no unet/, so training starts from its consistency network."
        log.warning(message, run.start.name)
        return copy_of(run.start, "unet_lcm", guidance_width=None)
    config = replace(run.recipe["unet"], cross_attention_dim=prompt_width)
    unet = UNet(config)
    nn.init.zeros_(unet.conv_out.weight)
    return unet, config


@torch.no_grad()
def copy_of(model: Model, part: str, guidance_width: int | None) -> tuple[UNet, UNetConfig]:
    """To train. A new guidance input has no effect at first, and a lost one is held at 1."""
    source = model.load(part, UNet, UNetConfig)
    config = replace(model.config(part, UNetConfig), time_cond_proj_dim=guidance_width)
    with torch.device("meta"):
        unet = UNet(config)
    time = unet.to_empty(device="cpu").time_embedding
    if time.cond_proj:
        time.cond_proj.weight.zero_()
    warm_start(unet, source)
    lost = source.time_embedding.cond_proj
    if lost and not time.cond_proj:
        # At guidance 1 the cosines are all 1, and the sines 0.
        cosines = lost.weight[:, lost.in_features // 2 :]
        time.linear_1.bias.add_(time.linear_1.weight @ cosines.float().sum(1))
    return unet, config
