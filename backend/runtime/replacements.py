"""Each takes a layer, and returns what stands in for it, or else the layer itself."""

from collections.abc import Callable

from torch import Tensor, nn

from ..networks.layers import Attention, Conv, Kernel, Upsample
from ..networks.unet import TransformerBlock
from .fast_layers import FoldedUpsample, Pointwise, ProductConv
from .norm import FastGroupNorm
from .onednn_layers import OverPixels

Replace = Callable[[nn.Module], nn.Module]
WIDE = 64  # With fewer channels, preparing a product costs more than it saves.


def without_dead_weights(layer: nn.Module) -> nn.Module:
    if isinstance(layer, TransformerBlock):
        del layer.norm2, layer.attn2.to_q, layer.attn2.to_k
    return layer


def by_winograd(layer: nn.Module) -> nn.Module:
    return ProductConv(layer) if isinstance(layer, Conv) and _is_wide(layer.weight) else layer


def folded(layer: nn.Module) -> nn.Module:
    if isinstance(layer, Upsample) and isinstance(layer.conv, Conv):
        return FoldedUpsample(layer)
    return layer


def pointwise(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (1, 1):
        return Pointwise(layer)
    return layer


def fast_norm(layer: nn.Module) -> nn.Module:
    return FastGroupNorm(layer) if isinstance(layer, nn.GroupNorm) else layer


def fused(layer: nn.Module) -> nn.Module:
    from . import fused_layers  # Triton takes a while to import, and may be missing.

    return fused_layers.fused(layer)


def attending(kernel: Kernel, head_widths: range = range(2**20)) -> Replace:
    def replace(layer: nn.Module) -> nn.Module:
        if isinstance(layer, Attention) and layer.head_width in head_widths:
            layer.kernel = kernel
        return layer

    return replace


def convolutions_as(kind: Callable[[Tensor, Tensor, int], nn.Module]) -> Replace:
    def replace(layer: nn.Module) -> nn.Module:
        if isinstance(layer, Conv | ProductConv) and _is_wide(layer.weight):
            assert layer.bias is not None
            return kind(layer.weight, layer.bias, layer.stride[0])
        return layer

    return replace


def linear_layers_as(kind: Callable[[Tensor, Tensor | None], nn.Module]) -> Replace:
    """Those that work on every pixel. The time's and the prompt's are too little work to matter."""

    def replace_within(part: nn.Module) -> None:
        for module in list(part.modules()):
            for name, layer in list(module.named_children()):
                if isinstance(layer, nn.Linear) and _is_wide(layer.weight):
                    module.add_module(name, kind(layer.weight, layer.bias))

    def replace(layer: nn.Module) -> nn.Module:
        if isinstance(layer, Pointwise) and _is_wide(layer.weight):
            return OverPixels(kind(layer.weight.flatten(1), layer.bias))
        if isinstance(layer, Attention):
            replace_within(layer)
        if isinstance(layer, TransformerBlock):
            replace_within(layer.ff)
        return layer

    return replace


def _is_wide(weight: Tensor) -> bool:
    return min(weight.shape[:2]) >= WIDE
