"""What a surface's height, normals and occlusion say about one another."""

import math

import torch
from torch import Tensor

from .lazy import LazyImage, fitted
from .maps import integrate, unit_normal
from .tiling import slope, wraps

ASSUMED_DEPTH = 0.03  # Of the long side, for the full range of a height map. No format records it.
DIRECTIONS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
# As shares of the long side.
HORIZON_DISTANCES = (1 / 512, 1 / 256, 1 / 128, 1 / 85, 1 / 64, 1 / 40)
EVIDENCE_SIDE = 512
# A weaker correlation says nothing about a normal map's direction.
CLEAR_BY_HEIGHT = 0.1
CLEAR_BY_CURL = 0.1
FLAT = 0.5 / 255  # A quarter of a level.


def flip_green(normal: Tensor) -> Tensor:
    red, green, blue = normal.split(1, 1)
    return torch.cat([red, 1 - green, blue], 1)


def is_directx_by_height(normal: LazyImage, height: LazyImage) -> bool | None:
    """OpenGL normals lean away from the rise on both axes. None if the two maps do not say."""
    lean = _lean(normal, EVIDENCE_SIDE)
    rise = slope(_reduced(height, EVIDENCE_SIDE))
    across = _correlation(lean[:, 0], -rise[:, 0])
    upwards = _correlation(lean[:, 1], -rise[:, 1])
    if abs(upwards) < _threshold(CLEAR_BY_HEIGHT, lean):
        return None
    is_depth_map = across < -abs(upwards) / 2
    return (upwards < 0) != is_depth_map


def is_directx_by_curl(normal: LazyImage) -> bool | None:
    """A surface's slopes have no curl, and with Y reversed they do.

    None where neither has any, as with planks and tiles, whose edges follow the axes.
    """
    lean = _lean(normal, EVIDENCE_SIDE)
    if lean[:, 1].std() < FLAT:  # Either way gives the same map.
        return False
    x_upwards = slope(lean[:, :1])[:, 1]
    y_rightwards = slope(lean[:, 1:])[:, 0]
    agreement = _correlation(x_upwards, y_rightwards)
    return None if abs(agreement) < _threshold(CLEAR_BY_CURL, lean) else agreement < 0


def height_from(normal: LazyImage) -> LazyImage:
    lean = _lean(normal, 2048)
    rows, columns = lean.shape[2:]
    side = max(rows, columns)
    # Beside its mirror image, a surface that does not tile does.
    for axis, wrapped, signs in zip((2, 3), wraps(normal.tile), ([1, -1], [-1, 1]), strict=True):
        if not wrapped:
            mirrored = lean.flip(axis) * torch.tensor(signs).view(1, 2, 1, 1)
            lean = torch.cat([lean, mirrored], axis)
    height = integrate(-lean, longest_wave=side / 2)[..., :rows, :columns] / (ASSUMED_DEPTH * side)
    height = 0.5 + height / max(1, 2 * float(height.abs().max()))
    return LazyImage.of(height, normal.tile).resized(normal.size)


def normal_from(height: LazyImage) -> LazyImage:
    def crop(rows: range, columns: range) -> Tensor:
        padded = height.crop(_widened(rows, 1), _widened(columns, 1))
        rise = slope(padded)[..., 1:-1, 1:-1] * ASSUMED_DEPTH * max(height.size)
        lean = -rise * (1 + rise.square().sum(1, keepdim=True)).rsqrt()
        return unit_normal(lean) / 2 + 0.5

    return LazyImage(height.size, height.tile, crop)


def occlusion_from(height: LazyImage) -> LazyImage:
    """The cosine-weighted share of open sky: the mean, over directions, of cos² of the horizon."""
    distances = _horizon_distances(height)
    reach = distances[-1]
    depth = ASSUMED_DEPTH * max(height.size)

    def crop(rows: range, columns: range) -> Tensor:
        around = height.crop(_widened(rows, reach), _widened(columns, reach)) * depth

        def ground(down: int, right: int) -> Tensor:
            return around.narrow(2, reach + down, len(rows)).narrow(3, reach + right, len(columns))

        sky = torch.zeros_like(ground(0, 0))
        for y, x in DIRECTIONS:
            steepest = torch.zeros_like(sky)
            for distance in distances:
                rise = ground(y * distance, x * distance) - ground(0, 0)
                torch.maximum(steepest, rise.div_(distance * math.hypot(y, x)), out=steepest)
            sky += steepest.square_().add_(1).reciprocal_()
        return sky / len(DIRECTIONS)

    return LazyImage(height.size, height.tile, crop)


def is_occlusion_from(height: LazyImage, occlusion: LazyImage) -> bool:
    """To within a level. The edges are not compared, since they depend on which axes tile."""
    reach = _horizon_distances(height)[-1]
    width, rows = height.size
    columns = range(reach, width - reach)
    error = occlusion.map(torch.sub, occlusion_from(height))
    inner = range(reach, rows - reach)
    bands = (inner[top : top + 256] for top in range(0, len(inner), 256))
    return all(error.crop(band, columns).abs().max() <= 1 / 255 for band in bands)


def _horizon_distances(height: LazyImage) -> list[int]:
    return sorted({max(1, round(share * max(height.size))) for share in HORIZON_DISTANCES})


def _widened(span: range, margin: int) -> range:
    return range(span.start - margin, span.stop + margin)


def _reduced(image: LazyImage, long_side: int) -> Tensor:
    return image.resized(fitted(image.size, min(long_side, max(image.size)))).whole()


def _lean(normal: LazyImage, long_side: int) -> Tensor:
    return _reduced(normal.map(lambda values: values[:, :2]), long_side) * 2 - 1


def _correlation(first: Tensor, second: Tensor) -> float:
    """Without the edges, where a slope is taken across the wrap. 0 if either is flat."""
    pair = torch.stack([first, second])[..., 1:-1, 1:-1].flatten(1)
    if pair.std(1).min() < 1e-6:
        return 0
    return float(torch.corrcoef(pair)[0, 1])


def _threshold(usual: float, lean: Tensor) -> float:
    """Few pixels correlate by chance."""
    return max(usual, 6 / math.sqrt(lean[0, 0].numel()))
