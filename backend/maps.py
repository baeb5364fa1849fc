"""From the decoder's channels to a material's maps."""

import torch
from torch import Tensor

# The decoder's nine channels, in [-1, 1]. The last is unused.
BASECOLOR, NORMAL_XY, HEIGHT, ROUGHNESS, METALLIC = slice(0, 3), slice(3, 5), slice(5, 6), slice(6, 7), slice(7, 8)
USED = slice(0, 8)


def unit_normal(xy: Tensor) -> Tensor:
    """(B, 3, H, W) from its first two channels, which are scaled back to length 1 where they are longer."""
    squared = xy[:, :1].square() + xy[:, 1:].square()
    return torch.cat([xy * squared.clamp(min=1).rsqrt(), (1 - squared).clamp(min=0).sqrt()], 1)


def to_maps(channels: Tensor) -> dict[str, Tensor]:
    """Maps as (B, C, H, W) in [0, 1]. Base colour is sRGB, and normals are OpenGL (+Y up)."""
    signed = {
        "basecolor": channels[:, BASECOLOR],
        "normal": unit_normal(channels[:, NORMAL_XY]),
        "height": channels[:, HEIGHT],
        "roughness": channels[:, ROUGHNESS],
        "metallic": channels[:, METALLIC],
    }
    return {name: (values + 1).div_(2).clamp_(0, 1) for name, values in signed.items()}
