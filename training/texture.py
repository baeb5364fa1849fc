"""How alike two surfaces look, wherever their features lie (after Gatys et al. 2015)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import httpx2
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from stablematerials.core.errors import Failure
from stablematerials.imaging.maps import BASECOLOR, NORMAL_XY, ROUGHNESS
from torch import Tensor, nn

VGG = "timm/vgg16.tv_in1k"  # torchvision's weights, as safetensors.
# Each ReLU by the number of the convolution before it, in torchvision's `features`.
LAYERS = {
    "relu1_1": 0,
    "relu1_2": 2,
    "relu2_1": 5,
    "relu2_2": 7,
    "relu3_1": 10,
    "relu3_2": 12,
    "relu3_3": 14,
    "relu4_1": 17,
    "relu4_2": 19,
    "relu4_3": 21,
}
GAIN = 2.2  # From [-1, 1] to about the deviation that VGG was trained on.
FLOOR = 0.2  # Under a covariance's norm, so that a nearly flat surface cannot swamp the others.


class Moments(NamedTuple):
    mean: Tensor  # (B, C)
    covariance: Tensor  # (B, C, C)


def moments(features: Tensor) -> Moments:
    rows = features.permute(0, 2, 3, 1).flatten(1, 2)
    mean = rows.mean(1, keepdim=True)
    centred = (rows - mean).mul_(rows.shape[1] ** -0.5)  # Or the sums could overflow fp16.
    return Moments(mean[:, 0].float(), (centred.mT @ centred).float())


def distance(made: Moments, real: Moments) -> Tensor:
    """For each sample, relative to the real one's own spread."""
    size = real.covariance.flatten(1).norm(dim=1) + FLOOR
    variance = real.covariance.diagonal(0, 1, 2).sum(1) + FLOOR
    shape = (made.covariance - real.covariance).flatten(1).norm(dim=1) / size
    return shape + (made.mean - real.mean).norm(dim=1) / variance.sqrt()


def total_distance(made: Sequence[Moments], real: Sequence[Moments]) -> Tensor:
    """For each sample, over all layers."""
    return torch.stack([distance(*pair) for pair in zip(made, real, strict=True)]).sum(0)


def shaded(channels: Tensor) -> Tensor:
    """Base colour under a low sun from the upper left, in [-1, 1]. Far cheaper than a render."""
    x, y = channels[:, NORMAL_XY].split(1, 1)
    z = (1 - x.square() - y.square()).clamp(min=0.02).sqrt()
    facing = (0.55 * y - 0.5 * x + 0.67 * z).clamp(min=0.02) / 0.67
    return (channels[:, BASECOLOR] + 1) * (0.15 + 0.85 * facing) ** 0.6 - 1


def base_colour(channels: Tensor) -> Tensor:
    return channels[:, BASECOLOR]


def relief(channels: Tensor) -> Tensor:
    return torch.cat([1.5 * channels[:, NORMAL_XY], channels[:, ROUGHNESS]], 1)


# The ways of showing a material to a network that knows only pictures.
VIEWS: tuple[Callable[[Tensor], Tensor], ...] = (shaded, base_colour, relief)


def random_views(like: Tensor) -> Tensor:
    """The number of a view for each sample. Half are lit."""
    return (torch.randint(len(VIEWS) + 1, (len(like),), device=like.device) - 1).clamp(min=0)


def seen_as(channels: Tensor, views: Tensor) -> Tensor:
    pictures = VIEWS[0](channels)
    for number, view in enumerate(VIEWS[1:], 1):
        pictures = torch.where(views.view(-1, 1, 1, 1) == number, view(channels), pictures)
    return pictures


class Features(nn.Module):
    """The moments of VGG-16's features at some layers, for pictures less their mean colour."""

    def __init__(self, layers: Sequence[str]) -> None:
        super().__init__()
        self.layers = layers
        self.convolutions = nn.ModuleDict()
        with safe_open(vgg_file(), "pt") as weights:
            for name, number in LAYERS.items():
                if number <= LAYERS[layers[-1]]:
                    weight = weights.get_tensor(f"features.{number}.weight")
                    convolution = nn.Conv2d(weight.shape[1], len(weight), 3, padding=1)
                    bias = weights.get_tensor(f"features.{number}.bias")
                    convolution.load_state_dict({"weight": weight, "bias": bias})
                    self.convolutions[name] = convolution
        self.requires_grad_(False)

    @property
    def widths(self) -> list[int]:
        return [len(self.convolutions[name].get_parameter("bias")) for name in self.layers]

    def forward(self, pictures: Tensor, count: int | None = None) -> list[Moments]:
        """Of the first `count` layers, or of all."""
        return [moments(each) for each in self.maps(pictures, count)]

    def maps(self, pictures: Tensor, count: int | None = None) -> list[Tensor]:
        wanted = self.layers[:count]
        x = GAIN * (pictures - pictures.mean((2, 3), keepdim=True))
        x = x.contiguous(memory_format=torch.channels_last)
        found = []
        for name, convolution in self.convolutions.items():
            if name.endswith("_1") and name != "relu1_1":
                x = F.avg_pool2d(x, 2)  # Its gradient is smoother than that of VGG's own maximum.
            x = F.relu(convolution(x), inplace=True)
            if name in wanted:
                found.append(x)
            if name == wanted[-1]:
                break
        return found


def vgg_file() -> str:
    return pretrained_file(VGG)


def pretrained_file(repository: str) -> str:
    try:
        return hf_hub_download(repository, "model.safetensors")
    except (OSError, httpx2.HTTPError) as error:
        problem = f"The pretrained {repository} could not be fetched."
        raise Failure(problem, "Connect to the internet once, and try again.") from error
