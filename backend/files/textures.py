"""From a material's lazy maps to its files, a band of rows at a time."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..core.request import Size
from ..imaging.colour import srgb_to_linear
from ..imaging.lazy import LazyImage, fitted
from ..imaging.maps import STACK
from . import deep, png
from .writing import save_picture

Maps = dict[str, Tensor]  # One piece of each map, by its kind.
Write = Callable[[np.ndarray], None]  # Takes the next band of rows.
DTYPES = {8: torch.uint8, 16: torch.uint16, 32: torch.float32}
OVERVIEW_SIDE = 512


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


def write_textures(
    folder: Path,
    stacked: LazyImage,
    extras: Mapping[str, LazyImage],
    textures: Mapping[str, Texture],
    on_block: Callable[[float], None],
) -> LazyImage:
    """Write a file for each texture in one pass, and return a small copy of the stacked maps.

    Threads compress each band while the next is computed. The extras take on the maps' size.
    """
    overview = []
    compressing: list[Future] = []
    with ExitStack() as stack:
        # A thread for each file hands pieces to these. In one pool, all might wait for each other.
        packers = stack.enter_context(ThreadPoolExecutor())
        files = [_writer(folder / file, stacked.size, packers) for file in textures]
        writers = list(map(stack.enter_context, files))
        pool = stack.enter_context(ThreadPoolExecutor())
        for bands, small in _bands(stacked, extras, list(textures.values()), on_block):
            overview.append(small)
            _wait_for(compressing)
            compressing = list(map(pool.submit, writers, bands))
        _wait_for(compressing)
    small_size = fitted(stacked.size, min(OVERVIEW_SIDE, max(stacked.size)))
    return LazyImage.of(torch.cat(overview, 2), stacked.tile).resized(small_size)


def _bands(
    stacked: LazyImage,
    extras: Mapping[str, LazyImage],
    textures: list[Texture],
    on_block: Callable[[float], None],
) -> Iterator[tuple[list[np.ndarray], Tensor]]:
    """Each texture's (rows, W, C) pixels, and those rows reduced. Only here is a GPU awaited."""
    extras = {kind: extra.resized(stacked.size) for kind, extra in extras.items()}
    width, height = stacked.size
    # A power of two divides a block.
    step = 2 ** (max(1, max(stacked.size) // OVERVIEW_SIDE).bit_length() - 1)
    for rows, blocks in groupby(stacked.blocks(on_block), lambda each: each[0]):
        bands: dict[int, Tensor] = {}
        reduced = []
        for _, columns, block in blocks:
            maps = {kind: block[:, part] for kind, part in STACK.items()}
            for kind, extra in extras.items():
                maps[kind] = extra.crop(range(height)[rows], range(width)[columns])
            for index, texture in enumerate(textures):
                levels = texture.levels(maps)
                if index not in bands:
                    shape = levels.shape[1], width, len(levels)
                    bands[index] = levels.new_empty(shape, dtype=DTYPES[texture.bits])
                for channel, plane in enumerate(levels):  # Several times faster than all at once.
                    bands[index][:, columns, channel] = plane
            reduced.append(F.avg_pool2d(block, step, ceil_mode=True))
        yield [band.cpu().numpy() for band in bands.values()], torch.cat(reduced, 3).cpu()


def _writer(file: Path, size: Size, pool: Executor) -> AbstractContextManager[Write]:
    if file.suffix == ".png":
        return png.writer(file, size, pool)
    return deep.exr_writer(file, size) if file.suffix == ".exr" else _whole_writer(file)


@contextmanager
def _whole_writer(file: Path) -> Iterator[Write]:
    bands: list[np.ndarray] = []  # Pillow takes a picture only whole.
    yield bands.append
    pixels = np.concatenate(bands)
    save_picture(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), file)


def _wait_for(futures: list[Future]) -> None:
    for future in futures:
        future.result()
