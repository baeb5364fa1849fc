"""Reading material folders. Standard library only: the add-on carries a copy."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .protocol import MAPS, MATERIAL_FORMAT, MAX_MESSAGE_BYTES, BadInput, Request

RECORD, LATENT = "material.json", "latent.safetensors"
PREVIEW, PROMPT_IMAGE, MASK = "preview.png", "prompt.png", "mask.png"


@dataclass(frozen=True)
class Recipe:
    """The contents of `material.json`. It may come from a stranger, so nothing in it is used as a path."""

    text: str
    request: Request
    model: str
    weights: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        try:
            record = json.loads(text)
            if record["format"] > MATERIAL_FORMAT:
                raise BadInput("This material comes from a newer StableMaterials.", "Update it here.")
            model = record["model"]
            return cls(text, Request.from_json(record["request"]), str(model["name"]), dict(model["weights"]))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise BadInput("This material's recipe is damaged.", "Generate the material again.") from error

    @property
    def title(self) -> str:
        return " ".join((self.request.text or self.request.source or "").split()) or "From image"


@dataclass(frozen=True)
class Folder:
    path: Path
    recipe: Recipe
    maps: dict[str, Path]

    @classmethod
    def read(cls, path: Path) -> "Folder":
        with _inside(path, RECORD).open("rb") as file:
            recipe = Recipe.parse(file.read(MAX_MESSAGE_BYTES).decode(errors="replace"))
        names: Any = json.loads(recipe.text).get("maps")
        if not isinstance(names, dict):
            raise BadInput(f"The material in {path} lists no maps.", "Generate it again.")
        return cls(path, recipe, {kind: _inside(path, str(names.get(kind))) for kind in MAPS})

    @property
    def key(self) -> str:
        """The same wherever the folder is moved, and different once one of its maps has been edited."""
        sizes = [file.stat().st_size for file in self.maps.values()]
        return hashlib.sha256(f"{self.recipe.text}{sizes}".encode()).hexdigest()[:8]

    @property
    def is_untouched(self) -> bool:
        return json.loads(self.recipe.text).get("bytes") == {
            kind: file.stat().st_size for kind, file in self.maps.items()
        }

    def extra(self, name: str) -> Path | None:
        with suppress(BadInput):
            return _inside(self.path, name)
        return None


def _inside(folder: Path, name: str) -> Path:
    file = folder / name
    if "\0" in name or Path(name).name != name or not file.is_file() or file.resolve().parent != folder.resolve():
        raise BadInput(f"The material in {folder} has no file {name[:100]}.", "Restore it, or generate it again.")
    return file


def history(parent: Path) -> list[Path]:
    """Material folders, newest first."""
    dated = []
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            with suppress(OSError):
                if not entry.name.startswith("."):
                    dated.append((Path(entry, RECORD).stat().st_mtime_ns, Path(entry)))
    return [path for _, path in sorted(dated, reverse=True)]
