"""Giving a material another mean colour, reversibly. Colours are (B, 3), in [-1, 1]."""

import torch
from torch import Tensor


def mean_colour(channels: Tensor) -> Tensor:
    return channels[:, :3].mean((2, 3))


def random_colours(count: int) -> Tensor:
    """From near black to near white. A quarter are grey, and few are vivid."""
    lightness = 1.7 * torch.rand(count, 1) - 0.85
    vividness = (1.6 * torch.rand(count, 1) - 0.4).clamp(min=0)
    tint = 2 * torch.rand(count, 3) - 1
    return (lightness + vividness * (tint - tint.mean(1, keepdim=True))).clamp(-0.9, 0.88)


def sometimes_other_colours(own: Tensor, share: float) -> Tensor:
    changes = torch.rand(len(own), 1) < share
    return torch.where(changes.to(own.device), random_colours(len(own)).to(own), own)


def recoloured(channels: Tensor, own: Tensor, new: Tensor) -> Tensor:
    return _mapped(channels, own, _matrix(own, new), new)


def restored(channels: Tensor, own: Tensor, new: Tensor) -> Tensor:
    """The inverse of `recoloured`."""
    return _mapped(channels, new, _matrix(own, new).inverse(), own)


def _matrix(own: Tensor, new: Tensor) -> Tensor:
    """For deviations from the mean.

    Those in hue fade, as under paint, and all shrink near black and white.
    """
    grey = torch.full((3, 3), 1 / 3, device=own.device)
    kept = 1 - 0.55 * ((new - own).norm(dim=1) / 0.6).clamp(max=1)
    gain = ((1.16 - new.square()) / (1.16 - own.square())).clamp(0.4, 1.5)
    hue = torch.eye(3, device=own.device) - grey
    return gain[..., None] * (grey + kept[:, None, None] * hue)


def _mapped(channels: Tensor, before: Tensor, matrix: Tensor, after: Tensor) -> Tensor:
    with torch.autocast(channels.device.type, enabled=False):
        deviations = channels[:, :3] - before[..., None, None]
        colour = torch.einsum("bij,bjhw->bihw", matrix, deviations) + after[..., None, None]
    return torch.cat([colour, channels[:, 3:]], 1)
