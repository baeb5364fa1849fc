"""What an output folder holds of a batch.

There is no journal to fall out of step: each material's folder says in `batch.json` what it was
made for. The worker writes into a hidden folder, and a material leaves that only once it is
labelled, by one rename.
"""

import json
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

from ..core import disk
from ..core.errors import BadInput
from ..core.library import PREVIEW, Folder, history
from ..core.messages import MAX_MESSAGE_BYTES, Material, json_line
from ..core.request import Request
from .orders import Orders
from .rows import Row

LABEL = "batch.json"
LABEL_FORMAT = 2
WORKSHOP = ".batch"


class OutputFolder:
    """The materials in `out`, by their order's key and their seed, oldest first."""

    def __init__(self, out: Path, orders: Orders) -> None:
        self.out = out
        self.orders = orders
        self.workshop = out / WORKSHOP
        self.materials: defaultdict[str, dict[int, Material]] = defaultdict(dict)
        for folder in reversed(history(out)):
            with suppress(OSError, BadInput):  # Not a batch's, or no longer whole.
                key, material = self._read(folder, folder / LABEL)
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
                unmade = [seed for seed in seeds if seed not in made and seed not in taken]
                missing[row] = _runs(request, unmade)
            taken.update(seeds)
            row.materials = [made[seed] for seed in seeds if seed in made]
        return {row: missing[row] for row in keys if missing[row]}

    @contextmanager
    def bench(self, key: str | None = None, notes: tuple[str, ...] = ()) -> Iterator[Path]:
        """A folder for one job to write into.

        What it makes for the order `key` is kept however the job ends.
        """
        bench = self.workshop / uuid.uuid4().hex[:8]
        bench.mkdir(parents=True)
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
        _, moved = self._read(folder, folder / LABEL)
        moved = replace(moved, seconds=material.seconds)
        self.materials[key][material.seed] = moved
        return moved

    def _clear(self, bench: Path) -> None:
        for folder in reversed(history(bench)):
            with suppress(FileNotFoundError, BadInput):
                key, material = self._read(folder, bench / LABEL)
                if material.seed not in self.materials[key]:
                    self.take(key, material)
        shutil.rmtree(bench, ignore_errors=True)

    def _read(self, path: Path, label: Path) -> tuple[str, Material]:
        key, notes = _read_label(label)
        folder = Folder.read(path)
        if not folder.is_untouched and any(map(_is_cut_short, folder.maps.values())):
            raise BadInput(f"A map in {path} is damaged.", "Remove it.")
        recipe = folder.recipe
        seed = recipe.request.seed or 0
        material = Material(path, folder.maps, path / PREVIEW, seed, recipe.model, 0, notes)
        return self.orders.completed(key, recipe), material


def locked(folder: Path) -> AbstractContextManager[None]:
    return disk.locked_output(folder, ".batch.lock")


def _runs(request: Request, seeds: list[int]) -> list[Request]:
    """A request for each run of consecutive seeds, which a GPU makes faster together."""
    runs: list[list[int]] = []
    for seed in seeds:
        if runs and runs[-1][-1] == seed - 1:
            runs[-1].append(seed)
        else:
            runs.append([seed])
    return [replace(request, seed=run[0], count=len(run)) for run in runs]


def _write(label: Path, key: str, notes: tuple[str, ...]) -> None:
    disk.write_whole(label, json_line({"format": LABEL_FORMAT, "order": key, "notes": notes}))


def _is_cut_short(picture: Path) -> bool:
    """Only a PNG shows that without being decoded."""
    with picture.open("rb") as file:
        file.seek(max(0, picture.stat().st_size - 4096))
        return picture.suffix == ".png" and b"IEND" not in file.read()


def _read_label(label: Path) -> tuple[str, tuple[str, ...]]:
    if not label.is_file():
        raise FileNotFoundError(label)
    with label.open("rb") as file:
        text = file.read(MAX_MESSAGE_BYTES)
    try:
        said: Any = json.loads(text)
        return str(said["order"]), tuple(map(str, said["notes"]))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise BadInput(f"{label} is damaged.", "Remove it.") from error
