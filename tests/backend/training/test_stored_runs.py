"""A run that 0.2.0 left in the middle of its diffusion stage, and runs across releases."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from safetensors.torch import load_file
from stablematerials import Pipeline
from stablematerials.core.errors import BadInput
from stablematerials.networks.clip import TextConfig, TextTower, VisionTower
from stablematerials.runtime.layout import PROCESSOR
from stablematerials.runtime.model import STARTER
from stablematerials.training.loop.parts import write_config, write_part
from stablematerials.training.opening import read_run
from stablematerials.training.stages.towers import PICTURES, VISION
from training_helpers import same, tensors_of

FIXTURES = Path(__file__).parents[2] / "fixtures/0.2.0"


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(FIXTURES / "run", tmp_path / "run")


def add_old_towers(folder):
    """Stand-ins for those of 0.2.0's starter, whose prompts had 64 values."""
    text = TextConfig(4, 4, 1, 1, 64, "gelu", 77, 49408, 49407)
    vision = type(VISION)(**asdict(VISION) | {"projection_dim": 64})
    write_part(folder, "text_encoder", TextTower(text), text)
    write_part(folder, "vision_encoder", VisionTower(vision), vision)
    write_config(folder / PROCESSOR, PICTURES)


def test_it_opens_with_every_setting_and_without_the_newer_stages(old_run):
    stored = json.loads((old_run / "run.json").read_bytes())["settings"]
    assert stored["data"].pop("samples") == 0
    run = read_run(old_run)
    for section, settings in stored.items():
        assert settings.items() <= asdict(run.recipe[section]).items()
    assert "appearance" not in stored and run.recipe["appearance"].steps == 0
    assert [sample.caption for sample in run.materials] == ["green moss"]
    assert run.maker("vae") == "single-encoder" and run.has_begun("diffusion")


def test_it_resumes_to_the_weights_that_its_own_release_reached(old_run, cli):
    refused = cli("train", old_run, "--device=cpu")
    assert refused.returncode == 2 and str(old_run / "starter") in refused.stderr
    add_old_towers(old_run / "starter")
    assert cli("train", old_run, "--device=cpu").returncode == 0

    name = "conv_out.weight"
    expected = load_file(FIXTURES / "run_finished.safetensors")[name]
    stopped = load_file(FIXTURES / "run/stages/diffusion/checkpoint.safetensors")
    reached = tensors_of(old_run / "model", "unet")[name]
    assert (reached - expected).norm() < 0.02 * (stopped[f"weight/unet.{name}"] - expected).norm()
    (material,) = Pipeline.load(old_run / "model", "cpu").generate("moss")
    assert material.maps["basecolor"].is_file()


def test_a_run_keeps_the_starter_that_it_began_with(smoke):
    towers = read_run(smoke).source("text_encoder").folder
    assert towers == smoke / "starter" and not (towers / "unet").exists()
    assert same(tensors_of(towers, "text_encoder"), tensors_of(STARTER, "text_encoder"))


def test_a_run_with_a_stage_from_a_later_release_is_left_alone(old_run):
    record = json.loads((old_run / "run.json").read_bytes())
    record["settings"]["polish"] = {"steps": 5}
    (old_run / "run.json").write_text(json.dumps(record))
    with pytest.raises(BadInput, match="newer StableMaterials"):
        read_run(old_run)
