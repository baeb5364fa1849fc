"""Output in a narrow code page, a device that fails, and the report for asking for help."""

import io
import sys
import threading

import bpy
import pytest
from blender_helpers import add

FAULTY = """
import json, os, sys
print(json.dumps({"event": "ready", "protocol": 1, "version": "1.0"}), flush=True)
for line in sys.stdin:
    job = json.loads(line)
    error = {"problem": str(os.getpid()), "remedy": "", "bad_input": job.get("bad_input")}
    if job["command"] != "cancel":
        print(json.dumps({"event": "error", "id": job["id"], **error}), flush=True)
"""


@pytest.fixture
def redirect(monkeypatch):
    """As Windows sets up a stream that goes to a file or a pipe."""

    def redirect(name):
        stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        monkeypatch.setattr(sys, name, stream)
        return stream.buffer

    return redirect


def test_a_prompt_outside_the_code_page_is_applied(api, redirect):
    plane, said = add(), redirect("stdout")
    assert api.generate("苔 café", sample_size=64, steps=1) == plane.active_material
    assert b"\\u82d4_caf\xe9" in said.getvalue()


def test_the_command_s_errors_are_utf_8(addon, redirect):
    said = redirect("stderr")
    assert addon.command.main(["export", "ない"]) == 2
    assert "ない" in said.getvalue().decode()


@pytest.mark.parametrize(("is_bad_input", "workers"), [(True, 1), (False, 2)])
def test_after_a_fault_the_next_job_gets_a_new_worker(
    addon, api, tmp_path, monkeypatch, is_bad_input, workers
):
    client = addon.core.client
    monkeypatch.setattr(client, "engine_command", lambda *_, **__: [sys.executable, "-c", FAULTY])
    worker = client.WorkerClient(addon.jobs.session.current().variables, tmp_path / "log")
    message, processes = {"command": "generate", "bad_input": is_bad_input}, set()
    for _ in range(2):
        with pytest.raises(api.Failure) as raised:
            worker.run(tmp_path, message, addon.core.messages.Listener(), threading.Event())
        processes.add(int(raised.value.problem))
    worker.stop()
    assert len(processes) == workers


@pytest.mark.parametrize(
    "model", ["missing/model", pytest.param("starter", marks=pytest.mark.large)]
)
def test_the_report_is_copied(addon, home, monkeypatch, model):
    copied = []  # Without a window Blender has no clipboard.
    monkeypatch.setattr(addon.ui.engine_operators, "to_clipboard", copied.append)
    monkeypatch.setattr(addon.jobs.errand, "chosen_model", lambda: model)
    bpy.ops.stablematerials.copy_report()
    (report,) = copied
    assert "torch" in report and home.parent.name not in report
    assert ("seams" in report, "Exit code 2" in report) == (model == "starter", model != "starter")
