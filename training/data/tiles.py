"""Whole tiles of any sizes, kept on the device, and windows that wrap around them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .augment import from_bytes


class Tiles:
    def __init__(self, stored: Sequence[Tensor], device: torch.device) -> None:
        """Each is (8, H, W) bytes."""
        self.pixels = torch.cat([each.to(device).flatten(1).T for each in stored]).contiguous()
        self.sizes = torch.tensor([each.shape[1:] for each in stored], device=device)
        areas = self.sizes.prod(1)
        self.starts = areas.cumsum(0) - areas

    def windows(self, numbers: Tensor, corners: Tensor, side: int) -> Tensor:
        """(B, 8, side, side), from each tile's (B, 2) top and left."""
        sizes = self.sizes[numbers]
        places = self.starts[numbers, None, None] + _places(corners, side, *sizes.split(1, 1))
        return from_bytes(self.pixels[places]).permute(0, 3, 1, 2)


def shifted(values: Tensor, corners: Tensor, side: int) -> Tensor:
    """A square from each of (B, C, H, W), on its torus."""
    _, channels, height, width = values.shape
    places = _places(corners, side, height, width).flatten(1)[..., None]
    rows = values.permute(0, 2, 3, 1).flatten(1, 2).gather(1, places.expand(-1, -1, channels))
    return rows.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def _places(corners: Tensor, side: int, height: Tensor | int, width: Tensor | int) -> Tensor:
    """The number of each pixel in a window, counting row by row through its tile."""
    tops, lefts = corners.split(1, 1)
    steps = torch.arange(side, device=corners.device)
    row_starts = (tops + steps) % height * width
    return row_starts[:, :, None] + ((lefts + steps) % width)[:, None]
