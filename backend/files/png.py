"""Writing PNG on many threads. libpng compresses a file on one, which a GPU would wait for."""

import struct
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..core.request import Size

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # By the number of channels.
SUB_FILTER = 1  # Three times as fast as trying every filter, and up to a tenth larger.
ZLIB_HEADER = b"\x78\x01"
LAST_BLOCK = b"\x03\x00"  # An empty one, which ends a deflate stream.
ROWS_AT_ONCE = 64


@contextmanager
def writer(file: Path, size: Size, pool: Executor) -> Iterator[Callable[[np.ndarray], None]]:
    """Takes a picture in (rows, W, C) bands of uint8 or uint16, from the top."""
    checksum = zlib.adler32(b"")

    def write_chunk(kind: bytes, data: bytes) -> None:
        crc = zlib.crc32(data, zlib.crc32(kind))
        stream.writelines([struct.pack(">I", len(data)), kind, data, struct.pack(">I", crc)])

    def write(band: np.ndarray) -> None:
        nonlocal checksum
        if not stream.tell():
            stream.write(SIGNATURE)
            layout = 8 * band.itemsize, COLOUR_TYPES[band.shape[2]]
            write_chunk(b"IHDR", struct.pack(">IIBBxxx", *size, *layout))
            write_chunk(b"IDAT", ZLIB_HEADER)
        pieces = [band[top : top + ROWS_AT_ONCE] for top in range(0, len(band), ROWS_AT_ONCE)]
        for filtered, compressed in pool.map(_compressed, pieces):
            checksum = zlib.adler32(filtered, checksum)
            write_chunk(b"IDAT", compressed)

    with file.open("wb") as stream:
        yield write
        write_chunk(b"IDAT", LAST_BLOCK + struct.pack(">I", checksum))
        write_chunk(b"IEND", b"")


def _compressed(pixels: np.ndarray) -> tuple[memoryview, bytes]:
    """The filtered rows, and deflate blocks that end on a whole byte, so that more can follow."""
    big_endian = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    rows = big_endian.view(np.uint8).reshape(len(pixels), -1)
    step = pixels[0, 0].nbytes
    filtered = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = SUB_FILTER
    filtered[:, 1 : 1 + step] = rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    deflate = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    return filtered.data, deflate.compress(filtered.data) + deflate.flush(zlib.Z_SYNC_FLUSH)
