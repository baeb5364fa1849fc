"""Our errors against what the published pipeline computed on the same stand-in weights."""

import json
from pathlib import Path

from safetensors.torch import load_file
from stablematerials import Request
from stablematerials.core.progress import Meter
from stablematerials.imaging.maps import to_maps

STANDIN = Path(__file__).parents[1] / "standin"
CASES = {
    size: json.loads((STANDIN / f"golden_{size}.json").read_text()) for size in ("small", "full")
}


def error(ours, golden):
    return float((ours.cpu().reshape(golden.shape) - golden).norm() / golden.norm())


def request(case, **changes):
    names = case.keys() & {"text", "sampler", "steps", "guidance", "seed"}
    options = {name: case[name] for name in names}
    options["sample_size"] = case["width"], case["height"]
    options["tile"] = "xy" if case["tileable"] else "none"
    return Request(**options | changes, image=STANDIN / case["image"] if "image" in case else None)


def errors(pipeline, size, name, **changes):
    golden = load_file(STANDIN / f"golden_{size}.safetensors")
    plan = pipeline.plan(request(CASES[size][name], **changes))
    made = next(plan.diffuser.samples(plan.seeds, Meter()))
    ours = {
        "embedding": pipeline.runner.embedder.embed(plan.diffuser.conditions[0].source),
        "latent": made.latent,
        "maps_every_8th": to_maps(made.channels)[..., ::8, ::8],
    }
    found = {kind: error(value, golden[f"{name}.{kind}"]) for kind, value in ours.items()}
    print(size, name, found)
    return found
