"""What a run can be told.

Each class is one section of `run.json`, and `--set section.name=value` changes a field.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Literal

from stablematerials.networks.config import Config


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(f"must have {rule}")


@dataclass(frozen=True)
class Section(Config):
    def __post_init__(self) -> None:
        for name, value in ((each.name, getattr(self, each.name)) for each in fields(self)):
            require(
                not isinstance(value, float | int) or 0 <= value < math.inf,
                f"a finite {name} of 0 or more",
            )


@dataclass(frozen=True)
class DataSettings(Section):
    # The model whose CLIP towers are taken, frozen. Empty: they are trained, as the starter's are.
    towers: str
    views: int  # Latents cached per material: itself, and then turned, mirrored and shifted.
    details: int  # Full-resolution crops kept per material, for the refiner.
    # If not 0, that many samples are composed from the starter's sets, and used in their place.
    samples: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.views, "at least one view")
        require(self.towers or self.samples, "towers to take, or samples to train them on")


@dataclass(frozen=True)
class ExportSettings(Section):
    half: bool = False  # Store the weights in fp16.


@dataclass(frozen=True)
class LoopSettings(Section):
    steps: int  # 0 leaves the stage out.
    batch: int  # Per optimiser step, over all processes.
    micro_batch: int  # Per pass, on one process.
    rate: float
    optimiser: Literal["adam", "adamw", "muon"] = "adamw"
    warmup: int = 500
    cooldown: float = 0.0  # The last share of the steps, over which the rate falls to 0.
    ema: float = 0.9999  # 0 keeps no average.
    checkpointing: bool = False  # Of gradients: less memory for a third more work.
    save_seconds: float = 1800.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.micro_batch and self.batch and self.batch % self.micro_batch == 0,
            "whole micro_batches in batch",
        )
        require(self.ema < 1 and self.cooldown <= 1, "an ema below 1, and a cooldown of at most 1")


@dataclass(frozen=True)
class CropSettings(LoopSettings):
    # Sides in pixels, one per step in turn.
    crops: list[int] = field(default_factory=lambda: [512])
    # The share of passes that pad with zeros, as the sampler's first steps do.
    unwrapped: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            all(side and side % 64 == 0 for side in self.crops), "crops that are multiples of 64"
        )
        require(self.unwrapped <= 1, "an unwrapped share of at most 1")

    def crop(self, step: int) -> tuple[int, int]:
        """The count and the side of one pass's crops.

        A side larger than the first gets fewer, but at least two.
        """
        side = self.crops[step % len(self.crops)]
        return max(min(2, self.micro_batch), self.micro_batch * self.crops[0] ** 2 // side**2), side


@dataclass(frozen=True)
class AutoencoderSettings(CropSettings):
    """Stages 1 to 3. Most fields weigh the loss term of that name."""

    l2: float = 1.0
    l1: float = 0.0
    spectrum: float = 0.0  # A small decoder may satisfy it with a dot in each latent cell.
    lpips: float = 0.0
    rendering: float = 0.0
    renders: int = 9


@dataclass(frozen=True)
class MultiEncoderSettings(AutoencoderSettings):
    kl: float = 1e-6
    adversarial: float = 0.0
    adversarial_from: int = 0
    discriminator_width: int = 64
    # Per map. One number: one encoder.
    latent_split: list[int] = field(default_factory=lambda: [6, 6, 2, 2, 2])
    latent_deviation: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            len(self.latent_split) in (1, 5) and all(self.latent_split),
            "a latent_split of one or five counts",
        )
        require(
            self.latent_deviation and self.discriminator_width,
            "a latent_deviation and a discriminator_width",
        )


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
        require(
            max(self.image_share, self.unconditional) <= 1,
            "an image_share and an unconditional of at most 1",
        )
        require(self.stride, "a stride of at least 1")


@dataclass(frozen=True)
class SemiSupervisedSettings(DiffusionSettings):
    textures: float = 0.15
    adversarial: float = 0.1


@dataclass(frozen=True)
class ConsistencySettings(DiffusionSettings):
    skip: int = 20
    guidance: list[float] = field(default_factory=lambda: [1.0, 15.0])

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.skip, "a skip of at least 1")
        require(
            len(self.guidance) == 2 and 1 <= self.guidance[0] <= self.guidance[1],
            "guidance as [low, high] from 1",
        )
