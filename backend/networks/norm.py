"""Group norm for inference, which can also hold its statistics fixed across the patches of a large image."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Statistics = dict[str, tuple[Tensor, Tensor]]  # By layer: each group's variance and mean.


class TunedGroupNorm(nn.Module):
    def __init__(self, norm: nn.GroupNorm, name: str) -> None:
        super().__init__()
        self.groups, self.eps, self.weight, self.bias = norm.num_groups, norm.eps, norm.weight, norm.bias
        self.name = name
        self.shared: Statistics | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.shared is not None:
            return self._fixed(x, self.shared)
        return F.group_norm(self._centred(x) if x.is_cpu else x, self.groups, self.weight, self.bias, self.eps)

    def _fixed(self, x: Tensor, shared: Statistics) -> Tensor:
        if self.name not in shared:
            shared[self.name] = torch.var_mean(x.reshape(self.groups, -1).float(), 1, correction=0)
        variance, mean = (value.repeat_interleave(x.shape[1] // self.groups) for value in shared[self.name])
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul((self.bias - mean * scale).to(x)[:, None, None], x, scale.to(x)[:, None, None])

    def _centred(self, x: Tensor) -> Tensor:
        """With channels last, torch's CPU kernel takes E[x²] - E[x]² in fp32, which fails on large, nearly flat maps.

        Subtracting a rough mean first changes nothing but the rounding.
        """
        step = 1 + min(x.shape[2:]) // 24
        sample = x[..., ::step, ::step].reshape(len(x), self.groups, -1)
        mean = sample.mean(2, keepdim=True)
        if (mean.abs() > 2 * (sample - mean).abs().mean(2, keepdim=True)).any():
            return x - mean.repeat_interleave(x.shape[1] // self.groups, 1)[..., None]
        return x


class SharedNorms:
    """A network's method, normalised always as on the first picture that it was given.

    Normalised by itself, a patch that is all mortar would come out in another colour than its neighbours.
    """

    def __init__(self, method: Callable[..., Tensor]) -> None:
        self.method = method
        self.statistics: Statistics = {}

    def measure(self, network: nn.Module, *arguments: Any) -> Tensor:
        self.statistics.clear()
        return self(network, *arguments)

    def __call__(self, network: nn.Module, *arguments: Any) -> Tensor:
        norms = [module for module in network.modules() if isinstance(module, TunedGroupNorm)]
        try:
            for norm in norms:
                norm.shared = self.statistics
            return self.method(network, *arguments)
        finally:
            for norm in norms:
                norm.shared = None
