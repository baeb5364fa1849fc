"""A thousand jobs through one worker at a time, some of them cancelled and some cut short by a
kill.
"""

import os
import random
import statistics
import sys
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest
from PIL import Image
from safetensors.numpy import load_file
from stablematerials.core.client import WorkerClient
from stablematerials.core.errors import Cancelled, Failure
from stablematerials.core.library import LATENT, Folder
from stablematerials.core.messages import Listener

JOBS, KILLS = 1000, 12
# One worker lives through all the jobs between, so growth can show.
KILLED_AMONG = [*range(150), *range(900, 1000)]


def usage(process):
    files = process.num_handles() if sys.platform == "win32" else process.num_fds()
    memory = process.memory_info()  # Without mapped files, which the system pages out as it likes.
    return (memory.rss - getattr(memory, "shared", 0)) // 2**20, files, process.num_threads()


def assert_whole(path):
    folder = Folder.read(path)
    assert folder.is_untouched and load_file(path / LATENT)["latent"].size
    for file in path.glob("*.png"):
        with Image.open(file) as image:
            image.load()


@pytest.mark.large
def test_soak(tmp_path, standin):
    chance, out = random.Random(0), tmp_path / "out"
    worker = WorkerClient(os.environ, tmp_path / "log", foreign=False)
    kills = chance.sample(KILLED_AMONG, KILLS)
    announced, endings, used = [], Counter(), {}

    def run(number):
        request = {
            "text": f"wall {number}",
            "seed": number,
            "steps": chance.randint(1, 3),
            "sample_size": 64,
        }
        request |= chance.choice(
            [{}, {"count": 2}, {"image": standin / "prompt.png"}, {"size": 96}, {"tile": "x"}]
        )
        if announced and chance.random() < 0.1:
            request |= {"edit": "vary", "source": chance.choice(announced)}
        fate = "kill" if number in kills else "cancel" if chance.random() < 0.2 else None
        stage = chance.choice(["Starting", "Sampling", "Decoding", "Saving", "Saving"])
        cancelled, delay = threading.Event(), chance.uniform(0, 0.01)

        def on_progress(reached, fraction):
            if fate and reached == stage:
                cancelled.wait(delay)
                cancelled.set() if fate == "cancel" else worker.connection.process.kill()

        message = {"command": "generate", "model": "starter", "out": out, "request": request}
        try:
            listener = Listener(on_progress, lambda material: announced.append(material.folder))
            worker.run(Path(sys.executable), message, listener, cancelled)
        except Cancelled:
            return "cancelled"
        except Failure as failure:
            assert fate == "kill" and "engine stopped" in failure.problem, failure
            return "killed"
        if fate == "kill":  # The job was over first.
            worker.stop().wait()
            return "killed"
        return "done"

    for number in range(JOBS):
        endings[ending := run(number)] += 1
        if ending == "done":
            pid = worker.connection.process.pid
            used[number] = pid, usage(psutil.Process(pid)), usage(psutil.Process())
    # Of kills while saving. A job removes them once they are a day old.
    for draft in (drafts := list(out.glob(".*"))):
        os.utime(draft, (0, 0))
    while run(JOBS) != "done":
        pass
    worker.stop().wait()

    folders = list(out.glob("[!.]*"))
    assert set(announced) <= set(folders) and len(set(announced)) == len(announced)
    for folder in folders:
        assert_whole(folder)
    print(
        f"\n{dict(endings)}, {len(announced)} announced, {len(folders)} whole, {len(drafts)} drafts"
    )
    assert (
        endings["killed"] == KILLS
        and endings["cancelled"] > 100
        and len(drafts) <= KILLS
        and not list(out.glob(".*"))
    )

    early, late = (
        [used[n] for n in range(start, start + 100) if n in used] for start in (250, 800)
    )
    assert early[0][0] == late[-1][0]
    for who, index in (("worker", 1), ("parent", 2)):
        before, after = (
            [
                statistics.median(figures)
                for figures in zip(*(each[index] for each in span), strict=True)
            ]
            for span in (early, late)
        )
        print(f"{who}: MiB, open files and threads went from {before} to {after}")
        assert after[0] < before[0] + 15 and after[1] <= before[1] and after[2] <= before[2]
