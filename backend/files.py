"""Writing a material folder. It appears whole or not at all, and never replaces another."""

import itertools
import json
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from PIL import Image
from safetensors.torch import save
from torch import Tensor

from .library import LATENT, RECORD
from .pixels import save_images
from .protocol import BadInput, Failure

DRAFT, ABANDONED_SECONDS = ".partial-", 24 * 3600


def check_writable(parent: Path) -> None:
    """Find out before the work is done, and not after."""
    try:
        with _draft(parent):
            for draft in parent.glob(DRAFT + "[0-9a-f]" * 12):  # Left by a process that was killed.
                with suppress(OSError):
                    if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                        shutil.rmtree(draft)
    except OSError as error:
        raise BadInput(f"Cannot write to {parent} ({error.strerror}).", "Choose another output folder.") from error


def add_recipe(latent: Tensor, record: Mapping[str, Any], folder: Path) -> None:
    (folder / LATENT).write_bytes(save({"latent": latent.cpu().contiguous()}))
    record = {**record, "bytes": {kind: (folder / file).stat().st_size for kind, file in record["maps"].items()}}
    (folder / RECORD).write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_folder(
    parent: Path, name: str, images: Mapping[str, Image.Image], finish: Callable[[Path], None] = lambda folder: None
) -> Path:
    try:
        with _draft(parent) as draft:
            save_images(images, draft)
            finish(draft)
            return _publish(draft, name)
    except OSError as error:
        problem = f"The material could not be written to {parent} ({error.strerror or error})."
        raise Failure(problem, "Free some space, or choose another output folder.") from error


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    draft = parent / (DRAFT + uuid.uuid4().hex[:12])
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _publish(draft: Path, name: str) -> Path:
    names = (draft.with_name(name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    folder, deadline = next(names), time.monotonic() + 2
    while True:
        while folder.exists():
            folder = next(names)
        try:
            return draft.rename(folder)
        except OSError:  # Another process took the name just now, or a virus scanner holds one of the files.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
