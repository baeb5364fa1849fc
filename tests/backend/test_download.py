import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest
from disk_faults import flushed_before_renaming, full_disk, read_only
from huggingface_hub import close_session, constants
from mock_hub import MockHub
from socks_proxy import SocksProxy
from stablematerials import Pipeline
from stablematerials.core.disk import locked
from stablematerials.core.home import default_model
from stablematerials.runtime import download, transfer
from stablematerials.runtime.layout import weights_file

UNET, VAE = weights_file("unet_lcm"), weights_file("vae")


@pytest.fixture
def hub(small, monkeypatch, tmp_path):
    with MockHub(small) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        )
        yield hub


@pytest.fixture
def tiny(hub):
    """The same hub with a few random bytes for weights."""
    hub.files |= {
        name: random.Random(name).randbytes(10_000)
        for name in hub.files
        if name.endswith(".safetensors")
    }
    return hub


@pytest.fixture
def download_despite(cli, tiny):
    def run(name, faults):
        tiny.faults[name] = list(faults)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(transfer, "PAUSES", (0.01, 0.01))
            if faults[0] in ("stall", "silence"):
                timeout = (
                    "DEFAULT_REQUEST_TIMEOUT" if name == "listing" else "HF_HUB_DOWNLOAD_TIMEOUT"
                )
                patch.setattr(constants, timeout, 0.3)
            return cli("download")

    return run


@pytest.fixture
def folder(home):
    return home / "models/gvecchio--StableMaterials"


def is_whole(folder, hub):
    return default_model() == "published" and all(
        (folder / n).read_bytes() == hub.files[n] for n in (VAE, UNET)
    )


def revise(hub):
    hub.revision, hub.files[VAE], hub.files[UNET] = "2" * 40, b"a new revision", b"of two files"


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
    hub.faults[UNET], half = ["stall"], len(hub.files[UNET]) // 2
    with subprocess.Popen(
        [sys.executable, "-m", "stablematerials", "download"], stderr=subprocess.DEVNULL
    ) as process:
        assert hub.stalled.wait(120)
        while half not in [file.stat().st_size for file in (folder / ".partial").iterdir()]:
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert default_model() == "starter"
    hub.fetched.clear()
    assert cli("download").returncode == 0
    assert hub.fetched == [(UNET, half)]
    assert is_whole(folder, hub) and not list((folder / ".partial").iterdir())


@pytest.mark.parametrize(
    "faults",
    [["cut"] * 9, ["stall"], ["silence"], ["hang up"], [429, 503], [403, 403], ["cut", "no range"]],
    ids=str,
)
def test_a_passing_fault_is_waited_out(download_despite, tiny, folder, faults):
    assert download_despite(VAE, faults).returncode == 0
    assert is_whole(folder, tiny) and not tiny.faults[VAE]


@pytest.mark.parametrize(
    ("name", "faults", "phrase"),
    [
        ("listing", [401], "HF_TOKEN"),
        ("listing", [429], "Wait a few minutes"),
        ("listing", ["silence"], "Check the connection"),
        ("listing", ["stall"], "Check the connection"),
        ("listing", ["cut"], "Check the connection"),
        ("listing", ["wrong byte"], "check any proxy"),
        ("listing", ["sign-in page"], "Sign in to the network"),
        (VAE, [401], "HF_TOKEN"),
        (VAE, [403] * 3, "Wait a few minutes"),
        (VAE, [429] * 3, "Wait a few minutes"),
        (VAE, [{"Retry-After": 3600}], "Wait a few minutes"),
        (VAE, ["silence"] * 3, "Check the connection"),
        (VAE, ["hang up"] * 3, "Check the connection"),
        (VAE, ["wrong byte"], "arrived damaged"),
        (VAE, ["too long"], "check any proxy"),
        (VAE, ["sign-in page"], "Sign in to the network"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_lasting_fault_has_a_remedy(cli, download_despite, tiny, folder, name, faults, phrase):
    result = download_despite(name, faults)
    assert (
        result.returncode
        and phrase in result.stderr.splitlines()[-1]
        and default_model() == "starter"
    )
    assert cli("download").returncode == 0 and is_whole(folder, tiny)


def test_a_file_that_the_hub_itself_forbids_is_not_waited_for(cli, tiny):
    tiny.refused = VAE
    said = cli("download").stderr
    assert "HF_TOKEN" in said and "Waiting" not in said


@pytest.mark.parametrize(
    ("stored", "is_private", "status"),
    [("hf_stale", False, 0), ("hf_stale", True, 1), ("hf_good", True, 0)],
)
def test_a_stored_token_counts_only_if_it_helps(cli, tiny, tmp_path, stored, is_private, status):
    (tmp_path / "token").write_text(stored)
    tiny.token, tiny.is_private = "hf_good", is_private
    result = cli("download")
    assert (result.returncode, "HF_TOKEN" in result.stderr) == (status, bool(status))
    assert default_model() == ("starter" if status else "published")


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_behind_a_socks_proxy(cli, tiny, folder, monkeypatch, request, scheme):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    close_session()
    request.addfinalizer(close_session)
    with SocksProxy(tiny.server.server_address) as proxy:
        monkeypatch.setenv("all_proxy", address := f"{scheme}://127.0.0.1:{proxy.port}")
        assert cli("download").returncode == 0
    assert is_whole(folder, tiny) and proxy.connections > len(tiny.fetched)
    assert os.environ["all_proxy"] == address  # noqa: SIM112


@pytest.mark.large
def test_a_public_model_from_the_real_hub():
    """Both kinds of file, against the hub's own hashes. The large one is then resumed."""
    repository, names = "timm/resnet18.a1_in1k", ("config.json", "model.safetensors")
    info = download._listing(repository)
    files = [download.RemoteFile.of(file) for file in info.siblings if file.rfilename in names]
    assert [file.large for file in files] == [False, True]
    offer = download.Offer(repository, info.sha, "apache-2.0", files)
    folder = download.download(offer, lambda stage, fraction: None)
    assert all(file.matches(folder / file.name) for file in files)

    weights = files[1]
    os.truncate((folder / weights.name).replace(weights.partial(folder)), weights.size // 2)
    heard = []
    download.download(offer, lambda stage, fraction: heard.append((stage, fraction)))
    assert weights.matches(folder / weights.name)
    assert min(fraction for stage, fraction in heard if stage == "Downloading") > 0.49


def test_a_sign_in_page_does_not_cost_what_has_arrived(cli, download_despite, tiny):
    download_despite(VAE, ["cut", "sign-in page"])
    cli("download")
    assert [start for name, start in tiny.fetched if name == VAE] == [0, 5000, 5000]


def test_the_worker_cancels_a_download_that_waits_and_then_finishes_it(tiny, folder):
    command, pipe = [sys.executable, "-m", "stablematerials", "worker"], subprocess.PIPE
    limited = {"RateLimit": '"resolvers";r=0;t=200'}
    # So long that a cancel which waited for it would outlast the hub's stall, and see the download
    # go on.
    variables = {**os.environ, "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0, env=variables) as worker:

        def send(command):
            worker.stdin.write(json.dumps({"id": 1, "command": command}).encode() + b"\n")

        def until(*words):
            events = map(json.loads, worker.stdout)
            return next(
                e
                for e in events
                if {e["event"], e.get("stage")} & {"done", "error", "cancelled", *words}
            )

        for name, fault in [
            ("listing", "silence"),
            (VAE, "silence"),
            (VAE, "stall"),
            (VAE, limited),
        ]:
            tiny.faults[name] = [fault]
            tiny.stalled.clear()
            send("download")
            assert (
                until("Waiting for the hub")["event"] == "progress"
                if fault is limited
                else tiny.stalled.wait(60)
            )
            send("cancel")
            assert until()["event"] == "cancelled"
        tiny.faults[VAE] = [401]
        send("download")
        assert "HF_TOKEN" in until()["remedy"]
        send("download")
        assert until()["event"] == "done" and is_whole(folder, tiny)


def test_wrong_bytes_leave_the_installed_model_as_it_is(cli, tiny, folder):
    cli("download")
    installed = (folder / VAE).read_bytes()
    revise(tiny)
    tiny.faults[UNET] = ["wrong byte"]
    result = cli("download")
    assert result.returncode == 1 and "arrived damaged" in result.stderr
    assert default_model() == "published" and (folder / VAE).read_bytes() == installed


def test_two_revisions_never_pass_for_a_whole_model(cli, tiny, folder, monkeypatch):
    cli("download")
    revise(tiny)
    replace, states = os.replace, set()

    def watched(*paths):  # A kill may follow any of these.
        replace(*paths)
        states.add(
            (
                default_model(),
                *((folder / name).read_bytes() == tiny.files[name] for name in (VAE, UNET)),
            )
        )

    monkeypatch.setattr(os, "replace", watched)
    cli("download")
    assert ("starter", True, False) in states
    assert {state[1:] for state in states if state[0] == "published"} == {(True, True)}


def test_a_model_that_is_in_use_stays_usable(cli, tiny, monkeypatch):
    cli("download")
    revise(tiny)
    replace = os.replace

    def as_on_windows(source, target):
        if str(target).endswith(".safetensors"):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    assert "in use" in cli("download").stderr and default_model() == "published"


def test_the_record_follows_the_files_onto_the_disk(cli, tiny, folder):
    with flushed_before_renaming() as before:
        cli("download")
    files = [folder / VAE, folder / "vae", folder / "download.json", folder]
    assert {file.stat().st_ino for file in files} <= before[folder / "download.json"]


def test_a_disk_that_fills(cli, tiny, folder):
    with full_disk(5000):
        result = cli("download")
    assert (
        result.returncode == 1
        and "Free some space" in result.stderr
        and default_model() == "starter"
    )
    assert cli("download").returncode == 0 and is_whole(folder, tiny)


def test_a_disk_that_is_too_small_from_the_start(cli, tiny, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 1000))
    assert "Free some space" in cli("download").stderr and not tiny.fetched


def test_a_read_only_data_folder(cli, tiny, home):
    with read_only(home):
        assert "Make the folder writable, or move the data folder" in cli("download").stderr


def test_a_listing_cannot_choose_where_files_go(cli, tiny, folder, tmp_path):
    tiny.files |= dict.fromkeys(
        ["../../../escaped.json", "vae/../../escaped.json", "vae/model.bin"], b"{}"
    )
    assert cli("download").returncode == 0
    assert not [*tmp_path.rglob("*escaped*"), *folder.rglob("*.bin")]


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
    assert (
        cli("download", "studio/fine-tune").returncode
        == cli("download", "studio/a..b").returncode
        == 2
    )
    hub.repository = "studio/fine-tune"
    assert (
        "stablematerials download studio/fine-tune"
        in cli("generate", "a", "--model", hub.repository).stderr
    )
    assert cli("download", hub.repository).returncode == 0
    assert (
        Pipeline.load(hub.repository).runner.model.name == hub.repository
        and default_model() == "starter"
    )


def test_two_downloads_do_not_mix(cli, hub, folder):
    with locked(folder / ".lock", pytest.fail):
        assert "already being downloaded" in cli("download").stderr
