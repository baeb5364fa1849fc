"""Prepared samples on disk, one file each, so that any batch can be drawn at any step."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from stablematerials.core.errors import BadInput
from torch import Tensor
from tqdm import tqdm

from ..storage import read_facts, write_json, write_tensors

log = logging.getLogger(__name__)
INDEX = "index.json"


@dataclass(frozen=True)
class Sample:
    name: str
    caption: str
    tensors: Mapping[str, Tensor]
    notes: tuple[str, ...] = ()  # What had to be filled in.


# Called only if the sample is not yet stored. Raises BadInput if it is damaged.
Reader = Callable[[], Sample]
# With a key that names its file, and stays the same if entries come or go.
Entry = tuple[str, Reader]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def is_complete(self) -> bool:
        return (self.folder / INDEX).exists()

    @property
    def is_empty(self) -> bool:
        return not any(self.folder.glob("*.safetensors"))

    def add(self, key: str, read: Reader) -> dict[str, Any]:
        if not (file := self._file(key)).exists():
            sample = read()
            facts = {"name": sample.name, "caption": sample.caption, "notes": sample.notes}
            write_tensors(file, sample.tensors, facts)
        return {"key": key, **read_facts(file)}

    def fill(self, entries: Iterable[Entry], what: str) -> None:
        """Go on from wherever an earlier call was stopped."""
        if self.is_complete:
            return
        kept = []
        skipped = []
        for entry in tqdm(entries, f"Preparing {what}", leave=False, disable=None):
            try:
                kept.append(self.add(*entry))
            except BadInput as error:
                log.warning("Skipped: %s", error.problem)
                skipped.append(error.problem)
        if not kept:
            problem = f"No usable {what} were found ({len(skipped)} skipped)."
            raise BadInput(problem, "Check the folder and its files.")
        write_json(self.folder / INDEX, {"samples": kept, "skipped": skipped})
        log.info("Prepared %d %s, and skipped %d.", len(kept), what, len(skipped))
        for note, count in Counter(note for sample in kept for note in sample["notes"]).items():
            log.info("For %d of them: %s", count, note)

    @cached_property
    def index(self) -> list[dict[str, Any]]:
        return json.loads((self.folder / INDEX).read_bytes())["samples"]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, number: int) -> Sample:
        entry = self.index[number]
        return Sample(entry["name"], entry["caption"], load_file(self._file(entry["key"])))

    def __iter__(self) -> Iterator[Sample]:
        return (self[number] for number in range(len(self)))

    def draw(self, count: int) -> list[Sample]:
        return [self[number] for number in torch.randint(len(self), (count,)).tolist()]

    def _file(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"
