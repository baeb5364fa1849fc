"""Hex codes, and the sRGB values from 0 to 1 that they stand for."""

from collections.abc import Iterable


def to_hex(srgb: Iterable[float]) -> str:
    return "#" + bytes(round(255 * min(max(part, 0), 1)) for part in srgb).hex().upper()


def from_hex(code: str) -> list[float]:
    return [level / 255 for level in bytes.fromhex(code.removeprefix("#"))]
