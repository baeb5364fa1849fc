"""Random views of (C, H, W) tensors.

A material is its eight used channels, and a texture only the first three.
"""

import torch
import torch.nn.functional as F
from stablematerials.imaging.lazy import LazyImage
from stablematerials.imaging.maps import NORMAL_XY
from torch import Tensor

from .store import Store

X = NORMAL_XY.start
Y = NORMAL_XY.start + 1


def below(limit: int) -> int:
    return int(torch.randint(limit, ()))


def chance(probability: float) -> bool:
    return bool(torch.rand(()) < probability)


def to_bytes(channels: Tensor) -> Tensor:
    return ((channels + 1) * 127.5).round_().clamp_(0, 255).byte()


def from_bytes(stored: Tensor) -> Tensor:
    return stored / 127.5 - 1


def with_ninth(channels: Tensor, value: float = 1.0) -> Tensor:
    """(B, 8, H, W) as the autoencoder takes it."""
    return F.pad(channels, (0, 0, 0, 0, 0, 1), value=value)


def turned(channels: Tensor, quarters: int, mirrored: bool) -> Tensor:
    """Mirrored left to right, then turned anticlockwise. The normals turn with the surface."""
    channels = channels.clone()
    if len(channels) > Y:
        channels[X] *= -1 if mirrored else 1
        for _ in range(quarters):
            channels[X], channels[Y] = -channels[Y], channels[X].clone()
    return (channels.flip(2) if mirrored else channels).rot90(quarters, (1, 2))


def randomly_turned(channels: Tensor) -> Tensor:
    return turned(channels, below(4), chance(0.5))


def cropped(values: Tensor, side: int, stride: int = 1, tiles: bool = True) -> Tensor:
    """A square from anywhere on the torus, or from inside the picture if that does not tile."""
    top, left = (
        below(max(1, length if tiles else length - side + 1)) // stride * stride
        for length in values.shape[1:]
    )
    return LazyImage.of(values[None], "xy").crop(range(top, top + side), range(left, left + side))[
        0
    ]


def material_batch(store: Store, count: int, side: int, ninth: float = 1.0) -> Tensor:
    crops = [
        randomly_turned(from_bytes(cropped(sample.tensors["tile"], side)))
        for sample in store.draw(count)
    ]
    return with_ninth(torch.stack(crops), ninth)
