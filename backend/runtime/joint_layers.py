"""Linear layers that read the same input, as one product. A GPU pays for each that it starts."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..networks.layers import Attention, Resnet
from ..networks.unet import PromptAttention, TransformerBlock, UNet


class Leader(nn.Module):
    """The first of the layers to run. It computes the results of all."""

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__()
        self.widths = [len(layer.weight) for layer in layers]
        self.weight = nn.Parameter(torch.cat([layer.weight for layer in layers]))
        self.bias = None
        if layers[0].bias is not None:
            self.bias = nn.Parameter(torch.cat([layer.bias for layer in layers]))
        self.results: dict[int, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        self.results.update(enumerate(F.linear(x, self.weight, self.bias).split(self.widths, -1)))
        return self.results.pop(0)


class Follower(nn.Module):
    def __init__(self, leader: Leader, index: int) -> None:
        super().__init__()
        self.results = leader.results
        self.index = index

    def forward(self, x: Tensor) -> Tensor:
        return self.results.pop(self.index)


def join(layer: nn.Module) -> nn.Module:
    if isinstance(layer, Attention):
        names = "to_q", "to_k", "to_v"
        projections = _joined([getattr(layer, name) for name in names])
        for name, projection in zip(names, projections, strict=True):
            layer.add_module(name, projection)
    if isinstance(layer, UNet):
        _join_time_terms(layer)
        _join_prompt_terms(layer)
    return layer


def _join_time_terms(unet: UNet) -> None:
    resnets = [each for each in unet.modules() if isinstance(each, Resnet)]
    terms = _joined([resnet.time_emb_proj for resnet in resnets])
    for resnet, term in zip(resnets, terms, strict=True):
        resnet.add_module("time_emb_proj", term)


def _join_prompt_terms(unet: UNet) -> None:
    blocks = [each for each in unet.modules() if isinstance(each, TransformerBlock)]
    if not blocks:
        return
    terms = _joined([_as_one_layer(block.attn2) for block in blocks])
    for block, term in zip(blocks, terms, strict=True):
        block.add_module("attn2", nn.Sequential(term, nn.Unflatten(1, (1, -1))))


def _joined(layers: Sequence[Any]) -> list[nn.Module]:
    leader = Leader(layers)
    return [leader, *(Follower(leader, index) for index in range(1, len(layers)))]


def _as_one_layer(attention: PromptAttention) -> SimpleNamespace:
    (out,) = attention.to_out
    assert isinstance(out, nn.Linear)
    weight = out.weight.float() @ attention.to_v.weight.float()
    return SimpleNamespace(weight=weight.to(out.weight.dtype), bias=out.bias)
