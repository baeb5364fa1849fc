"""Against what the published pipeline computed on the same stand-in weights."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from golden_helpers import CASES, STANDIN, error, errors
from PIL import Image
from safetensors.torch import load_file
from stablematerials import Pipeline

TOLERANCE = 1e-3


@pytest.mark.parametrize("name", CASES["small"])
def test_small(pipeline, name):
    assert max(errors(pipeline, "small", name).values()) < TOLERANCE


@pytest.mark.large
def test_full(full):
    pipeline = Pipeline.load(full, "cpu", "fp32")
    for name in CASES["full"]:
        assert max(errors(pipeline, "full", name).values()) < TOLERANCE


@pytest.mark.parametrize("change", [{"guidance": 7}, {"tile": "xy"}])
def test_a_small_change_is_noticed(pipeline, change):
    assert errors(pipeline, "small", "lcm_plain", **change)["latent"] > 5 * TOLERANCE


def test_the_files_of_the_command_line_hold_the_golden(cli, small):
    golden = load_file(STANDIN / "golden_small.safetensors")
    text = CASES["small"]["lcm_plain"]["text"]
    running = "--model", small, "--precision", "fp32", "--device", "cpu", "--json"
    sampling = "--steps=8", "--guidance=6", "--seed=3", "--tile=none", "--sample-size=512x256"
    made = json.loads(cli("generate", text, *running, *sampling).stdout)
    arrays = [np.atleast_3d(Image.open(path))[::8, ::8] for path in made["maps"].values()]
    scaled = np.concatenate([array / np.iinfo(array.dtype).max for array in arrays], 2)
    maps = torch.from_numpy(scaled).permute(2, 0, 1)
    assert (maps - golden["lcm_plain.maps_every_8th"]).abs().mean() < 1 / 255 / 3
    latent = load_file(Path(made["folder"], "latent.safetensors"))["latent"]
    assert error(latent, golden["lcm_plain.latent"]) < TOLERANCE
