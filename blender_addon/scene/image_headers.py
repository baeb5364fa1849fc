"""Which image files only Blender can decode.

The worker does the rest, since it heeds EXIF and colour profiles.
"""

import re
import struct
from contextlib import suppress
from typing import IO

from ..core.image_limits import check_image_size

OPEN_EXR = b"v/1\x01"
DPX = (b"SDPX", b"XPDS")
CINEON = (b"\x80\x2a\x5f\xd7", b"\xd7\x5f\x2a\x80")
SGI = b"\x01\xda"
TIFF_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
BITS_PER_SAMPLE = 258
SAMPLES_PER_PIXEL = 277
SAMPLE_FORMAT = 339
FLOATING_POINT = 3


def needs_blender(name: object, file: IO[bytes]) -> bool:
    """By the contents, since a packed image keeps its name when Blender packs it in another format.

    An EXR with too many pixels is refused here, as Blender would decode it before telling its size.
    """
    start = file.read(2**16)
    if start.startswith(OPEN_EXR) and (
        window := re.search(rb"dataWindow\0box2i\0.{4}(.{16})", start, re.DOTALL)
    ):
        left, top, right, bottom = struct.unpack("<4i", window[1])
        check_image_size(name, right - left + 1, bottom - top + 1)
    if order := TIFF_ORDERS.get(start[:4]):
        with suppress(struct.error):
            tags = _tiff_tags(file, order)
            layout = tags.get(SAMPLES_PER_PIXEL, 1), tags.get(BITS_PER_SAMPLE)
            # Pillow lacks 16-bit grey with alpha, and has floats only as 32-bit grey.
            return (
                layout != (1, 32)
                if tags.get(SAMPLE_FORMAT) == FLOATING_POINT
                else layout == (2, 16)
            )
    return start.startswith((OPEN_EXR, *DPX, *CINEON, SGI))


def _tiff_tags(file: IO[bytes], order: str) -> dict[int, int]:
    """The first value of each tag that holds 16-bit numbers."""

    def read(layout: str, offset: int) -> tuple[int, ...]:
        file.seek(offset)
        return struct.unpack(order + layout, file.read(struct.calcsize(order + layout)))

    tags = {}
    (directory,) = read("I", 4)
    for entry in range(directory + 2, directory + 2 + 12 * read("H", directory)[0], 12):
        tag, kind, count, elsewhere = read("HHII", entry)
        if kind == 3:
            (tags[tag],) = read("H", elsewhere if count > 2 else entry + 8)
    return tags
