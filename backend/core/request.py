"""What a user asks for, and the limits on it. `material.json` stores the same fields."""

import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, Literal, Self, get_args

from .errors import BadInput
from .text import one_line, quote

Tile = Literal["xy", "x", "y", "none"]
Sampler = Literal["lcm", "ddim"]
Precision = Literal["auto", "fp32", "fp16", "bf16"]
Edit = Literal["vary", "repaint", "refine"]
Preset = Literal["gltf", "unreal", "unity-urp", "unity-hdrp", "godot"]
ImageFormat = Literal["png", "jpeg", "webp"]
Size = tuple[int, int]  # Width, height.

STEP_PRESETS = (4, 8, 16)
STRENGTHS = {"near": 0.5, "far": 0.8}
MAX_STEPS = {"lcm": 50, "ddim": 200}
MAX_GUIDANCE = 30
MAX_SEED = 2**31 - 1  # The largest integer that a Blender property holds.
MAX_COUNT = 64
MAX_TEXT = 2000
MAX_ASPECT = 8
SIZE_RANGE = (16, 8192)
SAMPLE_SIZE_RANGE = (64, 1024)
SAMPLE_SIZE_STEP = 64
MAX_PATH = 4096


@dataclass(frozen=True)
class Request:
    """What to make. `None` leaves the choice to the model or to an edit's source, or for `seed` to
    chance.
    """

    text: str = ""
    image: str | None = None
    negative: str = ""
    image_weight: float = 0.5
    size: Size | None = None
    sample_size: Size | None = None
    seed: int | None = None
    count: int = 1
    steps: int | None = None
    guidance: float | None = None
    sampler: Sampler = "lcm"
    tile: Tile | None = None
    edit: Edit | None = None
    source: str | None = None
    mask: str | None = None
    strength: float | None = None

    def __post_init__(self) -> None:
        """Check every field, and store it in the one form that JSON gives back."""

        def check(
            name: str, clean: Callable[..., Any], *limits: Any, optional: bool = False
        ) -> None:
            value = getattr(self, name)
            if value is not None or not optional:
                object.__setattr__(self, name, clean(name.replace("_", " "), value, *limits))

        check("text", _text)
        check("negative", _text)
        for name in ("image", "source", "mask"):
            check(name, _path, optional=True)
        check("edit", choice, get_args(Edit), optional=True)
        check("strength", _strength, optional=True)
        if bool(self.edit) != bool(self.source) or (self.strength and not self.edit):
            raise BadInput(
                "A source and a strength belong to an edit.",
                "Give vary, repaint or refine a folder.",
            )
        if (self.edit == "repaint") != bool(self.mask):
            raise BadInput(
                "A repaint needs a mask, and nothing else takes one.",
                "Paint white what should change.",
            )
        if not self.text and not self.image and self.edit not in ("vary", "refine"):
            raise BadInput(
                "The prompt is empty.",
                'Describe a material, such as "red brick wall", or give an image.',
            )
        check("sampler", choice, get_args(Sampler))
        check("tile", choice, get_args(Tile), optional=True)
        check("image_weight", _number, 0, 1)
        check("size", _size, *SIZE_RANGE, 1, optional=True)
        check("sample_size", _size, *SAMPLE_SIZE_RANGE, SAMPLE_SIZE_STEP, optional=True)
        check("count", _integer, 1, MAX_COUNT)
        check("seed", _integer, 0, MAX_SEED - self.count + 1, optional=True)
        check("steps", _integer, 1, MAX_STEPS[self.sampler], optional=True)
        check("guidance", _number, 1, MAX_GUIDANCE, optional=True)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if not isinstance(data, Mapping):
            raise BadInput(
                "The request is not an object.", f"Give its fields by name: {', '.join(known)}."
            )
        if unknown := [name for name in data if name not in known]:
            raise BadInput(
                f"A request has no field {quote(unknown[0])}.",
                f"Its fields are {', '.join(known)}.",
            )
        return cls(**data)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def each(self) -> list[Self]:
        """One request per material, each with its own seed."""
        first = secrets.randbelow(1_000_000) if self.seed is None else self.seed
        return [replace(self, seed=first + index, count=1) for index in range(self.count)]


def choice(name: str, value: Any, allowed: tuple[str, ...]) -> Any:
    if not isinstance(value, str) or value not in allowed:
        raise BadInput(
            f"The {name} cannot be {quote(value)}.", f"Choose from {', '.join(allowed)}."
        )
    return value


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise BadInput(f"The {name} cannot be {quote(value)}.", "Give it as a string.")
    if len(value) > MAX_TEXT:
        raise BadInput(
            f"The {name} has {len(value):,} characters.", f"Shorten it to {MAX_TEXT:,} or fewer."
        )
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise BadInput(
            f"The {name} is not valid Unicode.",
            "Type it again, in a terminal that is set to UTF-8.",
        )
    return value.strip() if one_line(value) else ""


def _path(name: str, value: object) -> str | None:
    path = fspath(value) if isinstance(value, PathLike) else value
    if not isinstance(path, str) or "\0" in path or len(path) > MAX_PATH:
        raise BadInput(f"The {name} cannot be {quote(value)}.", "Give the path of a file.")
    return path or None


def _integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise BadInput(
            f"The {name} cannot be {quote(value)}.", f"Use a whole number from {low} to {high}."
        )
    return int(value)


def _number(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not (low <= value <= high if isinstance(value, Real) else False):  # type: ignore[operator]
        raise BadInput(
            f"The {name} cannot be {quote(value)}.", f"Use a number from {low} to {high}."
        )
    return float(value)


def _strength(name: str, value: Any) -> float:
    if isinstance(value, str):
        with suppress(ValueError):
            value = STRENGTHS.get(value) or float(value)
    return _number(name, value, 0.02, 1)


def _size(name: str, value: Any, low: int, high: int, step: int) -> Size:
    """From 512, "512", "2K", "512x256" or (512, 256)."""
    sides = value if isinstance(value, tuple | list) else [value]
    if isinstance(value, str) and len(value) <= 40:
        found = (re.fullmatch(r"(\d+) ?(k?)", side.strip()) for side in value.lower().split("x"))
        sides = [match and int(match[1]) * (1024 if match[2] else 1) for match in found]
    allowed = range(low, high + 1, step)
    if len(sides) not in (1, 2) or not all(
        isinstance(side, Integral) and int(side) in allowed for side in sides
    ):
        kind = "sides" if step == 1 else f"multiples of {step}"
        raise BadInput(
            f"The {name} cannot be {quote(value)}.",
            f"Use N or WxH, with {kind} from {low} to {high}.",
        )
    if max(sides) > MAX_ASPECT * min(sides):
        raise BadInput(
            f"The {name} {quote(value)} is too narrow.", f"Keep its sides within {MAX_ASPECT} to 1."
        )
    return int(sides[0]), int(sides[-1])
