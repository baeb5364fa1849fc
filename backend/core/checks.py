"""Checks on one value from a user. Each returns it in the one form that JSON gives back."""

import re
from collections.abc import Collection
from itertools import islice
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any

from .errors import BadInput
from .text import one_line, quote

MAX_TEXT = 2000
MAX_PATH = 4096
MAX_ASPECT = 8
MAX_POSITION = 10**6


def refusal(name: str, value: object, remedy: str) -> BadInput:
    return BadInput(f"The {name} cannot be {quote(value)}.", remedy)


def choice(name: str, value: Any, allowed: Collection[str]) -> Any:
    if not isinstance(value, str) or value not in allowed:
        raise refusal(name, value, f"Choose from {', '.join(allowed)}.")
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise refusal(name, value, "Give it as a string.")
    if len(value) > MAX_TEXT:
        remedy = f"Shorten it to {MAX_TEXT:,} or fewer."
        raise BadInput(f"The {name} has {len(value):,} characters.", remedy)
    if any("\ud800" <= character <= "\udfff" for character in value):
        remedy = "Type it again, in a terminal that is set to UTF-8."
        raise BadInput(f"The {name} is not valid Unicode.", remedy)
    return value.strip() if one_line(value) else ""


def path(name: str, value: object) -> str | None:
    given = fspath(value) if isinstance(value, PathLike) else value
    if not isinstance(given, str) or "\0" in given or len(given) > MAX_PATH:
        raise refusal(name, value, "Give the path of a file.")
    return given or None


def integer(name: str, value: Any, low: int, high: int) -> int:
    if not _is_within(value, Integral, low, high):
        raise refusal(name, value, f"Use a whole number from {low} to {high}.")
    return int(value)


def number(name: str, value: Any, low: float, high: float) -> float:
    if not _is_within(value, Real, low, high):
        raise refusal(name, value, f"Use a number from {low} to {high}.")
    return float(value)


def color(name: str, value: Any) -> str:
    match = re.fullmatch(r"#?([0-9A-Fa-f]{6})", value.strip()) if isinstance(value, str) else None
    if not match:
        raise refusal(name, value, "Give a hex code of six digits in quotes, such as '#8A6F4D'.")
    return f"#{match[1].upper()}"


def size(name: str, value: Any, low: int, high: int, step: int) -> tuple[int, int]:
    """From 512, "512", "2K", "512x256" or (512, 256)."""
    sides = value if isinstance(value, tuple | list) else [value]
    if isinstance(value, str) and len(value) <= 40:
        sides = [_pixels(side) for side in value.lower().split("x")]
    allowed = range(low, high + 1, step)
    are_allowed = all(isinstance(side, Integral) and int(side) in allowed for side in sides)
    if len(sides) not in (1, 2) or not are_allowed:
        kind = "sides" if step == 1 else f"multiples of {step}"
        raise refusal(name, value, f"Use N or WxH, with {kind} from {low} to {high}.")
    if max(sides) > MAX_ASPECT * min(sides):
        remedy = f"Keep its sides within {MAX_ASPECT} to 1."
        raise BadInput(f"The {name} {quote(value)} is too narrow.", remedy)
    return int(sides[0]), int(sides[-1])


def corners(name: str, value: Any) -> tuple[tuple[float, float], ...]:
    """From four pairs of numbers, or from "X,Y X,Y X,Y X,Y" whole or in parts."""
    try:
        pairs = re.sub(r" *, *", ",", value).split() if isinstance(value, str) else value
        split = [pair.split(",") if isinstance(pair, str) else pair for pair in islice(pairs, 5)]
        points = tuple((float(x), float(y)) for x, y in split)
    except (TypeError, ValueError, OverflowError):
        points = ()
    if len(points) != 4 or not all(abs(x) + abs(y) < MAX_POSITION for x, y in points):
        raise refusal(name, value, "Give four points in pixels, as X,Y X,Y X,Y X,Y.")
    for index, (x, y) in enumerate(points):
        before_x, before_y = points[index - 1]
        after_x, after_y = points[index - 3]
        if (x - before_x) * (after_y - y) <= (y - before_y) * (after_x - x):
            remedy = "Go clockwise: top left, top right, bottom right, bottom left."
            raise BadInput("The corners cross, fold inwards or run anticlockwise.", remedy)
    return points


def _is_within(value: Any, kind: type, low: float, high: float) -> bool:
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    return is_number and low <= value <= high


def _pixels(side: str) -> int | None:
    match = re.fullmatch(r"(\d+) ?(k?)", side.strip())
    if not match:
        return None
    return int(match[1]) * (1024 if match[2] else 1)
