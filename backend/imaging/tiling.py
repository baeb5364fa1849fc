"""Operations on a torus. Tensors are (B, C, H, W), and `tile` names the axes that wrap."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..core.request import Tile


def memory_layout(device: torch.device) -> torch.memory_format:
    """oneDNN and cuDNN convolve fastest with channels last. Metal keeps torch's default."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def wraps(tile: Tile) -> tuple[int, int]:
    """1 for an axis that wraps and 0 for one that does not, in tensor order: y, x."""
    return int("y" in tile), int("x" in tile)


def wrap(x: Tensor, tile: Tile, before: int = 1, after: int = 1) -> Tensor:
    """Extend the axes that tile around the torus.

    Unlike `F.pad`, this gives the layout that convolutions want.
    """
    if tile == "none":
        return x
    margins = [margin * on for on in wraps(tile) for margin in (before, after)]
    return _Wrap.apply(x, *margins) if x.requires_grad else _wrapped(x, *margins)


class _Wrap(torch.autograd.Function):
    """Autograd alone would copy the whole gradient for each slice that `_wrapped` assigns."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *margins: int) -> Tensor:
        ctx.margins = margins
        ctx.size = x.shape[2:]
        return _wrapped(x, *margins)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        top, bottom, left, right = ctx.margins
        height, width = ctx.size
        padded = gradients[0]
        layout = memory_layout(padded.device)

        def folded(rows: slice) -> Tensor:
            inner = padded[..., rows, left : left + width].clone(memory_format=layout)
            inner[..., width - left :] += padded[..., rows, :left]
            inner[..., :right] += padded[..., rows, left + width :]
            return inner

        x = folded(slice(top, top + height))
        x[..., height - top :, :] += folded(slice(top))
        x[..., :bottom, :] += folded(slice(top + height, None))
        return x, None, None, None, None


def _wrapped(x: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    height, width = x.shape[2:]
    if not torch.compiler.is_compiling():
        return window(x, range(-top, height + bottom), left, right, "xy")
    # One lookup, which the compiler fuses with the layer before.
    rows = torch.arange(height - top, 2 * height + bottom, device=x.device) % height
    columns = torch.arange(width - left, 2 * width + right, device=x.device) % width
    return x.permute(0, 2, 3, 1)[:, rows[:, None], columns].permute(0, 3, 1, 2)


def window(x: Tensor, rows: range, left: int, right: int, tile: Tile) -> Tensor:
    """A copy of those rows, with margins at their ends. Past an edge it wraps, or is zero."""
    batch, channels, height, width = x.shape
    wrap_y, wrap_x = wraps(tile)
    shape = batch, channels, len(rows), left + width + right
    layout = memory_layout(x.device)
    result = torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)
    inner = result[..., left : left + width]
    for source, target in runs(rows, height):
        inner[:, :, target] = x[:, :, source] if wrap_y or rows[target.start] == source.start else 0
    for source, target in runs(range(-left, width + right), width):
        if target.start != left:
            result[..., target] = inner[..., source] if wrap_x else 0
    return result


def runs(span: range, length: int) -> Iterator[tuple[slice, slice]]:
    """The unbroken stretches of a span: where each lies on the circle, and where in the span."""
    for origin in range(span.start // length * length, span.stop, length):
        start = max(span.start, origin)
        stop = min(span.stop, origin + length)
        yield slice(start - origin, stop - origin), slice(start - span.start, stop - span.start)


def slope(height: Tensor) -> Tensor:
    """Rise per pixel of (B, 1, H, W) heights towards +X (right) and +Y (up), as two channels."""
    right = height.roll(-1, 3) - height.roll(1, 3)
    up = height.roll(1, 2) - height.roll(-1, 2)
    return torch.cat([right, up], 1) / 2


def seam_ratio(x: Tensor, tile: Tile = "xy") -> float:
    """The mean step across the wrap over that at inner 8 px boundaries. Seamless is near 1.

    Those are the fair comparison, because the wrap is also a boundary between latent cells.
    """
    across = x.new_zeros(())
    inside = x.new_zeros(())
    for rows, wrapped in zip((x, x.mT), wraps(tile), strict=True):
        if wrapped:
            across += (rows[..., 0, :] - rows[..., -1, :]).abs().mean()
            inside += (rows[..., 8::8, :] - rows[..., 7:-1:8, :]).abs().mean()
    return float(across / inside)
