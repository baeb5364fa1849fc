"""What stages 1 to 3 share: their settings, their crops, and the terms that judge a decoded one."""

from dataclasses import dataclass

import torch.nn.functional as F
from stablematerials.core.request import Tile
from torch import Tensor

from ..data.augment import chance, material_batch
from ..loop.run import Run
from ..loop.stage import Losses, Stage
from ..losses import Perceptual, rendering_loss, spectrum_loss
from ..settings import CropSettings


@dataclass(frozen=True)
class AutoencoderSettings(CropSettings):
    """Most fields weigh the loss term of that name."""

    l2: float = 1.0
    l1: float = 0.0
    spectrum: float = 0.0  # A small decoder may satisfy it with a dot in each latent cell.
    lpips: float = 0.0
    rendering: float = 0.0
    renders: int = 9


class ReconstructionStage(Stage):
    SETTINGS = AutoencoderSettings
    settings: AutoencoderSettings

    def __init__(self, run: Run, ninth: float) -> None:
        super().__init__(run)
        self.materials = run.materials
        self.ninth = ninth
        if self.settings.lpips:
            self.perceptual = Perceptual()

    def draw(self, count: int, side: int) -> Tensor:
        return material_batch(self.materials, count, side, self.ninth).to(self.device)

    def padding(self) -> Tile:
        return "none" if chance(self.settings.unwrapped) else "xy"

    def compare(self, made: Tensor, real: Tensor) -> Losses:
        settings = self.settings
        made = made.float()
        losses = {}
        if settings.l2:
            losses["l2"] = F.mse_loss(made, real)
        if settings.l1:
            losses["l1"] = F.l1_loss(made, real)
        if settings.spectrum:
            losses["spectrum"] = spectrum_loss(made, real)
        if settings.lpips:
            losses["lpips"] = self.perceptual(made, real)
        if settings.rendering:
            losses["rendering"] = rendering_loss(made, real, max(1, settings.renders))
        return {name: getattr(settings, name) * loss for name, loss in losses.items()}
