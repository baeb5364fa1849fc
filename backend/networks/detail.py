"""The detail network: doubles a material, and draws what the smaller size could not hold.

It has no norm and no attention, so a pixel depends only on those within its reach, and pieces of a
picture fit together exactly. Channels are the decoder's eight, in [-1, 1].
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..imaging.maps import BASECOLOR, HEIGHT, NORMAL_XY, ROUGHNESS
from .config import Config

CHANNELS = 8
NOISE_CHANNELS = 7
MARGIN = 3  # What the input has around it, for the fixed filters.
REACH = 14  # Of the layers, which pad with zeros.
FINISH = slice(ROUGHNESS.start, CHANNELS)  # Roughness and metallic.
QUIET = 0.002  # Contrast below this is rounding.
CATMULL_ROM = (-3 / 128, 29 / 128, 111 / 128, -9 / 128, 0)  # For the first of two new pixels.


@dataclass(frozen=True)
class DetailConfig(Config):
    width: int = 32
    coarse_width: int = 64
    coarse_blocks: int = 2


def conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = conv(width, width)
        self.second = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(x)


class Filter(nn.Module):
    """A fixed kernel for each channel, in full precision. It leaves off the margin."""

    kernels: Tensor

    def __init__(self, kernels: Tensor) -> None:
        super().__init__()
        self.register_buffer("kernels", kernels)

    def forward(self, x: Tensor) -> Tensor:
        # cuDNN may round fp32 to 11 bits, which would cut a smooth height into terraces.
        with torch.autocast(x.device.type, enabled=False), torch.backends.cudnn.flags(False):
            return F.conv2d(x, self.kernels, groups=len(self.kernels))


class DetailNetwork(nn.Module):
    ALWAYS_FP32 = ("filters.",)  # The material itself passes only through these.

    def __init__(self, config: DetailConfig) -> None:
        super().__init__()
        width = config.width
        self.filters = nn.ModuleList([Filter(_box(3)), Filter(_box(5)), Filter(_bicubic())])
        self.entry = conv(2 * CHANNELS + NOISE_CHANNELS + 1, width)
        # Most weights work at half the size, where they see further and cost a quarter.
        self.coarse = nn.Sequential(
            nn.Conv2d(width, config.coarse_width, 2, stride=2),
            *(Block(config.coarse_width) for _ in range(config.coarse_blocks)),
            nn.ConvTranspose2d(config.coarse_width, width, 2, stride=2),
        )
        self.fine = Block(width)
        self.exit = conv(width, 4 * CHANNELS)

    def forward(self, channels: Tensor, noise: Tensor, gains: Tensor) -> Tensor:
        """A bicubic doubling, plus detail times the (1, 8, 1, 1) `gains`.

        `noise` has even sides, and `channels` a margin more. The network sees and draws in units of
        each channel's local contrast, so what is flat stays flat. The height's detail is that of
        the normals' surface, in pixels.
        """
        blur, spread, bicubic = self.filters
        channels = channels.contiguous(memory_format=torch.channels_last)
        given = channels.detach()  # In training, an earlier doubling must not learn to steer this.
        fine = _trimmed(given, 1) - blur(given)
        fine[:, HEIGHT] = fine[:, NORMAL_XY].abs().mean(1, keepdim=True)
        contrast = spread(fine.abs())
        floored = contrast + QUIET
        planes = fine.contiguous()
        grainy = _graininess(planes[:, : NORMAL_XY.stop])
        seen = [_trimmed(fine, 2) / floored, floored.log() / 2 + 2, noise * grainy, grainy - 1]
        dtype = self.entry.weight.dtype
        x = torch.cat([each.to(dtype, memory_format=torch.channels_last) for each in seen], 1)
        x = self.entry(x).relu_()
        x = self.fine(self.coarse(x).add_(x))
        drawn = self.exit(x).float()
        _follow_colour(drawn, planes)
        smooth = _trimmed(bicubic(_four_times(channels)), 1)
        return _shuffled(smooth.addcmul_(drawn, _four_times(contrast * gains)))


def _graininess(fine: Tensor) -> Tensor:
    """About 1 in grain, and 0 along a clean line, which noise would fray. Two pixels less a side.

    It compares the slopes in the directions of least and of most change.
    """
    falling = fine[:, :, 1:, 1:] - fine[:, :, :-1, :-1]
    rising = fine[:, :, :-1, 1:] - fine[:, :, 1:, :-1]
    products = falling * falling, rising * rising, falling * rising
    a, b, mixed = (_box_mean(each.sum(1, keepdim=True), 4) for each in products)
    total = a + b + (4 * QUIET) ** 2
    difference = torch.hypot(a - b, 2 * mixed)
    return 1.5 * ((total - difference) / (total + difference)).clamp(min=0).sqrt()


def _follow_colour(drawn: Tensor, fine: Tensor) -> None:
    """Where the finish goes with the brightness, or against it, its new detail does too."""
    brightness = fine[:, BASECOLOR].mean(1, keepdim=True)
    finish = fine[:, FINISH]
    scale = _box_mean(finish.square(), 5) * _box_mean(brightness.square(), 5) + QUIET**4
    correlation = (_box_mean(finish * brightness, 5) * scale.rsqrt()).clamp(-1, 1)
    kinship = correlation[:, None] ** 3  # So few pixels agree somewhat by chance.
    quarters = drawn.unflatten(1, (4, CHANNELS))
    red, green, blue = quarters[:, :, BASECOLOR].split(1, 2)
    followed = kinship / 3 * (red + green + blue)
    quarters[:, :, FINISH].mul_((1 - kinship.square()).sqrt()).add_(followed)


def _box_mean(x: Tensor, side: int) -> Tensor:
    """`avg_pool2d` is several times slower on a CPU."""
    for axis in (2, 3):
        length = x.shape[axis] - side + 1
        x = reduce(torch.add, (x.narrow(axis, start, length) for start in range(side)))
    return x / side**2


def _trimmed(x: Tensor, margin: int) -> Tensor:
    return x[:, :, margin:-margin, margin:-margin]


def _box(side: int) -> Tensor:
    return torch.full((CHANNELS, 1, side, side), 1 / side**2)


def _bicubic() -> Tensor:
    taps = CATMULL_ROM, CATMULL_ROM[::-1]
    kernels = np.array([np.outer(down, across) for down in taps for across in taps], np.float32)
    return torch.from_numpy(kernels.repeat(CHANNELS, 0)[:, None])


def _four_times(x: Tensor) -> Tensor:
    """As a product, which is several times faster than a copy of so few channels at a time."""
    copies = torch.eye(CHANNELS, device=x.device).repeat(1, 4)
    with torch.autocast(x.device.type, enabled=False):
        return (x.permute(0, 2, 3, 1) @ copies).permute(0, 3, 1, 2)


def _shuffled(quarters: Tensor) -> Tensor:
    """Each pixel's four sets of channels become two by two pixels."""
    pixels = quarters.permute(0, 2, 3, 1).unflatten(3, (2, 2, CHANNELS))
    return pixels.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
