"""Random views of (C, H, W) tensors.

A material is its eight used channels, and a texture only the first three.
"""

import zlib
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import NORMAL_XY
from torch import Tensor

from .store import Store

Option = TypeVar("Option")
X = NORMAL_XY.start
Y = NORMAL_XY.start + 1


def seed(*names: object) -> None:
    torch.manual_seed(zlib.crc32(repr(names).encode()))


def pick(options: Sequence[Option]) -> Option:
    return options[below(len(options))]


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


def window(values: Tensor, top: int, left: int, side: int) -> Tensor:
    """A square on the torus, in fp32."""
    rows = torch.arange(top, top + side, device=values.device) % values.shape[1]
    columns = torch.arange(left, left + side, device=values.device) % values.shape[2]
    return values.index_select(1, rows).index_select(2, columns).float()


def cropped(values: Tensor, side: int, stride: int = 1, tiles: bool = True) -> Tensor:
    """A square from anywhere on the torus, or from inside the picture if that does not tile."""
    corner = []
    for length in values.shape[1:]:
        places = length if tiles else max(1, length - side + 1)
        corner.append(below(places) // stride * stride)
    top, left = corner
    return window(values, top, left, side)


def material_batch(store: Store, count: int, side: int, ninth: float = 1.0) -> Tensor:
    crops = []
    for sample in store.draw(count):
        crop = from_bytes(cropped(sample.tensors["tile"], side))
        crops.append(randomly_turned(crop))
    return with_ninth(torch.stack(crops), ninth)
