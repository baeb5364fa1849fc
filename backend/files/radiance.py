"""Radiance HDR files, which Pillow does not read."""

import re
from typing import IO

import numpy as np

SIGNATURES = (b"#?RADIANCE", b"#?RGBE")
# The linear light of each exponent (row) and mantissa (column).
LIGHT = np.ldexp(np.arange(256.0), np.arange(256)[:, None] - 136)


def read_size(file: IO[bytes]) -> tuple[int, int]:
    """Leaves the file at its first pixel."""
    header, _, rest = file.read(2**16).partition(b"\n\n")
    size = re.match(rb"-Y (\d{1,10}) \+X (\d{1,10})\n", rest)
    if not size or b"32-bit_rle_xyze" in header:
        raise ValueError("only RGB that is stored from the top left can be read")
    file.seek(len(header) + 2 + size.end())
    return int(size[2]), int(size[1])


def read_row(file: IO[bytes], width: int) -> np.ndarray:
    """(width, 4): the mantissas of red, green and blue, and their shared exponent."""
    start = file.read(4)
    if width not in range(8, 2**15) or start != b"\2\2" + width.to_bytes(2):
        return _shaped(start + file.read(4 * width - 4), width, 4)
    planes = bytearray()
    while len(planes) < 4 * width:
        count = int.from_bytes(file.read(1))
        if not (run := file.read(1) * (count - 128) if count > 128 else file.read(count)):
            break
        planes += run
    return _shaped(planes, 4, width).T


def _shaped(data: bytes | bytearray, rows: int, columns: int) -> np.ndarray:
    if len(data) != rows * columns:
        raise ValueError("a row has the wrong length")
    return np.frombuffer(data, np.uint8).reshape(rows, columns)
