"""Making a material larger: level by level with new detail, and then anchored to what it was."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ..core.progress import Meter
from ..core.request import Size
from .lazy import LazyImage, fitted
from .maps import STACK, USED, lean_and_rise, to_channels, to_maps, without_z

# RMSE per map, which leaves room within the promised 0.02 for rounding and shortened normals.
MAX_DRIFT = 0.012
ATTEMPTS = 12
ATTEMPTS_AT_FULL_DETAIL = 4


@dataclass(frozen=True)
class Level:
    index: int
    size: Size
    seed: int
    relief: float  # How much the height rises over a pixel, where normals lean by 1.
    on_work: Callable[[float], None]  # Told the share of the level that is about to be done.
    mask: LazyImage | None  # Where it is 0, detail may be left out.
    is_read_once: bool  # So it may be computed as it is read.


class DetailSource(Protocol):
    @property
    def cost(self) -> float:
        """Per pixel of a level."""

    @property
    def multiple(self) -> int:
        """A level's sides are multiples of this."""

    @property
    def skips_levels(self) -> bool:
        """Whether it goes to any size at once, and not by doubling."""

    @property
    def keeps_coarse(self) -> bool:
        """Whether a doubling leaves alone all that an eighth of its size would show."""

    @property
    def device(self) -> torch.device:
        """Where it wants its input, and gives its result."""

    def enlarge(self, channels: LazyImage, level: Level) -> LazyImage: ...


@dataclass(frozen=True)
class Enlargement:
    source: DetailSource
    start: Size
    size: Size
    is_read_once: bool = True  # Its result.

    @property
    def levels(self) -> list[Size]:
        growth = max(self.size[0] / self.start[0], self.size[1] / self.start[1])
        doublings = range(1, math.ceil(math.log2(growth)) + 1)
        levels = [(self._side(0, doubling), self._side(1, doubling)) for doubling in doublings]
        return levels[-1:] if self.source.skips_levels else levels

    @property
    def cost(self) -> float:
        """A last level that is computed as it is read counts as part of the writing."""
        levels = self.levels[:-1] if self._streams else self.levels
        return sum(map(math.prod, levels)) * self.source.cost

    def run(
        self, base: LazyImage, seed: int, meter: Meter, mask: LazyImage | None = None
    ) -> LazyImage:
        """From channels to channels. Where `mask` is 0, the finest detail may be left out."""
        base = base.resized((min(base.size[0], self.size[0]), min(base.size[1], self.size[1])))
        relief = _relief(base)
        device = self.source.device
        matching = meter.part("Matching the original", 0)
        current = base.on(device)
        for index, size in enumerate(self.levels):
            on_work = meter.part(f"Refining at {max(size)} px", math.prod(size) * self.source.cost)
            is_last = index == len(self.levels) - 1
            is_read_once = is_last and self._streams
            wanted = mask if is_last else None
            level = Level(index, size, seed, relief / max(size), on_work, wanted, is_read_once)
            if is_last and self._anchors_early:
                current = anchor(current, base, matching, device)
            current = self.source.enlarge(current, level)
        if self._anchors_early:
            return current.resized(self.size)
        return anchor(current.resized(self.size), base, matching, device)

    @property
    def _anchors_early(self) -> bool:
        """Then the last level need neither be kept nor compared."""
        growth = min(self.size[0] / self.start[0], self.size[1] / self.start[1])
        return self.source.keeps_coarse and growth >= 8

    @property
    def _streams(self) -> bool:
        return self.is_read_once and self._anchors_early

    def _side(self, axis: int, doublings: int) -> int:
        side = min(self.start[axis] * 2**doublings, self.size[axis])
        return math.ceil(side / self.source.multiple) * self.source.multiple


def anchor(
    detailed: LazyImage, base: LazyImage, on_block: Callable[[float], None], device: torch.device
) -> LazyImage:
    """Correct the low frequencies until the maps, reduced, are the base's.

    Detail that prevents that is faded.
    """
    plain = base.on(device).resized(detailed.size)
    wanted = base.map(to_maps)
    correction = torch.zeros(1, USED.stop, *base.size[::-1], dtype=torch.float16)
    gain = 1.0
    current = detailed
    for attempt in range(ATTEMPTS):
        # The average of unit normals is shorter than they are, so it is made unit length again.
        reduced = current.map(to_maps).resized(base.size).map(to_channels).map(to_maps)
        error = wanted.map(torch.sub, reduced).whole(torch.float16, on_block)
        is_near = _drift(error) < MAX_DRIFT
        if is_near and attempt:
            break
        correction = correction + 2 * without_z(error)
        if attempt >= ATTEMPTS_AT_FULL_DETAIL:
            gain *= 0.6
        faded = detailed if gain == 1 else plain.map(partial(torch.lerp, weight=gain), detailed)
        spread = LazyImage.of(correction, base.tile).on(device).resized(detailed.size)
        current = faded.map(torch.add, spread)
        if is_near:
            break
    return current


def _drift(error: Tensor) -> float:
    return max(float(error[:, part].float().square().mean().sqrt()) for part in STACK.values())


def _relief(base: LazyImage) -> float:
    """How much the height rises over the tile's long side, where normals lean by 1."""
    size = fitted(base.size, min(512, max(base.size)))
    lean, rise = lean_and_rise(base.resized((max(size[0], 8), max(size[1], 8))).whole())
    return max(0, float(-(lean * rise).sum() / (lean.square().sum() + 1e-6))) * max(size)
