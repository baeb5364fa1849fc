"""Stages 2 and 3: under a frozen decoder, one encoder learns all maps, and one base colour."""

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

from ..loop.parts import frozen, warm_start, write_part
from ..loop.run import Run
from ..loop.stage import Losses
from ..rendering import lit
from ..storage import write_tensors
from .multi_encoder import ENCODERS, MapEncoder, MapEncoders, MultiEncoder, lacks_single_encoder
from .reconstruction import ReconstructionStage

TEXTURE_ENCODER = "texture_encoder.safetensors"
LATENT_WEIGHT = 0.1  # Of the squared error at the UNet's scale, beside the decoded terms.


class EncoderStage(ReconstructionStage):
    NEEDS = ("encoder",)

    def __init__(self, run: Run, source: Model, inputs: slice) -> None:
        super().__init__(run, run.ninth)
        self.config = source.config("vae", AutoencoderConfig)
        self.vae = frozen(source, "vae", Autoencoder, AutoencoderConfig)
        self.student = MapEncoder(self.config, inputs, self.config.latent_channels)
        warm_start(self.student, self.vae)

    def target(self, real: Tensor, tile: Tile) -> Tensor:
        return self.vae.encode(real, tile)

    def encode(self, real: Tensor, tile: Tile) -> Tensor:
        return self.student(real, tile)[0] * self.vae.scale

    def forward(self, step: int) -> Losses:
        real = self.draw(*self.settings.crop(step))
        tile = self.padding()
        latent = self.encode(real, tile)
        losses = self.compare(self.vae.decode(latent, tile), real)
        losses["latent"] = LATENT_WEIGHT * F.mse_loss(latent, self.target(real, tile))
        return losses

    def preview(self) -> Tensor:
        real = self.draw(4, max(self.settings.crops))
        made = self.vae.decode(self.encode(real, "xy"), "xy")
        return lit(torch.cat([real, made]))


class SingleEncoder(EncoderStage):
    """Without stage 1, the teacher is the starting model's own encoder."""

    NAME = "single-encoder"
    MAKES = ("encoder",)

    @classmethod
    def is_usual(cls, run: Run) -> bool:
        return run.has_begun(MultiEncoder.NAME) or not run.inputs.start

    def __init__(self, run: Run) -> None:
        super().__init__(run, run.needed("vae", before=self.NAME), slice(0, 9))
        self.teacher = None
        if run.is_finished(MultiEncoder.NAME):
            self.teacher = MapEncoders(self.config, run.recipe[MultiEncoder.NAME].latent_split)
            assign(self.teacher, load_file(run.result(MultiEncoder.NAME) / ENCODERS))
            self.teacher.requires_grad_(False)

    def target(self, real: Tensor, tile: Tile) -> Tensor:
        if self.teacher:
            return self.teacher(real, tile)[0] * self.vae.scale
        return super().target(real, tile)

    def save(self, folder: Path) -> None:
        write_part(folder, "vae", warm_start(self.vae, self.student), self.config)


class TextureEncoder(EncoderStage):
    NAME = "texture-encoder"
    MAKES = ("texture encoder",)

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        return None if run.textures.is_complete else "there are no --textures"

    def __init__(self, run: Run) -> None:
        super().__init__(run, finished_vae(run, self.NAME), BASECOLOR)
        with torch.no_grad():
            self.student.encoder.conv_in.weight.copy_(self.vae.encoder.conv_in.weight[:, BASECOLOR])

    def save(self, folder: Path) -> None:
        write_tensors(folder / TEXTURE_ENCODER, self.student.state_dict(), {})


def finished_vae(run: Run, before: str) -> Model:
    if lacks_single_encoder(run):
        problem = "The run's autoencoder has no single encoder yet."
        raise BadInput(problem, "Run --stage single-encoder first.")
    return run.needed("vae", before)


def trained_texture_encoder(run: Run, config: AutoencoderConfig) -> MapEncoder:
    if not run.is_finished(TextureEncoder.NAME):
        raise BadInput("Textures need the texture encoder.", "Run --stage texture-encoder first.")
    encoder = MapEncoder(config, BASECOLOR, config.latent_channels)
    assign(encoder, load_file(run.result(TextureEncoder.NAME) / TEXTURE_ENCODER))
    return encoder
