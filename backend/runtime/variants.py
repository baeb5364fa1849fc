"""Speed-ups, applied from outside as a network loads.

Beyond rounding, only those that are marked as lossy change its result.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TypeVar

import torch
from torch import Tensor, nn

from . import attention, replacements
from .graphs import Graphs
from .joint_layers import join
from .onednn_layers import Int8Conv, Int8Linear, PackedConv, PackedLinear
from .placement import Placement
from .replacements import Replace, attending, convolutions_as, linear_layers_as

Network = TypeVar("Network", bound=nn.Module)
Call = Callable[..., Tensor]  # Takes a method of a network, the network, and the arguments.
NARROW_HEADS = range(257)  # What a GPU's fastest kernels for attention take.
WIDE_HEADS = range(257, 2**20)


@dataclass(frozen=True)
class Variant:
    """It stands in for some layers, or for the call of the whole network."""

    name: str
    suits: Callable[[Placement], bool] = lambda place: True
    replace: Replace | None = None
    wrap: Callable[[Call, Placement], Call] | None = None
    dtype: torch.dtype | None = None  # In place of the device's usual precision.
    excludes: str = ""  # The name of another.
    takes_memory: bool = False
    is_lossy: bool = False
    needs_trial: bool = False  # It is used only where the tuner has kept it.


def _is_plain(place: Placement) -> bool:
    return place.is_plain


def _is_gpu(place: Placement) -> bool:
    return place.device.type != "cpu"


def _is_metal(place: Placement) -> bool:
    return place.device.type == "mps"


def _is_nvidia(place: Placement) -> bool:
    return place.device.type == "cuda" and not torch.version.hip


def _may_lack_fused_attention(place: Placement) -> bool:
    """Metal has it for few of our heads' widths, and ROCm for few Radeons."""
    return _is_gpu(place) and not _is_nvidia(place)


def _may_be_slow_in_fp16(place: Placement) -> bool:
    is_old = _is_nvidia(place) and torch.cuda.get_device_capability(place.device) < (8, 0)
    return is_old and place.dtype == torch.float16


def _has_triton(place: Placement) -> bool:
    return place.device.type == "cuda" and find_spec("triton") is not None


def _has_onednn(place: Placement) -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and not _is_gpu(place) and place.dtype != torch.float16


def _graphed(call: Call, place: Placement) -> Call:
    return Graphs(call, place.device)


def _on_own_card(call: Call, place: Placement) -> Call:
    """Triton starts a kernel on the current card, wherever its tensors are."""

    def on_own_card(*arguments: object) -> Tensor:
        with torch.cuda.device(place.device):
            return call(*arguments)

    return on_own_card


trial = partial(Variant, needs_trial=True)
lossy = partial(trial, suits=_has_onednn, is_lossy=True)
packed = partial(trial, suits=_has_onednn, takes_memory=True)

# In the order in which they are applied. A layer goes to the first that takes it.
LAYER_VARIANTS = (
    Variant("no dead weights", replace=replacements.without_dead_weights),
    Variant("winograd", _is_plain, replacements.by_winograd),
    Variant("folded upsampling", replace=replacements.folded),
    Variant("pointwise", lambda place: not _is_metal(place), replacements.pointwise),
    Variant("group norm", replace=replacements.fast_norm),
    Variant("sliced attention", _may_lack_fused_attention, attending(attention.in_slices)),
    Variant("joint products", _is_gpu, join),
)
TRIALS = (
    trial("fp32", _may_be_slow_in_fp16, dtype=torch.float32, takes_memory=True),
    trial("triton", _has_triton, replacements.fused, _on_own_card),
    lossy("int8 linear layers", replace=linear_layers_as(Int8Linear)),
    lossy("int8 convolutions", replace=convolutions_as(Int8Conv)),
    packed("packed linear layers", replace=linear_layers_as(PackedLinear)),
    packed("packed convolutions", replace=convolutions_as(PackedConv), excludes="winograd"),
    trial("wide heads by products", replace=attending(attention.by_products, WIDE_HEADS)),
    trial(
        "narrow heads by products",
        lambda place: not _is_nvidia(place),
        attending(attention.by_products, NARROW_HEADS),
    ),
    trial("padded heads", _is_metal, attending(attention.with_padded_heads, NARROW_HEADS)),
    trial("cudnn attention", _is_nvidia, attending(attention.by_cudnn, NARROW_HEADS)),
)
GRAPHS = Variant("graphs", _is_nvidia, wrap=_graphed, takes_memory=True)
STANDARD = (*LAYER_VARIANTS, GRAPHS)
VARIANTS = (*LAYER_VARIANTS, *TRIALS, GRAPHS)


@torch.no_grad()
def tune(network: Network, place: Placement, variants: Sequence[Variant] = STANDARD) -> Network:
    """Replace the network's layers, and put its weights in place for inference."""
    for variant in variants:
        if variant.replace and variant.suits(place):
            _replace_layers(network, variant.replace)
            variant.replace(network)  # The whole can only be changed in place.
    weights = network.state_dict()
    placed = {name: place.convert(network, name, weight) for name, weight in weights.items()}
    network.load_state_dict(placed, assign=True)
    return network.requires_grad_(False).eval()


def caller(place: Placement, variants: Sequence[Variant]) -> Call:
    call: Call = _plain_call
    for variant in variants:
        if variant.wrap and variant.suits(place):
            call = variant.wrap(call, place)
    return call


def _replace_layers(network: nn.Module, replace: Replace) -> None:
    """A layer's parts come before it. Each is let go as it is replaced, to spare memory."""
    for name in [name for name, _ in network.named_children()]:
        _replace_layers(network.get_submodule(name), replace)
        network.add_module(name, replace(network.get_submodule(name)))


def _plain_call(method: Call, *arguments: object) -> Tensor:
    return method(*arguments)
