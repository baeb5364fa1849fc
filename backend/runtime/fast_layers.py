"""Layers that compute what plain ones do, from the same weights, with less work."""

import torch.nn.functional as F
from torch import Tensor, nn

from ..core.request import Tile
from ..imaging.tiling import wrap, wraps
from ..networks.layers import Conv, Upsample
from .convolutions import convolve


class FoldedUpsample(nn.Module):
    """Doubling and a 3x3 convolution as one transposed convolution: 4/9 of the arithmetic."""

    def __init__(self, upsample: Upsample) -> None:
        super().__init__()
        # Along each axis the taps (a, b, c) become (c, b + c, a + b, a).
        kernel = F.pad(upsample.conv.weight.float().transpose(0, 1).flip(2, 3), (1, 1, 1, 1))
        kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
        self.weight = nn.Parameter(kernel[..., 1:] + kernel[..., :-1])
        self.bias = upsample.conv.bias

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        margins = [1 + 2 * on for on in wraps(tile)]
        return F.conv_transpose2d(wrap(x, tile), self.weight, self.bias, 2, margins)


class ProductConv(nn.Module):
    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias
        self.stride = conv.stride

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        assert self.bias is not None
        return convolve(x, self.weight, self.bias, self.stride[0], tile)


class Pointwise(nn.Module):
    """With channels last, a 1x1 convolution is a matrix product, and needs no repacked weights."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        pixels = F.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias)
        return pixels.permute(0, 3, 1, 2)
