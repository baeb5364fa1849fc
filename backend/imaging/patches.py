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
        starts = [first + index * length // count for index in range(count)]
        return cls(length, wrapped, side, starts)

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
        width, height = cells
        wrap_y, wrap_x = wraps(tile)
        self.rows = Axis.cover(height, bool(wrap_y), core, shift[0])
        self.columns = Axis.cover(width, bool(wrap_x), core, shift[1])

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
        waiting = list(itertools.product(*(range(len(each.starts)) for each in self.axes)))
        if mask is not None:
            waiting = [place for place in waiting if self._crop(mask, *place).any()]
        count = len(waiting)
        result = torch.empty(0)
        while batch := waiting[:batch_size]:
            on_batch(0)
            inputs = [self._crop(source, *place) for place in batch]
            outputs = function(torch.cat(inputs)).cpu()
            scale = outputs.shape[3] // self.columns.side
            if not result.numel():
                sides = [axis.length * scale for axis in self.axes]
                result = torch.zeros(1, outputs.shape[1], *sides, dtype=dtype)
                down = self.rows.weights(scale)
                across = self.columns.weights(scale)
            for (row, column), output in zip(batch, outputs, strict=True):
                weighted = output * down[row, :, None] * across[column]
                stretches = self.rows.runs(row, scale), self.columns.runs(column, scale)
                for (y, from_y), (x, from_x) in itertools.product(*stretches):
                    result[0, :, y, x] += weighted[:, from_y, from_x]
            waiting = waiting[len(batch) :]
            on_batch(len(batch) / count)
        return result

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.columns

    def _crop(self, image: LazyImage, row: int, column: int) -> Tensor:
        scale = image.size[0] // self.columns.length
        return image.crop(self.rows.span(row, scale), self.columns.span(column, scale))


def mosaic(source: LazyImage, piece: int, count: int = 4) -> Tensor:
    """`count` by `count` pieces from all over, as one picture with the whole's statistics."""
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
