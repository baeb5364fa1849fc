"""Speed-ups, applied from outside as a network loads. Beyond rounding, none changes its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TypeVar

import torch
from torch import Tensor, nn

from ..networks.layers import Attention, Conv, Kernel, Upsample
from ..networks.unet import TransformerBlock
from . import attention
from .fast_layers import FoldedUpsample, Pointwise, ProductConv
from .graphs import Graphs
from .joint_layers import join
from .norm import FastGroupNorm
from .placement import Placement

Network = TypeVar("Network", bound=nn.Module)
Call = Callable[..., Tensor]  # Takes a method of a network, the network, and the arguments.
WIDE = 64  # With fewer channels, Winograd's transforms cost more than they save.
FUSED_WIDTH = 256  # The widest head that a GPU's fast attention takes.


@dataclass(frozen=True)
class Variant:
    """It stands in for some layers, or for the call of the whole network."""

    name: str
    suits: Callable[[Placement], bool] = lambda place: True
    replace: Callable[[nn.Module], nn.Module] = lambda layer: layer
    wrap: Callable[[Call, Placement], Call] = lambda call, place: call
    takes_memory: bool = False
    needs_trial: bool = False  # It is used only where the tuner has kept it.


def _without_dead_weights(layer: nn.Module) -> nn.Module:
    if isinstance(layer, TransformerBlock):
        del layer.norm2, layer.attn2.to_q, layer.attn2.to_k
    return layer


def _by_products(layer: nn.Module) -> nn.Module:
    if isinstance(layer, Conv) and min(layer.in_channels, layer.out_channels) >= WIDE:
        return ProductConv(layer)
    return layer


def _folded(layer: nn.Module) -> nn.Module:
    if isinstance(layer, Upsample) and isinstance(layer.conv, Conv):
        return FoldedUpsample(layer)
    return layer


def _pointwise(layer: nn.Module) -> nn.Module:
    if isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1):
        return Pointwise(layer)
    return layer


def _fast_norm(layer: nn.Module) -> nn.Module:
    return FastGroupNorm(layer) if isinstance(layer, nn.GroupNorm) else layer


def _attending(kernel: Kernel, widths: range) -> Callable[[nn.Module], nn.Module]:
    def replace(layer: nn.Module) -> nn.Module:
        if isinstance(layer, Attention) and layer.head_width in widths:
            layer.kernel = kernel
        return layer

    return replace


def _fused(layer: nn.Module) -> nn.Module:
    from .fused_layers import fused  # Triton takes a while to import, and may be missing.

    return fused(layer)


def _on_own_card(call: Call, place: Placement) -> Call:
    """Triton starts a kernel on the current card, wherever its tensors are."""
    return partial(_on_card, call, place)


def _on_card(call: Call, place: Placement, *arguments: object) -> Tensor:
    with torch.cuda.device(place.device):
        return call(*arguments)


def _is_gpu(place: Placement) -> bool:
    return place.device.type != "cpu"


def _has_triton(place: Placement) -> bool:
    return place.device.type == "cuda" and find_spec("triton") is not None


def _is_nvidia(place: Placement) -> bool:
    return place.device.type == "cuda" and not torch.version.hip


def _graphed(call: Call, place: Placement) -> Call:
    return Graphs(call, place.device)


# In the order in which they are applied. A layer goes to the first that takes it.
LAYER_VARIANTS = (
    Variant("no dead weights", replace=_without_dead_weights),
    Variant("winograd", lambda place: place.is_plain, _by_products),
    Variant("folded upsampling", replace=_folded),
    Variant("pointwise", lambda place: place.device.type != "mps", _pointwise),
    Variant("group norm", replace=_fast_norm),
    Variant("joint products", _is_gpu, join),
)
GRAPHS = Variant("graphs", _is_nvidia, wrap=_graphed, takes_memory=True)
NARROW_HEADS = range(FUSED_WIDTH + 1)
WIDE_HEADS = range(FUSED_WIDTH + 1, 2**20)
TRIALS = (
    Variant("triton", _has_triton, _fused, _on_own_card, needs_trial=True),
    Variant(
        "wide heads by products",
        replace=_attending(attention.by_products, WIDE_HEADS),
        needs_trial=True,
    ),
    Variant(
        "cudnn attention",
        _is_nvidia,
        _attending(attention.by_cudnn, NARROW_HEADS),
        needs_trial=True,
    ),
)
VARIANTS = (*LAYER_VARIANTS, *TRIALS, GRAPHS)
STANDARD = (*LAYER_VARIANTS, GRAPHS)


@torch.no_grad()
def tune(network: Network, place: Placement, variants: Sequence[Variant] = STANDARD) -> Network:
    """Replace the network's layers, and put its weights in place for inference."""
    for variant in (each for each in variants if each.suits(place)):
        for module in reversed(list(network.modules())):  # A layer's parts come before it.
            for name, layer in list(module.named_children()):
                setattr(module, name, variant.replace(layer))
        variant.replace(network)
    weights = network.state_dict()
    placed = {name: place.convert(network, name, weight) for name, weight in weights.items()}
    network.load_state_dict(placed, assign=True)
    return network.requires_grad_(False).eval()


def caller(place: Placement, variants: Sequence[Variant]) -> Call:
    call: Call = _plain_call
    for variant in (each for each in variants if each.suits(place)):
        call = variant.wrap(call, place)
    return call


def _plain_call(method: Call, *arguments: object) -> Tensor:
    return method(*arguments)
