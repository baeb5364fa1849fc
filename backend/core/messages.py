"""What the engine reports, in Python and as lines of JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from os import fspath
from pathlib import Path
from typing import Any, Self

MAX_MESSAGE_BYTES = 2**20
STARTER_NOTE = (
    "This is the small starter model. For full quality, download the published one: "
    "`stablematerials download`, or Download in the add-on's panel."
)


@dataclass(frozen=True)
class Material:
    """A finished material folder."""

    folder: Path
    maps: dict[str, Path]
    preview: Path
    seed: int
    model: str
    seconds: float
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        """So that it serves wherever its folder does."""
        return fspath(self.folder)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        maps = {name: Path(path) for name, path in data["maps"].items()}
        folder = Path(data["folder"])
        preview = Path(data["preview"])
        return cls(
            folder,
            maps,
            preview,
            data["seed"],
            data["model"],
            data["seconds"],
            tuple(data["notes"]),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def json_line(message: Mapping[str, Any]) -> str:
    """ASCII only, so that no console or pipe encoding can damage it."""
    return json.dumps(message, default=fspath) + "\n"
