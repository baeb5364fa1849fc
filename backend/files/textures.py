"""From a material's lazy maps to the pixels of its files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..imaging.colour import srgb_to_linear
from ..imaging.lazy import LazyImage
from ..imaging.maps import STACK

Maps = dict[str, Tensor]  # One piece of each map, by its kind.
DTYPES = {8: np.uint8, 16: np.uint16, 32: np.float32}


@dataclass(frozen=True)
class Texture:
    """What one file holds."""

    pack: Callable[[Maps], Tensor]
    bits: int
    is_colour: bool = False  # Floats hold colour as linear light.

    def levels(self, maps: Maps) -> Tensor:
        """(C, H, W), ready to be cast to the file's type."""
        values = self.pack(maps)[0]
        if self.bits < 32:
            return values.clamp(0, 1).mul_(2**self.bits - 1).add_(0.5)
        return srgb_to_linear(values.clamp(min=0)) if self.is_colour else values


def usual_bits(kind: str) -> int:
    return 16 if kind == "height" else 8


def render(
    stacked: LazyImage,
    extras: Mapping[str, LazyImage],
    textures: Mapping[str, Texture],
    on_block: Callable[[float], None],
) -> dict[str, np.ndarray]:
    """(H, W, C) for each texture, in one pass over the maps. The extras take on their size."""
    extras = {kind: extra.resized(stacked.size) for kind, extra in extras.items()}
    width, height = stacked.size
    pictures: dict[str, np.ndarray] = {}
    for rows, columns, block in stacked.blocks(on_block):
        maps = {kind: block[:, part] for kind, part in STACK.items()}
        for kind, extra in extras.items():
            maps[kind] = extra.crop(range(height)[rows], range(width)[columns])
        for name, texture in textures.items():
            levels = texture.levels(maps).numpy()
            if name not in pictures:
                pictures[name] = np.empty((height, width, len(levels)), DTYPES[texture.bits])
            for channel, plane in enumerate(levels):  # Several times faster than all at once.
                pictures[name][rows, columns, channel] = plane
    return pictures
