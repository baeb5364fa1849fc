"""Cutting a plain surface into tiles, for patterns that no set has at a pitch that a UNet holds."""

import torch
from stablematerials.imaging.maps import BASECOLOR, HEIGHT, NORMAL_XY, ROUGHNESS
from stablematerials.imaging.tiling import slope
from torch import Tensor

ROW = 32  # Pixels from one row of tiles to the next. Every other row is shifted by half a tile.
TILE_WIDTHS = {"subway": 64, "hexagons": 32}
JOINT = 1.1  # Half its width, in pixels.
BEVEL = 3.0
GROUT_SHADE = 0.55


def laid(surface: Tensor, pattern: str) -> Tensor:
    """(8, H, W) channels. Each tile is from elsewhere on `surface`, with its own tone and tilt."""
    _, height, width = surface.shape
    number, inset = _tiles(pattern, width, height)
    count = int(number.max()) + 1
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    rows = (y + torch.randint(height, (count,))[number]) % height
    columns = (x + torch.randint(width, (count,))[number]) % width
    tiles = surface[:, rows, columns]
    tiles[BASECOLOR] += 0.035 * torch.randn(count)[number]

    rise = ((inset - JOINT) / BEVEL).clamp(0, 1)
    level = rise * (2 - rise)
    tiles[HEIGHT] = level - 0.5
    tiles[NORMAL_XY] += 0.012 * torch.randn(2, count)[:, number] - 1.2 * slope(level[None, None])[0]

    grout = tiles.clone()
    shade = GROUT_SHADE * (surface[BASECOLOR].mean() + 1) - 1
    grout[BASECOLOR] = shade + 0.04 * torch.randn(height, width)
    grout[ROUGHNESS] = 0.8
    return grout.lerp(tiles, (inset - JOINT + 0.5).clamp(0, 1)).clamp(-1, 1)


def _tiles(pattern: str, width: int, height: int) -> tuple[Tensor, Tensor]:
    """For each pixel, the number of its tile and how far inside that tile's edge it lies."""
    across = TILE_WIDTHS[pattern]
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    numbers = []
    insets = []
    for row in (y // ROW, y // ROW + 1):  # A pixel lies between the centres of two rows.
        shifted = x + row % 2 * across / 2
        dx = (shifted % across - across / 2).abs()
        dy = (y - row * ROW).abs()
        if pattern == "hexagons":
            to_slant = (2 * ROW / 3 - dy - dx * 2 * ROW / (3 * across)) * 0.83
            insets.append(torch.minimum(across / 2 - dx, to_slant))
        else:
            insets.append(torch.minimum(across / 2 - dx, ROW / 2 - dy))
        column = shifted % width // across
        numbers.append(row % (height // ROW) * (width // across) + column)
    inset, nearer = torch.stack(insets).max(0)
    return torch.stack(numbers).gather(0, nearer[None])[0].long(), inset
