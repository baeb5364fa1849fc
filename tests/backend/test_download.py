import os
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from huggingface_hub import constants
from mock_hub import MockHub
from stablematerials import Pipeline
from stablematerials.home import default_model
from stablematerials.layout import weights_file

UNET, VAE = weights_file("unet_lcm"), weights_file("vae")


@pytest.fixture
def hub(small, monkeypatch):
    with MockHub(small) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        yield hub


@pytest.fixture
def folder(home):
    return home / "models/gvecchio--StableMaterials"


def test_it_fetches_only_what_is_needed_and_then_works_offline(cli, hub, folder, standin):
    result = cli("download")
    assert (result.returncode, result.stdout.strip()) == (0, str(folder))
    assert "licence openrail" in result.stderr and "Downloading 100%" in result.stderr
    unneeded = {"pipeline.py", "model_index.json", "unet/config.json", weights_file("unet")}
    assert {name for name, _ in hub.fetched} == set(hub.files) - unneeded
    hub.status = 500
    (made,) = Pipeline.load().generate("sand", image=standin / "prompt.png", sample_size=64)
    assert (made.model, made.notes) == ("published", ())
    assert "download --ddim" in cli("generate", "sand", "--sampler", "ddim").stderr


def test_running_again_fetches_only_what_is_new_or_damaged(cli, hub, folder):
    cli("download")
    (folder / VAE).write_bytes(hub.files[VAE][:-4] + b"oops")
    hub.fetched.clear()
    assert cli("download", "--ddim").returncode == 0
    assert {name for name, _ in hub.fetched} == {VAE, "unet/config.json", weights_file("unet")}
    assert (folder / VAE).read_bytes() == hub.files[VAE]


def test_a_killed_download_resumes_within_a_file(cli, hub, folder):
    hub.files[UNET], hub.stall = os.urandom(25_000_000), UNET
    with subprocess.Popen([sys.executable, "-m", "stablematerials", "download"], stderr=subprocess.DEVNULL) as process:
        assert hub.stalled.wait(120)
        while (
            max(file.stat().st_size for file in (folder / ".partial").iterdir()) < 10 * 2**20 or len(hub.fetched) < 10
        ):
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)
        process.kill()
    assert default_model() == "starter"
    hub.stall, hub.fetched = None, []
    assert cli("download").returncode == 0
    assert hub.fetched == [(UNET, 10 * 2**20)]
    assert (folder / UNET).read_bytes() == hub.files[UNET] and not list((folder / ".partial").iterdir())


def test_a_cut_connection_is_taken_up_again(cli, hub, folder):
    hub.cut = VAE
    assert cli("download").returncode == 0
    assert (folder / VAE).read_bytes() == hub.files[VAE]


def test_wrong_bytes_are_discarded_and_the_installed_model_stays(cli, hub, folder):
    cli("download")
    installed = (folder / VAE).read_bytes()
    hub.files[VAE], hub.files[UNET], hub.corrupt = b"a new revision", b"of two files", UNET
    result = cli("download")
    assert result.returncode == 1 and "arrived damaged" in result.stderr
    assert default_model() == "published" and (folder / VAE).read_bytes() == installed


@pytest.mark.parametrize(("status", "phrase"), [(401, "HF_TOKEN"), (429, "Wait"), (500, "Wait")])
def test_the_hub_refuses(cli, hub, status, phrase):
    hub.status = status
    result = cli("download")
    assert result.returncode and phrase in result.stderr and len(result.stderr.splitlines()) == 1


def test_the_hub_cannot_be_reached(cli, hub):
    hub.__exit__()
    result = cli("download")
    assert result.returncode == 1 and "Check the connection" in result.stderr


def test_another_hub_id(cli, hub):
    assert cli("download", "studio/fine-tune").returncode == 2
    hub.repository = "studio/fine-tune"
    assert "stablematerials download studio/fine-tune" in cli("generate", "a", "--model", hub.repository).stderr
    assert cli("download", hub.repository).returncode == 0
    assert Pipeline.load(hub.repository).model.name == hub.repository and default_model() == "starter"


def test_two_downloads_do_not_mix(cli, hub, folder):
    with FileLock(folder / ".lock"):
        assert "already being downloaded" in cli("download").stderr
