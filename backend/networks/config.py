"""Strict reading of configs: an option is implemented, known to be harmless, or refused."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from types import UnionType
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from ..core.text import quote

# Far beyond any real model. These cost time or memory before the weights could prove them wrong.
LIMITS = {
    "layers_per_block": 16,
    "num_hidden_layers": 128,
    "max_position_embeddings": 4096,
    "image_size": 2048,
}
MAX_INTEGER = 2**53


class Unsupported(ValueError):
    def __init__(self, option: str, value: object) -> None:
        super().__init__(f"sets {option[:80]} to {quote(value)}, which is not implemented")


@dataclass(frozen=True)
class Config:
    """Fields are the options that we implement, and their types say which values.

    Integers are never negative.
    """

    FIXED: ClassVar[Mapping[str, object]] = {}  # Options implemented for one value only.
    IGNORED: ClassVar[tuple[str, ...]] = ()  # Options that change nothing in what we compute.

    @classmethod
    def from_json(cls, options: Mapping[str, Any]) -> Self:
        kinds = {field.name: field.type for field in fields(cls)}
        for option, value in options.items():
            if option in kinds:
                supported = _is_a(value, kinds[option], LIMITS.get(option, MAX_INTEGER))
            elif option in cls.FIXED:
                supported = value == cls.FIXED[option]
            else:
                supported = option in cls.IGNORED or option.startswith("_")
            if not supported:
                raise Unsupported(option, value)
        required = [field.name for field in fields(cls) if field.default is MISSING]
        if missing := [name for name in required if name not in options]:
            raise ValueError(f"lacks the option {missing[0]}")
        return cls(**{option: value for option, value in options.items() if option in kinds})


def _is_a(value: Any, kind: Any, limit: int) -> bool:
    origin = get_origin(kind)
    arguments = get_args(kind)
    if origin is Literal:
        return any(type(value) is type(argument) and value == argument for argument in arguments)
    if origin is UnionType:
        return any(_is_a(value, argument, limit) for argument in arguments)
    if origin is list:
        has_items = isinstance(value, list) and bool(value)
        return has_items and all(_is_a(item, arguments[0], limit) for item in value)
    if kind is int:
        return type(value) is int and 0 <= value <= limit
    return type(value) is kind or (kind is float and type(value) is int and abs(value) <= limit)
