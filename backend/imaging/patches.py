"""Running a network over a torus in overlapping patches.

A patch's margin comes from its neighbours, never itself.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.request import Size, Tile
from .lazy import LazyImage
from .tiling import runs, wraps

# In latent cells. Of the overlap, the rim of each patch is discarded, and the rest is cross-faded.
OVERLAP = 8
RIM = 2
SIDE_STEP = 8  # The UNet halves a patch three times.


@dataclass(frozen=True)
class Axis:
    length: int
    wrapped: bool
    side: int
    starts: list[int]

    @classmethod
    def cover(cls, length: int, wrapped: bool, core: int, shift: int) -> "Axis":
        count = math.ceil(length / core)
        side = math.ceil((length / count + OVERLAP) / SIDE_STEP) * SIDE_STEP
        first = (shift if wrapped else 0) - (side - math.ceil(length / count)) // 2
        return cls(
            length, wrapped, side, [first + index * length // count for index in range(count)]
        )

    def span(self, index: int, scale: int) -> range:
        return range(self.starts[index] * scale, (self.starts[index] + self.side) * scale)

    def weights(self, scale: int) -> Tensor:
        """(patches, side) at `scale` pixels per cell.

        Over the patches that hold a pixel they sum to 1.
        """
        inside = (torch.arange(self.side * scale) + 0.5) / scale
        fade = ((torch.minimum(inside, self.side - inside) - RIM) / (OVERLAP - 2 * RIM)).clamp(0, 1)
        positions = torch.tensor(self.starts)[:, None] * scale + torch.arange(self.side * scale)
        length = self.length * scale
        weights = fade * ((positions >= 0) & (positions < length) | self.wrapped)
        totals = torch.zeros(length).index_add_(0, positions.flatten() % length, weights.flatten())
        return weights / totals[positions % length]

    def runs(self, index: int, scale: int) -> Iterator[tuple[slice, slice]]:
        return runs(self.span(index, scale), self.length * scale)


class Patches:
    def __init__(self, cells: Size, tile: Tile, core: int, shift: tuple[int, int] = (0, 0)) -> None:
        """Patches that each cover at most `core` cells, beside their overlap.

        `shift` rolls the grid.
        """
        self.rows, self.columns = (
            Axis.cover(length, bool(wrapped), core, offset)
            for length, wrapped, offset in zip(cells[::-1], wraps(tile), shift, strict=True)
        )

    def apply(
        self,
        function: Callable[[Tensor], Tensor],
        source: LazyImage,
        on_batch: Callable[[float], None],
        batch_size: int = 1,
        dtype: torch.dtype = torch.float32,
        mask: LazyImage | None = None,
    ) -> Tensor:
        """The blend of `function` over all patches.

        With a `mask`, by cell, those that it does not touch count as 0.
        """
        waiting = [
            (row, column)
            for row, column in itertools.product(
                range(len(self.rows.starts)), range(len(self.columns.starts))
            )
            if mask is None or mask.crop(self.rows.span(row, 1), self.columns.span(column, 1)).any()
        ]
        count = len(waiting)
        read = source.size[0] // self.columns.length
        result = torch.empty(0)
        while batch := waiting[:batch_size]:
            on_batch(0)
            inputs = [
                source.crop(self.rows.span(row, read), self.columns.span(column, read))
                for row, column in batch
            ]
            outputs = function(torch.cat(inputs)).cpu()
            scale = outputs.shape[3] // self.columns.side
            if not result.numel():
                result = torch.zeros(
                    1,
                    outputs.shape[1],
                    self.rows.length * scale,
                    self.columns.length * scale,
                    dtype=dtype,
                )
                down = self.rows.weights(scale)
                across = self.columns.weights(scale)
            for (row, column), output in zip(batch, outputs, strict=True):
                weighted = output * down[row, :, None] * across[column]
                for (y, from_y), (x, from_x) in itertools.product(
                    self.rows.runs(row, scale), self.columns.runs(column, scale)
                ):
                    result[0, :, y, x] += weighted[:, from_y, from_x]
            waiting = waiting[len(batch) :]
            on_batch(len(batch) / count)
        return result


def mosaic(source: LazyImage, piece: int, count: int = 4) -> Tensor:
    """`count` by `count` pieces from all over a field, as one picture with the statistics of the
    whole.
    """
    width, height = source.size

    # Staggered, so as not to fall in step with a pattern.
    def span(length: int, index: int, other: int) -> range:
        start = int((index + (other * 0.618) % 1) * max(0, length - piece) / count)
        return range(start, start + piece)

    rows = [
        [source.crop(span(height, y, x), span(width, x, y)) for x in range(count)]
        for y in range(count)
    ]
    return torch.cat([torch.cat(row, 3) for row in rows], 2)
