"""A warm process that takes jobs as JSON lines on stdin and answers on stdout.

`docs/formats.md` has the messages.
"""

import json
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import IO, TYPE_CHECKING, Any, NoReturn

from ..core.errors import BadInput, Cancelled, Failure
from ..core.faults import explain
from ..core.messages import MAX_MESSAGE_BYTES, json_line
from ..core.progress import Progress
from ..core.request import Request
from ..core.text import quote
from ..core.version import PROTOCOL_VERSION, VERSION
from ..tuning import idle

if TYPE_CHECKING:
    from ..pipeline import Pipeline

EXIT_GRACE_SECONDS = 1
REQUEST: dict[str, type] = {"request": dict, "model": str, "device": str, "precision": str}
OPTIONS: dict[str, dict[str, type]] = {
    "generate": {**REQUEST, "out": str, "weights": dict, "stored_size": list},
    "check": REQUEST,
    "sheet": {"cells": list, "out": str},
    "export": {"source": str, "preset": str, "format": str, "out": str, "adjustments": dict},
    "import": {"source": str, "maps": dict, "name": str, "tile": str, "out": str},
    "convert": {"source": str, "out": str},
    "download": {"model": str, "ddim": bool},
    "cancel": {},
}


@dataclass
class Job:
    id: int
    command: str
    options: dict[str, Any]
    cancelled: threading.Event = field(default_factory=threading.Event)


class Worker:
    def __init__(self, output: IO[bytes]) -> None:
        self.output = output
        self.output_lock = threading.Lock()
        self.waiting: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.unfinished: dict[int, Job] = {}
        self.saving = False
        self.pipeline: Pipeline | None = None
        self.pipeline_key: object = None
        self.precision = "auto"
        self.tuning = idle.IdleTuning()

    def send(self, event: str, id: int | None, **fields: Any) -> None:
        # If the parent has gone, `listen` is about to notice.
        with self.output_lock, suppress(OSError):
            self.output.write(json_line({"event": event, "id": id, **fields}).encode())
            self.output.flush()

    def listen(self, commands: IO[bytes]) -> NoReturn:
        """On its own thread, so that a cancel or the parent's death is noticed during a job."""
        try:
            while line := commands.readline(MAX_MESSAGE_BYTES + 1):
                self._accept(line)
                # The rest of a line that was refused as too long.
                while line and not line.endswith(b"\n"):
                    line = commands.readline(MAX_MESSAGE_BYTES)
        finally:
            for job in list(self.unfinished.values()):
                job.cancelled.set()
            deadline = time.monotonic() + EXIT_GRACE_SECONDS
            while self.saving or (self.unfinished and time.monotonic() < deadline):
                time.sleep(0.01)
            os._exit(0)

    def work(self) -> NoReturn:
        while True:
            job = self._next_job()
            event, fields = self._run(job)
            self.saving = False
            del self.unfinished[job.id]
            self.send(event, job.id, **fields)

    def _next_job(self) -> Job:
        with suppress(queue.Empty):
            return self.waiting.get(timeout=idle.IDLE_SECONDS)
        try:
            if self.pipeline:
                self.tuning.start(self.pipeline.runner, self.precision)
        except Exception:  # Such as a model that has been deleted, which its next job will report.
            traceback.print_exc()
        job = self.waiting.get()
        self.tuning.stop()
        return job

    def _accept(self, line: bytes) -> None:
        id = None
        try:
            message = _parse(line)
            id = message.pop("id")
            command = message.pop("command")
            options = {key: value for key, value in message.items() if value is not None}
            job = Job(id, command, options)
            _check_options(job)
            if job.command == "cancel":
                self.unfinished.get(job.id, job).cancelled.set()
            elif self.unfinished.setdefault(job.id, job) is job:
                self.waiting.put(job)
            else:
                raise BadInput(f"The id {job.id} is in use.", "Give each job a new one.")
        except Exception as error:
            # An error under the id of a running job would read as that job's end.
            self.send("error", None if id in self.unfinished else id, **explain(error).to_json())

    def _run(self, job: Job) -> tuple[str, dict[str, Any]]:
        def progress(stage: str, fraction: float) -> None:
            if job.cancelled.is_set():
                raise Cancelled
            self.saving = stage == "Saving"
            self.send("progress", job.id, stage=stage, fraction=round(fraction, 4))

        command: Callable[..., None] = getattr(self, f"_{job.command}")
        try:
            progress("Starting", 0)
            command(job.id, progress, **job.options)
        except Cancelled:
            return "cancelled", {}
        except Failure as failure:
            return "error", failure.to_json()
        except Exception as error:
            traceback.print_exc()
            fields = explain(error).to_json()
        else:
            return "done", {}
        self._unload()  # The pipeline may be what is broken, or what fills the memory.
        return "error", fields

    def _unload(self) -> None:
        pipeline = self.pipeline
        self.pipeline = None
        if pipeline:
            from ..runtime.devices import release_memory

            device = pipeline.runner.device
            del pipeline
            release_memory(device)

    def _generate(
        self,
        id: int,
        progress: Progress,
        request: dict[str, Any] | None = None,
        out: str | None = None,
        weights: dict[str, str] | None = None,
        stored_size: list[int] | None = None,
        **settings: Any,
    ) -> None:
        checked = Request.from_json(request or {})
        if stored_size and checked.image and checked.corners:
            from ..files.photographs import upright_corners

            corners = upright_corners(checked.image, checked.corners, stored_size)
            checked = replace(checked, corners=corners)
        pipeline = self._pipeline(settings)
        self.send("device", id, device=str(pipeline.runner.device))
        for material in pipeline.stream(checked, out, progress, weights):
            self.send("material", id, material=material.to_json())

    def _check(
        self, id: int, progress: Progress, request: dict[str, Any] | None = None, **settings: Any
    ) -> None:
        checked = Request.from_json(request or {})
        plan = self._pipeline(settings).plan(checked)
        self.send("checked", id, notes=plan.notes)

    def _pipeline(self, settings: dict[str, Any]) -> "Pipeline":
        """The warm one, unless the settings or the model's files have changed."""
        from ..pipeline import Pipeline

        fresh = Pipeline.load(**settings)
        runner = fresh.runner
        key = runner.device, settings.get("precision", "auto"), runner.model.modification_times()
        if self.pipeline is None or key != self.pipeline_key:
            self._unload()
            self.pipeline = fresh
            self.pipeline_key = key
            self.precision = settings.get("precision", "auto")
        return self.pipeline

    def _sheet(
        self, id: int, progress: Progress, cells: list[Any] | None = None, out: str = ""
    ) -> None:
        from ..files.contact import write_sheet

        write_sheet(cells or [], out)

    def _export(self, id: int, progress: Progress, source: str = "", **options: Any) -> None:
        from ..files.exporting import export

        notes: list[str] = []
        folder = export(source, progress=progress, on_note=notes.append, **options)
        self.send("exported", id, folder=folder, notes=notes)

    def _import(self, id: int, progress: Progress, **options: Any) -> None:
        from ..files.importing import import_set

        self.send("material", id, material=import_set(progress=progress, **options).to_json())

    def _convert(self, id: int, progress: Progress, source: str = "", out: str = "") -> None:
        from ..files.photographs import write_copy

        write_copy(source, out)

    def _download(self, id: int, progress: Progress, **options: Any) -> None:
        from ..runtime.download import download, offer

        self._unload()  # Windows cannot replace a file that is mapped.
        self.tuning.wait()
        offered = offer(**options, progress=progress)
        self.send("offer", id, text=str(offered))
        download(offered, progress)


def _parse(line: bytes) -> dict[str, Any]:
    remedy = "Send one JSON object per line, with an integer id and a command."
    if len(line) > MAX_MESSAGE_BYTES:
        raise BadInput(f"A message is longer than {MAX_MESSAGE_BYTES:,} bytes.", remedy)
    try:
        message = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise BadInput("A message is not JSON.", remedy) from error
    fields = message if isinstance(message, dict) else {}
    if type(fields.get("id")) is not int or type(fields.get("command")) is not str:
        raise BadInput("A message lacks its id or its command.", remedy)
    return message


def _check_options(job: Job) -> None:
    if job.command not in OPTIONS:
        remedy = f"Choose from {', '.join(OPTIONS)}."
        raise BadInput(f"There is no command {quote(job.command)}.", remedy)
    known = OPTIONS[job.command]
    for name, value in job.options.items():
        if type(value) is not known.get(name):
            takes = ", ".join(f"{option} ({kind.__name__})" for option, kind in known.items())
            problem = f"{job.command} cannot take {quote(value)} as {quote(name)}."
            raise BadInput(problem, f"It takes {takes or 'no options'}.")


def serve() -> NoReturn:
    # The protocol moves to private descriptors: a library that prints, or reads stdin, then cannot
    # disturb it.
    commands = os.fdopen(os.dup(0), "rb")
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    worker = Worker(output)
    worker.send("ready", None, protocol=PROTOCOL_VERSION, version=VERSION)
    threading.Thread(target=worker.listen, args=[commands], daemon=True).start()
    worker.work()
