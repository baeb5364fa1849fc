"""Writing a material folder. It appears whole or not at all, and never replaces another."""

import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from ..core import disk

DRAFT = ".partial-"
ABANDONED_SECONDS = 24 * 3600
SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    # As fast as level 1, and two thirds of its size.
    ".png": {"format": "PNG", "compress_type": zlib.Z_RLE},
    # Subsampling would blur packed channels together.
    ".jpg": {"format": "JPEG", "quality": 95, "subsampling": 0},
    # Lossy WebP always subsamples.
    ".webp": {"format": "WEBP", "lossless": True, "method": 1, "quality": 20},
}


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


def write_folder(
    parent: Path,
    name: str,
    pictures: Mapping[str, Image.Image],
    finish: Callable[[Path], None] = lambda folder: None,
) -> Path:
    try:
        with _draft(parent) as draft:
            for file, picture in pictures.items():
                save_picture(picture, draft / file)
            finish(draft)
            return disk.publish(draft, parent / name)
    except OSError as error:
        problem = f"The material could not be written to {parent}"
        raise disk.failure(problem, error, disk.MOVE_OUTPUT) from error


def save_picture(picture: Image.Image, file: Path) -> None:
    # In memory first: writing JPEG to a file, Pillow overlooks a disk that fills in the last block.
    encoded = BytesIO()
    picture.save(encoded, **SAVE_OPTIONS[file.suffix])
    file.write_bytes(encoded.getvalue())


@contextmanager
def _draft(parent: Path) -> Iterator[Path]:
    with disk.drafted(parent / (DRAFT + uuid.uuid4().hex[:12])) as draft:
        draft.mkdir()
        yield draft
