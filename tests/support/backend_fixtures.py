"""Fixtures for the backend's tests, on the CPU and on a card."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from stablematerials import Pipeline
from stablematerials.commands.cli import main
from stablematerials.runtime.layout import weights_file

STANDIN = Path(__file__).parents[1] / "standin"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("STABLEMATERIALS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def standin():
    return STANDIN


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """The published layout, narrower, with seeded random weights."""
    folder = tmp_path_factory.mktemp("models") / "small"
    subprocess.run([sys.executable, STANDIN / "make_standin.py", "small", folder], check=True)
    return folder


@pytest.fixture
def full(tmp_path):
    """The same at the published size: 5.5 GB."""
    parts = ["unet_lcm", "vae", "text_encoder", "vision_encoder"]
    command = [sys.executable, STANDIN / "make_standin.py", "full", tmp_path / "full"]
    subprocess.run([*command, "--only", *parts], check=True)
    yield tmp_path / "full"
    shutil.rmtree(tmp_path / "full")


@pytest.fixture(scope="session")
def pipeline(small):
    return Pipeline.load(small, "cpu", "fp32")


class EditableModel:
    def __init__(self, folder):
        self.folder = folder

    def configure(self, file, **options):
        path = self.folder / file
        path.write_text(json.dumps(json.loads(path.read_text()) | options))

    def change(self, part, edit):
        path = self.folder / weights_file(part)
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        edit(tensors)
        path.unlink()
        save_file(tensors, path)


@pytest.fixture
def copy(small, tmp_path):
    return EditableModel(shutil.copytree(small, tmp_path / "copy"))


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run
