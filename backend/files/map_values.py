"""From a picture's stored numbers to a map's values."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.errors import BadInput
from ..core.library import COLOUR_MAPS
from ..core.request import Size, Tile
from ..imaging.colour import linear_to_srgb, srgb_to_linear
from ..imaging.lazy import LazyImage
from ..imaging.maps import unit_normal
from ..imaging.pixels import white
from ..imaging.relief import flip_green
from .pictures import read_pixels
from .texture_sets import ALPHA, MapFile

SAMPLES = 256  # Along a side, for questions that need not look at every pixel.
# An edge is a seam if it steps this many times as far as any line inside, and two levels more.
SEAM_RATIO = 1.5
SEAM_MARGIN = 2 / 255


@dataclass(frozen=True)
class StoredMap:
    kind: str
    file: MapFile
    pixels: np.ndarray  # (H, W, C), of the channels that hold this map.
    notes: list[str]

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def is_float(self) -> bool:
        return self.pixels.dtype.kind == "f"

    @property
    def is_flat(self) -> bool:
        return bool((self.pixels == self.pixels[0, 0]).all())

    @property
    def bits(self) -> int:
        """What a file needs to hold it."""
        if self.kind == "height":
            return 32 if self.is_float else 16
        if self.kind == "emission" and self._is_brighter_than_white():
            return 32
        is_plain = self.pixels.dtype == np.uint8 and not self._is_converted()
        return 8 if is_plain else 16

    def has_seam(self, axis: int) -> bool:
        """Whether its last row (axis 0) or column is too unlike its first to lie beside it."""
        lines = np.moveaxis(self.pixels, axis, 0)
        if len(lines) < 3:
            return False
        lines = lines[:, :: max(1, lines.shape[1] // (2 * SAMPLES))].astype(np.float32)
        lines /= white(self.pixels)
        inside = np.abs(np.diff(lines, axis=0)).mean((1, 2)).max()
        across = np.abs(lines[0] - lines[-1]).mean()
        return bool(across > SEAM_RATIO * inside + SEAM_MARGIN)

    def image(self, tile: Tile) -> LazyImage:
        """As a material holds it: colour in sRGB, normals in OpenGL, data from 0 to 1."""
        values = torch.from_numpy(self.pixels).permute(2, 0, 1)[None]
        image = LazyImage.of(values, tile, white(self.pixels))
        if self.kind in COLOUR_MAPS:
            image = image.map(lambda values: values.expand(-1, 3, -1, -1))
        if self._is_converted():
            image = image.map(self._converted)
        if self.kind == "normal":
            return self._as_normal(image)
        if self.kind == "height" and self.is_float:
            image = self._within_range(image)
        return image.map(lambda values: 1 - values) if self.file.inverted else image

    def _space(self) -> str:
        is_srgb = self.kind in COLOUR_MAPS and not self.is_float
        return self.file.space or ("srgb" if is_srgb else "linear")

    def _is_converted(self) -> bool:
        wanted = "srgb" if self.kind in COLOUR_MAPS else "linear"
        return self._space() != wanted or self.file.factor is not None

    def _converted(self, values: Tensor) -> Tensor:
        if self._space() == "srgb":
            values = srgb_to_linear(values)
        if self.file.factor:
            values = values * torch.tensor(self.file.factor).view(1, -1, 1, 1)
        return linear_to_srgb(values) if self.kind in COLOUR_MAPS else values

    def _is_brighter_than_white(self) -> bool:
        if not self.is_float and not self.file.factor:
            return False
        brightest = self.pixels.max((0, 1)).astype(np.float32) / white(self.pixels)
        return bool(self._converted(torch.from_numpy(brightest).view(1, -1, 1, 1)).max() > 1.001)

    def _as_normal(self, image: LazyImage) -> LazyImage:
        sample = _sample(self.pixels)
        if self.is_float and sample[..., :2].min() < -0.01:  # Vectors, as some bakers write them.
            image = image.map(lambda values: values / 2 + 0.5)
        elif sample[..., 2].max() < 0.1:  # X and Y alone, as game engines compress them.
            image = image.map(lambda values: unit_normal(values[:, :2] * 2 - 1) / 2 + 0.5)
        return image.map(flip_green) if self.file.inverted else image

    def _within_range(self, image: LazyImage) -> LazyImage:
        lowest = float(self.pixels.min())
        highest = float(self.pixels.max())
        name = self.file.path.name
        if lowest >= 0 and highest <= 1:
            return image
        if lowest >= -0.5 and highest <= 0.5:
            self.notes.append(f"{name} has heights around 0, which were raised by 0.5.")
            return image.map(lambda values: values + 0.5)
        start = min(lowest, 0)
        span = max(highest, 1) - start
        self.notes.append(f"{name} runs from {lowest:.3g} to {highest:.3g}, and was scaled to fit.")
        return image.map(lambda values: (values - start) / span)


def read_maps(files: dict[str, MapFile]) -> dict[str, StoredMap]:
    """Each picture is decoded once. A map that was hoped for in an unused alpha is left out."""
    maps = {}
    for path in dict.fromkeys(file.path for file in files.values()):
        held = {kind: file for kind, file in files.items() if file.path == path}
        is_colour = any(kind in COLOUR_MAPS for kind in held)
        pixels = read_pixels(path, is_colour)
        for kind, file in held.items():
            if not file.if_painted or _has_painted_alpha(pixels):
                maps[kind] = _stored(kind, file, pixels)
    return maps


def _stored(kind: str, file: MapFile, pixels: np.ndarray) -> StoredMap:
    is_grey = pixels.shape[2] < 3
    has_alpha = pixels.shape[2] in (2, 4)
    notes = []
    if file.channel == ALPHA and has_alpha:
        chosen = pixels[..., -1:]
    elif file.channel == ALPHA:  # Every renderer reads a missing alpha as 1.
        chosen = np.full((1, 1, 1), 255, np.uint8)
        notes.append(f"{file.path.name} has no alpha channel, so that is taken as white.")
    elif kind == "normal" and is_grey:
        problem = f"{file.path} is grey, where a normal map has three channels."
        raise BadInput(problem, "Replace or remove it. If it is a height map, name it so.")
    elif is_grey:
        chosen = pixels[..., :1]
    elif file.channel is not None:
        chosen = pixels[..., file.channel : file.channel + 1]
    elif kind == "normal" or kind in COLOUR_MAPS:
        chosen = pixels[..., :3]
    else:
        chosen = pixels[..., :1]
        notes += _colour_notes(kind, file.path, pixels)
    if kind == "basecolor" and chosen.dtype.kind == "f" and chosen.max() > 1.01:
        notes.append(f"{file.path.name} is brighter than white in places, where it is clipped.")
    return StoredMap(kind, file, np.ascontiguousarray(chosen), notes)


def _colour_notes(kind: str, path: Path, pixels: np.ndarray) -> list[str]:
    if np.ptp(_sample(pixels)[..., :3], axis=2).mean() < 0.05:
        return []
    return [f"{path.name} is not grey. That its red channel is the {kind} is a guess."]


def _has_painted_alpha(pixels: np.ndarray) -> bool:
    if pixels.shape[2] not in (2, 4):
        return False
    alpha = pixels[..., -1]
    return bool(alpha.min() < white(pixels) and alpha.max() > 0)


def _sample(pixels: np.ndarray) -> np.ndarray:
    step = max(1, max(pixels.shape[:2]) // SAMPLES)
    return pixels[::step, ::step].astype(np.float32) / white(pixels)
