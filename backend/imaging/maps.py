"""Between the networks' channels, in [-1, 1], and a material's maps, in [0, 1].

Both are (B, C, H, W).
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .tiling import slope

# The decoder's nine channels. The last is unused.
BASECOLOR = slice(0, 3)
NORMAL_XY = slice(3, 5)
HEIGHT = slice(5, 6)
ROUGHNESS = slice(6, 7)
METALLIC = slice(7, 8)
USED = slice(0, 8)
# The maps, stacked. Base colour is sRGB, and normals are OpenGL (+Y up).
STACK = {
    "basecolor": slice(0, 3),
    "normal": slice(3, 6),
    "height": slice(6, 7),
    "roughness": slice(7, 8),
    "metallic": slice(8, 9),
}


def pick(*parts: slice) -> Callable[[Tensor], Tensor]:
    return lambda maps: torch.cat([maps[:, part] for part in parts], 1)


def normalised(vectors: Tensor) -> Tensor:
    """Along dimension 1, where `F.normalize` is many times slower on a CPU."""
    return vectors * vectors.square().sum(1, keepdim=True).clamp(min=1e-12).rsqrt()


def unit_normal(xy: Tensor) -> Tensor:
    """XYZ from XY, which is scaled back to length 1 where it is longer."""
    squared = xy[:, :1].square() + xy[:, 1:].square()
    return torch.cat([xy * squared.clamp(min=1).rsqrt(), (1 - squared).clamp(min=0).sqrt()], 1)


def to_maps(channels: Tensor) -> Tensor:
    signed = torch.cat(
        [
            channels[:, BASECOLOR],
            unit_normal(channels[:, NORMAL_XY]),
            channels[:, HEIGHT.start : USED.stop],
        ],
        1,
    )
    return signed.add_(1).div_(2).clamp_(0, 1)


def without_z(maps: Tensor) -> Tensor:
    return torch.cat([maps[:, : NORMAL_XY.stop], maps[:, STACK["height"].start :]], 1)


def to_channels(maps: Tensor) -> Tensor:
    """The eight channels that are used.

    Normals in real texture sets are seldom unit length, so they are made so.
    """
    signed = maps * 2 - 1
    signed[:, STACK["normal"]] = normalised(signed[:, STACK["normal"]])
    return without_z(signed)


def integrate(rise: Tensor, longest_wave: float | Tensor) -> Tensor:
    """The height whose `slope` is nearest to `rise`, without waves much longer than `longest_wave`
    pixels.
    """
    rows, columns = rise.shape[2:]
    up = -2 * math.pi * torch.fft.fftfreq(rows, device=rise.device)[:, None]
    right = 2 * math.pi * torch.fft.rfftfreq(columns, device=rise.device)
    x, y = torch.fft.rfft2(rise).split(1, 1)
    spectrum = -1j * (right * x + up * y) / (right**2 + up**2 + (2 * math.pi / longest_wave) ** 2)
    return torch.fft.irfft2(spectrum, (rows, columns))


def lean_and_rise(channels: Tensor) -> tuple[Tensor, Tensor]:
    """The normals' lean and the height's slope per pixel, each (2, N), pooled: height holds less
    fine detail.
    """
    fields = channels[:, NORMAL_XY], slope(channels[:, HEIGHT])
    lean, rise = (
        F.avg_pool2d(field[..., 1:-1, 1:-1], 4).transpose(0, 1).flatten(1) for field in fields
    )
    return lean - lean.mean(1, keepdim=True), rise
