import os
import shutil
import subprocess
import sys

import pytest
from accelerate.state import AcceleratorState
from material_helpers import save
from stablematerials.training import texture
from stablematerials.training.opening import open_run
from stablematerials.training.stages import STAGES
from stablematerials.training.trainer import Trainer, make_accelerator
from training_helpers import COLOURS, coloured, write_narrow_vgg, write_set


@pytest.fixture(autouse=True)
def fresh_accelerator():
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, gains in COLOURS.items():
        write_set(folder / "sets" / name, coloured(gains))
        save(folder / "textures" / f"{name}.png", coloured(gains[::-1], 128, 128)[:, :3])
    return folder


@pytest.fixture(scope="session")
def smoke_arguments(data):
    return [
        "--preset",
        "smoke",
        "--materials",
        data / "sets",
        "--textures",
        data / "textures",
        "--device",
        "cpu",
    ]


@pytest.fixture(scope="session")
def smoke(smoke_arguments, tmp_path_factory):
    """A finished run, which tests must not change."""
    folder = tmp_path_factory.mktemp("runs") / "smoke"
    command = [sys.executable, "-m", "stablematerials", "train", folder, *smoke_arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, f"{folder / 'model'}\n"), result.stderr
    (folder.parent / "stderr.txt").write_text(result.stderr)
    return folder


@pytest.fixture
def rewound(smoke, tmp_path):
    """A copy of that run as it stood before a stage."""

    def rewind(stage, name="run"):
        later = shutil.ignore_patterns("model", *list(STAGES)[list(STAGES).index(stage) :])
        shutil.copytree(
            smoke,
            tmp_path / name,
            ignore=lambda at, names: [] if "result" in at else later(at, names),
        )
        return tmp_path / name

    return rewind


@pytest.fixture
def loop_at(rewound):
    def make(stage, *settings, folder=None, precision="fp32"):
        run = open_run(
            folder or rewound(stage), changes=[f"{stage}.{setting}" for setting in settings]
        )
        return Trainer(run, make_accelerator(precision, "cpu")).loop(stage)

    return make


@pytest.fixture
def narrow_vgg(tmp_path, monkeypatch):
    file = write_narrow_vgg(tmp_path)
    monkeypatch.setattr(texture, "vgg_file", lambda: file)


@pytest.fixture
def process():
    """The command in its own process: the hub's library reads its environment only once."""

    def run(*arguments, **environment):
        command = [sys.executable, "-m", "stablematerials", *arguments, "--device", "cpu"]
        return subprocess.run(
            command, capture_output=True, text=True, env=os.environ | environment, timeout=300
        )

    return run
