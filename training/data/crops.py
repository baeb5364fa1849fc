"""Random squares of texture sets, drawn on the device with no wait for the host."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from stablematerials.core.errors import BadInput
from stablematerials.imaging.maps import BASECOLOR, NORMAL_XY
from torch import Tensor

from .augment import from_bytes, to_bytes


class Batch(NamedTuple):
    channels: Tensor  # (B, 8, side, side), in [-1, 1].
    number: Tensor  # (B,): of which set.
    reduction: Tensor  # (B,): how many of the set's pixels one of these spans.


class Crops:
    """Holds each set at each reduction, so that a crop is a plain copy and as sharp as its source.

    Crops lie inside their set, which need not tile. Every set is drawn equally often, and so is
    each of its reductions that holds a crop.
    """

    def __init__(
        self, sets: Iterable[Tensor], side: int, reductions: Sequence[float], device: torch.device
    ) -> None:
        """`sets` are (8, H, W) bytes."""
        stored = list(sets)
        rows = []
        end = 0
        for number, whole in enumerate(stored):
            fitting = [each for each in reductions if min(whole.shape[1:]) / each >= side]
            for reduction in fitting:
                height, width = (round(length / reduction) for length in whole.shape[1:])
                rows.append((end, height, width, number, reduction, 1 / len(fitting)))
                end += height * width
        if not rows:
            problem = f"No set is large enough for crops of {side} px."
            raise BadInput(problem, "Use larger sets, or --set a smaller side.")
        self.side = side
        # Filled in place: joining the pictures would hold gigabytes twice.
        self.pixels = torch.empty(end, len(stored[0]), dtype=torch.uint8, device=device)
        for start, height, width, number, *_ in rows:
            picture = _reduced(stored[number].to(device), (height, width))
            self.pixels[start : start + height * width] = picture.flatten(1).T
        columns = [torch.tensor(column, device=device) for column in zip(*rows, strict=True)]
        self.starts, self.heights, self.widths, self.numbers, self.reductions, shares = columns
        self.thresholds = (shares.cumsum(0) / shares.sum())[:-1]

    def draw(self, count: int, side: int = 0) -> Batch:
        """Each is mirrored and turned at random, and its normals with it.

        `side` may ask for smaller ones than usual.
        """
        side = side or self.side
        device = self.pixels.device
        which, down, across, *coins = torch.rand(6, count, 1, 1, device=device)
        flips_rows, flips_columns, transposes = (coin < 0.5 for coin in coins)
        picture = torch.bucketize(which, self.thresholds)
        width = self.widths[picture]
        top = (down * (self.heights[picture] - side + 1)).long()
        left = (across * (width - side + 1)).long()

        steps = torch.arange(side, device=device)
        rows = torch.where(transposes, steps, steps[:, None])
        columns = torch.where(transposes, steps[:, None], steps)
        rows = top + torch.where(flips_rows, side - 1 - rows, rows)
        columns = left + torch.where(flips_columns, side - 1 - columns, columns)
        channels = from_bytes(self.pixels[self.starts[picture] + rows * width + columns])

        x, y = channels[..., NORMAL_XY].unbind(3)
        x = torch.where(flips_columns, -x, x)
        y = torch.where(flips_rows, -y, y)
        # Y points up, and rows run down.
        lean = torch.where(transposes, -y, x), torch.where(transposes, -x, y)
        channels[..., NORMAL_XY] = torch.stack(lean, 3)
        picture = picture.flatten()
        return Batch(channels.permute(0, 3, 1, 2), self.numbers[picture], self.reductions[picture])


def _reduced(stored: Tensor, size: tuple[int, int]) -> Tensor:
    if stored.shape[1:] == size:
        return stored
    channels = F.interpolate(from_bytes(stored)[None], size, mode="bicubic", antialias=True)
    return to_bytes(channels[0])


def uniform(like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """A random (B, 1, 1, 1) value for each sample."""
    return low + (high - low) * torch.rand(len(like), 1, 1, 1, device=like.device)


def sometimes(share: float, changed: Tensor, plain: Tensor) -> Tensor:
    """That share of the samples are `changed`."""
    return torch.where(uniform(plain) < share, changed, plain)


def with_varied_colour(channels: Tensor) -> Tensor:
    """Another contrast, brightness and tint, and now and then another hue."""
    colour = channels[:, BASECOLOR]
    colour = sometimes(0.1, colour.roll(1, 1), colour)
    colour = sometimes(0.1, colour.flip(1), colour)
    mean = colour.mean((2, 3), keepdim=True)
    new_mean = (mean + 1) * uniform(mean, 0.7, 1.3) - 1 + 0.05 * torch.randn_like(mean)
    colour = (colour - mean) * uniform(mean, 0.6, 1.4) + new_mean.clamp(-0.9, 0.85)
    return torch.cat([colour.clamp(-1, 1), channels[:, BASECOLOR.stop :]], 1)
