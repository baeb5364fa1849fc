"""Stages 2 and 3: under a frozen decoder, one encoder learns the latent from all maps, and one from
base colour.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from stablematerials.core.errors import BadInput
from stablematerials.core.request import Tile
from stablematerials.imaging.maps import BASECOLOR
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.runtime.model import Model
from stablematerials.runtime.weights import assign
from torch import Tensor

from ..data.augment import chance, material_batch
from ..loop import Losses, Task
from ..losses import Reconstruction
from ..parts import frozen, warm_start, write_part
from ..rendering import lit
from ..run import Run
from ..settings import AutoencoderSettings
from ..storage import write_tensors
from .multi_encoder import ENCODERS, MapEncoder, MultiEncoder

TEXTURE_ENCODER = "texture_encoder.safetensors"
# Of the squared error at the UNet's scale, against the weights of the decoded terms.
LATENT_WEIGHT = 0.1


class EncoderTask(Task):
    def __init__(self, run: Run, stage: str, source: Model, inputs: slice) -> None:
        super().__init__()
        self.settings: AutoencoderSettings = run.recipe[stage]
        self.materials = run.materials
        self.config = source.config("vae", AutoencoderConfig)
        self.vae = frozen(source, "vae", Autoencoder, AutoencoderConfig)
        self.student = warm_start(
            MapEncoder(self.config, inputs, self.config.latent_channels), self.vae
        )
        self.reconstruction = Reconstruction(self.settings)
        self.ninth = run.ninth

    def target(self, real: Tensor, tile: Tile) -> Tensor:
        return self.vae.encode(real, tile)

    def encode(self, real: Tensor, tile: Tile) -> Tensor:
        return self.student(real, tile)[0] * self.vae.scale

    def forward(self, step: int) -> Losses:
        real = material_batch(self.materials, *self.settings.crop(step), self.ninth).to(self.device)
        tile: Tile = "none" if chance(self.settings.unwrapped) else "xy"
        latent = self.encode(real, tile)
        distance = LATENT_WEIGHT * F.mse_loss(latent, self.target(real, tile))
        return self.reconstruction(self.vae.decode(latent, tile), real) | {"latent": distance}

    def preview(self) -> Tensor:
        real = material_batch(self.materials, 4, max(self.settings.crops), self.ninth).to(
            self.device
        )
        return lit(torch.cat([real, self.vae.decode(self.encode(real, "xy"), "xy")]))


class SingleEncoderTask(EncoderTask):
    """Without stage 1, the teacher is the starting model's own encoder."""

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run, stage, run.needed("vae", before=stage), slice(0, 9))
        self.teacher = None
        if run.is_finished("multi-encoder"):
            self.teacher = MultiEncoder(self.config, run.recipe["multi-encoder"].latent_split)
            assign(self.teacher, load_file(run.result("multi-encoder") / ENCODERS))
            self.teacher.requires_grad_(False)

    def target(self, real: Tensor, tile: Tile) -> Tensor:
        return (
            self.teacher(real, tile)[0] * self.vae.scale
            if self.teacher
            else super().target(real, tile)
        )

    def save(self, folder: Path) -> None:
        write_part(folder, "vae", warm_start(self.vae, self.student), self.config)


class TextureEncoderTask(EncoderTask):
    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run, stage, finished_vae(run, stage), BASECOLOR)
        with torch.no_grad():
            self.student.encoder.conv_in.weight.copy_(self.vae.encoder.conv_in.weight[:, BASECOLOR])

    def save(self, folder: Path) -> None:
        write_tensors(folder / TEXTURE_ENCODER, self.student.state_dict(), {})


def finished_vae(run: Run, before: str | None = None) -> Model:
    if run.maker("vae") == "multi-encoder":
        raise BadInput(
            "The run's autoencoder has no single encoder yet.", "Run --stage single-encoder first."
        )
    return run.needed("vae", before)
