"""The networks' layers on the Triton kernels.

cuDNN leaves a convolution's bias to a pass of its own, so here the next kernel adds it.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from ..core.request import Tile
from ..imaging.tiling import wraps
from ..networks.layers import Conv, Resnet
from ..networks.unet import GatedGelu, TransformerBlock
from . import kernels
from .fast_layers import FoldedUpsample
from .norm import FastGroupNorm


class FusedGroupNorm(FastGroupNorm):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.normalise(x, "none", self.statistics(x), self.bias)

    def statistics(
        self, x: Tensor, offset: Tensor | None = None, time: Tensor | None = None
    ) -> Tensor:
        arguments = x, self.weight, self.num_groups, self.eps, offset, time
        return self._unless_shared(lambda: kernels.statistics(*arguments))


class FusedConv(nn.Module):
    def __init__(self, conv: Conv) -> None:
        super().__init__()
        assert conv.bias is not None
        self.weight = conv.weight
        self.bias = conv.bias
        self.stride = conv.stride

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        return kernels.add(self.without_bias(_wrapped(x, tile), tile), self.bias)

    def without_bias(self, wrapped: Tensor, tile: Tile) -> Tensor:
        return F.conv2d(wrapped, self.weight, None, self.stride, [1 - on for on in wraps(tile)])


class FusedUpsample(nn.Module):
    def __init__(self, folded: FoldedUpsample) -> None:
        super().__init__()
        assert folded.bias is not None
        self.weight = folded.weight
        self.bias = folded.bias

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        margins = [1 + 2 * on for on in wraps(tile)]
        doubled = F.conv_transpose2d(_wrapped(x, tile), self.weight, None, 2, margins)
        return kernels.add(doubled, self.bias)


class FusedResnet(nn.Module):
    norm1: FusedGroupNorm
    norm2: FusedGroupNorm
    conv1: FusedConv
    conv2: FusedConv
    conv_shortcut: nn.Module
    time_emb_proj: nn.Module

    def __init__(self, resnet: Resnet) -> None:
        super().__init__()
        self.scales = resnet.scales
        _take_children(self, resnet)

    def forward(self, x: Tensor, tile: Tile, time: Tensor | None = None) -> Tensor:
        time = None if time is None else self.time_emb_proj(time)
        h = kernels.normalise(x, tile, self.norm1.statistics(x), self.norm1.bias, silu=True)
        h = self.conv1.without_bias(h, tile)
        offset = self.conv1.bias
        statistics = self.norm2.statistics(h, offset, None if self.scales else time)
        scaling = time if self.scales else None
        h = kernels.normalise(h, tile, statistics, self.norm2.bias, offset, scaling, silu=True)
        h = self.conv2.without_bias(h, tile)
        return kernels.add(h, self.conv2.bias, self.conv_shortcut(x))


class FusedGatedGelu(nn.Module):
    def __init__(self, gated: GatedGelu) -> None:
        super().__init__()
        self.proj = gated.proj

    def forward(self, x: Tensor) -> Tensor:
        return kernels.gated_gelu(self.proj(x))


class FusedBlock(nn.Module):
    norm1: nn.LayerNorm
    norm3: nn.LayerNorm
    attn1: nn.Module
    attn2: nn.Module
    ff: nn.ModuleDict

    def __init__(self, block: TransformerBlock) -> None:
        super().__init__()
        _take_children(self, block)

    def forward(self, x: Tensor, prompt: Tensor) -> Tensor:
        total = self.attn1(kernels.layer_norm(x, self.norm1))
        normalised = kernels.layer_norm(x, self.norm3, total, self.attn2(prompt))
        return total.add_(self.ff["net"](normalised))


FUSED: dict[type, type] = {
    FastGroupNorm: FusedGroupNorm,
    Conv: FusedConv,
    FoldedUpsample: FusedUpsample,
    Resnet: FusedResnet,
    GatedGelu: FusedGatedGelu,
    TransformerBlock: FusedBlock,
}


def fused(layer: nn.Module) -> nn.Module:
    return FUSED[type(layer)](layer) if type(layer) in FUSED else layer


def _wrapped(x: Tensor, tile: Tile) -> Tensor:
    return x if tile == "none" else kernels.normalise(x, tile)


def _take_children(heir: nn.Module, layer: nn.Module) -> None:
    for name, child in layer.named_children():
        heir.add_module(name, child)
