"""Taking out the broad light: gradients, vignetting, and a flash's hot spot.

Light multiplies, so it is a sum of smooth terms in the logarithm. Being few and broad, they leave
a surface's own stains and patches alone.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..lazy import fitted
from .cutting import Cut
from .points import Picture, Step, blurred, centres, of_pixels, rastered, size_of

TOE = 0.055  # With it, sRGB is a plain power of linear light.
GAMMA = 2.4
CELLS = 96  # On the long side. Lengths below are shares of that side.
DEGREE = 4  # Enough for a lens's vignetting.
TINT_DEGREE = 2
SPOT_WIDTHS = (0.012, 0.025, 0.05, 0.1, 0.18)
EVIDENCE = 0.4  # More terms must explain this share of what fewer leave.
SPOT_BRIGHTNESS = 0.5
BLOWN = 0.93
GAINS = (0.2, 1.8)  # Of contrast.
GLARE = 0.22  # So far above its surroundings, a spot hides the surface.
MAX_GLARE_RADIUS = 0.12
RING = 0.05  # In which a cover is cut to fit.
FOCAL_LENGTH = 0.8  # A phone's.
HALF_SLOPE = 0.644  # A GGX highlight has halved at this slope, in squares of its roughness.


@dataclass(frozen=True)
class Spot:
    x: float  # Shares of the width and of the height.
    y: float
    radius: float  # Of its glare, which may be 0.
    roughness: float  # Of a surface whose highlight is so wide.


def evened(pixels: Tensor) -> tuple[Step, Spot | None]:
    """For (3, H, W) sRGB. The overall colour stays that of what is clear of any hot spot."""
    values = (pixels.clamp(min=0) + TOE).log()
    size = fitted(size_of(pixels), CELLS)
    cells = F.adaptive_avg_pool2d(values, size[::-1])
    x, y = _positions(size)
    grey = cells.mean(0)
    right, down = _brightest(grey)
    distance = (x - right).hypot(y - down)
    terms = torch.cat([_polynomials(size, DEGREE), _bumps(x - right, y - down)])
    if _is_spot(grey, _fit(terms, grey), distance):
        light = torch.stack([_fit(terms, each) for each in cells])
        rings = _ring_means(light.mean(0), distance)
        radius = _glare_radius(rings)
        spot = Spot(right * CELLS / size[0], down * CELLS / size[1], radius, _roughness(rings))
        is_clear = distance > 2 * radius
        contrast = _fit(terms, _contrast(values, light))
    else:
        broad = _broad_light(grey)
        tints = [_fit(_polynomials(size, TINT_DEGREE), each) for each in cells - grey]
        light = broad + torch.stack(tints)
        spot = None
        is_clear = distance >= 0
        contrast = _tone_curve(_contrast(values, light), broad)
    gain = (contrast[is_clear].median() - contrast).exp().clamp(*GAINS)

    fields = of_pixels(torch.cat([light, gain[None]]))
    shown = F.adaptive_avg_pool2d(pixels, size[::-1])[:, is_clear].mean(1)
    left = (values - rastered(of_pixels(light), size_of(pixels))) * _enlarged(gain, pixels)
    colour = (shown + TOE) / F.adaptive_avg_pool2d(left.exp(), size[::-1])[:, is_clear].mean(1)

    def apply(picture: Picture) -> Picture:
        def at(x: Tensor, y: Tensor) -> Tensor:
            light, gain = fields(x, y).split(3)
            left = picture(x, y).clamp_(min=0).add_(TOE).log_().sub_(light).mul_(gain)
            return left.exp_().mul_(colour[:, None]).sub_(TOE)

        return at

    return Step(apply), spot


def covered(pixels: Tensor, spot: Spot) -> Step:
    """Glare holds nothing to recover, so the part that fits best is laid over it."""
    width, height = size_of(pixels)
    side = max(width, height)
    across = side / width
    down = side / height
    right, below = _best_cover(pixels, spot)

    def ring(picture: Picture, right: float, below: float) -> Tensor:
        def at(outwards: Tensor, around: Tensor) -> Tensor:
            radius = spot.radius + outwards * RING
            x = spot.x + right + across * radius * (2 * math.pi * around).cos()
            return picture(x, spot.y + below + down * radius * (2 * math.pi * around).sin())

        circumference = 2 * math.pi * (spot.radius + RING / 2)
        return rastered(at, (max(8, round(RING * side)), round(circumference * side)))

    cut = Cut.between(ring(of_pixels(pixels), right, below), ring(of_pixels(pixels), 0, 0), True)

    def apply(picture: Picture) -> Picture:
        def at(x: Tensor, y: Tensor) -> Tensor:
            values = picture(x, y)
            offsets = torch.stack([(x - spot.x) / across, (y - spot.y) / down])
            outwards = (torch.hypot(*offsets) - spot.radius) / RING
            inside = (outwards < 1).nonzero()[:, 0]
            around = offsets[1, inside].atan2(offsets[0, inside]) / (2 * math.pi) % 1
            cover = picture(x[inside] + right, y[inside] + below)
            values[:, inside] = cut.joined(cover, values[:, inside], outwards[inside], around)
            return values

        return at

    return Step(apply)


def _best_cover(pixels: Tensor, spot: Spot) -> tuple[float, float]:
    """How far off it lies, in shares of the width and of the height."""
    width, height = size_of(pixels)
    x, y = _positions((width, height))
    side = max(width, height)
    spot_x = spot.x * width / side
    spot_y = spot.y * height / side
    distance = (x - spot_x).hypot(y - spot_y)
    outer = spot.radius + RING
    ring = ((distance > spot.radius) & (distance < outer)).float()

    def slid(moving: Tensor, fixed: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(moving) * torch.fft.rfft2(fixed).conj()
        return torch.fft.irfft2(spectrum, (height, width))

    grey = pixels.mean(0) - pixels.mean()
    errors = (slid(grey.square(), ring) - 2 * slid(grey, grey * ring)) / ring.sum()
    row = int(spot.y * height)
    column = int(spot.x * width)
    errors = errors.roll((row, column), (0, 1))  # Now by where the cover's centre is.
    room = torch.minimum(x.minimum(width / side - x), y.minimum(height / side - y))
    trespass = (outer - room).clamp(min=0) + (outer + 1.5 * spot.radius - distance).clamp(min=0)
    best_row, best_column = divmod(int((errors + 100 * trespass).argmin()), width)
    return (best_column - column) / width, (best_row - row) / height


def _positions(size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """In shares of the long side."""
    x, y = torch.meshgrid(*(centres(range(side), max(size)) for side in size), indexing="xy")
    return x, y


def _polynomials(size: tuple[int, int], degree: int) -> Tensor:
    x, y = torch.meshgrid(*(2 * centres(range(side), side) - 1 for side in size), indexing="xy")
    return torch.stack([x**a * y**b for a in range(degree + 1) for b in range(degree + 1 - a)])


def _bumps(x: Tensor, y: Tensor) -> Tensor:
    """About the origin. The wider may lean and stretch, as a highlight does on wood."""
    bumps = []
    for width in SPOT_WIDTHS:
        u = x / width
        v = y / width
        bump = (-(u**2 + v**2) / 2).exp()
        shapes = [u, v, u * v, u**2 - v**2] if width > SPOT_WIDTHS[1] else []
        bumps += [bump, *(bump * shape for shape in shapes)]
    return torch.stack(bumps)


def _fit(terms: Tensor, values: Tensor) -> Tensor:
    """The sum of (K, H, W) terms nearest to (H, W) values, by reweighted least squares.

    It fits the steps between cells as well, each kind by its own scatter. On large plain tiles the
    steps then decide, so their colours are not mistaken for light.
    """
    both = torch.cat([terms, values[None]]).double()
    steps = torch.cat([both.diff(dim=1).flatten(1), both.diff(dim=2).flatten(1)], 1)
    kinds = both.flatten(1), steps
    weights = [torch.ones_like(kind[0]) for kind in kinds]
    for _ in range(6):
        sums = sum((kind * weight) @ kind.T for kind, weight in zip(kinds, weights, strict=True))
        amounts = torch.linalg.lstsq(sums[:-1, :-1], sums[:-1, -1:]).solution[:, 0]  # type: ignore[index]
        errors = [(amounts @ kind[:-1] - kind[-1]).square() for kind in kinds]
        weights = [1 / (error + 9 * error.median() + 1e-7) for error in errors]
        weights[0] /= 4  # Neighbouring values err together.
    return torch.tensordot(amounts.float(), terms, 1)


def _brightest(grey: Tensor) -> tuple[float, float]:
    soft = blurred(grey, 2)
    x, y = _positions(size_of(grey))
    peak = soft.argmax()
    is_near = (x - x.flatten()[peak]).hypot(y - y.flatten()[peak]) < SPOT_WIDTHS[-1]
    weights = (soft - soft.max() + 0.1).clamp(min=0) * is_near
    return float((x * weights).sum() / weights.sum()), float((y * weights).sum() / weights.sum())


def _broad_light(grey: Tensor) -> Tensor:
    """A slope and a vignette. More terms could follow a bold surface, so they need evidence."""
    size = size_of(grey)
    x, y = _positions(size)
    squared_radius = (x - x.mean()).square() + (y - y.mean()).square()
    simple = _fit(torch.cat([_polynomials(size, 2), 16 * squared_radius[None] ** 2]), grey)
    rich = _fit(_polynomials(size, DEGREE), grey)
    return rich if _explained(grey, simple, rich) > EVIDENCE else simple


def _explained(grey: Tensor, simple: Tensor, rich: Tensor) -> float:
    """The share of what one fit leaves that the other does not."""
    before, after = (blurred(grey - fit, 1.5).square().mean() for fit in (simple, rich))
    return float(1 - after / (before + 1e-9))


def _is_spot(grey: Tensor, spotted: Tensor, distance: Tensor) -> bool:
    """A highlight fades away all round. A pale stone ends at an edge, and has others like it."""
    rings = _ring_means(spotted, distance)
    peak = rings[0].exp() - TOE
    fades = (rings[:-6:3] > rings[6::3]).all() and rings[0] - rings[-1] > 0.1
    stands_out = _explained(grey, _fit(_polynomials(size_of(grey), DEGREE), grey), spotted)
    is_blinding = peak > BLOWN and rings[0] - rings[-1] > 2 * GLARE
    return bool(
        fades and peak > SPOT_BRIGHTNESS and stands_out > EVIDENCE / (3 if is_blinding else 1)
    )


def _ring_means(light: Tensor, distance: Tensor) -> Tensor:
    """One for each cell of the radius, out to the surroundings."""
    rings = (distance * CELLS).long().flatten()
    return (rings.bincount(light.flatten()) / rings.bincount())[: CELLS // 4]


def _glare_radius(rings: Tensor) -> float:
    hides = (rings > rings[-1] + GLARE) | (rings.exp() - TOE > BLOWN)
    return min(int(hides.sum()) / CELLS, MAX_GLARE_RADIUS)


def _roughness(rings: Tensor) -> float:
    linear = (GAMMA * rings).exp()
    half_width = int((linear > (linear.max() + linear[-1]) / 2).sum()) / CELLS
    return math.sqrt(half_width / FOCAL_LENGTH / HALF_SLOPE)


def _contrast(values: Tensor, light: Tensor) -> Tensor:
    """Its logarithm, by cell. Near a highlight a surface sparkles or washes out."""
    detail = (values.mean(0) - _enlarged(light.mean(0), values)).abs()
    return (F.adaptive_avg_pool2d(detail[None], size_of(light)[::-1])[0] + 0.003).log()


def _tone_curve(contrast: Tensor, light: Tensor) -> Tensor:
    """The part of the contrast that follows the light: a camera flattens what is bright."""
    light = light - light.mean()
    slope = (contrast * light).mean() / (light.square().mean() + 0.05**2)
    return slope.clamp(-3, 0) * light


def _enlarged(cells: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(cells[None, None], like.shape[1:], mode="bicubic")[0, 0]
