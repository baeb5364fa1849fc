import json
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image
from stablematerials.core import client
from stablematerials.core.errors import Failure
from stablematerials.core.messages import MAX_MESSAGE_BYTES, Listener
from stablematerials.core.version import PROTOCOL_VERSION, VERSION

# A library that prints, from Python and from C, while a job runs.
NOISY = """
import os, sys
sys.addaudithook(
    lambda event, _: event == "os.mkdir" and (print("noise"), os.write(1, b"more noise"))
)
from stablematerials.commands.cli import main
main(["worker"])
"""


class WorkerClient:
    def __init__(self, out):
        self.out, pipe = out, subprocess.PIPE
        self.process = subprocess.Popen(
            [sys.executable, "-c", NOISY], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        self.hello = self.read()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, message):
        self.process.stdin.write(
            (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"
        )
        self.process.stdin.flush()

    def generate(self, id, **request):
        request = {"text": "sand", "sample_size": 64, **request}
        self.send(
            {
                "id": id,
                "command": "generate",
                "model": "starter",
                "out": str(self.out),
                "request": request,
            }
        )

    def until(self, *events):
        seen = [self.read()]
        while seen[-1]["event"] not in (events or ("done", "error", "cancelled")):
            seen.append(self.read())
        return seen


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    worker = WorkerClient(tmp_path_factory.mktemp("out"))
    with worker.process:
        yield worker


def test_a_job_reports_progress_and_materials(worker):
    assert (worker.hello["event"], worker.hello["protocol"]) == ("ready", PROTOCOL_VERSION)
    worker.generate(1, count=2, seed=8)
    events = worker.until()
    materials = [event["material"] for event in events if event["event"] == "material"]
    assert events[-1] == {"event": "done", "id": 1} and [
        material["seed"] for material in materials
    ] == [8, 9]
    assert Path(materials[1]["maps"]["height"]).is_file()
    assert {"Sampling", "Decoding"} < {event.get("stage") for event in events}


def test_a_table_of_maps_is_imported(worker, tmp_path):
    Image.new("RGBA", (32, 16), (200, 100, 0, 51)).save(tmp_path / "packed", "PNG")
    file = str(tmp_path / "packed")
    maps = {"basecolor": file, "opacity": {"file": file, "channel": "a"}}
    worker.send({"id": 1, "command": "import", "maps": maps, "out": str(worker.out)})
    *_, made, end = worker.until()
    assert end == {"event": "done", "id": 1}
    with Image.open(made["material"]["maps"]["opacity"]) as opacity:
        assert opacity.getcolors() == [(32 * 16, 51)]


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
    worker = WorkerClient(tmp_path)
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
            {
                "id": 1,
                "command": "generate",
                "model": str(copy.folder),
                "out": str(worker.out),
                "request": request,
            }
        )
        assert sum(event.get("stage") == "Sampling" for event in worker.until()) == steps


def mangled(chance, line):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(line))
        junk = [chance.randbytes(2), b'"', b"[", b"}", b"\\ud800", b"1e999", b"-", b""]
        line = line[:at] + chance.choice(junk) + line[at + chance.randrange(3) :]
    return line.replace(b"\n", b"")


def odd_value(chance, depth=0):
    values = [
        None,
        True,
        -1,
        2**70,
        0.5,
        float("nan"),
        "",
        "\0",
        "\ud800",
        "x" * 5000,
        "starter",
        "a/b",
    ]
    if depth < 2:
        values += [
            [odd_value(chance, depth + 1)] * chance.randrange(3),
            {"text": odd_value(chance, depth + 1)},
        ]
    return chance.choice(values)


def test_random_and_mangled_lines_each_get_one_answer_and_end_no_other_job(worker, tmp_path):
    chance, lines, jobs = random.Random(0), [], []
    for id in range(1000, 1600):
        message = {
            "id": id,
            "command": "check",
            "model": "starter",
            "request": {"text": "sand", "seed": 1},
        }
        kind = chance.randrange(6)
        if kind == 0:
            message[chance.choice(["request", "device", "precision", "out", "x"])] = odd_value(
                chance
            )
        elif kind == 1:
            message["request"][chance.choice(["text", "size", "seed", "tile", "image", "edit"])] = (
                odd_value(chance)
            )
        elif kind == 2:
            message = {
                "id": id,
                "command": "sheet",
                "cells": [odd_value(chance)],
                "out": str(tmp_path / str(id)),
            }
        line = json.dumps(message).encode()
        if kind == 3:  # Its id is left alone, or it could become another job's.
            line = line[:12] + mangled(chance, line[12:])
        elif kind == 4:
            line = chance.randbytes(chance.randrange(80)).replace(b"\n", b"")
        lines.append(line)
        jobs += [id] * (kind in (0, 1, 2, 5))
    lines += [
        b'{"id": 7, "command": "check", "model": ' + b"[" * deep + b"]" * deep + b"}"
        for deep in range(970, 1001)
    ]
    sender = threading.Thread(target=lambda: [worker.send(line) for line in lines])
    sender.start()
    endings = [worker.until()[-1] for _ in lines]
    sender.join()
    counts = Counter(ending["id"] for ending in endings)
    assert all(counts[id] == 1 for id in jobs) and {ending["event"] for ending in endings} == {
        "done",
        "error",
    }
    assert not [ending for ending in endings if "Unexpected" in ending.get("problem", "")]
    worker.generate(9)
    assert worker.until()[-1] == {"event": "done", "id": 9}


@pytest.mark.parametrize(
    "message", [{"command": "generate"}, {"command": "dance"}, {"command": "cancel", "x": 1}]
)
def test_a_bad_message_with_the_id_of_a_running_job_does_not_end_it(worker, message):
    worker.generate(5, count=64, steps=50)
    worker.send({"id": 5, **message})
    assert worker.until()[-1]["id"] is None
    worker.send({"id": 5, "command": "cancel"})
    assert worker.until()[-1] == {"event": "cancelled", "id": 5}


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_a_message_far_past_the_limit_is_refused_under_a_memory_cap(tmp_path):
    import resource

    worker = WorkerClient(tmp_path)
    with worker.process:
        resource.prlimit(worker.process.pid, resource.RLIMIT_AS, (2**28, 2**28))
        worker.process.stdin.write(b"x" * 2 * MAX_MESSAGE_BYTES)
        assert "longer than" in worker.read()["problem"]  # Before the line has ended.
        worker.process.stdin.writelines([b"x" * 2**20] * 300)
        worker.send(b"")
        worker.send({"id": 1, "command": "sheet"})
        assert worker.until()[-1]["id"] == 1


def greeting(protocol=PROTOCOL_VERSION, version=VERSION):
    ready = {"event": "ready", "id": None, "protocol": protocol, "version": version}
    return f"echo '{json.dumps(ready)}'"


REFUSAL = json.dumps(
    {"event": "error", "id": 1, "problem": "No command.", "remedy": "Choose.", "bad_input": True}
)
ENGINES = {
    "version 9.0, which .* cannot talk to. Use Repair": f"{greeting(99, '9.0')}; cat",
    "No command. Choose. The engine is version 0.1.0, not": (
        f"{greeting(version='0.1.0')}; echo '{REFUSAL}'; cat"
    ),
    "answer cannot be read": f"{greeting()}; echo noise; cat",
    "exit code -9, as when memory runs out": f"{greeting()}; kill -9 $$",
    "said nothing for 1 s": f"{greeting()}; exec sleep 600",
}


@pytest.mark.skipif(sys.platform == "win32", reason="stands a shell script in for Python")
@pytest.mark.parametrize("phrase", ENGINES)
def test_the_client_explains_a_faulty_engine_and_then_uses_a_noisy_one(tmp_path, phrase):
    faulty, noisy = tmp_path / "faulty", tmp_path / "noisy"
    for python, script in (
        (faulty, ENGINES[phrase]),
        (noisy, f'printf "a\\nbanner"; exec "{sys.executable}" "$@"'),
    ):
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    worker = client.WorkerClient(os.environ, tmp_path / "log")
    worker.patience_seconds = 1
    with pytest.raises(Failure, match=phrase):
        worker.run(faulty, {"command": "check"}, Listener(), threading.Event())
    worker.patience_seconds = 60
    sheet = {"command": "sheet", "cells": [[None, "a"]], "out": tmp_path / "sheet.jpg"}
    worker.run(noisy, sheet, Listener(), threading.Event())
    assert worker.stop().wait() == 0 and sheet["out"].is_file()
