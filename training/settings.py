"""What every run can be told. Each stage adds its own settings, in its own module.

A class is one section of `run.json`, and `--set section.name=value` changes a field. A new field
needs a default under which a stored run goes on as before.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from stablematerials.networks.config import Config

Recipe = dict[str, Any]  # Settings by the name of their section. Stages stand in their order.


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(f"must have {rule}")


@dataclass(frozen=True)
class Section(Config):
    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(value, float | int):
                require(0 <= value < math.inf, f"a finite {each.name} of 0 or more")


@dataclass(frozen=True)
class DataSettings(Section):
    towers: str  # The model whose CLIP towers are taken. Empty: the run trains its own.
    views: int  # Latents cached per material: itself, and then variations of it.
    details: int  # Full-resolution crops kept per material, for the refiner.
    subjects: bool = False  # The UNets learn the starter's subjects, and not every material.
    seed: int = 0
    native: int = 0  # Sets keep their own size, up to this. 0: all take the model's size.

    IGNORED = ("samples",)  # In runs of 0.2.0, how many the starter composed.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.views, "at least one view")


@dataclass(frozen=True)
class ExportSettings(Section):
    half: bool = False  # Store the weights in fp16.


@dataclass(frozen=True)
class LoopSettings(Section):
    steps: int = 0  # 0 leaves the stage out.
    batch: int = 1  # Per optimiser step, over all processes.
    micro_batch: int = 1  # Per pass, on one process.
    rate: float = 1e-4
    optimiser: Literal["adam", "adamw", "muon"] = "adamw"
    warmup: int = 500
    cooldown: float = 0.0  # The last share of the steps, over which the rate falls to 0.
    ema: float = 0.9999  # 0 keeps no average.
    checkpointing: bool = False  # Of gradients: less memory for a third more work.
    save_seconds: float = 1800.0
    minutes: float = 0.0  # Ends the stage, cooldown and all, if its steps would take longer.
    momentum: float = 0.95  # Muon's.
    # On an NVIDIA card, for the stages that draw their batches there: a pass is one CUDA graph,
    # and the networks are compiled first, which takes minutes.
    graphed: bool = False
    compiled: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        divides = self.micro_batch and self.batch and self.batch % self.micro_batch == 0
        require(divides, "whole micro_batches in batch")
        require(self.ema < 1, "an ema below 1")
        require(self.cooldown <= 1, "a cooldown of at most 1")
        require(self.momentum < 1, "a momentum below 1")

    def progress(self, steps: int, seconds: float) -> float:
        """It reaches 1 when the stage is over."""
        by_clock = seconds / (60 * self.minutes) if self.minutes else 0
        return max(steps / self.steps, by_clock)


@dataclass(frozen=True)
class CropSettings(LoopSettings):
    crops: list[int] = field(default_factory=lambda: [512])  # Sides in pixels, one a step in turn.
    unwrapped: float = 0.25  # The share of passes that pad with zeros, as a sampler does at first.

    def __post_init__(self) -> None:
        super().__post_init__()
        in_steps = all(side and side % 64 == 0 for side in self.crops)
        require(in_steps, "crops that are multiples of 64")
        require(self.unwrapped <= 1, "an unwrapped share of at most 1")

    def crop(self, step: int) -> tuple[int, int]:
        """The count and the side of one pass's crops.

        A side larger than the first gets fewer, but at least two.
        """
        side = self.crops[step % len(self.crops)]
        count = self.micro_batch * self.crops[0] ** 2 // side**2
        return max(count, min(2, self.micro_batch)), side
