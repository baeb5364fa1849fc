"""Batch norms for training alone, which are folded into their layers afterwards.

Without them most rectifiers of the photo network die in its first few hundred steps.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)
EPSILON = 1e-5


class Normalised(nn.Module):
    """It keeps no running statistics, so a checkpoint needs only its weights."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, gain: float = 1) -> None:
        super().__init__()
        self.layer = layer
        self.gain = nn.Parameter(torch.full((len(layer.weight),), float(gain)))
        self.shift = nn.Parameter(torch.zeros(len(layer.weight)))

    def forward(self, x: Tensor) -> Tensor:
        return F.batch_norm(self.layer(x), None, None, self.gain, self.shift, True, eps=EPSILON)


@torch.no_grad()
def folded(network: Network, batches: Iterable[Tensor]) -> Network:
    """A copy with plain layers, which treats any input as the norms do those batches on average."""
    network = deepcopy(network)
    norms = {name: each for name, each in network.named_modules() if isinstance(each, Normalised)}
    seen: dict[nn.Module, list[Tensor]] = {norm.layer: [] for norm in norms.values()}

    def measure(layer: nn.Module, inputs: object, output: Tensor) -> None:
        channels = output.movedim(1, 0).flatten(1)
        seen[layer].append(torch.stack(torch.var_mean(channels, 1, correction=0)))

    hooks = [layer.register_forward_hook(measure) for layer in seen]
    for batch in batches:
        network(batch)
    for hook, (name, norm) in zip(hooks, norms.items(), strict=True):
        hook.remove()
        layer = norm.layer
        variance, mean = torch.stack(seen[layer]).mean(0)
        gain = norm.gain * (variance + EPSILON).rsqrt()
        layer.weight.movedim(0, -1).mul_(gain)
        layer.get_parameter("bias").sub_(mean).mul_(gain).add_(norm.shift)
        network.set_submodule(name, layer)
    return network
