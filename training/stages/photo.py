"""The photo network, on photographs that are rendered from the sets as it trains."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from stablematerials.imaging.maps import METALLIC, ROUGHNESS, integrate, unit_normal
from stablematerials.networks import photo
from stablematerials.networks.photo import PhotoConfig, PhotoNetwork
from torch import Tensor, nn

from ..data.camera import Camera, Shot
from ..data.crops import Crops
from ..data.remixing import remixed
from ..loop.run import Run
from ..loop.stage import Losses
from ..norms import Normalised, folded
from ..settings import require
from ..texture import pretrained_file
from .pixels import PixelSettings, PixelStage

log = logging.getLogger(__name__)
RESNET = "timm/resnet18.a1_in1k"
RESNET_SCALE = 3.0  # Its activations are about so large.
FLAT = 0.015  # A lean below this is the noise of a set's compression.
HEIGHT_WAVE = 120.0
VALIDATION_CROPS = 96
CALIBRATION_BATCHES = 16
AT_ANY_ANGLE = 0.72  # The share of a crop's side that fits into it, nearly.


@dataclass(frozen=True)
class PhotoSettings(PixelSettings):
    pretrained: bool = True  # The first layers are ResNet-18's, and stay so.
    # The photographs' sides, one a step in turn. Smaller ones than a crop holds come in greater
    # numbers, which teaches a short run more. By default, the largest alone.
    views: list[int] | None = None
    remixing: float = 1.0  # Scales how often colour is parted from relief.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.micro_batch > 1 or not self.steps, "a micro_batch of 2 or more")
        sides = range(photo.MULTIPLE, self.largest_view + 1, photo.MULTIPLE)
        require(set(self.views or ()) <= set(sides), f"views among {list(sides)}")

    @property
    def largest_view(self) -> int:
        return int(self.side * AT_ANY_ANGLE) // photo.MULTIPLE * photo.MULTIPLE


class Photo(PixelStage):
    NAME = "photo"
    SETTINGS = PhotoSettings
    MAKES = ("photo",)
    settings: PhotoSettings
    network: PhotoNetwork

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.network = self.starting_network(PhotoNetwork, PhotoConfig())
        if self.settings.pretrained:
            if not self.settings.start:
                take_resnet(self.network)
            for layers in (self.network.stem, self.network.falls[:2]):
                layers.requires_grad_(False)
        if not self.settings.start:
            prepare_new_layers(self.network)
        self.camera = Camera()
        # Asking where the light is teaches the summary sooner than the relief alone would.
        self.light = nn.Linear(self.network.strength.in_features, 2)
        self.views = self.settings.views or [self.settings.largest_view]
        self.CYCLE = len(self.views)

    def forward(self, step: int) -> Losses:
        channels, shot = self._photographed(self.views[step % len(self.views)])
        found, summary = self.network.with_summary(shot.photo)
        light = self.light(summary).float()
        with self._exact():
            roughness = (channels[:, ROUGHNESS] + 1) / 2
            metallic = (channels[:, METALLIC].clamp(-1, 1) + 1) / 2
            is_metal = F.binary_cross_entropy_with_logits(found[:, photo.METALLIC], metallic)
            return relief_losses(found[:, photo.LEAN], shot.lean) | {
                "shading": 1.5 * shading_loss(found[:, photo.SHADING], shot),
                "roughness": roughness_loss(found[:, photo.ROUGHNESS], roughness),
                "metallic": 0.15 * is_metal,
                "light": 0.5 * F.l1_loss(light, shot.light),
            }

    def preview(self) -> Tensor:
        """Photographs, and their true and found normals. It also logs the score on those aside."""
        count = VALIDATION_CROPS if self.settings.aside else 4
        shot = self.camera(self._unseen.draw(count, self.settings.largest_view).channels)
        network = self._plain_network()
        batches = shot.photo.split(self.settings.micro_batch)
        lean = torch.cat([network(each)[:, photo.LEAN] for each in batches])
        if self.settings.aside:
            strength = (_deviation(lean) / _deviation(shot.lean).clamp(min=1e-4)).median()
            message = "photo: on the sets aside, correlation %.3f and strength %.2f."
            log.info(message, correlation(lean, shot.lean, 1e-4).mean(), strength)
        normals = [unit_normal(each[:4]) / 2 + 0.5 for each in (shot.lean, lean)]
        return torch.cat([shot.photo[:4], *normals], 3)

    def save(self, folder: Path) -> None:
        self.network = self._plain_network()
        super().save(folder)

    def _plain_network(self) -> PhotoNetwork:
        view = self.settings.largest_view
        shots = (self._photographed(view)[1] for _ in range(CALIBRATION_BATCHES))
        return folded(self.network, (shot.photo for shot in shots))

    @torch.no_grad()
    def _photographed(self, view: int) -> tuple[Tensor, Shot]:
        """New surfaces of that side, and their photographs."""
        settings = self.settings
        count = settings.micro_batch * settings.largest_view**2 // view**2
        with self._exact():
            crops = self.crops.draw(count, math.ceil(view / AT_ANY_ANGLE / 2) * 2)
            channels = remixed(crops.channels, view, settings.remixing)
            return channels, self.camera(channels)

    @cached_property
    def _unseen(self) -> Crops:
        settings = self.settings
        if not settings.aside:
            return self.crops
        numbers = range(0, len(self.materials), settings.aside)
        sets = (self.materials[number].tensors["tile"] for number in numbers)
        return Crops(sets, settings.side, settings.reductions, self.device)

    def _exact(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)


def relief_losses(lean: Tensor, true: Tensor) -> Losses:
    """Shape and strength apart. Under one distance, whatever is uncertain would come out faint."""
    coarse = F.avg_pool2d(lean, 4)
    true_coarse = F.avg_pool2d(true, 4)
    height, true_height = (integrate(-each, HEIGHT_WAVE / 4) for each in (coarse, true_coarse))
    floor = _deviation(true) + 2 * FLAT
    local, true_local = (
        (F.avg_pool2d(each.square(), 8).mean(1) + FLAT**2).sqrt() for each in (lean, true)
    )
    strength = ((_deviation(lean) + FLAT) / (_deviation(true) + FLAT)).log().abs()
    tilt = lean.mean((2, 3)).abs().mean(1)
    return {
        "normals": 1 - correlation(lean, true, FLAT).mean(),
        "coarse": 0.4 * (1 - correlation(coarse, true_coarse, FLAT / 2).mean()),
        "height": 0.4 * (1 - correlation(height, true_height, FLAT).mean()),
        "strength": 0.3 * (strength + tilt / floor).mean(),
        "local strength": 0.3 * ((local - true_local).abs().mean((1, 2)) / floor).mean(),
    }


def shading_loss(shading: Tensor, shot: Shot) -> Tensor:
    """Relative to each photograph's contrast."""
    seen = (shot.clean + photo.TOE).log()
    error = shading - seen + (shot.unlit + photo.TOE).log()
    return (_centred(error).abs().mean((1, 2, 3)) / (_deviation(seen) + 0.04)).mean()


def roughness_loss(roughness: Tensor, true: Tensor) -> Tensor:
    """A photograph says little about the level, whose error would drown the pattern's."""
    error = roughness - true
    return 0.4 * error.mean((2, 3)).abs().mean() + 1.5 * _centred(error).abs().mean()


def correlation(made: Tensor, true: Tensor, floor: float) -> Tensor:
    """For each sample. It fades where a deviation is under `floor`."""
    made = _centred(made)
    true = _centred(true)
    made_power, true_power = (each.square().mean((1, 2, 3)) + floor**2 for each in (made, true))
    return (made * true).mean((1, 2, 3)) * (made_power * true_power).rsqrt()


def _centred(x: Tensor) -> Tensor:
    return x - x.mean((2, 3), keepdim=True)


def _deviation(x: Tensor) -> Tensor:
    return (_centred(x).square().mean((1, 2, 3)) + 1e-10).sqrt()


@torch.no_grad()
def prepare_new_layers(network: PhotoNetwork) -> None:
    """Each gets a norm. Branches and outputs start quiet."""
    for name, layer in list(network.named_modules()):
        if not isinstance(layer, nn.Conv2d | nn.Linear) or not layer.weight.requires_grad:
            continue
        if name.endswith(("steering", "strength", "conv_out")):
            layer.weight *= 0.2
        elif name != "entry":
            gain = 0.3 if name.endswith(("second", "below")) else 1
            network.set_submodule(name, Normalised(layer, gain))


@torch.no_grad()
def take_resnet(network: PhotoNetwork) -> None:
    """Its stem and first two stages, with each norm folded into the convolution before it."""
    weights = load_file(pretrained_file(RESNET))

    def fold(layer: nn.Module, conv: str, norm: str) -> None:
        gain = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + 1e-5).rsqrt()
        weight = weights[f"{conv}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        layer.load_state_dict({"weight": weight, "bias": bias / RESNET_SCALE})

    fold(network.stem, "conv1", "bn1")
    network.stem.weight /= RESNET_SCALE
    blocks = [each for each in network.falls.modules() if isinstance(each, photo.Block)]
    for name, block in zip(("layer1.0", "layer1.1", "layer2.0", "layer2.1"), blocks, strict=False):
        fold(block.first, f"{name}.conv1", f"{name}.bn1")
        fold(block.second, f"{name}.conv2", f"{name}.bn2")
        if isinstance(block.shortcut, nn.Conv2d):
            fold(block.shortcut, f"{name}.downsample.0", f"{name}.downsample.1")
