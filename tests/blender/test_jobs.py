"""The queue and the worker's life.

Headless, timers never fire, so these tests call the timer's function.
"""

import importlib
import os
import sys
import time
from pathlib import Path

import bpy
import pytest
from blender_helpers import PACKAGE, add, other_blender, render, wait_for
from mock_hub import MockHub

ENDLESS = {"count": 64, "steps": 50, "sample_size": 512}


class Panel:
    def __init__(self):
        self.module = importlib.import_module(f"{PACKAGE}.jobs.session")
        self.session = self.module.current()

    def generate(self, text="sand", **options):
        queue = importlib.import_module(f"{PACKAGE}.ui.operators").queue_generation
        queue(bpy.context, {"text": text, "sample_size": 64, **options}, 1, "auto")
        return self.session.making.jobs[-1]

    def pump(self, until=None):
        wait_for(lambda: self.module.tick() is None or (until and until()))

    def sampling(self):
        job = self.generate(**ENDLESS)
        self.pump(lambda: job.stage == "Sampling")
        return job

    @property
    def process(self):
        return self.session.worker.connection.process


@pytest.fixture
def panel():
    panel = Panel()
    yield panel
    panel.session.making.cancel_all()
    panel.pump()


def test_jobs_queue_and_apply_to_what_was_selected_when_they_began(panel):
    renamed, deleted = add(), add()
    renamed.select_set(True)
    deleted.name = "Doomed"
    panel.generate("first", count=3, seed=10)
    renamed.name = "Another name"
    bpy.data.objects.remove(deleted)
    second, impostor = add(), bpy.data.objects.new("Doomed", bpy.data.meshes.new("Doomed"))
    panel.generate("second", seed=20)
    add()
    panel.pump()
    assert (renamed.active_material.name, second.active_material.name) == ("first 10", "second 20")
    assert not impostor.material_slots and not bpy.context.object.material_slots
    assert panel.session.message == "Doomed is no longer in this file."
    assert [entry.folder.name for entry in panel.session.history.entries[:4]] == [
        "second_20",
        "first_12",
        "first_11",
        "first_10",
    ]


def test_candidates_can_be_picked_and_the_history_lasts(panel, home):
    plane = add()
    panel.generate("choice", count=2, seed=1)
    panel.pump()
    bpy.ops.stablematerials.apply(folder=str(panel.session.candidates[1]))
    assert plane.active_material.name == "choice 2"
    history = importlib.import_module(f"{PACKAGE}.core.library").history(home / "materials")
    assert history[:2] == panel.session.candidates[::-1]


def test_cancelling_leaves_the_worker_warm(panel):
    plane = add()
    panel.sampling()
    waiting, process = panel.generate("never"), panel.process
    bpy.ops.stablematerials.cancel()
    panel.pump()
    assert waiting.thread is None and not plane.material_slots and not panel.session.message
    panel.generate()
    panel.pump()
    assert plane.active_material and panel.process is process


def test_a_crash_is_reported_and_the_next_job_works(panel):
    plane = add()
    panel.sampling()
    panel.generate("after", seed=1)
    panel.process.kill()
    panel.pump()
    assert panel.session.failed and "engine stopped" in panel.session.message
    assert plane.active_material.name == "after 1"


@pytest.mark.parametrize("moment", ["waiting", "running", "packing"])
def test_opening_a_file_during_a_job(panel, tmp_path, moment):
    name = add().name
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "same names.blend"))
    job = panel.generate(moment, steps=1)
    if moment != "waiting":
        panel.pump(lambda: job.thread if moment == "running" else bpy.data.images)
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "same names.blend"))
    assert bpy.app.timers.is_registered(panel.module.tick)
    panel.pump()
    assert not bpy.data.objects[name].material_slots and not bpy.data.materials
    assert (
        panel.session.history.entries[0].folder.name.startswith(moment)
        and "in the History" in panel.session.message
    )
    bpy.ops.stablematerials.apply(folder=str(panel.session.history.entries[0].folder))
    assert bpy.data.objects[name].active_material.name.startswith(moment)


def test_two_blenders_make_the_same_materials_in_one_folder(api, addon, tmp_path):
    script = """
        api = enable().api
        api.generate("warm", sample_size=64, steps=1)
        print("ready", flush=True)
        api.generate("twin", sample_size=64, steps=1, seed=1, count=4, out=sys.argv[1])
    """
    api.generate("warm", sample_size=64, steps=1)
    with other_blender(script, tmp_path, seconds=None) as other:
        assert "ready\n" in other.stdout
        api.generate("twin", sample_size=64, steps=1, seed=1, count=4, out=tmp_path)
        other.communicate(timeout=120)
    made = {folder.name: addon.core.library.Folder.read(folder) for folder in tmp_path.iterdir()}
    assert other.returncode == 0 and set(made) == {
        f"twin_{n}{twin}" for n in range(1, 5) for twin in ("", "-2")
    }
    assert all(folder.is_untouched for folder in made.values())


def test_a_download_that_is_refused_or_stalls(panel, addon, tmp_path, monkeypatch):
    monkeypatch.setattr(bpy.context.preferences.system, "use_online_access", True)
    session, weights = panel.session, "vae/diffusion_pytorch_model.safetensors"
    with MockHub(Path(__file__).parents[2] / "backend/starter") as hub:
        variables = {
            "HF_ENDPOINT": hub.url,
            "HF_HUB_OFFLINE": "0",
            "STABLEMATERIALS_HOME": str(tmp_path),
        }
        monkeypatch.setattr(session, "variables", session.variables | variables)
        hub.faults[weights] = [401, "stall"]
        session.submit(session.setup, addon.jobs.maintenance.download_job())
        panel.pump()
        assert session.failed and "HF_TOKEN" in session.message
        session.submit(session.setup, addon.jobs.maintenance.download_job())
        panel.pump(hub.stalled.is_set)
        bpy.ops.stablematerials.cancel()
        panel.pump()
        assert (
            hub.stalled.is_set()
            and not session.message
            and not list(tmp_path.rglob("download.json"))
        )


def test_disabling_the_add_on_in_a_job_leaves_no_timer_and_no_worker():
    panel = Panel()
    panel.sampling()
    process = panel.process
    assert bpy.app.timers.is_registered(panel.module.tick)
    bpy.ops.preferences.addon_disable(module=PACKAGE)
    try:
        assert not bpy.app.timers.is_registered(panel.module.tick)
        assert process.wait(30) == 0
    finally:
        bpy.ops.preferences.addon_enable(module=PACKAGE)
    assert (
        sys.modules[PACKAGE].api.generate("again", sample_size=64, steps=1, seed=1).name
        == "again 1"
    )


def test_a_render_ends_a_worker_on_a_gpu_but_not_one_on_the_cpu(panel):
    panel.generate()
    panel.pump()
    process, worker = panel.process, panel.session.worker
    worker.device = "cpu"
    render()
    time.sleep(1)
    assert process.poll() is None
    worker.device = "cuda:0"
    render()
    assert process.wait(30) == 0


def test_idling_ends_the_worker(panel):
    panel.generate()
    panel.session.worker.idle_seconds = 0.3
    panel.pump(lambda: panel.session.worker.connection)
    process = panel.process
    panel.pump()
    assert process.wait(30) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_worker_has_none_of_blenders_python_and_dies_with_blender(tmp_path):
    (tmp_path / "stablematerials.py").write_text("raise SystemExit('imported from PYTHONPATH')")
    script = """
        os.environ["PYTHONPATH"] = sys.argv[1]
        blender = Path(bpy.utils.resource_path("LOCAL")).parent
        os.environ["LD_LIBRARY_PATH"] = f"{blender}/lib:/opt/driver"
        addon = enable()
        addon.api.generate("sand", sample_size=64)
        print("worker", addon.jobs.session.current().worker.connection.process.pid, flush=True)
        addon.api.generate("sand", count=64, steps=50)
    """
    with other_blender(script, tmp_path, seconds=None) as blender:
        pid = next(line.split()[1] for line in blender.stdout if line.startswith("worker "))
        variables = dict(
            entry.partition("=")[::2]
            for entry in Path(f"/proc/{pid}/environ").read_text().split("\0")
        )
        blender.kill()
    assert "PYTHONPATH" not in variables and variables["LD_LIBRARY_PATH"] == "/opt/driver"
    wait_for(lambda: not os.access(f"/proc/{pid}/cwd", os.F_OK), 30)


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
@pytest.mark.parametrize(
    ("program", "phrase"),
    [
        ("""echo '{"event": "ready", "protocol": 99, "version": "9.0"}'; cat""", "version 9.0"),
        ("exit 3", "exit code 3. Use Repair"),
        (None, "could not start"),
    ],
)
def test_an_engine_that_does_not_work(api, tmp_path, monkeypatch, program, phrase):
    python = tmp_path / "python"
    if program:
        python.write_text(f"#!/bin/sh\n{program}\n")
        python.chmod(0o755)
    monkeypatch.setenv("STABLEMATERIALS_PYTHON", str(python))
    with pytest.raises(api.Failure, match=phrase):
        api.generate("sand")
