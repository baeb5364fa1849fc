"""How a generated material differs from a real one. Channels are (1, 8, H, W) in [-1, 1]."""

from statistics import fmean

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import NORMAL_XY
from torch import Tensor

from ..recolouring import mean_colour
from ..texture import Features, shaded

COMPARED_LAYERS = ("relu1_2", "relu2_2", "relu3_3", "relu4_3")
COMPARED_SIDE = 256
REPEAT = 64  # Pixels after which a UNet's strides repeat, and so would one that ignores its noise.
NEUTRAL_PROMPTS = (
    "grey gravel",
    "grey concrete",
    "grey rock",
    "grey brick wall",
    "grey planks",
    "grey fabric",
    "white plaster",
    "white marble",
    "white tiles",
    "white bricks",
    "white leather",
    "white sand",
)
NATURAL_PROMPTS = ("gravel", "tree bark", "grass", "rock", "sand", "rust", "moss", "concrete")


def fine_detail(channels: Tensor) -> float:
    """The deviation of what halving and enlarging removes from base colour and normals."""
    maps = channels[:, : NORMAL_XY.stop]
    halved = F.interpolate(maps, scale_factor=0.5, mode="bicubic", antialias=True)
    return float((maps - F.interpolate(halved, maps.shape[2:], mode="bicubic")).std())


@torch.no_grad()
def covariance_distance(features: Features, made: Tensor, real: Tensor) -> float:
    """‖a - b‖ / (‖a‖ + ‖b‖) for the features' covariances in a lit crop, averaged over layers."""
    crops = [shaded(each[..., :COMPARED_SIDE, :COMPARED_SIDE]) for each in (made, real)]
    distances = []
    for layer in features(torch.cat(crops).clamp(-1, 1)):
        a, b = layer.covariance
        distances.append(float((a - b).norm() / (a.norm() + b.norm())))
    return fmean(distances)


def colour_cast(channels: Tensor) -> float:
    """The spread of the mean red, green and blue, in levels of 255."""
    colour = mean_colour(channels)
    return float(colour.max() - colour.min()) * 127.5


def correlation(a: Tensor, b: Tensor) -> float:
    """Of their lightness when lit."""
    lightness = torch.stack([shaded(each).mean(1).flatten() for each in (a, b)])
    return float(lightness.corrcoef()[0, 1])


def self_correlation(channels: Tensor) -> float:
    """With itself `REPEAT` pixels away, averaged over across and down."""
    return fmean(correlation(channels, channels.roll(REPEAT, axis)) for axis in (2, 3))
