"""A discriminator that knows which surface it should see, and a safe way to follow its advice."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.2


class UnitConv(nn.Conv2d):
    """Each filter has a fixed length, so the discriminator cannot win by growing steep."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, side, stride, (side - 1) // 2)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight * (2 / self.weight.square().sum((1, 2, 3), keepdim=True)).sqrt()
        return F.conv2d(x, weight, self.bias, self.stride, self.padding)


class Critic(nn.Module):
    """Scores patches at several scales, each half the last (Miyato and Koyama 2018).

    `hints` gives, by level, the width of pretrained features that join in there, which makes it
    useful far sooner (Sauer et al. 2021).
    """

    def __init__(
        self, inputs: int, widths: Sequence[int], kinds: int, hints: dict[int, int]
    ) -> None:
        super().__init__()
        self.halving = nn.ModuleList()
        self.mixing = nn.ModuleList()
        self.heads = nn.ModuleList()
        for before, width in zip([inputs, *widths], widths, strict=False):
            self.halving.append(UnitConv(before, width, 4, stride=2))
            self.mixing.append(UnitConv(width, width))
            self.heads.append(Head(width, kinds))
        self.hints = nn.ModuleDict()
        for level, width in hints.items():
            self.hints[str(level)] = UnitConv(width, widths[level], 1)

    def forward(self, x: Tensor, hints: Sequence[Tensor], kind: Tensor) -> list[Tensor]:
        given = dict(zip(self.hints, hints, strict=True))
        scores = []
        for level, head in enumerate(self.heads):
            x = self.halving[level](x)
            if (name := str(level)) in given:
                x = (x + self.hints[name](given[name])) * 0.5**0.5
            x = F.leaky_relu(self.mixing[level](F.leaky_relu(x, SLOPE)), SLOPE)
            scores.append(head(x, kind))
        return scores


class Head(nn.Module):
    def __init__(self, width: int, kinds: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.randn(width + 1) / width)
        self.own = nn.Parameter(torch.zeros(kinds, width + 1))

    def forward(self, features: Tensor, kind: Tensor) -> Tensor:
        weights = (self.shared + self.own[kind])[..., None, None]
        return (features * weights[:, 1:]).sum(1) + weights[:, 0]


def advice(scores: Sequence[Tensor], made: Tensor) -> Tensor:
    """The gradient that would lower the critic's opinion of `made`, as a loss's does."""
    total = torch.stack([each.mean() for each in scores]).sum()
    return -torch.autograd.grad(total, made, retain_graph=True)[0]


def follow(made: Tensor, advised: Tensor, share: Tensor) -> None:
    """Adds `advised` to the gradient that reaches `made`, at that share of its length.

    So no sample is ever pulled harder by the critic than the steadier losses can hold.
    """

    def lengths(gradient: Tensor) -> Tensor:
        return torch.linalg.vector_norm(gradient, dim=(1, 2, 3), keepdim=True)

    direction = share * advised / (lengths(advised) + 1e-20)
    made.register_hook(lambda gradient: gradient + lengths(gradient) * direction)
