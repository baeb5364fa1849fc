"""Writing that a kill cannot leave half done."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from stablematerials.core.disk import replacing, write_whole
from torch import Tensor


def write_json(file: Path, data: Mapping[str, Any]) -> None:
    write_whole(file, json.dumps(data, indent=2) + "\n")


def write_tensors(file: Path, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
    with replacing(file) as draft:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        draft.touch()
        usual = draft.stat().st_mode  # safetensors would let only the owner read it.
        save_file(plain, draft, {"format": "pt", "facts": json.dumps(facts)})
        draft.chmod(usual)


def read_facts(file: Path) -> dict[str, Any]:
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["facts"])
