"""Image files that Pillow cannot write."""

import struct
import zlib


def tiff(width, height, bits, data, channels=1, floats=False):
    tags = {
        256: width,
        257: height,
        258: bits,
        259: 1,
        262: 1 + (channels > 1),
        273: 8,
        277: channels,
        278: height,
    }
    tags |= {279: len(data), 339: 3 if floats else 1}
    entries = b"".join(struct.pack("<HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return header + data + directory


def png(width, height, *chunks):
    """Declares that size, and holds one grey pixel."""
    header = b"IHDR" + struct.pack(">IIB4x", width, height, 8)
    parts = header, *chunks, b"IDAT" + zlib.compress(b"\0\x80"), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def chunk(content):
    """Of a PNG, from its type and its data."""
    return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)
