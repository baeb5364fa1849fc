"""Giving a material another mean colour, reversibly. Colours are (B, 3), in [-1, 1]."""

import torch
from stablematerials.imaging.maps import BASECOLOR
from torch import Tensor


def mean_colour(channels: Tensor) -> Tensor:
    return channels[:, BASECOLOR].mean((2, 3))


def random_colours(like: Tensor) -> Tensor:
    """From near black to near white. A quarter are grey, and few are vivid."""
    lightness = 1.76 * torch.rand_like(like[:, :1]) - 0.88
    vividness = (1.6 * torch.rand_like(lightness) - 0.4).clamp(min=0)
    tint = 2 * torch.rand_like(like) - 1
    return (lightness + vividness * (tint - tint.mean(1, keepdim=True))).clamp(-0.9, 0.88)


def sometimes_other_colours(own: Tensor, share: float) -> Tensor:
    return torch.where(torch.rand_like(own[:, :1]) < share, random_colours(own), own)


def recoloured(channels: Tensor, own: Tensor, new: Tensor) -> Tensor:
    gain, kept = _contrasts(own, new)
    deviations = channels[:, BASECOLOR] - own[..., None, None]
    return _with_colour(channels, gain * _hues_scaled(deviations, kept), new)


def restored(channels: Tensor, own: Tensor, new: Tensor) -> Tensor:
    """The inverse of `recoloured`."""
    gain, kept = _contrasts(own, new)
    deviations = channels[:, BASECOLOR] - new[..., None, None]
    return _with_colour(channels, _hues_scaled(deviations / gain, 1 / kept), own)


def _contrasts(own: Tensor, new: Tensor) -> tuple[Tensor, Tensor]:
    """All deviations shrink near black and white, and those in hue fade, as under paint."""
    gain = ((1.16 - new.square()) / (1.16 - own.square())).clamp(0.4, 1.5)
    kept = 1 - 0.55 * ((new - own).norm(dim=1, keepdim=True) / 0.6).clamp(max=1)
    return gain[..., None, None], kept[..., None, None]


def _hues_scaled(deviations: Tensor, factor: Tensor) -> Tensor:
    grey = deviations.mean(1, keepdim=True)
    return grey + factor * (deviations - grey)


def _with_colour(channels: Tensor, deviations: Tensor, mean: Tensor) -> Tensor:
    return torch.cat([deviations + mean[..., None, None], channels[:, BASECOLOR.stop :]], 1)
