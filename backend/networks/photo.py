"""The photo network: from an evenly lit photograph to its relief, its shadows and its finish.

A U-Net whose way down begins as ResNet-18 does, so that training can start from ImageNet's weights.
What a shadow means depends on where the light is, which only the whole picture shows. So a summary
of the picture steers each level of the way up.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Config

MULTIPLE = 32  # Of the picture's sides.
# What it gives.
LEAN = slice(0, 2)  # The normal's X and Y.
SHADING = slice(2, 5)  # The logarithm of the light that the relief adds or takes, up to a constant.
ROUGHNESS = slice(5, 6)
METALLIC = slice(6, 7)  # A logit.
CHANNELS = 7

TOE = 0.04  # Added before the logarithm, so that noise in the dark stays small.
QUIET = 0.015  # Contrast below this is noise.
USUAL_LEAN = 0.15


@dataclass(frozen=True)
class PhotoConfig(Config):
    fine_width: int = 32
    coarse_width: int = 128


def conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


class Block(nn.Module):
    """ResNet's, with its norms folded into the convolutions."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.first = conv(inputs, outputs, stride)
        self.second = conv(outputs, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class Rise(nn.Module):
    """One level of the way up."""

    def __init__(self, below: int, beside: int, width: int, blocks: int, summary: int) -> None:
        super().__init__()
        self.below = nn.Conv2d(below, width, 1)
        self.beside = nn.Conv2d(beside, width, 1)
        self.steering = nn.Linear(summary, 2 * width)
        self.blocks = nn.Sequential(*(Block(width, width) for _ in range(blocks)))

    def forward(self, below: Tensor, beside: Tensor, summary: Tensor) -> Tensor:
        gain, shift = self.steering(summary)[..., None, None].chunk(2, 1)
        x = torch.addcmul(shift, self.beside(beside), 1 + gain)
        below = self.below(below)
        with torch.autocast(x.device.type, enabled=False):  # It would widen this to fp32.
            doubled = F.interpolate(below, scale_factor=2.0, mode="bilinear")
        return self.blocks(x.add_(doubled))


class PhotoNetwork(nn.Module):
    def __init__(self, config: PhotoConfig) -> None:
        super().__init__()
        fine = config.fine_width
        coarse = config.coarse_width
        self.stem = nn.Conv2d(3, 64, 7, stride=2, padding=3)
        self.falls = nn.ModuleList(
            [
                nn.Sequential(nn.MaxPool2d(3, 2, 1), Block(64, 64), Block(64, 64)),
                nn.Sequential(Block(64, 128, 2), Block(128, 128)),
                nn.Sequential(Block(128, coarse, 2), Block(coarse, coarse)),
                Block(coarse, coarse, 2),
            ]
        )
        # The stem loses single pixels, and the sign of what it does not respond to.
        self.entry = nn.Conv2d(3, fine, 6, stride=2, padding=2)
        self.summary = nn.Sequential(
            nn.Linear(2 * coarse + 4, coarse), nn.SiLU(), nn.Linear(coarse, coarse), nn.SiLU()
        )
        self.rises = nn.ModuleList(
            [
                Rise(coarse, coarse, coarse, 1, coarse),
                Rise(coarse, 128, 96, 1, coarse),
                Rise(96, 64, 64, 2, coarse),
                Rise(64, fine, fine, 2, coarse),
            ]
        )
        self.conv_out = conv(fine, 4 * (CHANNELS + 1))
        self.strength = nn.Linear(coarse, 1)

    def forward(self, photo: Tensor) -> Tensor:
        """From sRGB in [0, 1]."""
        return self.with_summary(photo)[0]

    def with_summary(self, photo: Tensor) -> tuple[Tensor, Tensor]:
        logarithm = (photo + TOE).log()
        colour = logarithm.mean((2, 3), keepdim=True)
        centred = logarithm - colour
        contrast = centred.square().mean((1, 2, 3), keepdim=True).sqrt() + QUIET
        dtype = self.entry.weight.dtype
        seen = (centred / contrast).to(dtype, memory_format=torch.channels_last)

        x = self.stem(seen).relu_()
        levels = [self.entry(seen)]
        for fall in self.falls:
            x = fall(x)
            levels.append(x)
        overall = torch.cat([colour + 1, contrast.log() + 2], 1).flatten(1).to(x.dtype)
        means = [level.mean((2, 3)) for level in levels[-2:]]
        summary = self.summary(torch.cat([*means, overall], 1))
        x = levels.pop()
        for rise in self.rises:
            x = rise(x, levels.pop(), summary)

        found = F.pixel_shuffle(self.conv_out(x), 2).float().contiguous()
        lean, height, shading, roughness, metallic = found.split([2, 1, 3, 1, 1], 1)
        # Shading tells of slopes, and occlusion of heights, so it may say either.
        upwards, rightwards = _differences(height)
        strength = USUAL_LEAN * self.strength(summary).float().exp()[..., None, None]
        lean = strength * (lean - torch.cat([rightwards, upwards], 1))
        return torch.cat([lean, shading * contrast, 0.6 + roughness / 4, metallic - 2], 1), summary


def _differences(height: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(height, (1, 1, 1, 1), mode="replicate")
    upwards = padded[..., :-2, 1:-1] - padded[..., 2:, 1:-1]
    return upwards, padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
