"""Writing a material folder. It appears whole or not at all, and never replaces another."""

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

from . import disk
from .library import LATENT, RECORD
from .pixels import save_images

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
        raise disk.unwritable(parent, error) from error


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
            return disk.publish(draft, parent / name)
    except OSError as error:
        raise disk.failure(f"The material could not be written to {parent}", error, disk.MOVE_OUTPUT) from error


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    draft = parent / (DRAFT + uuid.uuid4().hex[:12])
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
