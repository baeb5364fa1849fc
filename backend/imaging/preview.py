"""A lit picture of one tile from the front, under a lamp at the upper left and a soft sky."""

import math

import torch
from torch import Tensor

from .lazy import LazyImage, fitted
from .maps import STACK, normalised, to_channels, to_maps

SIDE = 256
# The tile spans -1 to 1.
LAMP = (-0.9, 0.9, 1.5)
EYE = (0.0, 0.0, 3.0)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True).clamp(min=1e-4)


def reflectance(
    albedo: Tensor, normal: Tensor, roughness: Tensor, metallic: Tensor, light: Tensor, view: Tensor
) -> Tensor:
    """Lambert plus Cook-Torrance GGX, times the cosine at the light.

    Vectors are unit length along dimension 1.
    """
    half = normalised(light + view)
    to_light = dot(normal, light)
    to_view = dot(normal, view)
    alpha = roughness.square()
    distribution = alpha**2 / (math.pi * (dot(normal, half) ** 2 * (alpha**2 - 1) + 1) ** 2)
    visibility = 0.5 / torch.lerp(2 * to_light * to_view, to_light + to_view, alpha)
    head_on = torch.lerp(torch.full_like(albedo, 0.04), albedo, metallic)
    fresnel = head_on + (1 - head_on) * (1 - dot(half, view)) ** 5
    return (albedo * (1 - metallic) / math.pi + distribution * visibility * fresnel) * to_light


def render_preview(material: LazyImage) -> Tensor:
    """From stacked maps to (1, 3, H, W) in sRGB, `SIDE` pixels on the long side."""
    width, height = fitted(material.size, SIDE)
    stacked = to_maps(to_channels(material.resized((width, height)).whole()))
    maps = {kind: stacked[:, part] for kind, part in STACK.items()}
    albedo = maps["basecolor"] ** 2.2
    normal = maps["normal"] * 2 - 1
    rows = torch.linspace(1, -1, height)
    columns = torch.linspace(-1, 1, width)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    position = torch.stack([x * width / SIDE, y * height / SIDE, torch.zeros_like(x)])[None]
    light = normalised(torch.tensor(LAMP).view(1, 3, 1, 1) - position)
    view = normalised(torch.tensor(EYE).view(1, 3, 1, 1) - position)
    roughness = maps["roughness"].clamp(min=0.2)  # A point lamp would vanish in a mirror.
    lit = 2.6 * reflectance(albedo, normal, roughness, maps["metallic"], light, view)
    sky = albedo * (0.3 + 0.25 * normal[:, 1:2])
    radiance = lit + sky
    # Highlights roll off instead of clipping.
    return (radiance / (1 + radiance**4) ** 0.25) ** (1 / 2.2)
