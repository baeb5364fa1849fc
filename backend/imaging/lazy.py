"""Images of any size on a torus, computed a piece at a time, so that 8K never lies in fp32."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..core.request import Size, Tile
from .tiling import runs, wraps

HOST = torch.device("cpu")
BLOCK = 512
BAND = 64
STORED_UNIT = 2**15 - 1
MAX_PIXELS_ON_DEVICE = 4096**2 // 4  # More would crowd a small card.


@dataclass(frozen=True)
class LazyImage:
    """`crop(rows, columns)` gives (1, C, rows, columns) in fp32.

    Past an edge it wraps, or repeats that edge.
    """

    size: Size
    tile: Tile
    crop: Callable[[range, range], Tensor]

    @staticmethod
    def of(values: Tensor, tile: Tile, unit: float = 1) -> "LazyImage":
        """From (1, C, H, W) of any type, in which `unit` stands for 1."""

        def crop(rows: range, columns: range) -> Tensor:
            piece = values
            axes = list(zip((2, 3), (rows, columns), wraps(tile), strict=True))
            for axis, span, _ in axes:  # Views first, so that the copies below are small.
                if span.start >= 0 and span.stop <= values.shape[axis]:
                    piece = piece.narrow(axis, span.start, len(span))
            for axis, span, wrapped in axes:
                if span.start < 0 or span.stop > values.shape[axis]:
                    piece = _extended(piece, axis, span, wrapped)
            return piece.float() if unit == 1 else piece.float() / unit

        return LazyImage((values.shape[3], values.shape[2]), tile, crop)

    def map(self, function: Callable[..., Tensor], *others: "LazyImage") -> "LazyImage":
        """`function` works pixel by pixel, on this image and others of its size.

        It gets them all on this one's device, and must not change them.
        """

        def crop(rows: range, columns: range) -> Tensor:
            own = self.crop(rows, columns)
            return function(own, *(other.crop(rows, columns).to(own.device) for other in others))

        return LazyImage(self.size, self.tile, crop)

    def on(self, device: torch.device) -> "LazyImage":
        return self.map(lambda piece: piece.to(device))

    def stored(self, on_block: Callable[[float], None], device: torch.device) -> "LazyImage":
        """Computed once, for an image in [-1, 1] that is read more often. It keeps 16 bits."""
        levels = self.map(lambda piece: piece.clamp(-1, 1).mul_(STORED_UNIT).round_())
        place = device if math.prod(self.size) <= MAX_PIXELS_ON_DEVICE else HOST
        values = levels.whole(torch.int16, on_block, place)
        return LazyImage.of(values, self.tile, STORED_UNIT).on(device)

    def resized(self, size: Size) -> "LazyImage":
        """Antialiased bicubic resampling."""
        if tuple(size) == self.size:
            return self
        across = self.size[0] / size[0]
        down = self.size[1] / size[1]

        def crop(rows: range, columns: range) -> Tensor:
            # A strong reduction reads a large area, so it goes in halves.
            if len(rows) > 1 and len(rows) * down > 1.5 * BLOCK:
                return torch.cat([crop(half, columns) for half in _halves(rows)], 2)
            if len(columns) > 1 and len(columns) * across > 1.5 * BLOCK:
                return torch.cat([crop(rows, half) for half in _halves(columns)], 3)
            values = self.crop(_reach(rows, down), _reach(columns, across)).contiguous()
            # The pass along the rows is the slower, so it gets the smaller picture.
            passes = [(2, rows, down), (3, columns, across)]
            for axis, span, scale in passes if down > 1 else reversed(passes):
                values = _resampled(values, axis, span, scale)
            return values

        return LazyImage((size[0], size[1]), self.tile, crop)

    def blocks(
        self, on_block: Callable[[float], None] = lambda share: None
    ) -> Iterator[tuple[slice, slice, Tensor]]:
        """Each block with its rows and columns.

        `on_block` is first told what share of the whole it is.
        """
        width, height = self.size
        for top in range(0, height, BLOCK):
            for left in range(0, width, BLOCK):
                bottom = min(top + BLOCK, height)
                right = min(left + BLOCK, width)
                on_block((bottom - top) * (right - left) / (width * height))
                block = self.crop(range(top, bottom), range(left, right))
                yield slice(top, bottom), slice(left, right), block

    def whole(
        self,
        dtype: torch.dtype = torch.float32,
        on_block: Callable[[float], None] = lambda share: None,
        device: torch.device = HOST,
    ) -> Tensor:
        values = torch.empty(0)
        for rows, columns, block in self.blocks(on_block):
            if not values.numel():
                shape = 1, block.shape[1], self.size[1], self.size[0]
                values = torch.empty(shape, dtype=dtype, device=device)
            values[..., rows, columns] = block
        return values


def resize(x: Tensor, size: Size, tile: Tile) -> Tensor:
    return LazyImage.of(x, tile).resized(size).crop(range(size[1]), range(size[0]))


def fitted(size: Size, long_side: int, step: int = 1) -> Size:
    """`size` scaled to that long side, in multiples of `step`."""
    width, height = (max(1, round(side * long_side / max(size) / step)) * step for side in size)
    return width, height


def _halves(span: range) -> tuple[range, range]:
    return span[: len(span) // 2], span[len(span) // 2 :]


def _extended(x: Tensor, axis: int, span: range, wrapped: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = len(span)
    result = x.new_empty(shape)
    for source, target in runs(span, x.shape[axis]):
        start = span[target.start]
        length = source.stop - source.start
        if wrapped or start == source.start:
            read = x.narrow(axis, source.start, length)
        else:
            read = x.narrow(axis, 0 if start < 0 else -1, 1)
        result.narrow(axis, target.start, length).copy_(read)
    return result


def _resampled(x: Tensor, axis: int, span: range, scale: float) -> Tensor:
    """`x` holds the reach of `span`.

    The matrix of weights is nearly all zeros, so only its band is multiplied.
    """
    pieces = []
    step = max(4, round(BAND / max(scale, 1)))
    origin = _reach(span, scale).start
    for part in (span[first : first + step] for first in range(0, len(span), step)):
        read = _reach(part, scale)
        weights = _weights(part, scale, x.device)
        source = x.narrow(axis, read.start - origin, len(read))
        pieces.append(weights @ source if axis == 2 else source @ weights.T)
    return torch.cat(pieces, axis)


def _reach(span: range, scale: float) -> range:
    """The source pixels that `span` needs along one axis."""
    margin = 2 * max(scale, 1)
    return range(math.floor(span.start * scale - margin), math.ceil(span.stop * scale + margin))


@lru_cache(2048)
def _weights(span: range, scale: float, device: torch.device) -> Tensor:
    """Catmull-Rom's, with a row for each pixel of `span` and a column for each of its reach."""
    read = _reach(span, scale)
    centres = (np.array(span) + 0.5) * scale - 0.5
    d = (abs(centres[:, None] - np.array(read)) / max(scale, 1)).clip(max=2)
    weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    # Training resizes too, and could not use a tensor cached by inference.
    with torch.inference_mode(False):
        return torch.from_numpy(weights / weights.sum(1, keepdims=True)).float().to(device)
