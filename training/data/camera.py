"""Photographs of a batch of surfaces, each under its own light and through its own camera.

Nothing here waits for the host.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from stablematerials.imaging.lazy import LazyImage
from stablematerials.imaging.maps import (
    BASECOLOR,
    METALLIC,
    NORMAL_XY,
    ROUGHNESS,
    integrate,
    normalised,
    unit_normal,
)
from stablematerials.imaging.preview import reflectance
from stablematerials.imaging.relief import ASSUMED_DEPTH, occlusion_from
from torch import Tensor, nn

from .crops import sometimes, uniform
from .degrading import Jpeg, blurred
from .remixing import log_uniform, positions

GAMMA = 2.2
SHADOW_STEPS = (1, 2, 3, 5, 7, 10, 14, 20)  # In pixels towards the sun.
FLASH_SHARE = 0.13
OVERCAST_SHARE = 0.12
# A hollow lit from above looks like a bump lit from below. Most photographs have their light above.
ANY_SIDE_SHARE = 0.2


class Shot(NamedTuple):
    photo: Tensor  # sRGB in [0, 1], as are the next two.
    clean: Tensor  # Before noise and compression.
    unlit: Tensor  # The base colour through the same camera.
    lean: Tensor  # As sharp as the photograph shows it.
    light: Tensor  # (B, 2): towards the sun, and as long as it is strong and low.


class Camera(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.jpeg = Jpeg()

    def forward(self, channels: Tensor) -> Shot:
        albedo = ((channels[:, BASECOLOR] + 1) / 2) ** GAMMA
        radiance, light = _lit(channels, albedo)
        radiance = _evened(radiance, albedo)
        exposure = log_uniform(albedo, 0.6, 1.5)
        # A camera brightens a dark subject and dims a light one.
        metered = 0.18 / albedo.mean((1, 2, 3), keepdim=True)
        exposure = exposure * metered ** sometimes(0.5, uniform(albedo, 0, 0.8), 0 * exposure)
        sharp = torch.cat(
            [_developed(torch.cat([radiance, albedo], 1) * exposure), channels[:, NORMAL_XY]], 1
        )
        soft = blurred(sharp, log_uniform(sharp, 0.5, 1.2))
        # Above 1 it sharpens, as phones do.
        focus = sometimes(0.55, uniform(sharp, 0, 1.6), torch.ones_like(exposure))
        clean, unlit = soft[:, :6].lerp(sharp[:, :6], focus).clamp(0, 1).split(3, 1)
        lean = soft[:, 6:].lerp(sharp[:, 6:], focus.clamp(max=1))
        grain = torch.randn_like(clean).lerp(torch.randn_like(clean[:, :1]), uniform(clean))
        photo = (clean + grain * log_uniform(clean, 0.001, 0.018)).clamp(0, 1)
        compressed = (self.jpeg(photo * 2 - 1, uniform(photo, 55, 98)) + 1) / 2
        return Shot(sometimes(0.4, compressed, photo), clean, unlit, lean, light)


def _lit(channels: Tensor, albedo: Tensor) -> tuple[Tensor, Tensor]:
    """By a sun or a flash, and a sky."""
    normal = unit_normal(channels[:, NORMAL_XY])
    roughness = ((channels[:, ROUGHNESS] + 1) / 2).clamp(min=0.25)
    metallic = (channels[:, METALLIC] + 1) / 2
    rise = -normal[:, :2] / normal[:, 2:].clamp(min=0.4)
    # Normal maps leave out cliffs, so the real surface is often deeper than they say.
    height = integrate(rise, 150) * log_uniform(rise, 0.7, 3)

    kind = uniform(albedo)
    is_flash = kind < FLASH_SHARE
    is_overcast = kind > 1 - OVERCAST_SHARE
    azimuth = sometimes(ANY_SIDE_SHARE, uniform(kind, -math.pi, math.pi), uniform(kind, 0, math.pi))
    sun = _direction(azimuth, uniform(kind, 0.35, 1.35))
    eye = _direction(uniform(kind, -math.pi, math.pi), uniform(kind, 1, math.pi / 2))
    x, y = positions(albedo, albedo.shape[3])
    spread = uniform(kind, 0.1, 0.4)
    offsets = uniform(kind, -0.4, 0.4) - spread * x, uniform(kind, -0.4, 0.4) + spread * y
    flash = normalised(torch.cat([*offsets, torch.ones_like(offsets[0])], 1))
    light = torch.where(is_flash, flash, sun)
    view = torch.where(is_flash, flash, eye)

    matt = albedo * (normal * light).sum(1, keepdim=True).clamp(min=0)
    glossy = math.pi * reflectance(albedo, normal, roughness, metallic, light, view)
    gloss = torch.where(is_flash, 1, uniform(kind, -0.5, 1.5).clamp(0, 1))
    shadowing = torch.where(is_flash, 0, uniform(kind, -1, 2.5).clamp(0, 1))
    direct = matt.lerp(glossy.clamp(max=4), gloss) / light[:, 2:]
    direct = direct * (1 - shadowing * _shadow(height, sun))

    # A wall's sky is brighter than its ground, and a metal mirrors that.
    slant = uniform(kind, -0.6, 0.8).clamp(min=0) * (1 + metallic)
    facing = azimuth.cos() * normal[:, :1] + azimuth.sin() * normal[:, 1:2]
    sky = (1 + normal[:, 2:]) / 2 * (1 + slant * facing).clamp(min=0.1)
    ambient = (albedo + 0.03 * gloss * (1 - roughness)) * sky * _occlusion(normal, height)

    share = torch.where(is_flash, uniform(kind, 0.6, 1), uniform(kind, 0.15, 0.9))
    share = torch.where(is_overcast, 0, share)
    warmth = (
        uniform(kind, -0.15, 0.3).clamp(min=0)
        * (1 - torch.arange(3, device=kind.device))[:, None, None]
    )
    tinted = share * (1 + warmth * (1 - share) * 2)
    towards = torch.where(is_flash, 0, share * sun[:, :2] / sun[:, 2:]).clamp(-1, 1)
    return ambient.lerp(direct, tinted.clamp(max=1)), towards.flatten(1)


def _direction(azimuth: Tensor, elevation: Tensor) -> Tensor:
    level = elevation.cos()
    return torch.cat([level * azimuth.cos(), level * azimuth.sin(), elevation.sin()], 1)


def _shadow(height: Tensor, sun: Tensor) -> Tensor:
    """1 where the surface hides the sun."""
    side = height.shape[3]
    x, y = positions(height, side)
    right, up, climb = (sun / sun[:, :2].norm(dim=1, keepdim=True)).split(1, 1)
    here = torch.stack([x, y], 4)[:, 0]
    pixel = torch.stack([right, -up], 4)[:, 0] * 2 / side
    horizon = torch.zeros_like(height)
    for step in SHADOW_STEPS:
        there = F.grid_sample(height, here + step * pixel, "bilinear", "border", False)
        horizon = torch.maximum(horizon, (there - height) / step)
    return ((horizon - climb) / log_uniform(height, 0.05, 0.4) + 0.5).clamp(0, 1)


def _occlusion(normal: Tensor, height: Tensor) -> Tensor:
    """By the near horizon, and by lying lower than the surroundings."""
    side = height.shape[3]
    surface = LazyImage.of(height / (ASSUMED_DEPTH * side), "none")
    horizon = occlusion_from(surface).crop(range(side), range(side))
    wave = log_uniform(height, 14, 90)
    depth = integrate(normal[:, :2], wave).clamp(min=0) * (24 / wave) ** 0.8
    hollow = (1 - depth * uniform(height, 0, 1.3)).clamp(min=0.2)
    return hollow * horizon ** uniform(height, -0.5, 1.5).clamp(min=0)


def _evened(radiance: Tensor, albedo: Tensor) -> Tensor:
    """The network meets pictures whose broad light is gone, or nearly."""
    lit, plain = (
        F.adaptive_avg_pool2d(each.mean(1, keepdim=True), 4) for each in (radiance, albedo)
    )
    broad = lit / plain
    overall = broad.mean((2, 3), keepdim=True)
    broad = sometimes(0.3, broad, overall) * (0.04 * uniform(lit) * torch.randn_like(lit)).exp()
    return radiance / F.interpolate(broad.clamp(min=0.05), albedo.shape[2:], mode="bilinear")


def _developed(linear: Tensor) -> Tensor:
    """Through a tone curve, which may have a shoulder and more contrast."""
    rolled = linear / (1 + linear**3) ** (1 / 3)
    tone = sometimes(0.6, rolled, linear).clamp(1e-5, 1) ** (1 / GAMMA)
    return tone.lerp(tone.square() * (3 - 2 * tone), uniform(tone, -0.5, 0.6).clamp(min=0))
