"""How units lie on a 512 px torus.

Regular layouts repeat every 64 px and always begin at the same place. That is one cell of the
UNet's lowest level, so the network can tell from its own strides where a joint belongs. A small one
cannot otherwise agree on straight courses.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

SIDE = 512
PHASE = 12  # Joints run through the middle of a latent cell, and not along the tile's edge.
Y, X = torch.meshgrid(*[(torch.arange(SIDE) + 0.5 - PHASE) % SIDE] * 2, indexing="ij")


class Layout(NamedTuple):
    """For each pixel."""

    unit: Tensor
    inset: Tensor  # The distance to the nearest joint's middle.
    crosswise: Tensor | None = None  # Where the grain runs the other way.


def clouds(smoothness: float) -> Tensor:
    """Tileable noise of unit deviation, whose amplitude falls with that power of the frequency."""
    down = torch.fft.fftfreq(SIDE, 1 / SIDE)[:, None]
    across = torch.fft.rfftfreq(SIDE, 1 / SIDE)
    spectrum = torch.randn(SIDE, len(across), dtype=torch.complex64) * (
        down**2 + across**2 + 16
    ) ** (-smoothness / 2)
    noise = torch.fft.irfft2(spectrum)
    return (noise - noise.mean()) / noise.std()


def _inset(position: Tensor, length: float) -> Tensor:
    return length / 2 - (position % length - length / 2).abs()


def courses(length: int, height: int, stagger: float | None) -> Layout:
    """Each course is shifted by `stagger` of a unit, or at random."""
    row = (Y // height).long()
    x = (
        X + (torch.rand(SIDE // height)[row] * SIDE if stagger is None else row * stagger * length)
    ) % SIDE
    return Layout(
        row * 32 + (x // length).long(), torch.minimum(_inset(x, length), _inset(Y, height))
    )


def shingles() -> Layout:
    """Each rises towards its lower edge."""
    unit, inset, _ = courses(64, 32, 0.5)
    return Layout(unit, torch.minimum(inset * (1 + (inset - 1).clamp(min=0)), Y % 32))


def basket() -> Layout:
    column = (X // 32).long()
    row = (Y // 32).long()
    crosswise = (column + row) % 2 == 1
    along = torch.where(crosswise, Y, X)
    across = torch.where(crosswise, X, Y)
    unit = (row * 16 + column) * 2 + (across % 32 // 16).long()
    return Layout(unit, torch.minimum(_inset(along, 32), _inset(across, 16)), crosswise)


def cells(count: int, jitter: float) -> Layout:
    """The Voronoi cells of a staggered grid."""
    pitch = SIDE / count
    moved = (torch.rand(2, count * count) - 0.5) * jitter
    nearest = torch.full_like(X, math.inf)
    second = torch.full_like(X, math.inf)
    unit = X.long()
    for row in ((Y // pitch).long() + step for step in (-1, 0, 1)):
        stagger = row % 2 / 2
        for column in ((X / pitch - stagger).floor().long() + step for step in (-1, 0, 1)):
            index = row % count * count + column % count
            x = column + 0.5 + stagger + moved[0][index]
            y = row + 0.5 + moved[1][index]
            distance = torch.hypot(x * pitch - X, y * pitch - Y)
            unit = torch.where(distance < nearest, index, unit)
            nearest, second = (
                torch.minimum(nearest, distance),
                torch.minimum(second, torch.maximum(nearest, distance)),
            )
    return Layout(unit, (second - nearest) / 2)


def waves(position: Tensor, period: int, meander: float) -> Layout:
    return Layout(torch.zeros_like(X).long(), _inset(position + meander * clouds(3), period))


LAYOUTS: dict[str, Callable[[], Layout]] = {
    "bond": partial(courses, 64, 32, 0.5),
    "squares": partial(courses, 64, 64, 0),
    "mosaic": partial(courses, 32, 32, 0),
    "blocks": partial(courses, 128, 64, None),
    "planks": partial(courses, 512, 64, None),
    "shingles": shingles,
    "basket": basket,
    "hexagons": partial(cells, 16, 0),
    "cobbles": partial(cells, 8, 0.7),
    "pebbles": partial(cells, 14, 0.7),
    "grain": partial(cells, 48, 0.8),
    "ripples": partial(waves, Y, 32, 7),
    "ribs": partial(waves, X, 32, 0),
}
