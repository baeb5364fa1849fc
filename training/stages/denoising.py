"""Latent diffusion for a few hundred materials, which stay on the device.

It teaches layout and identity cheaply, and gives the network that DDIM samples with.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from stablematerials.core.request import Sampler, Tile
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from torch import Tensor, nn

from ..data.tiles import shifted
from ..loop.parts import frozen, write_part
from ..loop.run import Run
from ..loop.stage import Losses, Stage
from ..noising import Noising
from ..settings import LoopSettings, require
from ..starter.subjects import CODE_WIDTH
from .diffusion import first_unet, predict, previews
from .examples import Examples
from .latents import prepare_latents

UNCONDITIONAL = 0.05
NOISE_BIAS = 0.3  # A timestep's odds grow with this power of it, since layout is the hard part.
MEAN_WEIGHT = 0.3  # An error in a latent's mean pulls all cells one way, and would drown the rest.
SEAM = 5  # Cells beside the edge of a window that does not tile, which teach nothing true.


@dataclass(frozen=True)
class DenoisingSettings(LoopSettings):
    reuse: int = 1  # Each encoded example serves this many times, under other noise.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.reuse and self.micro_batch % self.reuse == 0, "a reuse that divides a batch")


class ResidentStage(Stage):
    """Trains a UNet on `Examples`."""

    PREVIEW: ClassVar[tuple[Sampler, int]]

    @classmethod
    def prepare(cls, run: Run, accelerator: Accelerator) -> None:
        if not run.data.subjects:
            prepare_latents(run, "materials", cls.NAME, accelerator)  # For their prompts.

    def __init__(self, run: Run, unet: UNet, config: UNetConfig) -> None:
        super().__init__(run)
        self.run = run
        self.unet = unet
        self.config = config
        self.noising = Noising(run.schedule)
        self.vae_source = run.needed("vae", self.NAME)
        self.vae = frozen(self.vae_source, "vae", Autoencoder, AutoencoderConfig)
        self.cell = run.vae_config.pixels_per_cell
        self.cells = run.vae_config.sample_size // self.cell

    def load_data(self) -> None:
        self.examples = Examples(self.run, self.device)

    def preview(self) -> Tensor:
        prompts = self.examples.draw(4).prompt
        shape = self.config.in_channels, self.cells, self.cells
        return previews(self.unet, self.vae, self.noising.schedule, self.PREVIEW, prompts, shape)

    def save(self, folder: Path) -> None:
        write_part(folder, self.MAKES[0], self.unet, self.config, sample_size=self.cells)


class Denoising(ResidentStage):
    NAME = "denoising"
    SETTINGS = DenoisingSettings
    NEEDS = ("encoder",)
    MAKES = ("unet",)
    OUTDATES = ("unet_lcm",)
    CYCLE = 4
    PREVIEW = "ddim", 10
    settings: DenoisingSettings

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        return None if run.data.subjects else "it is for the starter's subjects; use diffusion"

    def __init__(self, run: Run) -> None:
        super().__init__(run, *first_unet(run, self.NAME, CODE_WIDTH))

    def worth_compiling(self) -> list[nn.Module]:
        return [self.unet, self.vae.encoder]

    def forward(self, step: int) -> Losses:
        examples = self.examples
        number, colour, prompt = examples.draw(self.settings.micro_batch // self.settings.reuse)
        latent = examples.encoded(self.vae, number, examples.corners(number), colour)
        number, prompt, latent = (
            torch.cat([each] * self.settings.reuse) for each in (number, prompt, latent)
        )
        is_plain = torch.rand_like(prompt[:, :1]) < UNCONDITIONAL
        prompt = torch.where(is_plain, examples.unconditional, prompt)

        # As in the sampler, the first quarter of the steps pad with zeros.
        tile: Tile = "none" if step % self.CYCLE == 0 else "xy"
        share = torch.rand_like(prompt[:, 0]) ** (1 / (1 + NOISE_BIAS))
        levels = self.noising.levels
        # The excess falls on the last timestep, where every sampler begins.
        timestep = (1.02 * levels * share).long().clamp(max=levels - 1)
        latent, counts = self._rolled(latent, number, tile)

        noise = torch.randn_like(latent)
        noisy = self.noising.add(latent, noise, timestep)
        error = predict(self.unet, noisy, timestep, prompt, tile)
        error = error - self.noising.target(latent, noise, timestep)
        mean = error.mean((2, 3), keepdim=True)
        squares = (error - mean).square() + MEAN_WEIGHT * mean.square()
        return {"denoising": (counts * squares).mean()}

    def _rolled(self, latent: Tensor, number: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
        """Each that tiles at another offset, and for each cell whether it counts."""
        examples = self.examples
        tiles = examples.is_seamless(number)
        pitches = (examples.pitches[number] // self.cell).clamp(min=1)
        corners = torch.randint_like(pitches, self.cells) // pitches * pitches * tiles[:, None]
        seam = min(SEAM, self.cells // 4) if tile == "xy" else 0
        inner = F.pad(torch.ones_like(latent[:1, :1]), [-seam] * 4)
        counts = F.pad(inner, [seam] * 4).maximum(tiles.view(-1, 1, 1, 1))
        return shifted(latent, corners, self.cells), counts
