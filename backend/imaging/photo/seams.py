"""Making a picture tile: its end is laid over its start, a whole number of repeats along."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.request import Tile
from .cutting import Cut, cheapest_path
from .points import Picture, Step, along, blurred, of_pixels, rastered, size_of

BAND = 0.09  # The overlap, as a share of the width. So are the next two.
SHORTEST = 0.45
MAX_DRIFT = 0.012
LOSS_WEIGHT = 0.55  # The correlation that giving up the whole width would have to gain.
STRETCHES = 8  # Along the seam, each with a drift of its own.
DRIFT_WEIGHT = 0.1  # What the greatest drift must gain, in correlation.
BEND_WEIGHT = 0.8  # And a change by as much from one stretch to the next.


@dataclass(frozen=True)
class Repeat:
    """Where a tile lies in a picture, in shares of its sides.

    No wall or camera is exact, so its end may drift from where its start would have it.
    """

    start: float
    length: float
    drift: Tensor  # (2, STRETCHES): rightwards and downwards.
    closed: bool  # The picture already tiles from top to bottom.

    @property
    def rows(self) -> tuple[float, float]:
        """The top and the height, such that no drift leaves the picture."""
        if self.closed:
            return 0, 1
        reach = self.drift[1] * (1 + BAND / self.length)
        top = max(0, -float(reach[0]))
        return top, 1 - top - max(0, float(reach[-1]))

    def of(self, picture: Picture) -> Picture:
        """It goes on past x = 1, with what resembles its start."""
        top, height = self.rows

        def at(x: Tensor, y: Tensor) -> Tensor:
            y = top + y * height
            right, down = (along(each, y, self.closed) for each in self.drift)
            y = y + x * down
            return picture(self.start + x * (self.length + right), y % 1 if self.closed else y)

        return at


def across(pixels: Tensor, closed: bool = False) -> Step:
    """The step after which (3, H, W) pixels tile from left to right."""
    width, height = size_of(pixels)
    features = _features(pixels, closed)
    band = round(BAND * width)
    reach = max(1, round(MAX_DRIFT * width))
    start, length = _best_overlap(features[..., :-reach], band)
    drift = _drift(features, start, length, band, reach, closed) / torch.tensor([[width], [height]])
    repeat = Repeat(start / width, length / width, drift, closed)
    share = band / length
    tile = repeat.of(of_pixels(pixels))
    end = rastered(lambda x, y: tile(1 + x * share, y), (band, height))
    beginning = rastered(lambda x, y: tile(x * share, y), (band, height))
    cut = Cut.between(end, beginning, closed)

    def apply(picture: Picture) -> Picture:
        tile = repeat.of(picture)

        def at(x: Tensor, y: Tensor) -> Tensor:
            values = tile(x, y)
            inside = (x < share).nonzero()[:, 0]
            x = x[inside]
            y = y[inside]
            values[:, inside] = cut.joined(tile(1 + x, y), values[:, inside], x / share, y)
            return values

        return at

    return Step(apply, (repeat.length, repeat.rows[1]))


def down(pixels: Tensor, closed: bool = False) -> Step:
    """The same from top to bottom. `closed` if they already tile from left to right."""
    step = across(pixels.mT.contiguous(), closed)
    return Step(lambda picture: _transposed(step.apply(_transposed(picture))), step.kept[::-1])


def _transposed(picture: Picture) -> Picture:
    return lambda x, y: picture(y, x)


def _features(pixels: Tensor, closed: bool) -> Tensor:
    """Fine brightness, and edges: joints repeat even where each brick has a colour of its own."""
    tile: Tile = "y" if closed else "none"
    grey = blurred(pixels.mean(0), 1, tile)
    edges = torch.hypot(*torch.gradient(grey))
    features = torch.stack([grey, blurred(edges, 1.5, tile)])
    features -= blurred(features, pixels.shape[2] / 24, tile)
    return features / (features.std((1, 2), keepdim=True) + 1e-5)


def _best_overlap(features: Tensor, band: int) -> tuple[int, int]:
    """The first column of a band, and how far along the band is that best repeats it.

    All that would overlap at a distance tells whether it is a period. The bands alone tell more
    where the spacing is uneven.
    """
    width = features.shape[2]
    columns = (features - features.mean(2, keepdim=True)).flatten(0, 1)
    lengths = torch.arange(round(SHORTEST * width), width - band + 1)[:, None]
    firsts = torch.arange(width - int(lengths[0]))
    is_inside = firsts + lengths < width
    seconds = (firsts + lengths).clamp(max=width - 1)
    power = columns.square().sum(0)
    products = (columns[:, : len(firsts)].T @ columns)[firsts, seconds]
    terms = torch.stack([products, power[firsts].expand_as(products), power[seconds]]) * is_inside
    floor = 0.1 * power.mean()  # Two blank bands say nothing of a period.

    def correlation(means: Tensor) -> Tensor:
        return means[0] / ((means[1] + floor) * (means[2] + floor) + 1e-12).sqrt()

    overall = correlation(terms.sum(2, keepdim=True) / (width - lengths))
    local = correlation(F.avg_pool1d(terms, band, 1))
    scores = (overall + local) / 2 + LOSS_WEIGHT * lengths / width
    scores[~is_inside[:, band - 1 :]] = -torch.inf
    row, start = divmod(int(scores.argmax()), scores.shape[1])
    return start, int(lengths[row])


def _drift(
    features: Tensor, start: int, length: int, band: int, reach: int, closed: bool
) -> Tensor:
    """(2, STRETCHES) pixels by which the end must move to fit the start."""
    height = features.shape[1]
    rows = height // STRETCHES
    padded = F.pad(features, (0, 0, reach, reach), "circular" if closed else "constant")
    end = start + length
    likeness = []
    for top in (index * height // STRETCHES for index in range(STRETCHES)):
        near = features[:, top : top + rows, start : start + band]
        far = padded[:, top : top + rows + 2 * reach, end - reach : end + band + reach]
        spectrum = torch.fft.rfft2(far) * torch.fft.rfft2(near, far.shape[1:]).conj()
        sums = torch.fft.irfft2(spectrum.sum(0), far.shape[1:])[: 2 * reach + 1, : 2 * reach + 1]
        powers = F.avg_pool2d(far.square().mean(0, keepdim=True), (rows, 1), 1)
        powers = F.avg_pool2d(powers, (1, band), 1)[0]
        scale = ((powers + 0.1) * (near.square().mean() + 0.1)).sqrt()
        likeness.append((sums / near.numel() / scale).flatten())
    steps = torch.linspace(-1, 1, 2 * reach + 1)
    shifts = torch.cartesian_prod(steps, steps).flip(1)
    costs = DRIFT_WEIGHT * shifts.norm(dim=1) - torch.stack(likeness)
    moves = BEND_WEIGHT * torch.cdist(shifts, shifts).square()
    path = cheapest_path(np.asarray(costs), np.asarray(moves), closed)
    return shifts[path].T * reach
