"""A plain linear latent: the coarsest cosines of each cell, as JPEG would keep them.

Left to itself, a small autoencoder settles on half of its channels, and may lose a whole axis of
colour. Drawn towards this latent, it uses all eighteen from its first steps.
"""

import math

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import USED
from torch import Tensor, nn

# Mixtures of the eight used channels.
LIGHTNESS = (1 / 3, 1 / 3, 1 / 3, 0, 0, 0, 0, 0)
WARMTH = (0.5, 0, -0.5, 0, 0, 0, 0, 0)
GREENNESS = (-0.25, 0.5, -0.25, 0, 0, 0, 0, 0)
NORMAL_X = (0, 0, 0, 1, 0, 0, 0, 0)
NORMAL_Y = (0, 0, 0, 0, 1, 0, 0, 0)
HEIGHT = (0, 0, 0, 0, 0, 1, 0, 0)
ROUGHNESS = (0, 0, 0, 0, 0, 0, 1, 0)
METALLIC = (0, 0, 0, 0, 0, 0, 0, 1)
# For each latent channel: a mixture, half waves across and down, and a gain that evens them out.
COMPONENTS = (
    (LIGHTNESS, 0, 0, 6),
    (LIGHTNESS, 1, 0, 10),
    (LIGHTNESS, 0, 1, 10),
    (LIGHTNESS, 1, 1, 12),
    (LIGHTNESS, 2, 0, 12),
    (LIGHTNESS, 0, 2, 12),
    (WARMTH, 0, 0, 9),
    (GREENNESS, 0, 0, 11),
    (NORMAL_X, 0, 0, 7),
    (NORMAL_X, 1, 0, 8),
    (NORMAL_X, 2, 0, 9),
    (NORMAL_X, 0, 1, 9),  # On a real surface, this also tells how Y changes across.
    (NORMAL_Y, 0, 0, 7),
    (NORMAL_Y, 0, 1, 8),
    (NORMAL_Y, 0, 2, 9),
    (HEIGHT, 0, 0, 2.5),
    (ROUGHNESS, 0, 0, 3),
    (METALLIC, 0, 0, 1.5),
)


class Cosines(nn.Module):
    COUNT = len(COMPONENTS)
    kernels: Tensor

    def __init__(self, cell: int) -> None:
        super().__init__()
        self.cell = cell
        self.register_buffer("kernels", _kernels(cell), persistent=False)

    def forward(self, channels: Tensor) -> Tensor:
        return F.conv2d(channels[:, USED], self.kernels, stride=self.cell).float()


def _kernels(cell: int) -> Tensor:
    def wave(halves: int) -> Tensor:
        values = (math.pi * halves * (torch.arange(cell) + 0.5) / cell).cos()
        return values / values.square().mean().sqrt() / cell

    kernels = []
    for mixture, across, down, gain in COMPONENTS:
        pattern = torch.outer(wave(down), wave(across))
        kernels.append(gain * torch.tensor(mixture).view(-1, 1, 1) * pattern)
    return torch.stack(kernels)
