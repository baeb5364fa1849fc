"""Pictures of a surface such as an artist might take, for the image tower to learn from."""

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import BASECOLOR, NORMAL_XY
from torch import Tensor

from ..data.augment import below, chance, cropped, from_bytes, turned
from ..recolouring import mean_colour, recoloured, sometimes_other_colours

THUMBNAIL = 160


def thumbnail(tile: Tensor) -> Tensor:
    """Base colour and normals, as bytes."""
    seen = tile[None, : NORMAL_XY.stop]
    return F.interpolate(seen, THUMBNAIL, mode="bicubic", antialias=True)[0]


def photographs(thumbnails: list[Tensor], side: int) -> Tensor:
    """(B, 3, side, side) in [-1, 1]: from any distance, in any light, often in another colour."""
    channels = torch.stack([_framed(each, side) for each in thumbnails])
    count = len(channels)
    own = mean_colour(channels)
    colour = recoloured(channels, own, sometimes_other_colours(own, 0.35))[:, BASECOLOR]
    sun = 0.45 * torch.randn(count, 2, 1, 1)
    relief = (channels[:, NORMAL_XY] * sun).sum(1, keepdim=True)
    ramp = torch.linspace(-1, 1, side)
    falloff = 0.06 * (
        torch.randn(count, 1, 1, 1) * ramp + torch.randn(count, 1, 1, 1) * ramp[:, None]
    )
    light = 1 + 0.1 * torch.randn(count, 1, 1, 1) + 0.04 * torch.randn(count, 3, 1, 1)
    return ((colour + 1) * (light + relief + falloff) - 1).clamp(-1, 1)


def _framed(thumbnail: Tensor, side: int) -> Tensor:
    crop = from_bytes(cropped(thumbnail, THUMBNAIL // 2 + below(THUMBNAIL * 2 // 3)))
    view = F.interpolate(crop[None], side, mode="bilinear", antialias=True)[0]
    return turned(view, quarters=below(4) if chance(0.2) else 0, mirrored=chance(0.5))
