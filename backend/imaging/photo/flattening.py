"""The steps in their order: straighten, even the light, cover any glare, and tile."""

import math

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...core.request import Size, Tile
from ..lazy import LazyImage, fitted
from . import lighting, seams
from .points import REACH, Picture, Step, lazily, of_pixels, rastered, size_of
from .straightening import level_corners, straightened

LEVELLING_SIDE = 512
PLANNING_SIDE = 1024
BORDER_NOISE = 12  # Levels by which a black or white border may be off.
MAX_BORDER = 0.2  # Of the side. More than that is the surface itself.


def levelled(photo: Image.Image) -> np.ndarray:
    """Corners for a photograph that was given none."""
    small = _reduced(photo.convert("L"), LEVELLING_SIDE / max(photo.size))
    grey = small[0].float()
    top, bottom = _within_borders(grey)
    left, right = _within_borders(grey.T)
    inner = (grey[top:bottom, left:right] / 255 + lighting.TOE).log()
    corners = level_corners(inner) + np.array([left, top])
    return corners * photo.size / size_of(grey)


def _within_borders(grey: Tensor) -> tuple[int, int]:
    """The rows between the black or white bars that a scan or a screenshot may have."""
    is_bar = (grey.amax(1) < BORDER_NOISE) | (grey.amin(1) > 255 - BORDER_NOISE)
    bars = (int(rows.cumprod(0).sum()) for rows in (is_bar, is_bar.flip(0)))
    # A bar rings for a few rows more.
    first, last = (bar + REACH if 0 < bar < MAX_BORDER * len(grey) else 0 for bar in bars)
    return first, len(grey) - last


class Flattening:
    """Planned on a small copy, and then good for any size."""

    def __init__(
        self, photo: Image.Image, corners: np.ndarray, size: tuple[float, float], tile: Tile
    ) -> None:
        """`size` is that of the rectangle within the corners, in the photograph's own pixels."""
        self.photo = photo
        self.corners = corners
        self.size = size  # Of what the steps leave.
        self.steps: list[Step] = []
        scale = min(1, PLANNING_SIDE / max(size))
        small = fitted((round(size[0]), round(size[1])), round(scale * max(size)))
        pixels = rastered(self._straight(scale), small)

        step, self.spot = lighting.evened(pixels)
        pixels = self._take(step, pixels)
        if self.spot and self.spot.radius:
            pixels = self._take(lighting.covered(pixels, self.spot), pixels)
        if "x" in tile:
            pixels = self._take(seams.across(pixels), pixels)
        if "y" in tile:
            self._take(seams.down(pixels, closed="x" in tile), pixels)

    def picture(self, size: Size) -> LazyImage:
        """In sRGB. Only pieces within its edges may be read."""
        picture = self._straight(math.sqrt(math.prod(size) / math.prod(self.size)))
        for step in self.steps:
            picture = step.apply(picture)
        return lazily(picture, size)

    def _straight(self, scale: float) -> Picture:
        source = of_pixels(_reduced(self.photo, scale), 255)
        return straightened(source, self.corners, self.photo.size)

    def _take(self, step: Step, pixels: Tensor) -> Tensor:
        self.steps.append(step)
        across, down = step.kept
        self.size = self.size[0] * across, self.size[1] * down
        width, height = size_of(pixels)
        return rastered(
            step.apply(of_pixels(pixels)), (round(width * across), round(height * down))
        )


def _reduced(photo: Image.Image, scale: float) -> Tensor:
    """(C, H, W) bytes, never larger than they were."""
    if scale < 0.9:
        size = fitted(photo.size, round(scale * max(photo.size)))
        photo = photo.resize(size, Image.Resampling.LANCZOS, reducing_gap=1.5)
    return torch.from_numpy(np.atleast_3d(np.array(photo))).permute(2, 0, 1)
