"""MatSynth (Vecchio and Deschaintre 2024), a material at a time, from the hub or from disk."""

import fnmatch
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2
from huggingface_hub import HfApi, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from pyarrow import ArrowException
from pyarrow.parquet import ParquetFile
from stablematerials.core.errors import BadInput, Failure
from stablematerials.files.sources import read_source

from .sets import Sizing, key, material_sample
from .store import Entry, Sample

REPOSITORY = "gvecchio/MatSynth"
MAPS = ("basecolor", "normal", "height", "roughness", "metallic")
COLUMNS = ["name", "category", "metadata", *MAPS]
CATEGORIES = (
    "ceramic",
    "concrete",
    "fabric",
    "ground",
    "leather",
    "marble",
    "metal",
    "misc",
    "plaster",
    "plastic",
    "stone",
    "terracotta",
    "wood",
)


def caption(row: Mapping[str, Any]) -> str:
    metadata = row["metadata"] or {}
    category = CATEGORIES[row["category"]] if row["category"] in range(len(CATEGORIES)) else ""
    return metadata.get("description") or ", ".join(metadata.get("tags") or ()) or category


def read_row(row: Mapping[str, Any], sizing: Sizing) -> Sample:
    with TemporaryDirectory() as temporary:  # So that one reader decides what a missing map means.
        for kind in MAPS:
            if content := (row[kind] or {}).get("bytes"):
                Path(temporary, f"{kind}.png").write_bytes(content)
        try:
            source = read_source(temporary, opengl=True)
            return material_sample(row["name"], caption(row), source, sizing)
        except BadInput as error:
            raise BadInput(error.problem.replace(temporary, row["name"]), error.remedy) from error


def shard_entries(file: Path, name: str, sizing: Sizing) -> Iterator[Entry]:
    def refuse(error: Exception) -> Sample:
        problem = f"The rest of {name} is damaged, or is not in MatSynth's schema ({error})."
        raise BadInput(problem, "Fetch it again.")

    try:
        with ParquetFile(file) as shard:
            for number, batch in enumerate(shard.iter_batches(1, columns=COLUMNS)):
                row = {column: batch[column][0].as_py() for column in COLUMNS}
                yield key((name, number)), partial(read_row, row, sizing)
    except (ArrowException, OSError, KeyError) as error:
        yield key(name), partial(refuse, error)


@contextmanager
def _hub() -> Iterator[None]:
    try:
        yield
    except (HfHubHTTPError, httpx2.HTTPError, OSError) as error:
        remedy = (
            "Check the connection and the free disk space, "
            "and run it again: it continues where it stopped."
        )
        raise Failure(f"{REPOSITORY} could not be fetched ({str(error)[:200]}).", remedy) from error


def hub_shards(split: str) -> list[str]:
    with _hub():
        files = HfApi().list_repo_files(REPOSITORY, repo_type="dataset")
    return sorted(fnmatch.filter(files, f"data/{split}-*.parquet"))


def hub_entries(shard: str, sizing: Sizing, scratch: Path) -> Iterator[Entry]:
    """Only this shard is on disk, and only while it is read."""
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as temporary:
        with _hub():
            file = hf_hub_download(REPOSITORY, shard, repo_type="dataset", local_dir=temporary)
        yield from shard_entries(Path(file), shard, sizing)
