import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from stablematerials.commands import doctor
from stablematerials.core.library import MAPS
from stablematerials.core.messages import STARTER_NOTE
from stablematerials.imaging.lazy import resize
from stablematerials.imaging.tiling import slope
from stablematerials.runtime.layout import weights_file


def assert_refused(result, home, *phrases):
    *progress, line = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert progress in ([], ["Loading the model 0%"])
    assert line.startswith("Error: ") and all(phrase in line for phrase in phrases), line
    assert not list(home.glob("materials/*")) + list(home.glob("materials/.*"))


def test_json_goes_to_stdout_and_the_rest_to_stderr(cli, tmp_path):
    result = cli(
        "generate",
        "苔の石 wall",
        "--count",
        2,
        "--seed",
        4,
        "--sample-size",
        64,
        "--json",
        "--out",
        tmp_path / "a b",
    )
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 0 and [line["seed"] for line in lines] == [4, 5]
    for line in lines:
        assert Path(line["folder"]) == tmp_path / f"a b/苔の石_wall_{line['seed']}"
        assert line["seconds"] > 0 and line["model"] == "starter"
        assert all(Path(line["maps"][kind]).is_file() for kind in MAPS)
    assert "Sampling" in result.stderr and result.stderr.count(STARTER_NOTE) == 1


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ([], ["prompt is empty", "Describe"]),
        ([" \t"], ["prompt is empty", "Describe"]),
        (["--negative", "moss"], ["prompt is empty"]),
        (["--image", "missing.png"], ["no image file", "Check the path"]),
        (["--image", "~scan.png"], ["no image file"]),
        (["--image", "."], ["no image file"]),
        (["--image", "text.png"], ["not an image", "Save it as PNG"]),
        (["--image", "cut.png"], ["damaged", "Save it as PNG"]),
        (["a", "--size", "0"], ["size cannot be '0'", "from 16 to"]),
        (["a", "--size", "100000"], ["size cannot be", "from 16 to"]),
        (["a", "--size", "big"], ["N or WxH"]),
        (["a", "--size", "2048x16"], ["too narrow"]),
        (["a", "--sample-size", "100"], ["multiples of 64"]),
        (["a", "--steps", "51"], ["from 1 to 50"]),
        (["a", "--seed", "x"], ["--seed", "--help"]),
        (["a", "--guidance", "nan"], ["guidance"]),
        (["a", "--device", "cuda:99"], ["not available", "cpu"]),
        (["a", "--model", "published"], ["not been downloaded", "stablematerials download"]),
        (["a", "--model", "nowhere"], ["no model", "starter"]),
        (["a", "--model", "."], ["vae/config.json is missing"]),
        (["a", "--out", "text.png/below"], ["Cannot write", "another output folder"]),
    ],
)
def test_bad_input(cli, home, tmp_path, monkeypatch, standin, arguments, phrases):
    monkeypatch.chdir(tmp_path)
    Path("text.png").write_text("words")
    Path("cut.png").write_bytes((standin / "prompt.png").read_bytes()[:5000])
    assert_refused(cli("generate", *arguments), home, *phrases)


UNET = weights_file("unet_lcm")
DAMAGE = {
    "cannot be read": lambda model: (model.folder / UNET).write_bytes(
        (model.folder / UNET).read_bytes()[:100_000]
    ),
    "config.json cannot be read": lambda model: (model.folder / "unet_lcm/config.json").write_text(
        "{"
    ),
    "is not a JSON object": lambda model: (
        model.folder / "scheduler/scheduler_config.json"
    ).write_text("[]"),
    "safetensors is missing": lambda model: (model.folder / UNET).unlink(),
    "lacks the tensor conv_in.bias": lambda model: model.change(
        "unet_lcm", lambda tensors: tensors.pop("conv_in.bias")
    ),
    "unexpected tensor, extra": lambda model: model.change(
        "vae", lambda tensors: tensors.update(extra=torch.ones(1))
    ),
    "where its config needs": lambda model: model.configure(
        "text_encoder/config.json", intermediate_size=128
    ),
    "disagree on the width": lambda model: model.configure(
        "unet_lcm/config.json", cross_attention_dim=64
    ),
    "divisible": lambda model: model.configure("vae/config.json", norm_num_groups=7),
    "use_linear_projection": lambda model: model.configure(
        "unet_lcm/config.json", use_linear_projection=True
    ),
    "new_option": lambda model: model.configure("vae/config.json", new_option=1),
    "attention_head_dim": lambda model: model.configure(
        "unet_lcm/config.json", attention_head_dim=[5, 10, 20, 20]
    ),
    "hidden_act": lambda model: model.configure("text_encoder/config.json", hidden_act="relu"),
    "timestep_spacing": lambda model: model.configure(
        "scheduler/scheduler_config.json", timestep_spacing="linspace"
    ),
    "sets steps to 0": lambda model: (model.folder / "sampling.json").write_text('{"steps": 0}'),
}


@pytest.mark.parametrize("phrase", DAMAGE)
def test_a_damaged_or_unsupported_model(cli, home, copy, phrase):
    DAMAGE[phrase](copy)
    assert_refused(
        cli("generate", "sand", "--model", copy.folder, "--sample-size", 64),
        home,
        "The model copy/",
        phrase,
    )


@pytest.mark.parametrize(
    ("error", "phrase"),
    [(torch.OutOfMemoryError("CUDA out of memory"), "smaller"), (KeyError(1), "doctor")],
)
def test_any_other_failure_is_one_line_and_status_1(cli, monkeypatch, error, phrase):
    def fail(*_):
        raise error

    monkeypatch.setattr("stablematerials.runtime.runner.Runner.decode", fail)
    result = cli("generate", "sand", "--sample-size", 64)
    assert (
        result.returncode == 1
        and phrase in result.stderr.splitlines()[-1]
        and "Traceback" not in result.stderr
    )


def verdicts(report):
    return {
        line[:12].strip(): line[12:16].strip()
        for line in report.splitlines()
        if line[12:16] in ("ok  ", "FAIL")
    }


def test_ddim_needs_its_network(cli, copy):
    (copy.folder / "unet/diffusion_pytorch_model.safetensors").unlink()
    result = cli("generate", "a", "--sampler", "ddim", "--model", copy.folder)
    assert (
        result.returncode == 2 and "no network for DDIM" in result.stderr and "lcm" in result.stderr
    )


def test_doctor_passes_the_starter(cli):
    result = cli("doctor", "--precision", "fp32")
    assert verdicts(result.stdout) == {
        "seams": "ok",
        "round trip": "ok",
        "normals": "ok",
        "image": "ok",
    }
    assert result.returncode == 0 and STARTER_NOTE in result.stdout


def test_doctor_fails_random_weights_and_shows_no_path(cli, copy, tmp_path):
    copy.configure("vae/config.json", sample_size=64)
    result = cli("doctor", "--model", copy.folder, "--precision", "fp16")
    assert result.returncode == 1 and str(tmp_path) not in result.stdout
    assert {"half": "ok", "round trip": "FAIL"}.items() <= verdicts(result.stdout).items()


def test_doctors_checks_notice_directx_normals_and_a_seam():
    channels = resize(torch.rand(1, 9, 32, 32, generator=torch.manual_seed(0)), (128, 128), "xy")
    channels[:, 3:5] = -slope(channels[:, 5:6])
    assert doctor.check_normals(channels).passed and doctor.check_seams(channels).passed
    assert not doctor.check_seams(channels[..., :104, :104]).passed
    channels[:, 4] *= -1
    assert not doctor.check_normals(channels).passed


def test_errors_are_utf_8_whatever_the_code_page():
    command = [sys.executable, "-m", "stablematerials", "generate", "sand", "--tile", "ない"]
    variables = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "ない" in subprocess.run(command, env=variables, capture_output=True).stderr.decode()
