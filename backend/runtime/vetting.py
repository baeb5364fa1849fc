"""What a model folder must be before any of it is read, since it may come from a stranger."""

import os
import re
from pathlib import Path

from ..core import home
from ..core.errors import BadInput
from .layout import CONFIG, PARTS, PROCESSOR, SAMPLING, SCHEDULER, weights_file

MAX_TEXT_BYTES = 2**20
# The published UNet's index of tensors takes 0.1 MB. safetensors would parse up to 100 MB, and
# refuses more by itself.
OVERSIZED_INDEX = range(4 * 2**20, 100_000_001)


def vet(folder: Path, name: str, repair: str) -> None:
    """Whether the files are there, and make sense, shows when each is needed."""
    texts = [SCHEDULER, PROCESSOR, SAMPLING, *(f"{part}/{CONFIG}" for part in PARTS)]
    licences = [licence.name for licence in folder.glob("LICENSE*")]
    for file in (*texts, *map(weights_file, PARTS), *licences):
        path = folder / file
        if not os.path.exists(path):  # noqa: PTH110 (pathlib's raises on some links)
            continue
        if not _is_within_reach(path.resolve(), folder):
            problem = f"{file} is a link that leads out of its folder"
            remedy = "If you trust the link, replace it with a copy of what it points to."
            raise BadInput(f"The model {name} cannot be used: {problem}.", remedy)
        if flaw := _flaw(path):
            raise BadInput(f"The model {name} is damaged: {file} {flaw}.", repair)


def _is_within_reach(target: Path, folder: Path) -> bool:
    # A Hugging Face cache links to blobs, the repository's own or shared ones. Only who has a file
    # knows its hash.
    is_blob = "blobs" in target.parts and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", target.name)
    roots = folder, home.models_folder()
    return bool(is_blob) or any(target.is_relative_to(root.resolve()) for root in roots)


def _flaw(path: Path) -> str | None:
    if not path.is_file():  # Reading a pipe or a device may never end.
        return "is not a file"
    if path.suffix != ".safetensors":
        is_large = path.stat().st_size > MAX_TEXT_BYTES
        return f"is larger than {MAX_TEXT_BYTES:,} bytes" if is_large else None
    if not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        index_bytes = int.from_bytes(file.read(8), "little")
    return "lists too many tensors" if index_bytes in OVERSIZED_INDEX else None
