"""Writing a material folder. It appears whole or not at all, and never replaces another."""

import itertools
import json
import re
import shutil
import time
import unicodedata
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.torch import save
from torch import Tensor

from .protocol import BadInput, Failure

RECORD, PREVIEW, LATENT, PROMPT_IMAGE = "material.json", "preview.png", "latent.safetensors", "prompt.png"
DRAFT, ABANDONED_SECONDS = ".partial-", 24 * 3600


def material_name(words: str, seed: int) -> str:
    """A file name on every system. The seed at its end keeps it from being a reserved name such as CON."""
    slug = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", words).lower()))[:40].strip("_")
    return f"{slug or 'material'}_{seed}"


def to_image(values: Tensor, bits: int = 8) -> Image.Image:
    """From (1, C, H, W) in [0, 1]."""
    levels = (values[0] * (2**bits - 1)).round_().permute(1, 2, 0).squeeze(2).cpu().numpy()
    return Image.fromarray(levels.astype(np.uint16 if bits == 16 else np.uint8, order="C"))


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


def write_material(
    parent: Path, name: str, images: Mapping[str, Image.Image], latent: Tensor, record: Mapping[str, Any]
) -> Path:
    try:
        with _draft(parent) as draft:
            with ThreadPoolExecutor() as pool:  # Pillow compresses outside the interpreter lock.
                list(pool.map(lambda file: images[file].save(draft / file, compress_level=1), images))
            (draft / LATENT).write_bytes(save({"latent": latent.cpu().contiguous()}))
            (draft / RECORD).write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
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
