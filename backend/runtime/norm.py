"""Group norm for inference, which can also hold its statistics fixed across the patches of a large
image.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..networks.layers import to_tokens

Statistics = dict[str, tuple[Tensor, Tensor]]  # By layer: each channel's mean and scale, as (B, C).
# Values per picture from which torch's own kernel is avoided. A GPU's leaves channels-last, and
# gives each group a single block of threads. A CPU's takes E[x²] - E[x]² in fp32, which fails on
# large, nearly flat
# maps.
LARGE = 2**22
LARGE_ON_CPU = 2**18
CACHED = 2**19


class TunedGroupNorm(nn.Module):
    def __init__(self, norm: nn.GroupNorm, name: str) -> None:
        super().__init__()
        self.groups = norm.num_groups
        self.eps = norm.eps
        self.weight = norm.weight
        self.bias = norm.bias
        self.name = name
        self.shared: Statistics | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.shared is None and x.numel() < len(x) * (LARGE_ON_CPU if x.is_cpu else LARGE):
            return F.group_norm(x, self.groups, self.weight, self.bias, self.eps)
        known = {} if self.shared is None else self.shared
        if self.name not in known:
            known[self.name] = self._means_and_scales(x)
        # Batch norm takes fp32 terms for any input, so a large mean costs half precision nothing.
        # Metal's may not.
        means, scales, bias = (
            each.to(x.device, x.dtype if x.is_mps else torch.float32)
            for each in (*known[self.name], self.bias)
        )
        pictures = [
            F.batch_norm(picture, mean, torch.ones_like(mean), scale, bias, eps=1e-12)
            for picture, mean, scale in zip(x.split(1), means, scales, strict=True)
        ]
        return torch.cat(pictures) if len(x) > 1 else pictures[0]

    def _means_and_scales(self, x: Tensor) -> tuple[Tensor, Tensor]:
        variances, means = (each.unflatten(1, (self.groups, -1)) for each in _channel_moments(x))
        between, mean = torch.var_mean(means, 2, correction=0, keepdim=True)
        scale = (
            self.weight.view(self.groups, -1)
            * (variances.mean(2, keepdim=True) + between + self.eps).rsqrt()
        )
        return mean.expand_as(scale).flatten(1).contiguous(), scale.flatten(1)


def _channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's variance and mean, as (B, C) in fp32."""
    if not x.is_cpu:
        # The variance itself may not fit in fp16, and `std_mean` would round the mean to it.
        return x.std((2, 3), correction=0).float().square(), x.mean((2, 3), dtype=torch.float32)
    # A CPU's own `std_mean` is not vectorised. Sums are, and around a rough mean they lose no
    # precision.
    pixels = to_tokens(x)
    rough = pixels[:, :: 1 + pixels.shape[1] // 251].float().mean(1)
    sums, squares = torch.zeros(2, *rough.shape)
    for piece in pixels.split(max(1, CACHED // rough.numel()), 1):
        offsets = piece - rough[:, None]
        sums += offsets.sum(1)
        squares += offsets.square_().sum(1)
    offset = sums / pixels.shape[1]
    return squares / pixels.shape[1] - offset.square(), rough + offset


class SharedNorms:
    """A network's method, normalised always as on the first picture that it was given.

    Normalised by itself, a patch that is all mortar would come out in another colour than its
    neighbours.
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
