"""Triton kernels for what lies between a GPU's matrix products: there the time is memory traffic.

Pictures are (B, C, H, W) with channels last, so a tile is some pixels by some channels. All
arithmetic is in fp32. Sizes are run-time values, so that a few compilations serve every model.
"""

# A kernel's pointers and sizes have no Python types.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from triton import cdiv, next_power_of_2

from ..core.request import Tile
from ..imaging.tiling import wraps

ROWS = 64
COLUMNS = 64
VALUES = 2048  # What one program reduces at once.


@triton.jit
def _moments(x, moments, pixels, channels, span, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Each channel's mean and variance over one span of pixels."""
    first = tl.program_id(0) * span
    count = tl.minimum(span, pixels - first)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    is_channel = column < channels
    x += (tl.program_id(2).to(tl.int64) * pixels + first) * channels
    # Around one of its own values, a nearly flat channel keeps its variance.
    pivot = tl.load(x + column, is_channel, 0).to(tl.float32)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for top in range(0, span, ROWS):
        row = top + tl.arange(0, ROWS)
        inside = (row < count)[:, None] & is_channel[None, :]
        values = tl.load(x + row[:, None] * channels + column[None, :], inside, 0)
        offsets = tl.where(inside, values.to(tl.float32) - pivot[None, :], 0.0)
        sums += offsets
        squares += offsets * offsets
    offset = tl.sum(sums, 0) / count
    variance = tl.sum(squares, 0) / count - offset * offset
    moments += (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * 2 * channels
    tl.store(moments + column, pivot + offset, is_channel)
    tl.store(moments + channels + column, tl.maximum(variance, 0.0), is_channel)


@triton.jit
def _statistics(
    moments, statistics, weight, offset, time, time_stride, pixels, channels, span, width, eps,
    SPANS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Joins the moments of one group, as they would be with `offset` and `time` added."""
    picture = tl.program_id(1)
    column = tl.program_id(0) * width + tl.arange(0, WIDTH)
    is_channel = tl.arange(0, WIDTH) < width
    term = tl.zeros((WIDTH,), tl.float32)
    if time is not None:
        term += tl.load(time + picture * time_stride + column, is_channel, 0).to(tl.float32)
    added = term
    if offset is not None:
        added += tl.load(offset + column, is_channel, 0).to(tl.float32)
    row = tl.arange(0, SPANS)
    count = tl.minimum(span, pixels - row * span)
    inside = (count > 0)[:, None] & is_channel[None, :]
    share = tl.where(inside, (count / pixels / width)[:, None], 0.0)
    moments += picture * tl.cdiv(pixels, span) * 2 * channels
    places = moments + row[:, None] * 2 * channels + column[None, :]
    means = tl.load(places, inside, 0) + added[None, :]
    variances = tl.load(places + channels, inside, 0)
    mean = tl.sum(share * means)
    variance = tl.sum(share * (variances + (means - mean) * (means - mean)))
    scale = tl.load(weight + column, is_channel, 0).to(tl.float32) * tl.rsqrt(variance + eps)
    statistics += picture * 2 * channels
    tl.store(statistics + column, mean - term, is_channel)
    tl.store(statistics + channels + column, scale, is_channel)


@triton.jit(do_not_specialize=["height", "width", "wrap_y", "wrap_x"])
def _normalise(
    x, result, statistics, picture_stride, scale_stride, bias, offset, time, time_stride,
    height, width, channels, wrap_y, wrap_x,
    SILU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each pixel of the result, margins included, is read from its place on the torus."""
    blocks = tl.cdiv(channels, COLUMNS)
    pixel = tl.program_id(0) // blocks * ROWS + tl.arange(0, ROWS)
    column = tl.program_id(0) % blocks * COLUMNS + tl.arange(0, COLUMNS)
    picture = tl.program_id(1).to(tl.int64)
    across = width + 2 * wrap_x
    pixels = across * (height + 2 * wrap_y)
    source_y = (pixel // across + height - wrap_y) % height
    source_x = (pixel % across + width - wrap_x) % width
    source = (picture * height + source_y) * width + source_x
    is_channel = column < channels
    inside = (pixel < pixels)[:, None] & is_channel[None, :]
    values = tl.load(x + source[:, None] * channels + column[None, :], inside, 0).to(tl.float32)
    if statistics is not None:
        statistics += picture * picture_stride
        mean = tl.load(statistics + column, is_channel, 0)
        if offset is not None:
            mean -= tl.load(offset + column, is_channel, 0).to(tl.float32)
        scale = tl.load(statistics + scale_stride + column, is_channel, 0)
        shift = tl.load(bias + column, is_channel, 0).to(tl.float32)
        if time is not None:
            time += picture * time_stride
            gain = 1 + tl.load(time + column, is_channel, 0).to(tl.float32)
            scale *= gain
            shift = shift * gain + tl.load(time + channels + column, is_channel, 0).to(tl.float32)
        values = (values - mean[None, :]) * scale[None, :] + shift[None, :]
    if SILU:
        values *= tl.sigmoid(values)
    target = picture * pixels + pixel
    tl.store(result + target[:, None] * channels + column[None, :], values, inside)


@triton.jit
def _tile(rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    blocks = tl.cdiv(columns, COLUMNS)
    row = (tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(0) % blocks * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return row, column, (row < rows) & (column < columns)


@triton.jit
def _add(x, bias, residual, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column, inside = _tile(rows, columns, ROWS, COLUMNS)
    place = row * columns + column
    values = tl.load(x + place, inside, 0).to(tl.float32)
    values += tl.load(bias + column, column < columns, 0).to(tl.float32)
    if residual is not None:
        values += tl.load(residual + place, inside, 0).to(tl.float32)
    tl.store(x + place, values, inside)


@triton.jit
def _gated_gelu(x, result, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column, inside = _tile(rows, columns, ROWS, COLUMNS)
    x += row * 2 * columns + column
    value = tl.load(x, inside, 0).to(tl.float32)
    gate = tl.load(x + columns, inside, 0).to(tl.float32)
    gelu = 0.5 * gate * (1 + tl.erf(gate * 0.7071067811865476))
    tl.store(result + row * columns + column, value * gelu, inside)


@triton.jit
def _layer_norm(
    x, update, prompt, prompt_stride, result, weight, bias, tokens, width, eps,
    ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    picture = tl.program_id(1).to(tl.int64)
    is_channel = column < width
    inside = (token < tokens) & is_channel
    place = (picture * tokens + token) * width + column
    values = tl.load(x + place, inside, 0).to(tl.float32)
    if update is not None:
        values += tl.load(update + place, inside, 0).to(tl.float32)
        values += tl.load(prompt + picture * prompt_stride + column, is_channel, 0).to(tl.float32)
        tl.store(update + place, values, inside)
    offsets = tl.where(inside, values - tl.sum(values, 1)[:, None] / width, 0.0)
    offsets *= tl.rsqrt(tl.sum(offsets * offsets, 1)[:, None] / width + eps)
    offsets *= tl.load(weight + column, is_channel, 0).to(tl.float32)
    offsets += tl.load(bias + column, is_channel, 0).to(tl.float32)
    tl.store(result + place, offsets, inside)


def statistics(
    x: Tensor, weight: Tensor, groups: int, eps: float, offset: Tensor | None, time: Tensor | None
) -> Tensor:
    """(B, 2, C): what to subtract from `x + offset` and scale by, to normalise it plus `time`."""
    batch, channels, height, width = x.shape
    pixels = height * width
    group = channels // groups
    most_spans = cdiv(VALUES, next_power_of_2(group))
    span = cdiv(pixels, most_spans * ROWS) * ROWS
    spans = cdiv(pixels, span)
    moments = x.new_empty(batch, spans, 2, channels, dtype=torch.float32)
    grid = spans, cdiv(channels, COLUMNS), batch
    _launch(_moments, grid, _channels_last(x), moments, pixels, channels, span, ROWS, COLUMNS)
    result = moments.new_empty(batch, 2, channels)
    tensors = moments, result, weight, offset, time, _batch_stride(time)
    sizes = pixels, channels, span, group
    _launch(_statistics, (groups, batch), *tensors, *sizes, eps, most_spans, next_power_of_2(group))
    return result


def normalise(
    x: Tensor,
    tile: Tile,
    statistics: Tensor | None = None,
    bias: Tensor | None = None,
    offset: Tensor | None = None,
    time: Tensor | None = None,
    silu: bool = False,
) -> Tensor:
    """With a margin on the axes that tile, which is all that it adds if there are no statistics.

    `offset` is added first. `time` is (B, 2C): a scale and a shift, to follow the norm's own.
    """
    batch, channels, height, width = x.shape
    wrap_y, wrap_x = wraps(tile)
    result = x.new_empty(batch, height + 2 * wrap_y, width + 2 * wrap_x, channels)
    strides = _batch_stride(statistics), 0 if statistics is None else statistics.stride(1)
    terms = bias, offset, time, _batch_stride(time)
    tensors = _channels_last(x), result, statistics, *strides, *terms
    grid = _tiles(result.shape[1] * result.shape[2], channels), batch
    sizes = height, width, channels, wrap_y, wrap_x
    _launch(_normalise, grid, *tensors, *sizes, silu, ROWS, COLUMNS)
    return result.permute(0, 3, 1, 2)


def add(x: Tensor, bias: Tensor, residual: Tensor | None = None) -> Tensor:
    """It may overwrite `x`."""
    x = _channels_last(x)
    residual = None if residual is None else _channels_last(residual)
    rows = x.numel() // len(bias)
    _launch(_add, (_tiles(rows, len(bias)),), x, bias, residual, rows, len(bias), ROWS, COLUMNS)
    return x


def gated_gelu(x: Tensor) -> Tensor:
    """The first half of the last axis, times the GELU of the second."""
    columns = x.shape[-1] // 2
    result = x.new_empty(*x.shape[:-1], columns)
    rows = result.numel() // columns
    grid = (_tiles(rows, columns),)
    _launch(_gated_gelu, grid, x.contiguous(), result, rows, columns, ROWS, COLUMNS)
    return result


def layer_norm(
    x: Tensor, norm: nn.LayerNorm, update: Tensor | None = None, prompt: Tensor | None = None
) -> Tensor:
    """Of (B, N, C) tokens, or of `x + update + prompt`, which is then left in `update`."""
    assert update is None or update.is_contiguous()
    batch, tokens, width = x.shape
    result = x.new_empty(x.shape)
    rows = cdiv(VALUES, next_power_of_2(width))
    tensors = x.contiguous(), update, prompt, _batch_stride(prompt), result, norm.weight, norm.bias
    grid = cdiv(tokens, rows), batch
    _launch(_layer_norm, grid, *tensors, tokens, width, norm.eps, rows, next_power_of_2(width))
    return result


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: object) -> None:
    kernel[grid](*arguments, enable_fp_fusion=True)  # Triton 3.9 warns that the default changes.


def _tiles(rows: int, columns: int) -> int:
    return cdiv(rows, ROWS) * cdiv(columns, COLUMNS)


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def _batch_stride(term: Tensor | None) -> int:
    """One term may serve the whole batch."""
    return 0 if term is None or len(term) == 1 else term.stride(0)
