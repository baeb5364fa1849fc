"""Ours and the two baselines, each warm in a process of its own, so that none gains from another's
settings.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from measuring import new_process

Generate = Callable[[str, int], Any]  # From a prompt and a count to the first latent, as an array.


class Contender:
    def __init__(self, name: str, model: str, device: str) -> None:
        self.choice = name, model, device
        started = time.perf_counter()
        self.process = new_process()
        self.run("first of all", 1)
        self.seconds_to_first = time.perf_counter() - started

    def run(self, text: str, count: int) -> float:
        seconds, self.latent = self.process.submit(_run, self.choice, text, count).result()
        return seconds


def _run(choice: tuple[str, str, str], text: str, count: int) -> tuple[float, Any]:
    generate = _loaded(*choice)
    started = time.perf_counter()
    latent = generate(text, count)
    return time.perf_counter() - started, latent


@cache
def _loaded(name: str, model: str, device: str) -> Generate:
    return _ours(model, device) if name == "ours" else _baseline(name, model, device)


def _baseline(name: str, model: str, device: str) -> Generate:
    if name == "B":
        # An expert asks for huge pages, as we do.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from baselines import Expert, Published

    baseline = {"A": Published, "B": Expert}[name](model, device)
    return lambda text, count: baseline.generate(text, count)[0][:1].cpu().numpy()


def _ours(model: str, device: str) -> Generate:
    from safetensors.numpy import load_file
    from stablematerials import Pipeline

    pipeline = Pipeline.load(model, device)
    out = tempfile.TemporaryDirectory()

    def generate(text: str, count: int) -> Any:
        made = pipeline.generate(
            text, seed=1, count=count, sample_size=512, steps=4, guidance=10, out=out.name
        )
        return load_file(made[0].folder / "latent.safetensors")["latent"]

    return generate
