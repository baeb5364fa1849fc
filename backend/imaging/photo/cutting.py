"""Passing from one picture to another along the path where it shows least."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...core.request import Tile
from .points import along, blurred, centres, of_pixels

MAX_SWERVE = 2  # Pixels sideways, for each one along.
KEEP_CLEAR = 0.15  # Of the band, at each side.
FEATHER = 1.5  # Pixels over which detail passes from one to the other.
TONE = 0.1  # Of the band. A difference broader than this is faded out instead of cut.


def cheapest_path(costs: np.ndarray, moves: np.ndarray, closed: bool) -> np.ndarray:
    """A state for each row of (rows, states) `costs`, where `moves[to, from]` is paid as well."""
    if closed:
        # The best way through the place where the ends meet fixes a state for both.
        half = len(costs) // 2
        state = cheapest_path(np.roll(costs, half, 0), moves, False)[half]
        costs = costs.copy()
        costs[0] = np.where(np.arange(len(moves)) == state, 0, np.inf)
        costs[-1] += moves[state]
    total = costs[0]
    origins = []
    states = np.arange(len(moves))
    for row in costs[1:]:
        options = total + moves
        origins.append(options.argmin(1))
        total = options[states, origins[-1]] + row
    path = [total.argmin()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return np.array(path[::-1])


@dataclass(frozen=True)
class Cut:
    """Down a band, with one picture on its left and another on its right."""

    path: Tensor  # For each row, as a share of the band's width.
    tone: Tensor  # (C, H, W): the broad part of left less right.
    closed: bool

    @classmethod
    def between(cls, left: Tensor, right: Tensor, closed: bool) -> "Cut":
        """`closed` if the band's last row adjoins its first."""
        width = left.shape[2]
        tile: Tile = "y" if closed else "none"
        tone = blurred(left - right, TONE * width, tile)
        mismatch = blurred((left - right - tone / 2).square().mean(0), 1.5, tile)
        costs = (mismatch.clamp(min=0) / (mismatch.mean() + 1e-9)).sqrt()
        shares = centres(range(width), width)
        costs += 0.05 * (shares - 0.5).abs()  # Between equals, the middle.
        costs[:, (shares < KEEP_CLEAR) | (shares > 1 - KEEP_CLEAR)] = torch.inf
        swerves = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
        moves = np.where(swerves > MAX_SWERVE, np.inf, 0.15 * swerves).astype(np.float32)
        return cls(shares[cheapest_path(costs.numpy(), moves, closed)], tone, closed)

    def joined(self, left: Tensor, right: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Of (C, N) values at those shares of the band."""
        path = along(self.path, y, self.closed)
        beyond = x - path
        sharp = (beyond * self.tone.shape[2] / FEATHER + 0.5).clamp(0, 1)
        room = torch.where(beyond < 0, path, 1 - path).clamp(max=3 * TONE)
        soft = (beyond / room / 2 + 0.5).clamp(0, 1)
        tone = of_pixels(self.tone, mode="bilinear")(x, y)
        return left.lerp(right, sharp) + (sharp - soft) * tone
