"""Jobs run on a thread, one at a time, and hand their results to the main thread. No `bpy`."""

import queue
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..core.errors import Cancelled, Failure
from ..core.progress import Progress

Steps = Iterator[object]
# Runs on the main thread. One with much to do is a generator, and gets a timer tick for each step.
Delivery = Callable[[], Steps | None]


@dataclass(eq=False)
class Job:
    title: str
    work: Callable[["Job"], None]  # Runs on the job's thread.
    watch: Progress = lambda stage, fraction: None  # Runs on the job's thread.
    stage: str = "Waiting"
    fraction: float = 0
    part: tuple[int, int] = (0, 1)  # Which one it is at, of how many alike.
    outcome: str = ""
    exported: Path | None = None
    failure: Failure | None = None
    thread: threading.Thread | None = None
    delivery: Steps | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    arrived: queue.SimpleQueue[Delivery] = field(default_factory=queue.SimpleQueue)

    def progress(self, stage: str, fraction: float) -> None:
        index, count = self.part
        self.stage = f"{index + 1} of {count}: {stage}" if count > 1 else stage
        self.fraction = (index + fraction) / count
        self.watch(self.stage, self.fraction)

    def hand_over(self, delivery: Delivery) -> None:
        self.arrived.put(delivery)

    def run_here(self) -> None:
        """Block and raise. What was finished before a failure is still handed over."""
        try:
            self.work(self)
        finally:
            while not self.arrived.empty():
                list(self.arrived.get()() or ())

    def deliver_a_step(self) -> None:
        steps = self.delivery or self.arrived.get()()
        self.delivery = None
        for _ in steps or ():
            self.delivery = steps
            break

    def guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Cancelled:
            pass
        except Failure as failure:
            self.failure = failure
        except Exception as error:
            traceback.print_exc()
            problem = f"Unexpected {type(error).__name__}: {error}."
            self.failure = Failure(problem, "Please report it.")


class Lane:
    """A queue of jobs, moved along by calls to `advance` from the main thread."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []

    def advance(self, deliver: bool) -> Job | None:
        """Do one small thing, so that no call takes long. Returns a job that has just ended."""
        if not self.jobs:
            return None
        job = self.jobs[0]
        if job.thread is None:
            work = partial(job.work, job)
            job.thread = threading.Thread(target=job.guarded, args=[work], daemon=True)
            job.thread.start()
        running = job.thread.is_alive()  # Read first: once it is False, nothing more can arrive.
        if job.arrived.empty() and not job.delivery:
            return None if running else self.jobs.pop(0)
        if deliver:
            job.guarded(job.deliver_a_step)
        return None

    def cancel(self, job: Job) -> None:
        job.cancelled.set()
        if job.thread is None:
            self.jobs.remove(job)

    def cancel_all(self) -> None:
        for job in list(self.jobs):
            self.cancel(job)
