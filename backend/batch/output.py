"""What an output folder holds of a batch.

There is no journal to fall out of step: each material's folder says in `batch.json` what it was
made for. The worker writes into a hidden folder, and a material leaves that only once it is
labelled, by one rename.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import fields, replace
from itertools import filterfalse, groupby, islice
from pathlib import Path
from typing import Any

from ..core import disk, home
from ..core.errors import BadInput
from ..core.library import MAP_SUFFIXES, PREVIEW, Folder, history
from ..core.messages import MAX_MESSAGE_BYTES, Material, json_line
from ..core.request import Request
from .rows import PATHS, Row

LABEL = "batch.json"
LABEL_FORMAT = 1
WORKSHOP = ".batch"
# How much of a picture is hashed, and of each map or network.
PICTURE_BYTES = 2**28
SAMPLE_BYTES = 2**20


class Orders:
    """Gives equal keys to requests that differ only in seed and count, wherever their files have
    been moved.
    """

    def __init__(self, model: str) -> None:
        is_folder = model not in ("starter", "published") and home.absolute(model).is_dir()
        self.model = (
            _digest(list(home.absolute(model).glob("*/*.safetensors")), SAMPLE_BYTES)
            if is_folder
            else model
        )
        self.digests: dict[str, str] = {}

    def key(self, request: Request) -> str:
        # Only what is not the default, so that a field added later changes no key.
        given = {
            each.name: value
            for each in fields(request)
            if (value := getattr(request, each.name)) != each.default
        }
        given |= {name: self._contents(given[name]) for name in PATHS if name in given}
        # As the model reads.
        given |= {name: given[name].lower() for name in ("text", "negative") if name in given}
        given |= {"model": self.model, "seed": None, "count": None}
        return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:24]

    def _contents(self, name: str) -> str:
        if name not in self.digests:
            if (path := Path(name)).is_dir():
                files = [*path.glob("*"), *path.glob("textures/*")]
                maps = [
                    file
                    for file in files
                    if file.suffix.lower() in MAP_SUFFIXES and file.name[0] != "."
                ]
                self.digests[name] = _digest(maps, SAMPLE_BYTES)
            else:
                self.digests[name] = _digest([path], PICTURE_BYTES)
        return self.digests[name]


def _digest(files: list[Path], limit: int) -> str:
    """Of each file's size and its last `limit` bytes."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, files), key=Path.as_posix):
        try:
            with path.open("rb") as file:
                digest.update(str(size := file.seek(0, os.SEEK_END)).encode())
                file.seek(max(0, size - limit))
                while chunk := file.read(2**20):
                    digest.update(chunk)
        except OSError as error:
            raise BadInput(
                f"{path} cannot be read ({error.strerror}).", "Check its permissions."
            ) from error
    return digest.hexdigest()


class OutputFolder:
    """The materials in `out`, by their order's key and their seed, oldest first."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.workshop = out / WORKSHOP
        self.materials: defaultdict[str, dict[int, Material]] = defaultdict(dict)
        for folder in reversed(history(out)):
            with suppress(OSError, BadInput):  # Not a batch's, or no longer whole.
                key, material = _read(folder, folder / LABEL)
                self.materials[key].setdefault(material.seed, material)

    @property
    def folders(self) -> set[Path]:
        return {material.folder for made in self.materials.values() for material in made.values()}

    def allot(self, keys: Mapping[Row, str]) -> dict[Row, list[Request]]:
        """Give each row its materials, and return the requests for those that it lacks.

        A row with a seed has those of its seeds. One without has any of its order's that no other
        row has.
        """
        missing = {}
        claimed = defaultdict[str, set[int]](set)
        requests = [(row, row.request) for row in keys if row.request]
        for row, request in sorted(requests, key=lambda pair: pair[1].seed is None):
            made = self.materials[keys[row]]
            taken = claimed[keys[row]]
            if request.seed is None:
                seeds = list(islice(filterfalse(taken.__contains__, made), request.count))
                lacking = request.count - len(seeds)
                missing[row] = [replace(request, count=lacking)] if lacking else []
            else:
                seeds = list(range(request.seed, request.seed + request.count))
                missing[row] = _runs(
                    request, [seed for seed in seeds if seed not in made and seed not in taken]
                )
            taken.update(seeds)
            row.materials = [made[seed] for seed in seeds if seed in made]
        return {row: missing[row] for row in keys if missing[row]}

    @contextmanager
    def bench(self, key: str | None = None, notes: tuple[str, ...] = ()) -> Iterator[Path]:
        """A folder for one job to write into.

        What it makes for the order `key` is kept however the job ends.
        """
        (bench := self.workshop / uuid.uuid4().hex[:8]).mkdir(parents=True)
        if key:
            _write(bench / LABEL, key, notes)
        try:
            yield bench
        finally:
            self._clear(bench)

    def recover(self) -> None:
        """Take in what a batch that was killed had finished, and remove what it had not."""
        for bench in self.workshop.glob("[0-9a-f]" * 8):
            if not bench.is_symlink():
                self._clear(bench)
        with suppress(OSError):
            self.workshop.rmdir()

    def take(self, key: str, material: Material) -> Material:
        _write(material.folder / LABEL, key, material.notes)
        folder = disk.publish(material.folder, self.out / material.folder.name)
        self.materials[key][material.seed] = moved = replace(
            _read(folder, folder / LABEL)[1], seconds=material.seconds
        )
        return moved

    def _clear(self, bench: Path) -> None:
        for folder in reversed(history(bench)):
            with suppress(FileNotFoundError, BadInput):
                key, material = _read(folder, bench / LABEL)
                if material.seed not in self.materials[key]:
                    self.take(key, material)
        shutil.rmtree(bench, ignore_errors=True)


def locked(folder: Path) -> AbstractContextManager[None]:
    return disk.locked_output(folder, ".batch.lock")


def _runs(request: Request, seeds: list[int]) -> list[Request]:
    """A request for each run of consecutive seeds, which a GPU makes faster together."""
    runs = [
        [seed for _, seed in run]
        for _, run in groupby(enumerate(seeds), lambda pair: pair[1] - pair[0])
    ]
    return [replace(request, seed=run[0], count=len(run)) for run in runs]


def _write(label: Path, key: str, notes: tuple[str, ...]) -> None:
    disk.write_whole(label, json_line({"format": LABEL_FORMAT, "order": key, "notes": notes}))


def _is_cut_short(png: Path) -> bool:
    with png.open("rb") as file:
        file.seek(max(0, png.stat().st_size - 4096))
        return b"IEND" not in file.read()


def _read(path: Path, label: Path) -> tuple[str, Material]:
    if not label.is_file():
        raise FileNotFoundError(label)
    with label.open("rb") as file:
        text = file.read(MAX_MESSAGE_BYTES)
    try:
        said: Any = json.loads(text)
        key = str(said["order"])
        notes = tuple(map(str, said["notes"]))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise BadInput(f"{label} is damaged.", "Remove it.") from error
    folder = Folder.read(path)
    if not folder.is_untouched and (cut := next(filter(_is_cut_short, folder.maps.values()), None)):
        raise BadInput(f"{cut} is damaged.", "Remove it.")
    seed = folder.recipe.request.seed or 0
    model = folder.recipe.model
    return key, Material(path, folder.maps, path / PREVIEW, seed, model, 0, notes)
