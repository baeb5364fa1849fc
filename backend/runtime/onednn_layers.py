"""Layers on oneDNN, a CPU library within torch, with their weights packed once as it wants them."""

from typing import Any

import torch
from torch import Tensor, nn

from ..core.request import Tile
from ..imaging.tiling import window

NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")
TYPICAL_ROWS = 1024
ZERO = 128  # As a byte.


class PackedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *NO_ACTIVATION)


class PackedConv(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        super().__init__()
        self.geometry = [0, 0], [stride, stride], [1, 1], 1  # Padding, stride, dilation, groups.
        weight = weight.contiguous(memory_format=torch.channels_last)
        typical = [1, weight.shape[1], 34, 34]
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self.geometry, typical)
        self.bias = bias

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        arguments = _padded(x, tile), self.packed, self.bias, *self.geometry
        return torch.ops.mkldnn._convolution_pointwise(*arguments, *NO_ACTIVATION)


class Int8Linear(nn.Module):
    """Each token and each output has a scale of its own."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        levels, self.scales = _weight_levels(weight)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        units = x.abs().amax(-1, keepdim=True).float().clamp_(min=1e-12) / 127
        weights = self.packed, self.scales, self.zeros, None
        arguments = _bytes(x, units), 1.0, ZERO, *weights, 1.0, 0, x.dtype
        result = torch.ops.onednn.qlinear_pointwise(*arguments, *NO_ACTIVATION).mul_(units)
        return result if self.bias is None else result.add_(self.bias)


class Int8Conv(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, stride: int) -> None:
        super().__init__()
        self.geometry = [stride, stride], [0, 0], [1, 1], 1  # Stride, padding, dilation, groups.
        levels, self.scales = _weight_levels(weight)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        pack = torch.ops.onednn.qconv_prepack
        self.packed = pack(levels, self.scales, 1.0, ZERO, *self.geometry, None)
        self.wide_bias = bias.detach().float()

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        # One at a time, so that a material does not depend on its batch.
        return torch.cat([self._convolved(picture, tile) for picture in x.split(1)])

    def _convolved(self, x: Tensor, tile: Tile) -> Tensor:
        unit = x.abs().amax().float().clamp_(min=1e-12).view(1) / 127
        weights = self.packed, self.scales, self.zeros, self.wide_bias
        inputs = _bytes(_padded(x, tile), unit), float(unit), ZERO
        arguments = *inputs, *weights, *self.geometry, 1.0, 0, x.dtype
        return torch.ops.onednn.qconv_pointwise(*arguments, *NO_ACTIVATION)


class OverPixels(nn.Module):
    """A linear layer as a 1x1 convolution."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _padded(x: Tensor, tile: Tile) -> Tensor:
    return window(x, range(-1, x.shape[2] + 1), 1, 1, tile)


def _bytes(x: Tensor, units: Tensor) -> Tensor:
    return (x / units).add_(ZERO + 0.5).to(torch.uint8)


def _weight_levels(weight: Tensor) -> tuple[Tensor, Tensor]:
    # Without VNNI a pair of products is summed in 16 bits, which 8-bit weights would overflow.
    most = 127 if torch.cpu._is_vnni_supported() else 63
    rows = weight.float().flatten(1)
    scales = rows.abs().amax(1).clamp_(min=1e-12) / most
    return (rows / scales[:, None]).round_().to(torch.int8).view(weight.shape), scales
