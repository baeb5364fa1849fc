"""Differentiable renders of the networks' channels, with the reflectance that the previews use."""

import math

import torch
import torch.nn.functional as F
from stablematerials.imaging.lazy import LazyImage
from stablematerials.imaging.maps import (
    BASECOLOR,
    METALLIC,
    NORMAL_XY,
    ROUGHNESS,
    normalised,
    to_maps,
)
from stablematerials.imaging.preview import reflectance, render_preview
from torch import Tensor

MIN_ROUGHNESS = 0.1  # A point light on a mirror is a spike that no gradient survives.
SKY_LIGHTS = 8


def render(channels: Tensor, light: Tensor, view: Tensor) -> Tensor:
    """Linear radiance under a light of irradiance pi.

    Directions are unit (B, 3, H, W), or broadcast to that.
    """
    unit = (channels.clamp(-1, 1) + 1) / 2
    lean = channels[:, NORMAL_XY]
    # Unlike `unit_normal`, z stays off 0, where its gradient is infinite.
    z = (1 - lean.square().sum(1, keepdim=True)).clamp(min=1e-3).sqrt()
    normal = normalised(torch.cat([lean, z], 1))
    albedo = unit[:, BASECOLOR] ** 2.2
    roughness = unit[:, ROUGHNESS].clamp(min=MIN_ROUGHNESS)
    return math.pi * reflectance(albedo, normal, roughness, unit[:, METALLIC], light, view)


def direction(lean: Tensor, angle: Tensor) -> Tensor:
    """(B, 3, 1, 1) unit vectors from the (B,) sines of their polar angles, and their azimuths."""
    vectors = torch.stack([lean * angle.cos(), lean * angle.sin(), (1 - lean**2).sqrt()], 1)
    return vectors[..., None, None]


def random_directions(count: int) -> Tensor:
    """Cosine-weighted over the hemisphere, short of grazing."""
    return direction((0.95 * torch.rand(count)).sqrt(), 2 * math.pi * torch.rand(count))


def random_scene(like: Tensor, mirrored: bool) -> tuple[Tensor, Tensor]:
    """Light and view directions: distant and independent, or near and mirrored for a highlight."""
    count, _, height, width = like.shape
    view = random_directions(count)
    if not mirrored:
        return random_directions(count).to(like), view.to(like)
    rows = torch.linspace(1, -1, height)
    columns = torch.linspace(-1, 1, width)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    highlight = F.pad(2 * torch.rand(count, 2) - 1, (0, 1))[..., None, None]
    offset = (highlight - torch.stack([x, y, torch.zeros_like(x)])).to(like)
    light = view * torch.tensor([-1, -1, 1]).view(3, 1, 1)

    def towards(ray: Tensor) -> Tensor:
        distance = (0.5 + 0.75 * torch.randn(count, 1, 1, 1)).exp()
        return normalised((ray * distance).to(like) + offset)

    return towards(light), towards(view)


def ambient(channels: Tensor) -> Tensor:
    """An sRGB picture under an even sky, which is what the image condition shows.

    A texture is its own picture.
    """
    if channels.shape[1] == 3:
        return (channels + 1) / 2
    index = torch.arange(SKY_LIGHTS) + 0.5
    lights = direction((index / SKY_LIGHTS).sqrt(), index * math.pi * (3 - 5**0.5)).to(channels)
    broad = channels.clone()
    # Each light stands for an eighth of the sky, which blurs any highlight.
    broad[:, ROUGHNESS].clamp_(min=0.4)
    view = channels.new_tensor([0, 0, 1]).view(1, 3, 1, 1)
    radiances = [render(broad, light[None], view) / light[2] for light in lights]
    return torch.stack(radiances).mean(0).clamp(0, 1) ** (1 / 2.2)


def lit(channels: Tensor) -> Tensor:
    """As `preview.png` shows them."""
    materials = to_maps(channels.float().cpu()).split(1)
    return torch.cat([render_preview(LazyImage.of(maps, "xy")) for maps in materials])
