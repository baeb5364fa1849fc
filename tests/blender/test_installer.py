"""Set-up with the zip's own uv, against a package index on loopback whose packages are tiny
stand-ins.
"""

import importlib
import json
import os
import platform
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import bpy
import pytest
from blender_helpers import PACKAGE, make_folder, other_blender, wait_for
from disk_faults import flushed_before_renaming, full_disk, read_only

IS_WINDOWS = sys.platform == "win32"
UV = "uv.exe" if IS_WINDOWS else "uv"
BUILD = "cpu" if IS_WINDOWS else "nvidia"  # The one that comes from the package index.
CORE = Path(__file__).parents[2] / "backend/core"
LOCKING = ("__init__.py", "engine_lock.py", "disk.py", "errors.py", "text.py")
WORKER = """
import json, os, sys, torch
from stablematerials.core.engine_lock import use_engine
use_engine()
print(json.dumps({"event": "ready", "protocol": 1, "version": "1.0"}), flush=True)
for line in sys.stdin:
    job = json.loads(line)
    id, is_on_card = job["id"], job.get("device") != "cpu"
    # fault
    device = torch.DEVICE if is_on_card else "cpu"
    print(json.dumps({"event": "device", "id": id, "device": device}))
    print(json.dumps({"event": "done", "id": id}), flush=True)
"""
ERROR = '{"event": "error", "id": id, "problem": "UR error.", "remedy": "", "bad_input": False}'


def module(name):
    return importlib.import_module(f"{PACKAGE}.engine.{name}")


def is_running(program):
    if IS_WINDOWS:
        with suppress(PermissionError), program.open("r+b"):
            return False
        return True
    return str(program) in map(program_of, Path("/proc").glob("[0-9]*"))


def program_of(process):
    with suppress(OSError):
        return str((process / "exe").readlink())
    return None


def wheel(folder, name, version, files, requires=""):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = platform:node\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for file, contents in files.items():
            archive.writestr(file, contents)
        archive.writestr(
            f"{info}/RECORD", "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        )
    return path


class Machine:
    def __init__(self, root, uv):
        self.root, self.requests, self.stages = root, [], []
        self.data = root / "データ folder"
        self.on_request = lambda path: None
        for version in ("2.0", "3.0.1"):
            files = {"torch.py": f"DEVICE = 'device {version}'", "torch.bin": os.urandom(2_000_000)}
            wheel(root / "index/torch", "torch", version, files)
        self.bundle = root / "add-on 拡張/bundle"
        self.bundle.mkdir(parents=True)
        shutil.copyfile(uv, self.bundle / UV)
        self.ship("first")
        machine = self

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                machine.requests.append(self.path)
                machine.on_request(self.path)

        self.server = ThreadingHTTPServer(
            ("127.0.0.1", 0), partial(Handler, directory=root / "index")
        )
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    def ship(self, digest, torch="2.0", worker=WORKER, offline=None):
        files = {"stablematerials/__main__.py": worker, "stablematerials/digest": digest}
        files |= {f"stablematerials/core/{name}": (CORE / name).read_bytes() for name in LOCKING}
        backend = wheel(self.bundle, "stablematerials", "1.0", files, "Requires-Dist: torch\n")
        (self.bundle / "pins.txt").write_text("unused==1.0\n")
        (self.bundle / "torch.txt").write_text(f"torch=={torch}\n")
        facts = {"digest": digest, "wheel": backend.name, "uv": UV, "offline": offline}
        (self.bundle / "bundle.json").write_text(json.dumps(facts))

    def installer(self, online=True):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.root), "UV_NO_CONFIG": "1"}
        needed = ("SYSTEMROOT", "TEMP") if IS_WINDOWS else ()
        variables |= {name: os.environ[name] for name in needed}
        variables["PIP_INDEX_URL"] = f"http://127.0.0.1:{self.server.server_port}"
        variables["UV_PYTHON_INSTALL_MIRROR"] = (self.root / "no pythons").as_uri()
        bundle = module("environment").Bundle(self.bundle)
        environment = module("environment").Environment(self.data / "engine", bundle)

        def progress(stage, fraction):
            self.stages.append(stage)

        return module("installer").Installer(
            environment, variables, progress, threading.Event(), online, BUILD
        )

    def stall(self):
        """Hold back the download of torch.

        Returns the events of its beginning and of its release.
        """
        begun, released = threading.Event(), threading.Event()
        self.on_request = lambda path: path.endswith(".whl") and (begun.set(), released.wait(60))
        return begun, released

    @property
    def state(self):
        return self.installer().environment.state().name

    def installed(self, name):
        return next(self.data.glob(f"engine/environment/*/**/site-packages/{name}"))


@pytest.fixture
def machine(addon, tmp_path, monkeypatch):
    monkeypatch.delenv("STABLEMATERIALS_PYTHON")
    machine = Machine(tmp_path, Path(addon.__file__).with_name("bundle") / UV)
    yield machine
    machine.server.shutdown()
    machine.server.server_close()


@pytest.fixture
def in_use(machine, addon, monkeypatch):
    """The add-on's session, with that machine's data folder as the usual one."""
    session = addon.jobs.session.current()
    monkeypatch.delenv("STABLEMATERIALS_HOME")
    monkeypatch.setattr(addon.core.home, "usual_data_folder", partial(Path, machine.data))
    monkeypatch.setattr(session, "bundle", machine.installer().environment.bundle)
    monkeypatch.setattr(session, "variables", machine.installer().variables)
    monkeypatch.setattr(session, "history", session.history)
    monkeypatch.setattr(session.worker, "log", session.worker.log)
    return session


def test_from_nothing_to_ready_and_back(machine):
    assert machine.state == "MISSING"
    assert (
        machine.installer().install()
        == "Set-up is complete, and uses the graphics card (device 2.0)."
    )
    assert machine.state == "READY" and machine.stages[-1] == "Testing"
    assert any(stage.startswith("Fetching") for stage in machine.stages)
    assert importlib.util.find_spec("torch") is None
    (kept := machine.root / "データ folder/materials").mkdir()
    machine.installer().remove()
    assert machine.state == "MISSING" and kept.exists()


@pytest.mark.skipif(IS_WINDOWS, reason="its CPU build is the general one")
def test_without_a_card_the_general_build_stands_in_for_an_unreachable_index(machine):
    installer = replace(machine.installer(), build="cpu")
    # Our own index is plain HTTP, and as a proxy it refuses everything.
    proxy = installer.variables["PIP_INDEX_URL"]
    installer.variables |= {"HTTPS_PROXY": proxy, "UV_HTTP_RETRIES": "0"}
    assert "its general build" in installer.install() and machine.state == "READY"


@pytest.mark.parametrize(
    ("change", "is_kept"), [({}, True), ({"torch": "cu126"}, False), ({"python": "3.13"}, False)]
)
def test_another_build_of_torch_or_python_replaces_the_environment(machine, change, is_kept):
    machine.installer().install()
    environment = machine.installer().environment
    environment.marker.write_text(json.dumps(environment.record() | change))
    (leftover := machine.installed("torch.py").with_name("leftover")).touch()
    machine.installer().install()
    assert (machine.state, leftover.exists()) == ("READY", is_kept)


def test_cancelling_and_resuming(machine, addon):
    installer, gate = machine.installer(), threading.Event()
    machine.on_request = lambda path: (
        path.endswith(".whl") and (installer.cancelled.set(), gate.wait(30))
    )
    with pytest.raises(addon.core.errors.Cancelled):
        installer.install()
    assert not is_running(installer._uv_path)
    gate.set()
    assert machine.state == "UNFINISHED"
    machine.installer().install()
    assert machine.state == "READY"


def test_an_upgrade_of_the_add_on_needs_no_network(machine):
    machine.installer().install()
    machine.ship("second")
    machine.requests.clear()
    assert machine.state == "STALE"
    machine.installer(online=False).install()
    assert (
        machine.state,
        machine.installed("stablematerials/digest").read_text(),
        machine.requests,
    ) == (
        "READY",
        "second",
        [],
    )


def test_new_pins_wait_for_online_access(machine, api):
    machine.installer().install()
    machine.ship("second", torch="3.0.1")
    with pytest.raises(api.Failure, match="Allow online access"):
        machine.installer(online=False).install()
    assert "device 3.0.1" in machine.installer().install()


def test_it_is_rebuilt_when_its_python_has_gone(machine):
    machine.installer().install()
    environment = machine.installer().environment
    if IS_WINDOWS:
        (environment.venv / "pyvenv.cfg").write_text("home = C:/an uninstalled Blender")
    else:
        environment.own_python.unlink()
        environment.own_python.symlink_to(machine.root / "an uninstalled Blender")
    assert machine.state == "STALE"
    machine.installer(online=False).install()
    assert machine.state == "READY"


def test_repair_replaces_damaged_files(machine, api):
    machine.installer().install()
    machine.installed("torch.py").write_text("damaged(")
    with pytest.raises(api.Failure, match="online access is off"):
        machine.installer(online=False).install(repair=True)
    assert machine.state == "READY"
    assert "device 2.0" in machine.installer().install(repair=True)


def test_a_failed_self_test_is_not_complete(machine, api):
    machine.ship("first", worker="raise SystemExit(4)")
    with pytest.raises(api.Failure, match="exit code 4"):
        machine.installer().install()
    assert machine.state == "UNFINISHED"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (f"print(json.dumps({ERROR}), flush=True)", "UR error"),
        ("os._exit(3)", "exit code 3"),
        ("sys.stdin.read()", "said nothing"),
    ],
    ids=["error", "crash", "hang"],
)
def test_a_card_that_fails_its_test_gives_way_to_the_cpu(
    machine, in_use, addon, monkeypatch, fault, said
):
    if said == "said nothing":
        monkeypatch.setattr(module("installer"), "SELF_TEST_SECONDS", 5)
    machine.ship("first", worker=WORKER.replace("# fault", f"if is_on_card: {fault}"))
    outcome = machine.installer().install()
    assert "uses the CPU, since the graphics card failed" in outcome and said in outcome
    settings = addon.jobs.errand.with_preferences
    assert [settings(given)["device"] for given in ({}, {"device": "xpu"})] == ["cpu", "xpu"]
    machine.ship("after a new driver")
    assert "graphics card (device 2.0)" in machine.installer().install()
    assert settings({})["device"] == "auto"


def test_an_engine_in_use_is_left_whole(machine, addon, api, monkeypatch):
    installer = machine.installer()
    installer.install()
    workers = [addon.core.client.WorkerClient(installer.variables, installer.log) for _ in "ab"]

    def work(worker):
        listener = addon.core.messages.Listener()
        worker.run(installer.environment.own_python, {}, listener, threading.Event())

    list(map(work, workers))
    with monkeypatch.context() as patch:
        patch.setattr(addon.core.engine_lock, "GRACE_SECONDS", 0)
        for worker in workers:
            for change in (installer.remove, installer.install, partial(installer.install, True)):
                with pytest.raises(api.Failure, match="is using the engine"):
                    change()
            assert machine.state == "READY"
            work(worker)
            worker.stop().wait()
    with installer.alone(), pytest.raises(api.Failure, match="exit code 1"):
        work(workers[0])
    assert "is changing the engine" in installer.log.read_text("utf-8")
    installer.remove()
    assert machine.state == "MISSING" and not list(machine.data.glob("*engine*/*"))


def test_files_past_the_260_characters_of_windows_are_removed(machine, addon):
    root = machine.installer().environment.root
    deep = addon.core.disk.of_any_length(root) / ("folder" * 20) / ("folder" * 20)
    deep.mkdir(parents=True)
    (deep / "header.h").touch()
    machine.installer().remove()
    assert not any(path.is_dir() for path in machine.data.iterdir())


def test_its_commands_start_after_the_folder_was_moved_by_hand(machine):
    machine.installer().install()
    machine.data = machine.data.rename(machine.root / "elsewhere")
    command = machine.installer().environment.own_python.with_stem("stablematerials")
    said = subprocess.run([command], capture_output=True, text=True).stderr
    assert (machine.state, said.strip()) == ("READY", platform.node())


def test_moving_the_data_folder(machine, in_use, addon):
    machine.installer().install()
    old, home = machine.data, addon.core.home
    make_folder(old / "materials/clay")
    before = (old / "materials/clay/known_height.png").read_bytes()
    (drive := machine.root / "drive D").mkdir()
    (drive / "holiday.jpg").touch()
    machine.requests.clear()
    bpy.ops.stablematerials.move_data(directory=str(drive))
    machine.data = drive / "StableMaterials"
    assert (home.data_folder(), machine.state, machine.requests) == (machine.data, "READY", [])
    assert (machine.data / "materials/clay/known_height.png").read_bytes() == before
    assert not any(path.is_dir() for path in old.iterdir())
    wait_for(
        lambda: [entry.folder.parents[1] for entry in in_use.history.entries] == [machine.data]
    )

    bpy.ops.stablematerials.move_data(directory=str(old))
    machine.data = old
    assert (home.data_folder(), machine.state) == (old, "READY")
    assert (old / "materials/clay/known_height.png").read_bytes() == before


@pytest.mark.parametrize("fault", ["cancel", "full", "small", "inside", "taken"])
def test_a_move_that_fails_changes_nothing(machine, in_use, addon, api, monkeypatch, fault):
    make_folder(machine.data / "materials/clay")
    (machine.data / "materials/weights").write_bytes(bytes(2**21))
    before = sorted(machine.data.glob("materials/**/*"))
    target = (machine.data if fault == "inside" else machine.root) / "new"
    if fault == "taken":
        make_folder(target / "StableMaterials")
    if fault == "small":
        monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 9))
    theirs = sorted(target.rglob("*"))
    with (
        full_disk(2**20) if fault == "full" else nullcontext(),
        pytest.raises(addon.core.errors.Cancelled if fault == "cancel" else api.Failure),
    ):
        job = addon.jobs.maintenance.move_job(target)
        job.watch = lambda stage, done: fault == "cancel" and done and job.cancelled.set()
        job.run_here()
    assert addon.core.home.data_folder() == machine.data
    assert sorted(machine.data.glob("materials/**/*")) == before
    assert sorted(target.rglob("*")) == theirs


def test_an_offline_bundle(machine, api):
    shutil.copytree(machine.root / "index/torch", machine.bundle / "wheels")
    machine.ship("first", offline={"python": "3.9", "torch": "pypi"})
    with pytest.raises(api.Failure, match=r"for Python 3\.9"):
        machine.installer(online=False).install()
    machine.ship("first", offline={"python": "{}.{}".format(*sys.version_info), "torch": "pypi"})
    machine.installer(online=False).install()
    assert (machine.state, machine.requests) == ("READY", [])


def test_nothing_starts_without_online_access_or_disk_space(machine, api, monkeypatch):
    with pytest.raises(api.Failure, match="online access is off"):
        machine.installer(online=False).install()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 10**9))
    with pytest.raises(api.Failure, match=r"needs about [28] GB.*has 1\.0 GB free"):
        machine.installer().install()
    assert (machine.state, machine.requests) == ("MISSING", [])


def test_the_disk_is_checked_once(machine, monkeypatch):
    asked, usage = [], shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: asked.append(path) or usage(path))
    machine.installer().install()
    assert len(asked) == 1


def test_a_read_only_folder_and_a_disk_that_fills(machine, api):
    installer = machine.installer()
    with (
        read_only(installer.log.parent),
        pytest.raises(api.Failure, match="Make the folder writable"),
    ):
        installer.install()
    with full_disk(2**20), pytest.raises(api.Failure, match="Free some space"):
        installer.install()
    real = (machine.bundle / "uv").rename(machine.root / "uv")
    # As uv does on a full tmpfs.
    said = "failed to write to file `torch.bin`: No space left on device (os error 28)"
    (machine.bundle / "uv").write_text(f"#!/bin/sh\necho '{said}'\nexit 1\n")
    with pytest.raises(api.Failure, match=r"filled the disk.*Free some space"):
        installer.install()
    assert machine.state == "UNFINISHED"
    real.replace(machine.bundle / "uv")
    installer.install()
    assert machine.state == "READY"


def test_the_marker_follows_the_packages_onto_the_disk(machine):
    with flushed_before_renaming() as before:
        machine.installer().install()
    marker, torch = machine.installer().environment.marker, machine.installed("torch.bin")
    assert {path.stat().st_ino for path in (marker, torch, torch.parent)} <= before[marker]


def test_a_package_that_a_kill_left_incomplete_is_installed_again(machine):
    machine.installer().install()
    machine.installer().environment.marker.unlink()
    machine.installed("torch.py").unlink()
    machine.requests.clear()
    assert "device 2.0" in machine.installer().install()
    assert not any(path.endswith(".whl") for path in machine.requests)


def test_a_second_blender_is_refused_until_the_first_is_killed(machine, api):
    script = """
        addon = enable()
        session = addon.jobs.session.current()
        session.bundle = addon.engine.environment.Bundle(Path(sys.argv[2]))
        session.variables = json.loads(sys.argv[3])
        bpy.context.preferences.system.use_online_access = True
        addon.api.setup(torch=sys.argv[1])
    """
    installer, (begun, released) = machine.installer(), machine.stall()
    arguments = BUILD, machine.bundle, json.dumps(installer.variables)
    with other_blender(
        script, *arguments, seconds=None, STABLEMATERIALS_HOME=machine.data
    ) as first:
        assert begun.wait(120)
        for action in (installer.install, installer.remove):
            with pytest.raises(api.Failure, match="Another Blender"):
                action()
        assert is_running(installer._uv_path)
        first.kill()
    wait_for(lambda: not is_running(installer._uv_path), 20)
    released.set()
    assert machine.state == "UNFINISHED"
    installer.install()
    assert machine.state == "READY"


def test_a_job_waits_for_the_update_that_another_has_begun(machine):
    machine.installer().install()
    machine.ship("second", torch="3.0.1")
    begun, released = machine.stall()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(machine.installer().install)
        assert begun.wait(60)
        second = pool.submit(machine.installer(online=False).update)
        wait_for(lambda: second.done() or "Waiting for another Blender" in machine.stages)
        released.set()
    assert (
        "device 3.0.1" in first.result()
        and second.result() is None
        and machine.stages.count("Testing") == 2
    )


def test_disabling_the_add_on_ends_its_set_up(machine, addon):
    installer = machine.installer()
    session = addon.jobs.session.current()
    begun, released = machine.stall()
    job = addon.jobs.lanes.Job(
        "Setting up", lambda job: replace(installer, cancelled=job.cancelled).install()
    )
    session.submit(session.setup, job)
    addon.jobs.session.tick()
    assert begun.wait(60)
    bpy.ops.preferences.addon_disable(module=PACKAGE)
    bpy.ops.preferences.addon_enable(module=PACKAGE)
    job.thread.join(30)
    assert not job.thread.is_alive() and not job.failure and machine.state == "UNFINISHED"
    released.set()
    assert "device 2.0" in installer.install()


def test_generating_before_set_up_says_how(machine, api):
    with pytest.raises(api.Failure, match=r"not set up yet.*stablematerials setup"):
        api.generate("sand")
