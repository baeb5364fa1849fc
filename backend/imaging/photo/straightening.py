"""From a photograph's perspective to a view from the front.

Corners are (4, 2) pixels, clockwise from the top left.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.request import Size
from .points import Picture, blurred, size_of

UNIT_SQUARE = ((0, 0), (1, 0), (1, 1), (0, 1))
FULL_FRAME_DIAGONAL = 43.27  # Millimetres.
USUAL_LENS = 28.0  # A phone's.
LENS_DOUBT = {"stated": 0.05, "guessed": 0.5}  # Of its logarithm.
CORNER_DOUBT = 0.015  # Of a right angle between corners that were set by hand, in radians.

STRIP = 16  # Pixels. Within one, a course counts as level.
MAX_SLOPE = 0.2
MAX_FAN = 0.2  # How much the slope may change from the first course to the last.
# Lines are clear if they line up this many times better than in most directions, and this well.
CLEAR_GAIN = 3.0
CLEAR_SHARE = 0.12
NEGLIGIBLE = 0.002  # Of the picture's side.


def whole(size: Size) -> np.ndarray:
    return np.array(UNIT_SQUARE, float) * size


def homography(corners: np.ndarray) -> np.ndarray:
    """The 3 by 3 matrix that takes the unit square to those corners."""
    equations = []
    for (u, v), (x, y) in zip(UNIT_SQUARE, corners, strict=True):
        equations += [[u, v, 1, 0, 0, 0, -u * x, -v * x], [0, 0, 0, u, v, 1, -u * y, -v * y]]
    return np.append(np.linalg.solve(np.array(equations), corners.flatten()), 1).reshape(3, 3)


def straightened(photo: Picture, corners: np.ndarray, size: Size) -> Picture:
    matrix = torch.from_numpy(homography(corners / size)).float()

    def at(u: Tensor, v: Tensor) -> Tensor:
        x, y, depth = matrix @ torch.stack([u, v, torch.ones_like(u)])
        return photo(x / depth, y / depth)

    return at


def true_size(corners: np.ndarray, size: Size, lens: float | None) -> tuple[float, float]:
    """The rectangle's own shape (Zhang and He 2007), with as many pixels as it was given.

    Its right angles reveal the lens, unless two sides are parallel in the picture. So they are
    weighed against `lens`, in millimetres on full frame, or else against a phone's.
    """
    centred = (corners - np.array(size) / 2) * FULL_FRAME_DIAGONAL / math.hypot(*size)
    sides = homography(centred)[:, :2]
    doubts = np.linspace(-4, 4, 401)
    lenses = (lens or USUAL_LENS) * np.exp(doubts * LENS_DOUBT["stated" if lens else "guessed"])
    in_space = sides * np.stack([np.ones_like(lenses), np.ones_like(lenses), lenses], 1)[..., None]
    widths, heights = np.linalg.norm(in_space, axis=1).T
    cosines = in_space.prod(2).sum(1) / (widths * heights)
    best = np.argmin(doubts**2 + (cosines / CORNER_DOUBT) ** 2)
    aspect = widths[best] / heights[best]
    (a, b), (c, d) = corners[2] - corners[0], corners[3] - corners[1]
    area = abs(a * d - b * c) / 2
    return math.sqrt(area * aspect), math.sqrt(area / aspect)


def level_corners(grey: Tensor) -> np.ndarray:
    """The largest part of a small (H, W) picture that its clear lines frame, or else all of it."""
    courses = _lines(grey)
    uprights = _lines(grey.T)
    width, height = size_of(grey)
    # Where only one family shows, the other is taken to be square to it.
    if courses and not uprights:
        uprights = -courses[0], 0.0
    if uprights and not courses:
        courses = -uprights[0], 0.0
    if not courses or not uprights or np.abs([courses, uprights]).max() < NEGLIGIBLE:
        return whole((width, height))
    top, bottom = _outermost(*courses, width, height)
    left, right = (line[[1, 0, 2]] for line in _outermost(*uprights, height, width))
    crossings = np.cross([top, top, bottom, bottom], [left, right, right, left])
    return crossings[:, :2] / crossings[:, 2:] + (width / 2, height / 2)


def _outermost(slope: float, fan: float, width: int, height: int) -> list[np.ndarray]:
    """The first and last lines that lie wholly in the picture, as (a, b, c) about its centre."""
    lines = []
    for side in (-1, 1):
        ends = np.array([-width, width]) / 2
        middles = (side * height / 2 - slope * ends) / (1 + fan * ends / height)
        middle = side * (side * middles).min()
        lines.append(np.array([slope + fan * middle / height, -1, middle]))
    return lines


def _lines(grey: Tensor) -> tuple[float, float] | None:
    """The slope of the nearly level lines at the centre, and its change over the height."""
    strips = _edge_strips(grey)
    pixel = 1 / grey.shape[1]
    slopes = torch.arange(-MAX_SLOPE, MAX_SLOPE, 2 * pixel)
    usual = _alignment(strips, slopes[::4], torch.zeros(1)).median()
    # The middle rows show the slope whatever the fan, which the outer ones then settle.
    quarter = strips.shape[2] * 3 // 8
    rough = _alignment(strips[..., quarter:-quarter], slopes, torch.zeros(1))
    slope = slopes[rough.argmax()]
    fan = torch.zeros(())
    for slope_reach, fan_reach, fans_tried in ((16 * pixel, MAX_FAN, 41), (3 * pixel, 0.012, 13)):
        slopes = slope + torch.linspace(-slope_reach, slope_reach, 13)
        fans = fan + torch.linspace(-fan_reach, fan_reach, fans_tried)
        # One or two lines fit many a fan, of which the least is likeliest.
        scores = _alignment(strips, slopes, fans) * (1 - fans.abs() / 2)
        row, column = divmod(int(scores.argmax()), len(fans))
        slope = slopes[row]
        fan = fans[column]
    if abs(slope) > MAX_SLOPE or not scores.max() > max(CLEAR_SHARE, CLEAR_GAIN * float(usual)):
        return None
    return float(slope), float(fan)


def _edge_strips(grey: Tensor) -> Tensor:
    """(2, strips, H): each strip's level edges by row, with their sign and without."""
    margin = grey.shape[1] % STRIP // 2
    edges = blurred(grey[:, margin:], 1).diff(dim=0)
    strips = F.avg_pool1d(torch.stack([edges, edges.abs()]), STRIP)
    strips = strips - blurred(strips, 8)
    return (strips / (strips.std((1, 2), keepdim=True) + 1e-4)).mT


def _alignment(strips: Tensor, slopes: Tensor, fans: Tensor) -> Tensor:
    """(slopes, fans): the share of the edges that lie on such lines."""
    _, count, height = strips.shape
    x = (torch.arange(count)[:, None] - (count - 1) / 2) * STRIP
    y = torch.arange(height) - (height - 1) / 2
    padded = F.pad(strips, (1, 2))
    scores = []
    for slope in slopes:
        rows = y + x * (slope + fans[:, None, None] * y / height) + (height + 1) / 2
        rows = rows.clamp(0, height + 1)
        above = rows.long().expand(2, -1, -1, -1)
        source = padded[:, None].expand(-1, len(fans), -1, -1)
        read = source.gather(3, above).lerp(source.gather(3, above + 1), rows.frac())
        # Over what was read, since reading between rows softens.
        scores.append(read.mean(2).square().mean((0, 2)) / (read.square().mean((0, 2, 3)) + 1e-6))
    return torch.stack(scores)
