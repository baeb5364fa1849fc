"""Against what the published pipeline computed on the same stand-in weights."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from stablematerials import Pipeline, Request
from stablematerials.core.progress import Meter
from stablematerials.imaging.maps import to_maps

STANDIN = Path(__file__).parents[1] / "standin"
CASES = {
    size: json.loads((STANDIN / f"golden_{size}.json").read_text()) for size in ("small", "full")
}
TOLERANCE = 1e-3


def error(ours, golden):
    return float((ours.cpu().reshape(golden.shape) - golden).norm() / golden.norm())


def request(case, **changes):
    options = {
        name: case[name]
        for name in ("text", "sampler", "steps", "guidance", "seed")
        if name in case
    }
    options |= {
        "sample_size": (case["width"], case["height"]),
        "tile": "xy" if case["tileable"] else "none",
    }
    return Request(**options | changes, image=STANDIN / case["image"] if "image" in case else None)


def errors(pipeline, size, name, **changes):
    golden = load_file(STANDIN / f"golden_{size}.safetensors")
    plan = pipeline.plan(request(CASES[size][name], **changes))
    made = next(plan.diffuser.samples(plan.seeds, Meter()))
    latent = made.latent
    maps = to_maps(made.channels)
    ours = {
        "embedding": pipeline.runner.embedder.embed(plan.diffuser.conditions[0].source),
        "latent": latent,
    }
    found = {
        kind: error(value, golden[f"{name}.{kind}"])
        for kind, value in (ours | {"maps_every_8th": maps[..., ::8, ::8]}).items()
    }
    print(size, name, found)
    return found


@pytest.mark.parametrize("name", CASES["small"])
def test_small(pipeline, name):
    assert max(errors(pipeline, "small", name).values()) < TOLERANCE


@pytest.mark.large
def test_full(tmp_path):
    parts = ["unet_lcm", "vae", "text_encoder", "vision_encoder"]
    subprocess.run(
        [sys.executable, STANDIN / "make_standin.py", "full", tmp_path / "full", "--only", *parts],
        check=True,
    )
    try:
        pipeline = Pipeline.load(tmp_path / "full", "cpu", "fp32")
        for name in CASES["full"]:
            assert max(errors(pipeline, "full", name).values()) < TOLERANCE
    finally:
        shutil.rmtree(tmp_path / "full")


@pytest.mark.parametrize("change", [{"guidance": 7}, {"tile": "xy"}])
def test_a_small_change_is_noticed(pipeline, change):
    assert errors(pipeline, "small", "lcm_plain", **change)["latent"] > 5 * TOLERANCE


def test_the_files_of_the_command_line_hold_the_golden(cli, small):
    case, golden = CASES["small"]["lcm_plain"], load_file(STANDIN / "golden_small.safetensors")
    options = [
        "--steps",
        8,
        "--guidance",
        6,
        "--seed",
        3,
        "--tile",
        "none",
        "--sample-size",
        "512x256",
        "--json",
    ]
    made = json.loads(
        cli(
            "generate",
            case["text"],
            "--model",
            small,
            "--precision",
            "fp32",
            "--device",
            "cpu",
            *options,
        ).stdout
    )
    arrays = [
        np.atleast_3d(np.asarray(Image.open(path)))[::8, ::8] for path in made["maps"].values()
    ]
    maps = torch.cat(
        [torch.from_numpy(array / np.iinfo(array.dtype).max) for array in arrays], 2
    ).permute(2, 0, 1)
    assert (maps - golden["lcm_plain.maps_every_8th"]).abs().mean() < 1 / 255 / 3
    assert (
        error(
            load_file(Path(made["folder"], "latent.safetensors"))["latent"],
            golden["lcm_plain.latent"],
        )
        < TOLERANCE
    )
