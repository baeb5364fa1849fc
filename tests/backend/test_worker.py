import json
import subprocess
import sys
from pathlib import Path

import pytest
from stablematerials.protocol import MAX_MESSAGE_BYTES, PROTOCOL_VERSION

# A library that prints, from Python and from C, while a job runs.
NOISY = """
import os, sys
sys.addaudithook(lambda event, _: event == "os.mkdir" and (print("noise"), os.write(1, b"more noise")))
from stablematerials.cli import main
main(["worker"])
"""


class Worker:
    def __init__(self, out):
        self.out, pipe = out, subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, "-c", NOISY], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        self.hello = self.read()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, message):
        self.process.stdin.write((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    def generate(self, id, **request):
        request = {"text": "sand", "sample_size": 64, **request}
        self.send({"id": id, "command": "generate", "model": "starter", "out": str(self.out), "request": request})

    def until(self, *events):
        seen = [self.read()]
        while seen[-1]["event"] not in (events or ("done", "error", "cancelled")):
            seen.append(self.read())
        return seen


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    worker = Worker(tmp_path_factory.mktemp("out"))
    with worker.process:
        yield worker


def test_a_job_reports_progress_and_materials(worker):
    assert (worker.hello["event"], worker.hello["protocol"]) == ("ready", PROTOCOL_VERSION)
    worker.generate(1, count=2, seed=8)
    events = worker.until()
    materials = [event["material"] for event in events if event["event"] == "material"]
    assert events[-1] == {"event": "done", "id": 1} and [material["seed"] for material in materials] == [8, 9]
    assert Path(materials[1]["maps"]["height"]).is_file()
    assert {"Sampling", "Decoding"} < {event.get("stage") for event in events}


def test_running_and_waiting_jobs_can_be_cancelled(worker):
    worker.generate(2, text="running", count=64, steps=50)
    worker.generate(3, text="waiting")
    worker.generate(4, text="last")
    worker.until("device")
    worker.send({"id": 3, "command": "cancel"})
    worker.send({"id": 2, "command": "cancel"})
    assert [worker.until()[-1]["event"] for _ in range(3)] == ["cancelled", "cancelled", "done"]
    assert len(list(worker.out.glob("running*"))) <= 1 and not list(worker.out.glob("waiting*"))


@pytest.mark.parametrize(
    "message",
    [
        b"{",
        b"\xff",
        b"[]",
        b"x" * (2 * MAX_MESSAGE_BYTES + 5),
        {"id": 9, "command": "dance"},
        {"id": 9, "command": "generate"},
        {"id": 9, "command": "generate", "out": 3},
        {"id": 9, "command": "generate", "request": {"text": "a", "size": -1}},
    ],
    ids=lambda message: str(message)[:40],
)
def test_a_bad_message_gets_one_error_and_the_next_job_works(worker, message):
    worker.send(message)
    error = worker.until()[-1]
    assert error["event"] == "error" and error["bad_input"] and error["remedy"]
    worker.generate(9)
    assert worker.until()[-1] == {"event": "done", "id": 9}


def test_it_exits_when_stdin_closes_even_in_a_job(tmp_path):
    worker = Worker(tmp_path)
    worker.generate(1, count=64, steps=50, sample_size=512)
    worker.until("device")
    worker.process.stdin.close()
    assert worker.process.wait(30) == 0
    assert not list(tmp_path.iterdir())


def test_a_warm_worker_notices_a_changed_model(worker, copy):
    for steps in (2, 3):
        (copy.folder / "sampling.json").write_text(json.dumps({"steps": steps}))
        request = {"text": "sand", "sample_size": 64}
        worker.send(
            {"id": 1, "command": "generate", "model": str(copy.folder), "out": str(worker.out), "request": request}
        )
        assert sum(event.get("stage") == "Sampling" for event in worker.until()) == steps
