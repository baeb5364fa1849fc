"""The paper's first stage: sample a latent at the model's own size, and decode it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from ..core.progress import DECODE_COST, Meter
from ..core.request import Sampler, Size, Tile
from ..networks.unet import UNet
from ..runtime.devices import upload
from ..runtime.loaded import LoadedNetwork
from ..runtime.runner import Runner
from .conditions import Condition, mix
from .sampling import SAMPLERS, Schedule, Start, seeded_noise, step_count

# The mixed prediction for latents, a timestep and the axes to wrap.
Denoise = Callable[[Tensor, int, Tile], Tensor]


@dataclass(frozen=True)
class Sample:
    latent: Tensor
    channels: Tensor
    seconds_owed: float  # Its share of the time that its batch took, less what it waited for.


@dataclass(frozen=True)
class Diffuser:
    """A model with a prompt and every setting. Only the seed is left open."""

    runner: Runner
    conditions: list[Condition]
    sampler: Sampler
    steps: int
    guidance: float
    size: Size
    tile: Tile

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.runner.model)

    @property
    def unet(self) -> LoadedNetwork[UNet]:
        return self.runner.unets[self.sampler]

    @property
    def latent_shape(self) -> tuple[int, int, int]:
        config = self.runner.vae_config
        width, height = (side // config.pixels_per_cell for side in self.size)
        return config.latent_channels, height, width

    def networks(self, unet: LoadedNetwork[UNet]) -> list[LoadedNetwork]:
        """All that it takes to run this UNet, checked to fit together."""
        runner = self.runner
        config = unet.config
        if not config.in_channels == config.out_channels == runner.vae_config.latent_channels:
            problem = f"{unet.part} and vae disagree on the number of latent channels"
            raise runner.model.damaged(problem)
        towers = [runner.embedder.tower(condition.source) for condition in self.conditions]
        for tower in towers:
            if tower.config.projection_dim != config.cross_attention_dim:
                problem = f"{unet.part} and {tower.part} disagree on the width of the prompt"
                raise runner.model.damaged(problem)
        return [*towers, unet, runner.vae]

    def cost(self, strength: float) -> float:
        steps = step_count(self.sampler, self.schedule, self.steps, strength)
        return math.prod(self.size) * (steps + DECODE_COST)

    def denoiser(self, unet: LoadedNetwork[UNet]) -> Denoise:
        device = self.runner.device
        embed = self.runner.embedder.embed
        prompts = torch.cat([embed(condition.source) for condition in self.conditions])
        weights = torch.tensor([float(condition.weight) for condition in self.conditions])
        weights = upload(weights, device)
        guidance = upload(torch.tensor([self.guidance]), device)

        def denoise(latent: Tensor, timestep: int, tile: Tile) -> Tensor:
            latents = latent.repeat_interleave(len(prompts), 0)
            context = torch.tensor([timestep]), prompts.repeat(len(latent), 1), guidance, tile
            return mix(unet.run(UNet.forward, latents, *context), weights)

        return denoise

    def latents(
        self,
        seeds: list[int],
        start: Start | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        denoise = self.denoiser(self.unet)
        # As published: zero padding at first helps structure.
        first_wrapped = 0 if start else self.steps // 4

        def predict(latent: Tensor, timestep: int, step: int) -> Tensor:
            on_step()
            return denoise(latent, timestep, self.tile if step >= first_wrapped else "none")

        def sample() -> Tensor:
            noise = seeded_noise(seeds, self.latent_shape, self.runner.device)
            return SAMPLERS[self.sampler](predict, self.schedule, self.steps, noise, start)

        return self.unet.without_waiting(sample)

    def samples(
        self, seeds: list[int], meter: Meter, start: Start | None = None
    ) -> Iterator[Sample]:
        """One for each seed. They are sampled in batches, and each is decoded when asked for."""
        pixels = math.prod(self.size)
        batch_size = self.runner.batch_size(pixels * len(self.conditions))
        for first in range(0, len(seeds), batch_size):
            batch = seeds[first : first + batch_size]
            began = time.perf_counter()
            on_step = partial(meter.begin, "Sampling", len(batch) * pixels)
            latents = self.latents(batch, start, on_step)
            waited = time.perf_counter() - began
            share = waited / len(batch)
            for latent in latents.split(1):
                meter.begin("Decoding", pixels * DECODE_COST)
                yield Sample(latent, self.runner.decode(latent, self.tile), share - waited)
                waited = 0
