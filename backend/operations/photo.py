"""That very surface, from a photograph of it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.checks import MAX_ASPECT
from ..core.errors import BadInput
from ..core.progress import Meter
from ..core.request import SIZE_RANGE, Request, Size
from ..core.text import one_line
from ..files.photographs import read_lens
from ..files.pictures import read_image
from ..imaging.lazy import HOST, fitted
from ..imaging.photo.flattening import Flattening, levelled
from ..imaging.photo.straightening import true_size, whole
from ..runtime.photo import derived_maps, working_size
from ..runtime.runner import Runner
from .plan import Plan, Result, within_aspect

PHOTOGRAPH = "photograph"
SMALLEST = 128  # Pixels on the short side.
OVERHANG = 0.02  # Of the picture's side: a corner dragged to an edge seldom stops on it.
FLATTEN_COST = 0.2
NETWORK_COST = 4.0
GLARE_NOTE = "Glare hid part of the surface, so another part of the photograph covers it."


class Photo(Plan):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        file = Path(str(request.image))
        photo = read_image(file)
        self.tile = request.tile or "xy"
        self.name = self.name or one_line(file.stem)
        # The photograph itself is not kept: it may show more than its owner would share.
        self.settings.update(text=self.name, image=PHOTOGRAPH)

        _check_size(f"The photograph {file.name}", photo.size)
        if request.corners:
            corners = _inside(np.array(request.corners), photo.size)
        else:
            corners = whole(photo.size) if self.tile == "none" else levelled(photo)
        straight = true_size(corners, photo.size, read_lens(file))
        if request.corners:
            _check_size("The surface within the corners", straight)
        self.flattening = Flattening(photo, corners, straight, self.tile)

        width, height = map(round, self.flattening.size)
        self.size = within_aspect(_asked_size(request.size, (width, height)))
        self.note_any_stretch((width, height))
        if max(self.size) > 1.5 * max(width, height):
            self.notes.append(
                f"The photograph gives {width}x{height} pixels, so the maps are soft."
            )
        if self.flattening.spot and self.flattening.spot.radius:
            self.notes.append(GLARE_NOTE)
        self.flatten_cost = FLATTEN_COST * float(np.prod(self.size))
        self.network_cost = NETWORK_COST * float(np.prod(working_size(self.size)))
        self.use([runner.photo], self.flatten_cost + self.network_cost)

    def run(self, meter: Meter) -> Iterator[Result]:
        on_block = meter.part("Straightening", self.flatten_cost)
        flat = replace(self.flattening.picture(self.size), tile=self.tile).stored(on_block, HOST)
        meter.begin("Finding the relief", self.network_cost)
        # The network never sees the highlight, which is the best evidence of gloss.
        spot = self.flattening.spot
        yield Result(derived_maps(self.runner.photo, flat, spot.roughness if spot else 1))


def _check_size(what: str, size: tuple[float, float]) -> None:
    width, height = map(round, size)
    problem = f"{what} is {width}x{height} pixels."
    if min(width, height) < SMALLEST:
        raise BadInput(problem, f"Use one with at least {SMALLEST} on each side.")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise BadInput(problem, f"Use a part whose sides are within {MAX_ASPECT} to 1.")


def _inside(corners: np.ndarray, size: Size) -> np.ndarray:
    for number, corner in enumerate(corners, 1):
        if (np.abs(corner / size - 0.5) > 0.5 + OVERHANG).any():
            place = "{:g},{:g}".format(*corner)
            problem = f"Corner {number}, at {place}, is outside the {size[0]}x{size[1]} photograph."
            raise BadInput(problem, "Count pixels from the top left of the upright picture.")
    return corners


def _asked_size(asked: Size | None, own: Size) -> Size:
    """One number is the long side, and the shape stays."""
    if not asked:
        return fitted(own, min(max(own), SIZE_RANGE[1]))
    return fitted(own, asked[0]) if asked[0] == asked[1] else asked
