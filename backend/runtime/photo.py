"""A flat picture's maps, by the photo network. It works on pixels, so it serves every model."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.request import Size, Tile
from ..imaging.lazy import LazyImage, resize
from ..imaging.maps import unit_normal
from ..imaging.photo.points import blurred
from ..imaging.relief import height_from
from ..imaging.tiling import slope, wraps
from ..networks.photo import LEAN, METALLIC, MULTIPLE, ROUGHNESS, SHADING, TOE, PhotoNetwork
from .loaded import LoadedNetwork
from .precision import is_finite

MAX_PIXELS = 1024 * 1024  # It learnt from sets of this size.
MARGIN = 32
NEIGHBOURHOOD = 6.0  # Pixels over which fine relief is taken to follow the picture in one way.
SHARPENING = 0.5  # The network is least sure of the finest relief, and draws it too faint.
MAX_LEAN = 0.95
METAL_ODDS = (0.5, 2.5)  # Logits. A wall that turns metal is worse than a metal that does not.


def working_size(size: Size) -> Size:
    scale = min(1, math.sqrt(MAX_PIXELS / math.prod(size)))
    width, height = (max(2, round(side * scale / MULTIPLE)) * MULTIPLE for side in size)
    return width, height


def derived_maps(
    network: LoadedNetwork[PhotoNetwork], picture: LazyImage, max_roughness: float = 1
) -> LazyImage:
    """Stacked maps of the picture's own size. `max_roughness` limits the average."""
    tile = picture.tile
    small = picture.resized(working_size(picture.size)).whole().clamp_(0, 1)
    found = _examined(network, small, tile)
    lean = found[:, LEAN] - found[:, LEAN].mean((2, 3), keepdim=True)
    lean = lean + SHARPENING * (lean - blurred(lean, 0.8, tile))
    shading = _colour_keeping(found[:, SHADING], small)
    height = height_from(LazyImage.of(lean / 2 + 0.5, tile)).whole()
    roughness = found[:, ROUGHNESS]
    roughness = roughness * max_roughness / roughness.mean().clamp(min=max_roughness)
    low, high = METAL_ODDS
    metallic = (found[:, METALLIC] - low) / (high - low)
    grey = _grey(small)
    responses = _responses(grey, lean, shading, tile)
    fields = torch.cat([shading, lean, height, roughness, metallic, responses], 1)
    coarse = LazyImage.of(fields, tile).resized(picture.size)
    seen = LazyImage.of(small.mean(1, keepdim=True), tile).resized(picture.size)

    def crop(rows: range, columns: range) -> Tensor:
        around = range(rows.start - 1, rows.stop + 1), range(columns.start - 1, columns.stop + 1)
        photo = picture.crop(*around).clamp(0, 1)
        unseen = _grey(photo) - _grey(seen.crop(*around).clamp(min=0))
        rise = slope(unseen)[..., 1:-1, 1:-1]
        unseen = unseen[..., 1:-1, 1:-1]
        parts = coarse.crop(rows, columns).split([3, 2, 3, 2, 1, 1], 1)
        shading, lean, others, towards_light, depth, shadow = parts
        lean = lean + towards_light * unseen + depth * rise
        lean = lean * (lean.square().sum(1, keepdim=True) / MAX_LEAN**2).clamp_(min=1).rsqrt_()
        colour = (photo[..., 1:-1, 1:-1] + TOE) * (-shading - shadow * unseen).exp_() - TOE
        return torch.cat([colour, unit_normal(lean) / 2 + 0.5, others], 1).clamp_(0, 1)

    return LazyImage(picture.size, tile, crop)


def _examined(network: LoadedNetwork[PhotoNetwork], small: Tensor, tile: Tile) -> Tensor:
    """It sees past the edges that wrap, and what it says twice there is blended."""
    down, across = (MARGIN * wrapped for wrapped in wraps(tile))
    padded = F.pad(small, (across, across, down, down), "circular")
    found = network.run(PhotoNetwork.forward, padded, check=is_finite).cpu()
    # In a mirror the light is still above, and the network's errors are others.
    mirrored = network.run(PhotoNetwork.forward, padded.flip(3), check=is_finite).cpu().flip(3)
    mirrored[:, LEAN.start] *= -1
    found = (found + mirrored) / 2
    ramp = (torch.arange(2 * MARGIN) + 0.5) / (2 * MARGIN)
    for axis, margin in ((2, down), (3, across)):
        if margin:
            rows = found.movedim(axis, -1)
            twice = rows[..., -2 * margin :].lerp(rows[..., : 2 * margin], ramp)
            rows = torch.cat([twice, rows[..., 2 * margin : -2 * margin]], -1)
            found = rows.roll(-margin, -1).movedim(-1, axis)
    return found.contiguous()


def _colour_keeping(shading: Tensor, small: Tensor) -> Tensor:
    """With the constant under which the average colour stays."""
    lit = small + TOE
    unlit = lit * (-shading).exp()
    return shading + (unlit.mean((2, 3), keepdim=True) / lit.mean((2, 3), keepdim=True)).log()


def _grey(photo: Tensor) -> Tensor:
    return (photo.mean(1, keepdim=True) + TOE).log()


def _responses(grey: Tensor, lean: Tensor, shading: Tensor, tile: Tile) -> Tensor:
    """How the finest relief that the network found follows the picture, place by place.

    Detail too fine for it is given relief in the same way, so grain is rough and a vein stays flat.
    The four channels are the lean per brightness, the lean per slope of brightness, and the
    shading per brightness.
    """
    both = torch.cat([grey, lean, shading.mean(1, keepdim=True)], 1)
    bright, lean, shading = (both - blurred(both, 1.2, tile)).split([1, 2, 1], 1)
    rise = slope(bright)
    along, rise_power = ((rise * each).sum(1, keepdim=True) for each in (lean, rise))
    products = torch.cat([lean * bright, along, shading * bright, bright.square(), rise_power], 1)
    means = blurred(F.avg_pool2d(products, 4), NEIGHBOURHOOD / 4, tile)
    powers = means[:, [4, 4, 5, 4]]
    responses = means[:, :4] / (powers + 0.1 * powers.mean((2, 3), keepdim=True) + 1e-6)
    return resize(responses, (grey.shape[3], grey.shape[2]), tile)
