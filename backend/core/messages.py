"""What the engine reports, in Python and as lines of JSON."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from os import fspath
from pathlib import Path
from typing import Any, Self

from .progress import Progress

Event = dict[str, Any]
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
        return cls(
            folder=Path(data["folder"]),
            maps={name: Path(path) for name, path in data["maps"].items()},
            preview=Path(data["preview"]),
            seed=data["seed"],
            model=data["model"],
            seconds=data["seconds"],
            notes=tuple(data["notes"]),
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Listener:
    """Hears one job's events. It passes on what cannot wait, and keeps the rest."""

    on_progress: Progress = lambda stage, fraction: None
    on_material: Callable[[Material], None] = lambda material: None
    on_offer: Callable[[str], None] = lambda text: None
    notes: tuple[str, ...] = ()
    folder: Path | None = None  # What an export wrote.

    def hear(self, event: Event) -> None:
        match event["event"]:
            case "progress":
                self.on_progress(event["stage"], event["fraction"])
            case "material":
                self.on_material(Material.from_json(event["material"]))
            case "offer":
                self.on_offer(event["text"])
            case "checked":
                self.notes = tuple(event["notes"])
            case "exported":
                self.notes = tuple(event["notes"])
                self.folder = Path(event["folder"])


def json_line(message: Mapping[str, Any]) -> str:
    """ASCII only, so that no console or pipe encoding can damage it."""
    return json.dumps(message, default=fspath) + "\n"
