"""A model on a device: its networks, and the memory that they share."""

from collections.abc import Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.request import Sampler, Tile
from ..imaging.maps import USED
from ..networks.autoencoder import Autoencoder, AutoencoderConfig
from ..networks.detail import DetailConfig, DetailNetwork
from ..networks.photo import PhotoConfig, PhotoNetwork
from ..networks.unet import UNet, UNetConfig
from .embedder import Embedder
from .layout import PIXEL_NETWORKS, REFINERS, UNETS
from .loaded import LoadedNetwork
from .memory import MemoryBudget
from .model import Model
from .precision import is_finite
from .variants import VARIANTS

PIXELS_AT_ONCE = 8 * 512 * 512


class Runner:
    def __init__(
        self,
        model: Model,
        device: torch.device,
        dtypes: Sequence[torch.dtype],
        is_automatic: bool = False,
    ) -> None:
        """Only if the precision `is_automatic` may the tuner change it."""
        self.model = model
        self.device = device
        self.memory = MemoryBudget(device)
        # On a CPU, converting CLIP's weights would take longer than running it once.
        clip_dtypes = [torch.float32] if device.type == "cpu" else dtypes
        self.embedder = Embedder(model, device, clip_dtypes, self.memory)
        variants = [each for each in VARIANTS if is_automatic or not (each.dtype or each.is_lossy)]
        running = device, dtypes, self.memory, [each for each in variants if not each.is_lossy]
        self.vae = LoadedNetwork(model, "vae", Autoencoder, AutoencoderConfig, *running)
        included = Model(PIXEL_NETWORKS)
        self.detail = LoadedNetwork(included, "detail", DetailNetwork, DetailConfig, *running)
        self.photo = LoadedNetwork(included, "photo", PhotoNetwork, PhotoConfig, *running)

        def unet(part: str) -> LoadedNetwork[UNet]:
            return LoadedNetwork(model, part, UNet, UNetConfig, *running)

        self.unets = {sampler: unet(part) for sampler, part in UNETS.items()}
        # Only here can a loss be judged in a few steps. The decoder's would terrace the height.
        self.unets["lcm"].variants = variants
        self.refiners = {sampler: unet(part) for sampler, part in REFINERS.items()}

    @cached_property
    def vae_config(self) -> AutoencoderConfig:
        return self.vae.config

    def has_refiner(self, sampler: Sampler) -> bool:
        return self.model.has(REFINERS[sampler])

    def batch_size(self, pixels: int) -> int:
        """How many pictures of that size go through a UNet at once. A CPU gains nothing by more."""
        if self.device.type in ("cuda", "xpu"):
            return max(1, PIXELS_AT_ONCE // pixels)
        return 1

    def decode(self, latent: Tensor, tile: Tile) -> Tensor:
        return self.vae.run(Autoencoder.decode, latent, tile)

    def encode(self, channels: Tensor, tile: Tile) -> Tensor:
        """Not checked for flatness: an artist's own plain material has a flat latent."""
        whole = self.with_unused_channel(channels)
        return self.vae.run(Autoencoder.encode, whole, tile, check=is_finite)

    def with_unused_channel(self, channels: Tensor) -> Tensor:
        return F.pad(channels[:, USED], (0, 0, 0, 0, 0, 1), value=self._unused_value)

    @cached_property
    def _unused_value(self) -> float:
        return unused_value(self.vae)


def unused_value(vae: LoadedNetwork[Autoencoder]) -> float:
    """What the encoder expects in channel 8 was never published, so ask its own decoder."""
    probe = torch.randn(1, 9, 64, 64, generator=torch.Generator().manual_seed(0)) * 0.1
    probe[:, 7] = -1
    probe[:, 8] = 1
    latent = vae.run(Autoencoder.encode, probe, "xy")
    decoded = vae.run(Autoencoder.decode, latent, "xy")
    return float(decoded[:, 8].mean().clamp(-1, 1))
