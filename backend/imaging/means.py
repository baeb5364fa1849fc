"""Giving one material the mean colour, roughness and metal of another."""

import math

import torch
from torch import Tensor

from .lazy import LazyImage
from .maps import STACK

SAMPLES = 2**18  # Enough for a mean to within a fifth of a level.
KEPT = ("basecolor", "roughness", "metallic")


def mean_values(maps: LazyImage) -> Tensor:
    return sample(maps).mean(1)


def with_means(maps: LazyImage, means: Tensor) -> LazyImage:
    """Stacked maps, with each channel of `KEPT` shifted until, clipped, it has its mean."""
    values = sample(maps)
    shifts = torch.zeros(len(values))
    for kind in KEPT:
        part = STACK[kind]
        shifts[part] = _shifts(values[part], means[part])
    return maps.map(lambda block: (block + shifts.view(1, -1, 1, 1).to(block)).clamp_(0, 1))


def _shifts(values: Tensor, means: Tensor) -> Tensor:
    """By bisection, since clipping takes back part of a shift."""
    shifts = torch.zeros_like(means)
    for step in range(1, 18):
        reached = (values + shifts[:, None]).clamp_(0, 1).mean(1)
        shifts += torch.where(reached < means, 0.5**step, -(0.5**step))
    # A map that is all 0 or all 1, as metal often is, must be just that.
    return torch.where(means <= 0, -1, torch.where(means >= 1, 1, shifts))


def sample(maps: LazyImage) -> Tensor:
    """(C, N) pixels. They are drawn at random, since a regular grid might follow a pattern."""
    share = SAMPLES / math.prod(maps.size)
    generator = torch.Generator().manual_seed(0)
    pieces = []
    for _, _, block in maps.blocks():
        pixels = block[0].flatten(1).cpu()
        if share < 1:
            count = pixels.shape[1]
            pixels = pixels[:, torch.randint(count, [round(count * share)], generator=generator)]
        pieces.append(pixels)
    return torch.cat(pieces, 1).cpu()
