"""Layers that the UNet and the autoencoder share."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.request import Tile
from ..imaging.tiling import wrap, wraps

Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]  # Attention, from queries, keys and values.


class Conv(nn.Conv2d):
    """A 3x3 convolution that wraps on the axes that tile, and pads the others with zeros.

    This is the paper's features rolling: rolling, convolving and rolling back equals circular
    padding.
    """

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, 3, stride)

    def forward(self, x: Tensor, tile: Tile) -> Tensor:  # type: ignore[override]
        zeros = [1 - on for on in wraps(tile)]
        return F.conv2d(wrap(x, tile), self.weight, self.bias, self.stride, zeros)


class Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = Conv(width, width)

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=2.0), tile)


class Resnet(nn.Module):
    """A time embedding is added before the second norm, or if it `scales`, applied after it."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        groups: int,
        eps: float,
        time_width: int | None = None,
        scales: bool = False,
    ) -> None:
        super().__init__()
        self.scales = scales
        self.norm1 = nn.GroupNorm(groups, inputs, eps)
        self.conv1 = Conv(inputs, outputs)
        self.norm2 = nn.GroupNorm(groups, outputs, eps)
        self.conv2 = Conv(outputs, outputs)
        self.conv_shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        if time_width:
            self.time_emb_proj = nn.Linear(time_width, 2 * outputs if scales else outputs)

    def forward(self, x: Tensor, tile: Tile, time: Tensor | None = None) -> Tensor:
        h = self.conv1(F.silu(self.norm1(x), inplace=True), tile)
        if time is None:
            h = self.norm2(h)
        elif self.scales:
            scale, shift = self.time_emb_proj(time)[:, :, None, None].chunk(2, 1)
            h = self.norm2(h) * (1 + scale) + shift
        else:
            h += self.time_emb_proj(time)[:, :, None, None]
            h = self.norm2(h)
        h = self.conv2(F.silu(h, inplace=True), tile)
        h += self.conv_shortcut(x)
        return h


class Attention(nn.Module):
    """Self-attention over (B, N, C) tokens.

    It has no notion of position, so it needs no rolling.
    """

    def __init__(self, width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = width // heads
        self.kernel: Kernel = F.scaled_dot_product_attention
        self.to_q = nn.Linear(width, width, bias)
        self.to_k = nn.Linear(width, width, bias)
        self.to_v = nn.Linear(width, width, bias)
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return self.to_out(attend(x, (self.to_q, self.to_k, self.to_v), self.heads, self.kernel))


def attend(x: Tensor, projections: Sequence[nn.Module], heads: int, kernel: Kernel) -> Tensor:
    q, k, v = (to(x).unflatten(2, (heads, -1)).transpose(1, 2) for to in projections)
    return kernel(q, k, v).transpose(1, 2).flatten(2)


def to_tokens(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def from_tokens(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def sinusoids(values: Tensor, width: int, shift: int) -> tuple[Tensor, Tensor]:
    """Sines and cosines of (B,) values at `width` / 2 frequencies.

    Always fp32: the angles reach thousands.
    """
    index = torch.arange(width // 2, device=values.device, dtype=torch.float32)
    frequencies = torch.exp(index * (-math.log(10_000) / (width // 2 - shift)))
    angles = values.float()[:, None] * frequencies
    return angles.sin(), angles.cos()
