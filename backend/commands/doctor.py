"""A report on this machine and its model, fit to paste into a bug report: it holds no paths and no
user names.

Its checks are what the code assumes about the weights, tried on the weights that the user really
has.
"""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..core.faults import explain
from ..core.messages import STARTER_NOTE
from ..core.progress import Progress
from ..core.request import Request
from ..core.version import VERSION
from ..imaging.maps import USED, lean_and_rise
from ..imaging.tiling import seam_ratio
from ..pipeline import Pipeline
from ..runtime.devices import describe
from ..runtime.layout import PARTS
from ..runtime.loaded import LoadedNetwork

# Irregular surfaces with clear relief: a straight joint that happened to lie on the wrap would pass
# for a seam.
PROMPTS = ("cobblestone walkway", "river pebbles", "tree bark")
MAX_SEAM_RATIO = 1.25
MAX_HALF_ERROR = 0.02
MAX_ROUND_TRIP_ERROR = 0.06
MIN_SLOPE_AGREEMENT = 0.1


@dataclass(frozen=True)
class Finding:
    name: str
    text: str
    passed: bool | None = None

    def __str__(self) -> str:
        verdict = {None: "", True: "ok    ", False: "FAIL  "}[self.passed]
        return f"{self.name:<12}{verdict}{self.text}"


def machine_facts() -> Iterator[Finding]:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "open_clip_torch", "numpy", "pillow")
    )
    yield Finding(
        "version",
        f"stablematerials {VERSION}, Python {platform.python_version()}, {platform.platform()}",
    )
    yield Finding("packages", packages)


def examine(pipeline: Pipeline, progress: Progress) -> Iterator[Finding]:
    model = pipeline.model
    asked = pipeline.vae.precision
    yield Finding("device", describe(pipeline.device))
    yield Finding("precision", asked)
    yield Finding(
        "model", f"{model.name}, {model.defaults.steps} steps, guidance {model.defaults.guidance:g}"
    )
    if model.name == "starter":
        yield Finding("note", STARTER_NOTE)
    yield Finding(
        "weights",
        ", ".join(f"{part} {model.fingerprint(part)}" for part in PARTS if model.has(part)),
    )
    materials = []
    for index, prompt in enumerate(PROMPTS):
        progress("Making test materials", index / (len(PROMPTS) + 2))
        materials.append(_make(pipeline, prompt))
    progress("Checking", len(PROMPTS) / (len(PROMPTS) + 2))
    checks = {
        "seams": lambda: check_seams(torch.cat(materials)),
        "normals": lambda: check_normals(torch.cat(materials)),
        "round trip": lambda: _check_round_trip(pipeline, materials[0]),
        "image": lambda: _check_towers(pipeline),
        "half": lambda: _check_half(pipeline, asked, materials[-1]),
    }
    for name, check in checks.items():
        try:
            yield check()
        except Exception as error:  # The other checks are worth having all the same.
            yield Finding(name, explain(error).problem, False)


def check_seams(channels: Tensor) -> Finding:
    ratio = seam_ratio(channels[:, USED].clamp(-1, 1))
    return Finding(
        "seams",
        f"wrap step / interior step {ratio:.2f} (at most {MAX_SEAM_RATIO})",
        ratio <= MAX_SEAM_RATIO,
    )


def check_normals(channels: Tensor) -> Finding:
    """An OpenGL normal leans away from rising ground on both axes.

    A DirectX one would turn Y negative here.
    """
    lean, rise = lean_and_rise(channels)
    x, y = F.cosine_similarity(lean, -rise).tolist()
    text = (
        f"correlation with the height's slope: X {x:+.2f}, "
        f"Y {y:+.2f} (OpenGL: both over +{MIN_SLOPE_AGREEMENT})"
    )
    return Finding("normals", text, min(x, y) > MIN_SLOPE_AGREEMENT)


def _check_half(pipeline: Pipeline, asked: str, channels: Tensor) -> Finding:
    if asked == "fp32":
        return Finding("half", "not in use here; --precision fp16 or bf16 checks it")
    stages: list[LoadedNetwork] = [pipeline.unets["lcm"], pipeline.vae]
    used = ", ".join(f"{stage.part} in {stage.precision}" for stage in stages)
    for stage in stages:  # A small card cannot hold both copies.
        stage.unload()
    error = _rmse(
        channels, _make(Pipeline(pipeline.model, pipeline.device, [torch.float32]), PROMPTS[-1])
    )
    return Finding(
        "half",
        f"RMSE against fp32 {error:.4f} (at most {MAX_HALF_ERROR}); {used}",
        error <= MAX_HALF_ERROR,
    )


def _check_round_trip(pipeline: Pipeline, channels: Tensor) -> Finding:
    error = _rmse(
        channels, pipeline.decode(pipeline.encode(channels.clamp(-1, 1), "xy"), "xy").cpu()
    )
    unused = channels[:, USED.stop]
    text = (
        f"RMSE {error:.4f} (at most {MAX_ROUND_TRIP_ERROR}); channel "
        f"8 is {unused.mean():+.2f} +- {unused.std():.2f}"
    )
    return Finding("round trip", text, error <= MAX_ROUND_TRIP_ERROR)


def _check_towers(pipeline: Pipeline) -> Finding:
    """Pictures of plain colours should each lie nearest to the words for their own colour."""
    colours = ("red", "green", "blue")
    embed = pipeline.embedder.embed
    words = F.normalize(torch.cat([embed(f"{colour} fabric") for colour in colours]))
    pictures = F.normalize(
        torch.cat([embed(Image.new("RGB", (8, 8), colour)) for colour in colours])
    )
    matched = sum(
        nearest == index for index, nearest in enumerate((pictures @ words.T).argmax(1).tolist())
    )
    return Finding(
        "image",
        f"{matched} of {len(colours)} plain colours match their words",
        matched == len(colours),
    )


def _make(pipeline: Pipeline, prompt: str) -> Tensor:
    plan = pipeline.plan(Request(prompt, seed=0))
    return pipeline.decode(pipeline.sample([plan.request], plan.conditions), "xy").cpu()


def _rmse(a: Tensor, b: Tensor) -> float:
    """On the maps' scale of 0 to 1."""
    return float(F.mse_loss(a[:, USED].clamp(-1, 1), b[:, USED].clamp(-1, 1)).sqrt() / 2)
