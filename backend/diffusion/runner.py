"""A model on a device: its networks, and the few things that everything else is made of."""

from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.request import Request, Sampler, Tile
from ..imaging.maps import USED
from ..networks.autoencoder import Autoencoder, AutoencoderConfig
from ..networks.unet import UNet, UNetConfig
from ..runtime.layout import REFINERS, UNETS
from ..runtime.loaded import LoadedNetwork
from ..runtime.memory import MemoryBudget
from ..runtime.model import Model
from .conditions import Condition, Embedder, mix
from .sampling import SAMPLERS, Start, seeded_noise

# The mixed prediction for latents, a timestep and the axes to wrap.
Denoise = Callable[[Tensor, int, Tile], Tensor]


class Runner:
    def __init__(self, model: Model, device: torch.device, dtypes: list[torch.dtype]) -> None:
        self.model = model
        self.device = device
        self.room = MemoryBudget(device)
        self.vae_config = model.config("vae", AutoencoderConfig)
        # On a CPU, converting CLIP's weights would take longer than running it once.
        self.embedder = Embedder(
            model, device, [torch.float32] if device.type == "cpu" else dtypes, self.room
        )
        self.vae = LoadedNetwork(
            model, "vae", Autoencoder, AutoencoderConfig, device, dtypes, self.room, graphed=True
        )
        self.unets, self.refiners = (
            {
                sampler: LoadedNetwork(
                    model, part, UNet, UNetConfig, device, dtypes, self.room, graphed=True
                )
                for sampler, part in parts.items()
            }
            for parts in (UNETS, REFINERS)
        )

    def refiner(self, sampler: Sampler) -> LoadedNetwork[UNet]:
        """The model's refiner for this sampler, or else its base network."""
        return self.refiners[sampler] if self.model.has(REFINERS[sampler]) else self.unets[sampler]

    def batch_size(self, pixels: int, conditions: int) -> int:
        """How many pictures of that size go through a UNet at once.

        A CPU gains nothing from more than one.
        """
        return (
            max(1, 8 * 512 * 512 // (pixels * conditions))
            if self.device.type in ("cuda", "xpu")
            else 1
        )

    def denoiser(
        self, unet: LoadedNetwork[UNet], request: Request, conditions: list[Condition]
    ) -> Denoise:
        prompts = torch.cat([self.embedder.embed(condition.source) for condition in conditions])
        weights = torch.tensor(
            [condition.weight for condition in conditions], dtype=torch.float32, device=self.device
        )
        guidance = torch.tensor([request.guidance], device=self.device)

        def denoise(latent: Tensor, timestep: int, tile: Tile) -> Tensor:
            inputs = (
                latent.repeat_interleave(len(conditions), 0),
                torch.tensor([timestep]),
                prompts.repeat(len(latent), 1),
            )
            return mix(unet.run(UNet.forward, *inputs, guidance, tile), weights)

        return denoise

    def sample(
        self,
        batch: list[Request],
        conditions: list[Condition],
        start: Start | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """The latents of planned requests that differ only in their seeds."""
        request = batch[0]
        assert request.steps and request.sample_size and request.tile
        tile = request.tile
        denoise = self.denoiser(self.unets[request.sampler], request, conditions)
        # As published: zero padding at first helps structure.
        first_wrapped = 0 if start else request.steps // 4

        def predict(latent: Tensor, timestep: int, step: int) -> Tensor:
            on_step()
            return denoise(latent, timestep, tile if step >= first_wrapped else "none")

        width, height = (side // self.vae_config.pixels_per_cell for side in request.sample_size)
        shape = self.vae_config.latent_channels, height, width
        noise = seeded_noise([each.seed or 0 for each in batch], shape, self.device)
        return SAMPLERS[request.sampler](predict, self.model.schedule, request.steps, noise, start)

    def decode(self, latent: Tensor, tile: Tile) -> Tensor:
        return self.vae.run(Autoencoder.decode, latent, tile)

    def encode(self, channels: Tensor, tile: Tile) -> Tensor:
        """Not checked for flatness: an artist's own plain material has a flat latent."""
        return self.vae.run(
            Autoencoder.encode, self.with_unused_channel(channels), tile, patch=True
        )

    def with_unused_channel(self, channels: Tensor) -> Tensor:
        return F.pad(channels[:, USED], (0, 0, 0, 0, 0, 1), value=self._unused_value)

    @cached_property
    def _unused_value(self) -> float:
        return unused_value(self.vae)


def unused_value(vae: LoadedNetwork[Autoencoder]) -> float:
    """What the encoder expects in channel 8 was never published.

    Its own decoder's output is the best witness.
    """
    probe = torch.randn(1, 9, 64, 64, generator=torch.Generator().manual_seed(0)) * 0.1
    probe[:, 7] = -1
    probe[:, 8] = 1
    return float(
        vae.run(Autoencoder.decode, vae.run(Autoencoder.encode, probe, "xy"), "xy")[:, 8]
        .mean()
        .clamp(-1, 1)
    )
