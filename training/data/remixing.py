"""New surfaces from a batch of real ones, so that a few hundred sets cannot be learnt by heart.

Above all they part colour from relief: a dark line may be a joint or a vein, and a joint may be
lighter than its stones. Nothing here waits for the host.
"""

import math

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import BASECOLOR, NORMAL_XY, integrate
from stablematerials.imaging.tiling import slope
from torch import Tensor

from .crops import sometimes, uniform, with_varied_colour

MAX_LEAN = 0.95


def remixed(channels: Tensor, side: int, share: float = 1) -> Tensor:
    """Squares of that side, which must fit into those given at any angle. Heights are not kept.

    `share` scales how often colour is parted from relief.
    """
    channels = with_varied_colour(turned(channels, side))
    channels = sometimes(0.12, _laid_in_courses(channels, channels.roll(1, 0)), channels)
    channels = sometimes(0.1, _polished(channels), channels)
    colour = channels[:, BASECOLOR]
    lean = channels[:, NORMAL_XY]
    mean = colour.mean((2, 3), keepdim=True)
    pattern = colour - mean
    colour = sometimes(0.05 * share, mean - pattern, colour)
    colour = sometimes(0.08, mean + pattern * uniform(mean, 0, 0.5), colour)
    colour = sometimes(0.08 * share, colour.roll(2, 0), colour)
    colour = sometimes(0.2 * share, _with_filled_hollows(colour, lean), colour)
    stained = colour + pattern.roll(3, 0) * uniform(mean, -0.5, 1)
    colour = sometimes(0.2 * share, stained, colour)
    lean = sometimes(0.15 * share, lean + lean.roll(4, 0) * uniform(mean, 0.2, 0.9), lean)
    lean = lean * sometimes(0.12, uniform(lean, 1.4, 2.8), log_uniform(lean, 0.65, 1.4))
    lean = lean / (lean.square().sum(1, keepdim=True).sqrt() / MAX_LEAN).clamp(min=1)
    return torch.cat([colour.clamp(-0.94, 0.96), lean, channels[:, NORMAL_XY.stop :]], 1)


def log_uniform(like: Tensor, low: float, high: float) -> Tensor:
    return uniform(like, math.log(low), math.log(high)).exp()


def positions(like: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Of the pixels' centres, rightwards and downwards from -1 to 1, as (1, 1, side, side)."""
    steps = (2 * torch.arange(side, device=like.device) + 1) / side - 1
    return steps.expand(1, 1, side, side), steps[:, None].expand(1, 1, side, side)


def turned(channels: Tensor, side: int) -> Tensor:
    """Some are turned by any angle or by a little, and some are enlarged and stretched."""
    one = torch.ones_like(uniform(channels))
    angle = sometimes(
        0.25, uniform(one, -0.8, 0.8), sometimes(0.3, uniform(one, -0.1, 0.1), 0 * one)
    )
    zoom = sometimes(0.3, uniform(one, 0.5, 1), one) * side / channels.shape[3]
    cos = angle.cos()
    sin = angle.sin()
    x, y = positions(channels, side)
    x = x * zoom * sometimes(0.2, uniform(one, 0.6, 1), one)
    y = y * zoom * sometimes(0.2, uniform(one, 0.6, 1), one)
    grid = torch.stack([cos * x - sin * y, sin * x + cos * y], 4)[:, 0]
    result = F.grid_sample(channels, grid, "bicubic", "border", align_corners=False).clamp(-1, 1)
    right, up = result[:, NORMAL_XY].split(1, 1)
    result[:, NORMAL_XY] = torch.cat([cos * right - sin * up, sin * right + cos * up], 1)
    return result


def _with_filled_hollows(colour: Tensor, lean: Tensor) -> Tensor:
    """Mortar, dust or dirt of any brightness lies in the low places."""
    height = integrate(-lean, log_uniform(lean, 30, 200))
    depth = -height / (height.std((2, 3), keepdim=True) + 1e-3)
    covered = torch.sigmoid((depth - uniform(depth, 0.4, 1.4)) * uniform(depth, 2, 8))
    mean = colour.mean((2, 3), keepdim=True)
    filling = uniform(mean, -0.6, 0.8) + 0.04 * torch.randn_like(mean) + (colour - mean) / 3
    return colour.lerp(filling, covered * uniform(mean, 0.4, 1))


def _polished(channels: Tensor) -> Tensor:
    """Flat, with veins along a contour of smooth noise. Few sets are marble."""
    wave = log_uniform(channels, 50, 250)
    rough = integrate(torch.randn_like(channels[:, NORMAL_XY]), wave)
    field = integrate(torch.cat([rough, rough.mT], 1), wave)
    field = field / (field.std((2, 3), keepdim=True) + 1e-6) + uniform(field, -1, 1)
    veins = (-(field / log_uniform(field, 0.05, 0.5)).square()).exp()
    veins = veins * (1 + field.mT * uniform(field, 0, 0.5)).clamp(0, 1.5)
    colour = channels[:, BASECOLOR]
    mean = colour.mean((2, 3), keepdim=True)
    ground = uniform(mean, -0.7, 0.85)
    ink = (uniform(mean, -0.8, 0.9) - ground) * veins
    result = channels.clone()
    result[:, BASECOLOR] = ground + ink + (colour - mean.mean(1, keepdim=True)) * uniform(mean) ** 3
    result[:, NORMAL_XY] *= 0.02
    result[:, -2] = uniform(mean, -0.8, -0.2)[:, 0]  # Smooth, and no metal.
    result[:, -1] = -1
    return result


def _laid_in_courses(stone: Tensor, mortar: Tensor) -> Tensor:
    """Bricks, tiles or planks of one surface, with joints of another. Lengths are in pixels."""
    side = stone.shape[3]
    x, y = (each * side / 2 for each in positions(stone, side))
    tall = log_uniform(stone, 14, 110)
    wide = tall * sometimes(0.3, torch.ones_like(tall), log_uniform(stone, 1.6, 5))
    down = y / tall + uniform(stone)
    bond = sometimes(0.7, torch.full_like(tall, 0.5), sometimes(0.5, uniform(stone), 0 * tall))
    across = x / wide + uniform(stone) + bond * down.floor()
    inside_down = tall * (0.5 - (down % 1 - 0.5).abs())
    inside_across = wide * (0.5 - (across % 1 - 0.5).abs())
    ragged = integrate(-stone[:, NORMAL_XY], 40)
    ragged = ragged / (ragged.std((2, 3), keepdim=True) + 0.1) * uniform(stone) ** 2 * tall / 25
    joint = (tall * log_uniform(stone, 0.02, 0.11)).clamp(min=0.7)
    inside = torch.minimum(inside_down, inside_across) + ragged - joint

    bevel = log_uniform(stone, 0.5, 2)
    height = torch.sigmoid((inside - bevel * uniform(stone)) / bevel) * bevel
    rise = slope(height * uniform(stone, 1.5, 6))
    own = torch.sin(down.floor() * 12.99 + across.floor() * 78.23 + uniform(stone, 0, 99)) * 437 % 1
    stone = stone.clone()
    stone[:, BASECOLOR] += (stone[:, BASECOLOR] + 1) * (own - 0.5) * uniform(stone, 0, 0.5)
    mortar = mortar.clone()
    grain = mortar[:, BASECOLOR] - mortar[:, BASECOLOR].mean((2, 3), keepdim=True)
    mortar[:, BASECOLOR] = uniform(stone, -0.7, 0.7) + grain / 3
    mortar[:, NORMAL_XY] /= 2
    mortar[:, -2] = 0.7  # Rough, and no metal.
    mortar[:, -1] = -1
    laid = mortar.lerp(stone, (inside + 0.5).clamp(0, 1))
    laid[:, NORMAL_XY] *= uniform(stone, 0.3, 1)
    laid[:, NORMAL_XY] -= rise * (1 + rise.square().sum(1, keepdim=True)).rsqrt()
    return laid
