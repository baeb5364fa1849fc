"""A report on this machine and its model, with no paths or user names, fit for a bug report.

Its checks are what the code assumes about the weights, tried on those that the user really has.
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
from ..operations.generate import sample
from ..runtime.devices import describe
from ..runtime.layout import PARTS
from ..runtime.loaded import LoadedNetwork
from ..runtime.runner import Runner
from ..tuning.trials import tunable, untried

PACKAGES = ("torch", "open_clip_torch", "numpy", "pillow")
# Irregular surfaces with clear relief: a straight joint on the wrap would pass for a seam.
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
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Finding("version", f"stablematerials {VERSION}, {system}")
    yield Finding("packages", ", ".join(f"{name} {version(name)}" for name in PACKAGES))


def examine(runner: Runner, progress: Progress) -> Iterator[Finding]:
    model = runner.model
    asked = runner.vae.precision
    yield Finding("device", describe(runner.device))
    yield Finding("precision", asked)
    defaults = model.defaults
    yield Finding("model", f"{model.name}, {defaults.steps} steps, guidance {defaults.guidance:g}")
    if model.name == "starter":
        yield Finding("note", STARTER_NOTE)
    weights = [f"{part} {model.fingerprint(part)}" for part in PARTS if model.has(part)]
    yield Finding("weights", ", ".join(weights))
    yield from tuning_findings(runner)
    materials = []
    for index, prompt in enumerate(PROMPTS):
        progress("Making test materials", index / (len(PROMPTS) + 2))
        materials.append(_make(runner, prompt))
    progress("Checking", len(PROMPTS) / (len(PROMPTS) + 2))
    checks = {
        "seams": lambda: check_seams(torch.cat(materials)),
        "normals": lambda: check_normals(torch.cat(materials)),
        "round trip": lambda: _check_round_trip(runner, materials[0]),
        "image": lambda: _check_towers(runner),
        "half": lambda: _check_half(runner, asked, materials[-1]),
    }
    for name, check in checks.items():
        try:
            yield check()
        except Exception as error:  # The other checks are worth having all the same.
            yield Finding(name, explain(error).problem, False)


def tuning_findings(runner: Runner) -> Iterator[Finding]:
    for network in tunable(runner):
        for name, verdict in network.verdicts.read().items():
            if verdict.outcome != "needless":
                text = f"{network.part}, {name}: {verdict.outcome}"
                yield Finding("tuning", f"{text} ({verdict.reason})" if verdict.reason else text)
        if names := ", ".join(variant.name for variant in untried(network)):
            yield Finding("tuning", f"{network.part}, not yet tried: {names}")


def check_seams(channels: Tensor) -> Finding:
    ratio = seam_ratio(channels[:, USED].clamp(-1, 1))
    text = f"wrap step / interior step {ratio:.2f} (at most {MAX_SEAM_RATIO})"
    return Finding("seams", text, ratio <= MAX_SEAM_RATIO)


def check_normals(channels: Tensor) -> Finding:
    """An OpenGL normal leans away from rising ground. A DirectX one would turn Y negative here."""
    lean, rise = lean_and_rise(channels)
    x, y = F.cosine_similarity(lean, -rise).tolist()
    found = f"correlation with the height's slope: X {x:+.2f}, Y {y:+.2f}"
    text = f"{found} (OpenGL: both over +{MIN_SLOPE_AGREEMENT})"
    return Finding("normals", text, min(x, y) > MIN_SLOPE_AGREEMENT)


def _check_half(runner: Runner, asked: str, channels: Tensor) -> Finding:
    if asked == "fp32":
        return Finding("half", "not in use here; --precision fp16 or bf16 checks it")
    networks: list[LoadedNetwork] = [runner.unets["lcm"], runner.vae]
    used = ", ".join(f"{network.part} in {network.precision}" for network in networks)
    for network in networks:  # A small card cannot hold both copies.
        network.unload()
    exact = Runner(runner.model, runner.device, [torch.float32])
    error = _rmse(channels, _make(exact, PROMPTS[-1]))
    text = f"RMSE against fp32 {error:.4f} (at most {MAX_HALF_ERROR}); {used}"
    return Finding("half", text, error <= MAX_HALF_ERROR)


def _check_round_trip(runner: Runner, channels: Tensor) -> Finding:
    latent = runner.encode(channels.clamp(-1, 1), "xy")
    error = _rmse(channels, runner.decode(latent, "xy").cpu())
    unused = channels[:, USED.stop]
    found = f"RMSE {error:.4f} (at most {MAX_ROUND_TRIP_ERROR})"
    text = f"{found}; channel 8 is {unused.mean():+.2f} +- {unused.std():.2f}"
    return Finding("round trip", text, error <= MAX_ROUND_TRIP_ERROR)


def _check_towers(runner: Runner) -> Finding:
    """Pictures of plain colours should each lie nearest to the words for their own colour."""
    colours = ("red", "green", "blue")
    embed = runner.embedder.embed
    words = torch.cat([embed(f"{colour} fabric") for colour in colours])
    pictures = torch.cat([embed(Image.new("RGB", (8, 8), colour)) for colour in colours])
    nearest = (F.normalize(pictures) @ F.normalize(words).T).argmax(1).tolist()
    matched = sum(word == index for index, word in enumerate(nearest))
    text = f"{matched} of {len(colours)} plain colours match their words"
    return Finding("image", text, matched == len(colours))


def _make(runner: Runner, prompt: str) -> Tensor:
    return sample(runner, Request(prompt, seed=0)).channels.cpu()


def _rmse(a: Tensor, b: Tensor) -> float:
    """On the maps' scale of 0 to 1."""
    return float(F.mse_loss(a[:, USED].clamp(-1, 1), b[:, USED].clamp(-1, 1)).sqrt() / 2)
