"""An exact average colour, and the other adjustments that Blender's nodes make to a material.

The add-on's `scene/recolouring.py` and `scene/surface.py` do the same sums in nodes.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..core.adjustments import Adjustments
from ..core.colours import from_hex
from .colour import linear_to_srgb, srgb_to_linear
from .lazy import LazyImage
from .maps import STACK, normalised, pick
from .means import sample

COLOUR = STACK["basecolor"]
OUTLIERS = 0.005  # The share of pixels, at each end, that may be clipped.
FAINT_CHROMA = 0.0025  # Squared. A map whose average is this close to grey has no hue to turn.


def recoloured(maps: LazyImage, color: str, where: LazyImage | None = None) -> LazyImage:
    """Stacked maps whose sRGB values average `color`, over all or under the mask `where`.

    Each pixel's difference from the average is kept. It is turned towards the new hue, so that
    grey mortar stays grey and grain stays in the wood's colour, and is shrunk only as far as it
    must be to fit between black and white.
    """
    pixels = _pixels(maps.map(pick(COLOUR)), where).cpu()
    target = torch.tensor(from_hex(color))
    average = pixels.mean(1)
    darkest, lightest = pixels.quantile(torch.tensor([OUTLIERS, 1 - OUTLIERS]), dim=1)
    turn = _hue_turn(average, target)
    below = _fit(target, turn @ (average - darkest))
    above = _fit(1 - target, turn @ (lightest - average))
    matrix = torch.minimum(below, above)[:, None] * turn
    offset = (target - matrix @ average).view(1, 3, 1, 1)

    def recolour(block: Tensor) -> Tensor:
        result = block.clone()
        moved = torch.einsum("oc,bchw->bohw", matrix.to(block), block[:, COLOUR])
        result[:, COLOUR] = moved.add_(offset.to(block)).clamp_(0, 1)
        return result

    return maps.map(recolour)


def adjusted(maps: LazyImage, by: Adjustments) -> LazyImage:
    """A map that `by` leaves alone keeps its very values."""
    neutral = Adjustments()
    if by.color:
        maps = recoloured(maps, by.color)

    def adjust(block: Tensor) -> Tensor:
        result = block.clone()
        shifts = (by.hue, by.saturation, by.value)
        if shifts != (neutral.hue, neutral.saturation, neutral.value) or by.tint != neutral.tint:
            linear = _shifted_hsv(srgb_to_linear(block[:, COLOUR]), *shifts)
            linear *= linear.new_tensor(by.tint).view(1, 3, 1, 1)
            result[:, COLOUR] = linear_to_srgb(linear.clamp_(0, 1))
        result[:, STACK["roughness"]].mul_(by.roughness).clamp_(0, 1)
        if by.metal is not None:
            result[:, STACK["metallic"]] = by.metal
        if by.normal_strength != 1:
            normal = block[:, STACK["normal"]] * 2 - 1
            normal[:, :2] *= by.normal_strength
            normal[:, 2].clamp_(min=0.1)
            result[:, STACK["normal"]] = normalised(normal) / 2 + 0.5
        return result

    return maps.map(adjust)


def adjusted_extras(extras: Mapping[str, LazyImage], by: Adjustments) -> dict[str, LazyImage]:
    result = dict(extras)
    if "occlusion" in extras and by.occlusion != 1:
        result["occlusion"] = extras["occlusion"].map(lambda open: 1 - (1 - open) * by.occlusion)
    if "emission" in extras and by.emission != 1:
        result["emission"] = extras["emission"].map(
            lambda light: linear_to_srgb(srgb_to_linear(light) * by.emission)
        )
    return result


def _pixels(colour: LazyImage, where: LazyImage | None) -> Tensor:
    """(3, N)."""
    if where is None:
        return sample(colour)
    values = sample(colour.map(lambda rgb, mask: torch.cat([rgb, mask.to(rgb)], 1), where))
    return values[:3, values[3] >= values[3].max() / 2]


def _hue_turn(average: Tensor, target: Tensor) -> Tensor:
    """The matrix that best takes the chroma of `average` to that of `target`.

    It only mixes the three rotations of RGB, so it keeps greys, and takes no colour out of range.
    """
    present = average - average.mean()
    wanted = target - target.mean()
    rotations = torch.stack([torch.eye(3).roll(step, 0) for step in range(3)])
    likeness = rotations @ present @ wanted + FAINT_CHROMA * torch.tensor([1, -0.5, -0.5])
    divisor = present.norm() * torch.maximum(present.norm(), wanted.norm()) + FAINT_CHROMA
    weights = (1 + 2 * likeness / divisor).clamp(min=0)
    return torch.einsum("r,roc->oc", weights / weights.sum(), rotations)


def _fit(room: Tensor, reach: Tensor) -> Tensor:
    return room / torch.maximum(reach, room).clamp(min=1e-9)


def _shifted_hsv(rgb: Tensor, hue: float, saturation: float, value: float) -> Tensor:
    """As Blender's Hue/Saturation/Value node."""
    red, green, blue = rgb.split(1, 1)
    most = rgb.amax(1, keepdim=True)
    spread = most - rgb.amin(1, keepdim=True)
    step = spread.clamp(min=1e-9)
    sixths = torch.where(green == most, 2 + (blue - red) / step, 4 + (red - green) / step)
    sixths = torch.where(red == most, (green - blue) / step, sixths) + 6 * (hue - 0.5)
    spread = torch.minimum(spread * saturation, most)
    around = (sixths + rgb.new_tensor([5, 3, 1]).view(1, 3, 1, 1)) % 6
    return value * (most - spread * torch.minimum(around, 4 - around).clamp(0, 1))
