"""Stage 4: latent diffusion on whole materials. The later stages build on its class."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import torch
from accelerate import Accelerator
from stablematerials.core.request import Sampler, Tile
from stablematerials.diffusion.sampling import SAMPLERS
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
    noise_bias: float = 0.0  # A timestep's odds grow with this power of it.
    stride: int = 1  # Latents are shifted by multiples of this many cells.
    wrap_crops: bool = True  # If not, only whole tiles wrap, and the network never sees a seam.
    by_spread: bool = False  # Draw busy materials more often than plain ones.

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
        if self.NAME != Diffusion.NAME or run.source("unet", self.NAME):
            return copy_of(run.needed("unet", self.NAME), "unet", guidance_width=None)
        if run.start:
            message = "The model %s has no unet/, so training starts from its consistency network."
            log.warning(message, run.start.name)
            return copy_of(run.start, "unet_lcm", guidance_width=None)
        width = len(self.latents[0].tensors["unconditional"])
        config = replace(run.recipe["unet"], cross_attention_dim=width)
        unet = UNet(config)
        nn.init.zeros_(unet.conv_out.weight)
        return unet, config

    def forward(self, step: int) -> Losses:
        count, side = self.settings.crop(step)
        timestep = self.timesteps(count, self.noising.levels)
        batch = self.draw(self.latents, count, side)
        _, _, loss = self.denoise(batch, timestep, self.padding(side))
        return {"denoising": loss}

    def choose(self, store: Store, count: int) -> list[int]:
        if self.settings.by_spread and store is self.latents:
            return torch.multinomial(self._spreads, count, replacement=count > len(store)).tolist()
        return torch.randint(len(store), (count,)).tolist()

    def draw(self, store: Store, count: int, side: int) -> Batch:
        """As in the paper, a batch has one kind of condition."""
        pictured = chance(self.settings.image_share)
        rows = [
            self._example(store[number], side, pictured) for number in self.choose(store, count)
        ]
        return Batch(*(torch.stack(column).to(self.device) for column in zip(*rows, strict=True)))

    def noisy_prompt(self, sample: Sample, view: int, pictured: bool) -> Tensor:
        images = sample.tensors["image"]
        prompt = (images if pictured else sample.tensors["text"].expand_as(images))[view]
        return prompt + self.settings.condition_noise * prompt.std() * torch.randn_like(prompt)

    def padding(self, side: int) -> Tile:
        if side < self.side and not self.settings.wrap_crops:
            return "none"
        return "none" if chance(self.settings.unwrapped) else "xy"

    def timesteps(self, count: int, levels: int) -> Tensor:
        if not self.settings.noise_bias:
            return torch.randint(levels, (count,), device=self.device)
        share = torch.rand(count, device=self.device) ** (1 / (1 + self.settings.noise_bias))
        # The excess falls on the last timestep, where every sampler begins.
        return (1.02 * levels * share).long().clamp(max=levels - 1)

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
        sampler, steps = self.PREVIEW

        def denoiser(latent: Tensor, timestep: int, step: int) -> Tensor:
            timesteps = torch.tensor([timestep], device=self.device)
            return predict(self.unet, latent, timesteps, batch.prompt, "xy")

        noise = partial(torch.randn_like, batch.latent)
        latents = SAMPLERS[sampler](denoiser, self.noising.schedule, steps, noise)
        vae = self.previewing_vae()
        return lit(torch.cat([vae.decode(latent[None], "xy") for latent in latents]))

    def previewing_vae(self) -> Autoencoder:
        return frozen(self.vae_source, "vae", Autoencoder, AutoencoderConfig).to(self.device)

    def save(self, folder: Path) -> None:
        cells = self.side // self.cell
        write_part(folder, self.MAKES[0], self.unet, self.config, sample_size=cells)

    @cached_property
    def _spreads(self) -> Tensor:
        variances = [each.tensors["latent"][0].float().var((1, 2)).mean() for each in self.latents]
        return torch.stack(variances).sqrt() + 1e-3

    def _example(self, sample: Sample, side: int, pictured: bool) -> tuple[Tensor, Tensor, Tensor]:
        views = sample.tensors["latent"]
        view = below(len(views))
        # Courses stay in one place, where the UNet can tell from its own strides that they belong.
        strides = sample.tensors.get("pitch", torch.full((2,), self.settings.stride)).tolist()
        cells = min(side, self.side) // self.cell
        latent = cropped(views[view], cells, strides, tiles="details" not in self.LATENTS)
        prompt = self.noisy_prompt(sample, view, pictured)
        unconditional = sample.tensors["unconditional"]
        if chance(self.settings.unconditional):
            prompt = unconditional
        return latent, prompt, unconditional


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
