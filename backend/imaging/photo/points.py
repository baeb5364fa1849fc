"""Pictures as functions of position, so that any number of warps and cuts resample only once.

Steps are planned on small (C, H, W) pixels, and then serve the photograph at any size.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.request import Size, Tile
from ..lazy import LazyImage
from ..tiling import wraps

# From (N,) shares of the width and of the height, counted from the top left, to (C, N) values.
Picture = Callable[[Tensor, Tensor], Tensor]
REACH = 3  # Of bicubic sampling, in pixels.


class Step(NamedTuple):
    apply: Callable[[Picture], Picture]
    kept: tuple[float, float] = (1, 1)  # The shares of the width and of the height.


def of_pixels(pixels: Tensor, unit: float = 1, mode: str = "bicubic") -> Picture:
    """From (C, H, W) of any type, in which `unit` stands for 1. Past an edge it repeats that."""
    channels, height, width = pixels.shape

    def at(x: Tensor, y: Tensor) -> Tensor:
        if not len(x):
            return torch.empty(channels, 0)
        columns, across = _within(x * width, width)
        rows, down = _within(y * height, height)
        grid = torch.stack([across, down], 1)
        near = pixels[None, :, rows, columns].float()
        values = F.grid_sample(near, grid[None, None], mode, "border", align_corners=False)
        return values[0, :, 0] / unit

    return at


def _within(places: Tensor, length: int) -> tuple[slice, Tensor]:
    """The pixels that those places need, and the places among them, from -1 to 1."""
    first, last = places.aminmax()
    start = min(max(0, math.floor(first) - REACH), length - 1)
    stop = max(min(length, math.ceil(last) + REACH), start + 1)
    return slice(start, stop), (places - start) * (2 / (stop - start)) - 1


def lazily(picture: Picture, size: Size) -> LazyImage:
    width, height = size

    def crop(rows: range, columns: range) -> Tensor:
        x, y = torch.meshgrid(centres(columns, width), centres(rows, height), indexing="xy")
        return picture(x.flatten(), y.flatten()).view(1, -1, len(rows), len(columns))

    return LazyImage(size, "none", crop)


def rastered(picture: Picture, size: Size) -> Tensor:
    return lazily(picture, size).whole()[0]


def centres(span: range, length: int) -> Tensor:
    return (torch.arange(span.start, span.stop) + 0.5) / length


def along(values: Tensor, shares: Tensor, closed: bool) -> Tensor:
    """A curve through evenly spaced (N,) values, read at those shares of its length."""
    places = shares * len(values) - 0.5
    before = places.floor()
    pair = torch.stack([before, before + 1]).long()
    first, second = values[pair % len(values) if closed else pair.clamp(0, len(values) - 1)]
    return first.lerp(second, places - before)


def blurred(pixels: Tensor, deviation: float, tile: Tile = "none") -> Tensor:
    """By a Gaussian, over the last two axes. An edge that does not wrap mirrors."""
    for axis, wrapped in zip((-2, -1), wraps(tile), strict=True):
        length = pixels.shape[axis]
        margin = 0 if wrapped else min(length, math.ceil(3 * deviation))
        rows = pixels.movedim(axis, -1)
        padded = torch.cat(
            [rows[..., :margin].flip(-1), rows, rows[..., length - margin :].flip(-1)], -1
        )
        waves = 2 * math.pi * deviation * torch.fft.rfftfreq(padded.shape[-1])
        rows = torch.fft.irfft(torch.fft.rfft(padded) * (-(waves**2) / 2).exp(), padded.shape[-1])
        pixels = rows[..., margin : margin + length].movedim(-1, axis)
    return pixels.contiguous()


def size_of(pixels: Tensor) -> Size:
    return pixels.shape[-1], pixels.shape[-2]
