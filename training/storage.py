"""Writing that a kill cannot leave half done."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from stablematerials.disk import flush_tree
from torch import Tensor


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A path to write a file or a folder at, which then takes the name `path`."""
    draft = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
        flush_tree(draft)
        draft.replace(path)
    finally:
        _remove(draft)


def write_json(file: Path, data: Mapping[str, Any]) -> None:
    with drafted(file) as draft:
        draft.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")


def write_tensors(file: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    with drafted(file) as draft:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        draft.touch()
        usual = draft.stat().st_mode  # safetensors would let only the owner read it.
        save_file(plain, draft, {"format": "pt", "facts": json.dumps(facts)})
        draft.chmod(usual)


def read_facts(file: Path) -> dict[str, Any]:
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["facts"])


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
