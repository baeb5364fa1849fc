"""What a stage declares about itself, and what the loop asks of it."""

from pathlib import Path
from typing import ClassVar

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from ..settings import LoopSettings
from .run import Run

Losses = dict[str, Tensor]


class Stage(nn.Module):
    """The networks that one stage trains, and its loss.

    A part named `discriminator` is clipped by itself, and is not averaged.
    """

    NAME: ClassVar[str]
    SETTINGS: ClassVar[type[LoopSettings]]
    # It builds on each earlier stage that makes something that it needs.
    NEEDS: ClassVar[tuple[str, ...]] = ()
    MAKES: ClassVar[tuple[str, ...]]
    OUTDATES: ClassVar[tuple[str, ...]] = ()  # Parts of a model that no longer fit once it has run.
    # Set if a pass can be recorded as a CUDA graph: it has fixed shapes, draws its random numbers
    # on the device, never waits for the host, and depends on the step only modulo this.
    CYCLE: int | None = None
    progress: Tensor  # From 0 to 1 over the stage, for terms that fade in or out.

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.settings = run.recipe[self.NAME]
        self.register_buffer("progress", torch.zeros(()), persistent=False)

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        """What this run lacks for it, if anything."""
        return None

    @classmethod
    def is_usual(cls, run: Run) -> bool:
        """Whether it runs without being named."""
        return True

    @classmethod
    def prepare(cls, run: Run, accelerator: Accelerator) -> None:
        """Store what is computed only once. Every process calls this."""

    def load_data(self) -> None:
        """Called once the stage is on its device, for data that is to stay there."""

    def forward(self, step: int) -> Losses:
        """Draw a batch with torch's random numbers, and give the weighted terms of the loss."""
        raise NotImplementedError

    def worth_compiling(self) -> list[nn.Module]:
        return []

    def preview(self) -> Tensor | None:
        """(B, 3, H, W) pictures for TensorBoard."""
        return None

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
