"""What every operation is: a plan, made before any work, and a run that gives maps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image
from torch import Tensor

from ..core.checks import MAX_ASPECT
from ..core.progress import Meter
from ..core.request import Request, Size, Tile
from ..imaging.adjusting import recoloured
from ..imaging.lazy import LazyImage
from ..runtime.loaded import LoadedNetwork
from ..runtime.runner import Runner

MAX_STRETCH = 0.02


@dataclass(frozen=True)
class Result:
    maps: LazyImage
    latent: Tensor | None = None
    seconds_owed: float = 0  # Its share of work that was done for several at once.

    def on_host(self, on_block: Callable[[float], None]) -> "Result":
        """Computed, so that it needs no device any more."""
        maps = LazyImage.of(self.maps.whole(on_block=on_block), self.maps.tile)
        latent = None if self.latent is None else self.latent.cpu()
        return Result(maps, latent, self.seconds_owed)


class Plan(ABC):
    """An operation's constructor fills every blank and reads every input, and loads no network."""

    size: Size
    tile: Tile

    def __init__(self, runner: Runner, request: Request) -> None:
        self.runner = runner
        self.seeds = request.seeds()
        self.name = request.text  # The folders are named after it.
        self.color = request.color
        self.measures_result = bool(self.color)  # Then the maps are read before they are written.
        self.networks: list[LoadedNetwork] = []
        self.cost = 0.0  # Of one material, as a `Meter` counts.
        self.notes: list[str] = []  # What the user should know about the result.
        # What no network makes, and the precision that the files must keep.
        self.extras: dict[str, LazyImage] = {}
        self.bits: dict[str, int] = {}
        # For the recipe. It keeps the pictures that were read, so it needs no path on this machine.
        self.settings: dict[str, Any] = request.to_json()
        self.parent: dict[str, Any] = {}
        self.pictures: dict[str, Image.Image] = {}

    @abstractmethod
    def run(self, meter: Meter) -> Iterator[Result]:
        """A result for each seed."""

    def in_colour(self, result: Result) -> Result:
        """The last step, if a colour was asked for. The maps then no longer match their latent."""
        if not self.color:
            return result
        return replace(result, maps=recoloured(result.maps, self.color), latent=None)

    def recipe(self, seed: int) -> dict[str, Any]:
        """For `material.json`, once the networks have run and their precisions are known."""
        model = self.runner.model
        settled = {"size": self.size, "tile": self.tile, "seed": seed, "count": 1}
        return {
            "request": self.settings | settled,
            "parent": self.parent or None,
            "model": {
                "name": model.name,
                "weights": {each.part: each.fingerprint for each in self.networks},
                "precision": {each.part: each.precision for each in self.networks},
                "variants": {each.part: each.tuned for each in self.networks},
            },
        }

    def use(self, networks: list[LoadedNetwork], cost: float) -> None:
        self.networks = list(dict.fromkeys([*self.networks, *networks]))
        self.cost += cost

    def note_any_stretch(self, origin: Size) -> None:
        ratio = self.size[0] / self.size[1] / (origin[0] / origin[1])
        stretch = max(ratio, 1 / ratio) - 1
        if stretch > MAX_STRETCH:
            cause = f"they were made from {origin[0]}x{origin[1]}"
            self.notes.append(f"The maps are stretched by {stretch:.0%}, since {cause}.")


def within_aspect(size: Size) -> Size:
    """Rounding may have taken it past the limit."""
    width, height = size
    shortest = math.ceil(max(size) / MAX_ASPECT)
    return max(width, shortest), max(height, shortest)
