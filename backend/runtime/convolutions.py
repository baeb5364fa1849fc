"""3x3 convolutions as matrix products, for a CPU in fp32.

Both ways read the weights as they lie in the file.
"""

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.request import Tile
from ..imaging.tiling import window

# By the side of an output block: where Toom-Cook evaluates, besides infinity. Small points keep the
# rounding small.
POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 0.5, -2), 6: (0, 1, -1, 2, -2, 0.5, -0.5)}
# Enough is transformed at once for efficient products, and little enough to stay in the cache.
BLOCKS = 256
KERNELS = 256


def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: int, tile: Tile) -> Tensor:
    """Transforming a kernel pays only over many blocks, so a small map takes small ones."""
    pixels = x.numel() // x.shape[1]
    if stride > 1 or pixels < 16**2:
        return unrolled(x, weight, bias, stride, tile)
    return winograd(x, weight, bias, tile, side=2 if pixels < 32**2 else 4 if pixels < 72**2 else 6)


def unrolled(x: Tensor, weight: Tensor, bias: Tensor, stride: int, tile: Tile) -> Tensor:
    """oneDNN would repack the weights, which on a small map takes longer than the arithmetic."""
    padded = window(x, range(-1, x.shape[2] + 1), 1, 1, tile)
    neighbourhoods = padded.unfold(2, 3, stride).unfold(3, 3, stride).permute(0, 2, 3, 1, 4, 5)
    return F.linear(neighbourhoods.flatten(3), weight.flatten(1), bias).permute(0, 3, 1, 2)


def winograd(x: Tensor, weight: Tensor, bias: Tensor, tile: Tile, side: int) -> Tensor:
    """Lavin and Gray 2016: (`side` + 2)² multiplications for a block, in place of 9 `side`².

    It goes in strips, so that no padded copy of the whole input is made.
    """
    batch, channels, height, width = x.shape
    span = side + 2
    down = math.ceil(height / side)
    across = math.ceil(width / side)
    blocks_at_once = BLOCKS * max(1, torch.get_num_threads() / 2)
    strips = math.ceil(batch * down * across / blocks_at_once)
    step = math.ceil(down / strips)
    of_data, of_kernel, back = _transforms(side)

    def transformed(part: Tensor) -> Tensor:
        return (of_kernel @ part.reshape(-1, 9).T).view(span**2, -1, channels).mT

    at_once = KERNELS // 2 if channels > 2 * KERNELS else KERNELS
    parts = weight.split(at_once)
    kernels = list(map(transformed, parts)) if step < down else map(transformed, parts)
    result = x.new_empty(batch, height, width, len(weight))
    for top in range(0, height, step * side):
        rows = result[:, top : top + step * side]
        strip = x.new_empty(batch, math.ceil(rows.shape[1] / side), side, across, side, len(weight))
        needed = range(top - 1, top + strip.shape[1] * side + 1)
        read = window(x, needed, 1, across * side - width + 1, tile)
        blocks = read.unfold(2, span, side).unfold(3, span, side).permute(4, 5, 0, 2, 3, 1)
        data = _on_both_axes(of_data, blocks).view(span**2, -1, channels)
        for kernel, out in zip(kernels, strip.split(at_once, 5), strict=True):
            outputs = _on_both_axes(back, data @ kernel)
            outputs = outputs.view(side, side, batch, -1, across, out.shape[5])
            out.copy_(outputs.permute(2, 3, 0, 4, 1, 5))
        torch.add(strip.flatten(3, 4).flatten(1, 2)[:, : rows.shape[1], :width], bias, out=rows)
    return result.permute(0, 3, 1, 2)


def _on_both_axes(matrix: Tensor, blocks: Tensor) -> Tensor:
    """M · block · Mᵀ, for blocks whose two axes come first."""
    rows, columns = matrix.shape
    return matrix @ (matrix @ blocks.reshape(columns, -1)).view(rows, columns, -1)


@cache
def _transforms(side: int) -> tuple[Tensor, ...]:
    """The paper's Bᵀ, G ⊗ G and Aᵀ."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    of_data = np.linalg.inv(evaluation(side + 2)).T
    of_kernel = np.kron(evaluation(3), evaluation(3))
    matrices = of_data, of_kernel, evaluation(side).T
    return tuple(torch.from_numpy(matrix).float().contiguous() for matrix in matrices)
