"""What each material looks like as a whole, measured once for the appearance stage."""

import torch
from stablematerials.imaging.tiling import slope
from torch import Tensor

from ..texture import VIEWS, Features, Moments, moments, total_distance
from .examples import Examples

LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")
PERIOD = 8  # Cells after which the UNet's strides repeat.
FLAT = 0.015  # A deviation, in [-1, 1], below which a map's detail counts for less.
ACROSS = 3  # Crops each way.


class Targets:
    """Taken on crops of the size that training will see, so that their edges count alike."""

    @torch.no_grad()
    def __init__(self, examples: Examples, features: Features, side: int) -> None:
        deviations = []
        pixels = []
        seen = []
        for number in range(len(examples)):
            crops = _spread_crops(examples, number, side)
            values = with_slopes(crops)
            deviations.append(values.square().mean((0, 2, 3)).sqrt() + FLAT)
            pixels.append(_pooled([moments(values / deviations[-1][:, None, None])]))
            seen += [_pooled(features(view(crops))) for view in VIEWS]
        self.deviations = torch.stack(deviations)
        self.pixels = _stacked(pixels)
        self.seen = _stacked(seen)

    def distance(self, made: Tensor, maps: list[Tensor], number: Tensor, view: Tensor) -> Tensor:
        """Of each crop from its material. `maps` are its features in that view."""
        values = with_slopes(made) / self.deviations[number][..., None, None]
        ours = [moments(each) for each in (values, *maps)]
        theirs = _rows(self.pixels, number) + _rows(self.seen, number * len(VIEWS) + view)
        return total_distance(ours, theirs)

    def standardised(self, maps: list[Tensor], number: Tensor, view: Tensor) -> list[Tensor]:
        """The last layers' features, about as strong for a plain material as for a busy one."""
        results = []
        for layer, values in zip(self.seen[-len(maps) :], maps, strict=True):
            row = number * len(VIEWS) + view
            variance = layer.covariance.diagonal(0, 1, 2)[row].mean(1).view(-1, 1, 1, 1)
            mean = layer.mean[row][..., None, None].to(values.dtype)
            results.append((values - mean) * (variance + 1e-3).rsqrt().to(values.dtype))
        return results


def centred(values: Tensor) -> Tensor:
    return values - values.mean((2, 3), keepdim=True)


def with_slopes(channels: Tensor) -> Tensor:
    """Each map and its two slopes. Their moments tie the maps together, as height to normals."""
    rises = slope(channels.flatten(0, 1)[:, None]).unflatten(0, channels.shape[:2]).flatten(1, 2)
    return torch.cat([centred(channels), rises], 1)[..., 1:-1, 1:-1]


def folded(latent: Tensor) -> Tensor:
    """What repeats after every `PERIOD` cells."""
    return centred(latent).unflatten(3, (-1, PERIOD)).unflatten(2, (-1, PERIOD)).mean((2, 4))


def at_pitch(period: Tensor, pitches: Tensor) -> Tensor:
    """Of what `folded` gives, the part that also repeats after (B, 2) cells, down and across."""
    steps = torch.arange(PERIOD, device=period.device)
    alike = ((steps[:, None] - steps) % pitches[..., None, None] == 0).float()
    down, across = (alike / alike.sum(3, keepdim=True)).split(1, 1)
    return (down @ period @ across).float()


def _spread_crops(examples: Examples, number: int, side: int) -> Tensor:
    """A grid, each row and column a little shifted so that no pattern keeps step."""
    size = examples.tiles.sizes[number]
    steps = torch.arange(ACROSS, device=size.device)
    grid = torch.cartesian_prod(steps, steps)
    corners = grid * size // ACROSS + 13 * grid.flip(1)
    return examples.tiles.windows(torch.full_like(grid[:, 0], number), corners, side)


def _pooled(layers: list[Moments]) -> list[Moments]:
    return [Moments(each.mean.mean(0), each.covariance.mean(0)) for each in layers]


def _stacked(rows: list[list[Moments]]) -> list[Moments]:
    layers = zip(*rows, strict=True)
    return [Moments(*map(torch.stack, zip(*layer, strict=True))) for layer in layers]


def _rows(layers: list[Moments], numbers: Tensor) -> list[Moments]:
    return [Moments(each.mean[numbers], each.covariance[numbers]) for each in layers]
