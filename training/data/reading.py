"""From what `--materials` names to a store's entries."""

import json
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from stablematerials.core import home
from stablematerials.core.errors import BadInput

from ..storage import write_json
from . import matsynth
from .sets import Sizing, key, material_entries
from .store import Entry, Sample, Store

HUB_SPLITS = {"matsynth": "train", "matsynth:test": "test"}


def located(source: str) -> str:
    """As a run records it, so that it can be resumed from any working folder."""
    if source in HUB_SPLITS:
        return source
    if not (path := home.absolute(source).resolve()).exists():
        raise BadInput(f"There is nothing at {path}.", "Check the path.")
    return str(path)


def fill(store: Store, sources: Sequence[str], sizing: Sizing) -> None:
    found = (entry for source in sources for entry in entries(source, sizing, store.folder))
    store.fill(found, "materials")


def entries(source: str, sizing: Sizing, folder: Path) -> Iterator[Entry]:
    """`folder` is that of the store being filled."""
    if source in HUB_SPLITS:
        for shard in matsynth.hub_shards(HUB_SPLITS[source]):
            yield from _once(shard, sizing, folder)
    elif (path := Path(source)).is_file():
        yield from matsynth.shard_entries(path, source, sizing)
    else:
        shards = sorted(path.rglob("*.parquet"))
        if any(file.name.startswith("train-") for file in shards):  # The test split stays held out.
            shards = [file for file in shards if not file.name.startswith("test-")]
        for file in shards:
            yield from matsynth.shard_entries(file, str(file), sizing)
        yield from material_entries(path, sizing)


def _once(shard: str, sizing: Sizing, folder: Path) -> Iterator[Entry]:
    """A shard that was read to its end is not downloaded again.

    Of its entries, those not stored were damaged.
    """

    def damaged(name: str) -> Sample:
        raise BadInput(f"A material in {name} was damaged.", "")

    record = folder / f"{key(shard)}.json"
    scratch = folder / ".download"
    if record.exists():
        for each in json.loads(record.read_bytes())["keys"]:
            yield each, partial(damaged, shard)
        return
    shutil.rmtree(scratch, ignore_errors=True)  # What a killed run left.
    keys = []
    for entry in matsynth.hub_entries(shard, sizing, scratch):
        keys.append(entry[0])
        yield entry
    write_json(record, {"keys": keys})
