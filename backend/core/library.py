"""Reading material folders."""

import hashlib
import json
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, get_args

from .checks import MAX_TEXT
from .errors import BadInput
from .image_limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS
from .messages import MAX_MESSAGE_BYTES
from .request import Preset, Request
from .text import one_line
from .version import MATERIAL_FORMAT

MAPS = ("basecolor", "normal", "height", "roughness", "metallic")
# No network makes these, but a material that has them keeps them.
EXTRAS = ("occlusion", "opacity", "emission")
COLOUR_MAPS = ("basecolor", "emission")  # The others hold data.
RECORD = "material.json"
LATENT = "latent.safetensors"
PREVIEW = "preview.png"
PROMPT_IMAGE = "prompt.png"
MASK = "mask.png"
# In a texture set, best first.
LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".exr", ".tga", ".bmp", ".psd", ".hdr")
MAP_SUFFIXES = (
    *LOSSLESS_SUFFIXES,
    ".webp",
    ".jxl",
    ".avif",
    ".jp2",
    ".jpg",
    ".jpeg",
    ".dds",
    ".gif",
)
RESTORE = "Restore it, or generate it again."


@dataclass(frozen=True)
class Recipe:
    """The contents of `material.json`.

    It may come from a stranger, so nothing in it is used as a path.
    """

    text: str
    request: Request
    model: str
    weights: dict[str, str]
    subject: str  # For an edit, the title of what it was made from.

    @classmethod
    def parse(cls, text: str) -> "Recipe":
        try:
            record = json.loads(text[:MAX_MESSAGE_BYTES])
            if record["format"] > MATERIAL_FORMAT:
                problem = "This material comes from a newer StableMaterials."
                raise BadInput(problem, "Update it here.")
            name = record["model"]["name"]
            weights = dict(record["model"]["weights"])
            subject = record.get("subject", "")
            texts = (name, subject, *weights, *weights.values())
            if not all(isinstance(value, str) for value in texts):
                raise TypeError
            request = Request.from_json(record["request"])
            return cls(text, request, one_line(name[:200]), weights, subject[:MAX_TEXT])
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            problem = "This material's recipe is damaged."
            raise BadInput(problem, "Generate the material again.") from error

    @property
    def title(self) -> str:
        words = one_line(self.subject or self.request.text or self.request.source or "").split()
        return " ".join(words) or "From image"

    @property
    def facts(self) -> str:
        size = f"{max(self.request.size or [0])} px"
        if self.request.edit == "photo":
            return f"{size}, from a photograph"
        if not self.model:
            return f"{size}, from a texture set"
        return f"{size}, seed {self.request.seed}, model {self.model}"


@dataclass(frozen=True)
class Folder:
    path: Path
    recipe: Recipe
    maps: dict[str, Path]  # All of `MAPS`, and those of `EXTRAS` that it has.

    @classmethod
    def read(cls, path: Path) -> "Folder":
        record = _start(_inside(path, RECORD), MAX_MESSAGE_BYTES)
        recipe = Recipe.parse(record.decode(errors="replace"))
        names: Any = json.loads(recipe.text).get("maps")
        if not isinstance(names, dict):
            raise BadInput(f"The material in {path} lists no maps.", "Generate it again.")
        kinds = [*MAPS, *(kind for kind in EXTRAS if kind in names)]
        return cls(path, recipe, {kind: _inside(path, str(names.get(kind))) for kind in kinds})

    @property
    def key(self) -> str:
        """The same wherever the folder is moved, and different once one of its maps has been
        edited.
        """
        sizes = [file.stat().st_size for file in self.maps.values()]
        return hashlib.sha256(f"{self.recipe.text}{sizes}".encode()).hexdigest()[:8]

    @property
    def is_untouched(self) -> bool:
        sizes = {kind: file.stat().st_size for kind, file in self.maps.items()}
        return sizes == json.loads(self.recipe.text).get("bytes")

    def extra(self, name: str) -> Path | None:
        return extra(self.path, name)


def extra(folder: Path, name: str) -> Path | None:
    """A file that a material may lack."""
    with suppress(BadInput):
        return _inside(folder, name)
    return None


def _inside(folder: Path, name: str) -> Path:
    file = folder / name
    exists = Path(name).name == name and os.path.isfile(file)  # noqa: PTH113 (pathlib's raises on a long name)
    if not exists or file.resolve().parent != folder.resolve():
        raise BadInput(f"The material in {folder} has no file {name[:100]}.", RESTORE)
    if file.stat().st_size > MAX_IMAGE_BYTES or _png_pixels(file) > MAX_IMAGE_PIXELS:
        raise BadInput(f"{file} is too large to be part of a material.", RESTORE)
    return file


def _png_pixels(file: Path) -> int:
    """Blender would decode any number of them."""
    kind, width, height = struct.unpack(">4s12xII", _start(file, 24).ljust(24))
    return width * height if kind == b"\x89PNG" else 0


def _start(file: Path, size: int) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError as error:
        problem = f"{file} cannot be read ({error.strerror})."
        raise BadInput(problem, "Check its permissions and its disk.") from error


def is_picture(file: PurePath) -> bool:
    return file.suffix.lower() in MAP_SUFFIXES and not file.name.startswith(".")


def pictures_in(folder: Path, depth: int = 2) -> list[Path]:
    """Those that a texture set may consist of, down to `depth` folders below `folder`.

    Materials and exports that were written below a set are no part of it.
    """
    return _pictures(folder, depth, with_ours=False) or _pictures(folder, depth, with_ours=True)


def _pictures(folder: Path, depth: int, with_ours: bool) -> list[Path]:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    pictures = [entry for entry in entries if is_picture(entry) and entry.is_file()]
    for entry in entries:
        if depth and entry.is_dir() and (with_ours or not _is_ours(entry)):
            with suppress(PermissionError):
                pictures += _pictures(entry, depth - 1, with_ours)
    return pictures


def _is_ours(folder: Path) -> bool:
    ending = folder.name.rpartition("_")[2]
    return ending.startswith(get_args(Preset)) or os.path.exists(folder / RECORD)  # noqa: PTH110 (pathlib's may raise)


def history(parent: Path) -> list[Path]:
    """Material folders, newest first."""
    dated = []
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            with suppress(OSError):
                if not entry.name.startswith("."):
                    dated.append((Path(entry, RECORD).stat().st_mtime_ns, Path(entry)))
    return [path for _, path in sorted(dated, reverse=True)]
