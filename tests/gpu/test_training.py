"""The trainer on the card, against the CPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime.layout import weights_file
from stablematerials.runtime.model import Model
from training_helpers import COLOURS, coloured, tensors_of, write_set

HERE = Path(__file__).parent
STAGES = {"diffusion": "unet", "consistency": "unet_lcm"}


def train(where, start, folder):
    arguments = ["--preset", "smoke", "--from", start, "--materials", folder / "sets"]
    for stage in STAGES:
        arguments += ["--stage", stage, "--set", f"{stage}.steps=2"]
    variables = os.environ | {"PYTHONPATH": str(HERE.parent / "support")}
    command = [sys.executable, HERE / "train_on.py", where, folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("x cpu in") == len(STAGES), result.stderr  # Only the first run's.
    return folder / "cpu/model", folder / "card/model"


def shrink(model, part):
    """To one layer of each kind, since the pretended card is slow for each that it runs."""
    model.configure(
        f"{part}/config.json",
        block_out_channels=[32, 32],
        down_block_types=["DownBlock2D"] * 2,
        up_block_types=["UpBlock2D"] * 2,
        layers_per_block=1,
    )
    torch.manual_seed(0)
    unet = UNet(Model(model.folder).config(part, UNetConfig))
    save_file(unet.state_dict(), model.folder / weights_file(part))


def change(model, start, part):
    new = tensors_of(model, part)
    old = tensors_of(start, part)
    return torch.cat([(new[name].float() - old[name]).flatten() for name in sorted(old)])


def test_steps_move_the_weights_as_on_the_cpu(copy, tmp_path, is_real):
    copy.configure("vae/config.json", sample_size=64)
    for part in STAGES.values():
        shrink(copy, part)
    for name, gains in COLOURS.items():
        write_set(tmp_path / "sets" / name, coloured(gains, 64, 64))
    expected, trained = train("cuda" if is_real else "pretended", copy.folder, tmp_path)
    for part in STAGES.values():
        ours, theirs = (change(model, copy.folder, part) for model in (trained, expected))
        assert torch.cosine_similarity(ours, theirs, 0) > (0.8 if is_real else 0.99)
        assert 0.9 < ours.norm() / theirs.norm() < 1.1


@pytest.mark.large
def test_the_starters_stages_never_wait_for_the_host_so_they_can_be_graphed(tmp_path):
    variables = os.environ | {
        "PYTHONPATH": str(HERE.parent / "support"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, HERE / "record_stages.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert result.stdout.split() == ["autoencoder", "denoising", "appearance"], result.stderr
