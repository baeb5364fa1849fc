"""An asset library. Each material has its own .blend file, so adding one touches no other."""

import hashlib
import json
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import bpy

from ..core import disk
from ..core.errors import BadInput, Failure
from ..core.library import Folder
from ..core.messages import MAX_MESSAGE_BYTES
from . import materials, origins

CATALOGS = "blender_assets.cats.txt"
NOTES = ".stablematerials"
NOTE_FORMAT = 1
DEFAULT_CATALOG = "StableMaterials"
# A catalogue then has the same id in every library.
NAMESPACE = uuid.UUID("5b0f6a1e-3c1d-4c55-9d0b-7a6e2f9c8d41")
ELSEWHERE = "choose another folder with --library"


@dataclass(frozen=True)
class Labels:
    name: str
    catalog: str
    tags: tuple[str, ...]
    tile_size: float
    projection: str


class AssetLibrary:
    """It works in the open file, and leaves that without materials. Hold the folder's lock."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.outcomes = Counter[str]()
        # By the key that ends the name, so that a file may be moved into a folder, or renamed up to
        # that key.
        self.files = {file.stem.rpartition("_")[2]: file for file in root.rglob("*.blend")}

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.items())
        return f"Asset library: {self.root} ({counts or 'nothing added'})"

    def add(self, folder: Folder, labels: Labels) -> None:
        key = hashlib.sha256(folder.recipe.text.encode()).hexdigest()[:12]
        origins.remember(folder)
        file = self.files.get(key, self.root / f"{folder.path.name}_{key}.blend")
        try:
            outcome = self._bring_up_to_date(
                folder, labels, file, self.root / NOTES / f"{key}.json"
            )
        except OSError as error:
            problem = f"Cannot write to the asset library {self.root}"
            raise disk.failure(problem, error, ELSEWHERE) from error
        self.files[key] = file
        self.outcomes[outcome] += 1

    def _bring_up_to_date(self, folder: Folder, labels: Labels, file: Path, note: Path) -> str:
        """A file is written again only if it is out of date, and nobody has saved it since."""
        noted = _read_note(note)
        wanted = json.loads(json.dumps({**asdict(labels), "maps": folder.key}))
        is_new = not file.exists()
        if not is_new and noted.get("labels") == wanted:
            return "there already"
        if not is_new and noted.get("sha256") != _digest(file):
            return "left as you saved them"
        note.parent.mkdir(exist_ok=True)
        draft = note.with_name("draft")
        self._write(folder, labels, draft)
        facts = json.dumps({"format": NOTE_FORMAT, "labels": wanted, "sha256": _digest(draft)})
        if is_new:  # First, or a kill in between would pass the file off as the user's.
            disk.write_whole(note, facts)
        draft.replace(file)
        disk.write_whole(note, facts)
        return "added" if is_new else "updated"

    def _write(self, folder: Folder, labels: Labels, file: Path) -> None:
        try:
            material = materials.obtain(folder, labels.tile_size, labels.projection)
            material.name = labels.name or material.name
            materials.mark_as_asset(material)
            materials.add_tags(material, labels.tags)
            material.asset_data.catalog_id = self._catalog(labels.catalog)
            bpy.data.libraries.write(str(file), {material}, fake_user=True, compress=True)
            disk.flush(file)
        except RuntimeError as error:
            if isinstance(error, Failure):
                raise
            raise OSError(str(error).strip().removeprefix("Error: ")) from error
        finally:
            bpy.data.batch_remove([*bpy.data.materials, *bpy.data.node_groups, *bpy.data.images])

    def _catalog(self, name: str) -> str:
        """Its id. Lines are only added to the file, so the user's own changes stay."""
        file = self.root / CATALOGS
        try:
            text = file.read_bytes().decode("utf-8") if file.exists() else "VERSION 1\n"
        except UnicodeDecodeError as error:
            raise BadInput(f"{file} is not in the encoding UTF-8.", "Save it as UTF-8.") from error
        lines = text.splitlines()
        known = {}
        for line in lines:
            if ":" in line and not line.startswith("#"):
                id, path, *_ = map(str.strip, line.split(":"))
                known[path.casefold()] = id, path
        # Colons separate the fields of a line.
        parts = name.replace(":", "-").replace("\\", "/").split("/")
        parts = [part.strip() for part in parts if part.strip()]
        path = ""
        added = []
        for part in parts or [DEFAULT_CATALOG]:
            path = f"{path}/{part}".lstrip("/")
            new_id = str(uuid.uuid5(NAMESPACE, path.casefold()))
            id, path = known.get(path.casefold(), (new_id, path))
            if id not in text:
                added.append(f"{id}:{path}:{path.replace('/', '-')}")
        if added:
            disk.write_whole(file, "".join(f"{line}\n" for line in [*lines, *added]))
        return id


def _read_note(note: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, TypeError, RecursionError), note.open("rb") as file:
        return dict(json.loads(file.read(MAX_MESSAGE_BYTES)))
    return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
