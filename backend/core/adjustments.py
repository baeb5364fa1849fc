"""What an artist has adjusted on a material, which an export bakes into its maps."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from . import checks

MOST = 1e6


@dataclass(frozen=True)
class Adjustments:
    """The controls of the same names in Blender, in the order in which they act."""

    color: str | None = None
    hue: float = 0.5
    saturation: float = 1
    value: float = 1
    tint: tuple[float, ...] = (1, 1, 1)  # Linear.
    roughness: float = 1
    metal: float | None = None
    normal_strength: float = 1
    occlusion: float = 1
    emission: float = 1

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        checked: dict[str, Any] = {}
        for name, value in data.items():
            if checks.choice("adjustment", name, known) == "color":
                checked[name] = checks.color(name, value)
            elif name != "tint":
                checked[name] = checks.number(name, value, 0, MOST)
            elif isinstance(value, list | tuple) and len(value) == 3:
                checked[name] = tuple(checks.number(name, part, -MOST, MOST) for part in value)
            else:
                raise checks.refusal(name, value, "Give red, green and blue.")
        return cls(**checked)
