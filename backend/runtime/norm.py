"""Group norm for inference, which can share its statistics among the patches of a large image.

Normalised by itself, a patch that is all mortar would come out in another colour than its
neighbours.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..networks.layers import to_tokens

# Values per picture from which torch's own kernel is avoided. A GPU's leaves channels-last, and
# gives each group a single block of threads. A CPU's takes E[x²] - E[x]² in fp32, which fails on
# large, nearly flat maps.
LARGE = 2**22
LARGE_ON_CPU = 2**18
CACHED = 2**19
TINY = 1e-12
Method = Callable[..., Tensor]


class FastGroupNorm(nn.Module):
    """Statistics are (B, 2, C): each channel's mean, and its scale."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.num_groups = norm.num_groups
        self.eps = norm.eps
        self.weight = norm.weight
        self.bias = norm.bias
        self.shared: Tensor | None = None
        self.is_measuring = False

    def forward(self, x: Tensor) -> Tensor:
        is_small = x.numel() < len(x) * (LARGE_ON_CPU if x.is_cpu else LARGE)
        if is_small and self.shared is None:
            return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
        # Metal may compute in the input's precision, where a variance overflows unnoticed.
        wide = x.float() if x.is_mps else x
        statistics = self._unless_shared(lambda: self._statistics(wide))
        return self._normalised(wide, statistics.expand(len(x), -1, -1)).to(x.dtype)

    def _unless_shared(self, measure: Callable[[], Tensor]) -> Tensor:
        if self.shared is None:
            return measure()
        if self.is_measuring:
            self.shared.copy_(measure())
        return self.shared

    def _normalised(self, x: Tensor, statistics: Tensor) -> Tensor:
        # Batch norm takes fp32 terms for any input, so a large mean costs half precision nothing.
        bias = self.bias.float()
        pictures = [
            F.batch_norm(picture, mean, torch.ones_like(mean), scale, bias, eps=TINY)
            for picture, (mean, scale) in zip(x.split(1), statistics, strict=True)
        ]
        return torch.cat(pictures) if len(x) > 1 else pictures[0]

    def _statistics(self, x: Tensor) -> Tensor:
        by_group = self.num_groups, -1
        variances, means = (each.unflatten(1, by_group) for each in _channel_moments(x))
        between, mean = torch.var_mean(means, 2, correction=0, keepdim=True)
        variance = variances.mean(2, keepdim=True) + between
        scale = self.weight.view(self.num_groups, -1) * (variance + self.eps).rsqrt()
        return torch.stack([mean.expand_as(scale), scale], 1).flatten(2)


def _channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's variance and mean, as (B, C) in fp32."""
    if x.is_cuda:  # One pass, by a kernel that is made for channels last.
        moments = [torch.batch_norm_stats(picture, TINY) for picture in x.split(1)]
        means, inverse_deviations = (torch.stack(each) for each in zip(*moments, strict=True))
        return inverse_deviations**-2, means
    if not x.is_cpu:
        # The variance itself may not fit in fp16, and `std_mean` would round the mean to it.
        variance = x.std((2, 3), correction=0).float().square()
        return variance, x.mean((2, 3), dtype=torch.float32)
    # A CPU's own `std_mean` is not vectorised. Sums are, and around a rough mean they are exact.
    pixels = to_tokens(x)
    rough = pixels[:, :: 1 + pixels.shape[1] // 251].float().mean(1)
    sums, squares = torch.zeros(2, *rough.shape)
    for piece in pixels.split(max(1, CACHED // rough.numel()), 1):
        offsets = piece - rough[:, None]
        sums += offsets.sum(1)
        squares += offsets.square_().sum(1)
    offset = sums / pixels.shape[1]
    return squares / pixels.shape[1] - offset.square(), rough + offset


def measure_norms(network: nn.Module, picture: Tensor, method: Method) -> Tensor:
    """The statistics that one picture gives all of the network's norms, side by side."""
    channels = sum(len(norm.weight) for norm in _norms(network))
    statistics = torch.zeros(1, 2, channels, device=picture.device)
    with _sharing(network, statistics, is_measuring=True):
        method(network, picture, "none")
    return statistics


def with_norms(network: nn.Module, patch: Tensor, method: Method, statistics: Tensor) -> Tensor:
    """The statistics are an input like any other, so one CUDA graph serves every material."""
    with _sharing(network, statistics, is_measuring=False):
        return method(network, patch, "none")


@contextmanager
def _sharing(network: nn.Module, statistics: Tensor, is_measuring: bool) -> Iterator[None]:
    norms = _norms(network)
    shares = statistics.split([len(norm.weight) for norm in norms], 2)
    for norm, share in zip(norms, shares, strict=True):
        norm.shared = share
        norm.is_measuring = is_measuring
    try:
        yield
    finally:
        for norm in norms:
            norm.shared = None


def _norms(network: nn.Module) -> list[FastGroupNorm]:
    return [module for module in network.modules() if isinstance(module, FastGroupNorm)]
