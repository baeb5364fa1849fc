"""Ours and the baselines, each warm in its own process, so that they share no settings."""

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any

from measuring import new_process

# From a prompt, a count and whether to write files, to the first latent as an array.
Generate = Callable[[str, int, bool], Any]
SETTINGS: dict[str, Any] = {"seed": 1, "sample_size": 512, "steps": 4, "guidance": 10}


class Contender:
    """`name` is "ours", "ours without Triton", "A", "B" or "OpenVINO"."""

    def __init__(self, name: str, model: str, device: str) -> None:
        self.choice = name, model, device
        self.process = new_process()

    def begin(self, text: str, count: int, to_files: bool = False) -> Future:
        return self.process.submit(_run, self.choice, text, count, to_files)

    def run(self, text: str, count: int, to_files: bool = False) -> float:
        seconds, self.latent = self.begin(text, count, to_files).result()
        return seconds


def _run(choice: tuple[str, str, str], text: str, count: int, to_files: bool) -> tuple[float, Any]:
    generate = _loaded(*choice)
    started = time.perf_counter()
    latent = generate(text, count, to_files)
    return time.perf_counter() - started, latent


@cache
def _loaded(name: str, model: str, device: str) -> Generate:
    return (_ours if name.startswith("ours") else _baseline)(name, model, device)


def _baseline(name: str, model: str, device: str) -> Generate:
    if name != "A":
        # An expert asks for huge pages, as we do.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from baselines import BASELINES

    baseline = BASELINES[name](model, device)
    return lambda text, count, to_files: baseline.generate(text, count)[0][:1].cpu().numpy()


def _ours(name: str, model: str, device: str) -> Generate:
    from safetensors.numpy import load_file
    from stablematerials import Pipeline, Request
    from stablematerials.core.progress import Meter

    pipeline = Pipeline.load(model, device)
    if name == "ours without Triton":
        for network in (pipeline.runner.unets["lcm"], pipeline.runner.vae):
            network.variants = [each for each in network.variants if each.name != "triton"]
    out = tempfile.TemporaryDirectory()

    def generate(text: str, count: int, to_files: bool) -> Any:
        if to_files:
            made = pipeline.generate(text, count=count, out=out.name, **SETTINGS)
            return load_file(made[0].folder / "latent.safetensors")["latent"]
        plan = pipeline.plan(Request(text, count=count, **SETTINGS))
        latents = [result.on_host(lambda share: None).latent for result in plan.run(Meter())]
        assert latents[0] is not None
        return latents[0].numpy()

    return generate
