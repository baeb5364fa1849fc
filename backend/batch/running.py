"""Checks every row of a sheet, and then makes what is missing."""

import errno
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from ..core import disk
from ..core.errors import BadInput, Failure
from ..core.messages import Listener, Material
from ..core.names import slug
from ..core.request import Request
from .engine import Engine
from .orders import Orders
from .output import OutputFolder, locked
from .report import QUIET_SECONDS, Clock, Summary, counted, faults_of, say
from .rows import Row

PROBE = Request("stone", sample_size=(64, 64), steps=1, seed=0)
PROBE_PAUSES = (0, 10, 60)  # Seconds. Another program may hold the memory for a while.
MIN_FREE_BYTES = 2**28  # A material of the largest size takes about this much.
AGAIN = "Running the batch again makes only what is missing."
Receiver = Callable[[Row, Material], None]


@dataclass
class Batch:
    sheet: Path
    rows: list[Row]
    engine: Engine
    out: Path
    keys: dict[Row, str] = field(default_factory=dict)  # Of the rows that can be made.
    # Notes, or a fault.
    verdicts: dict[Request, tuple[str, ...] | BadInput] = field(default_factory=dict)
    received: set[Path] = field(default_factory=set)

    def check(self, skip_bad: bool = False) -> dict[Row, list[Request]]:
        """Change nothing, and return what a run would make."""
        say(f"Checking {counted(len(self.rows), 'row')}.")
        output = OutputFolder(self.out, self._orders)
        spoke = time.monotonic()
        for row in self.rows:
            try:
                if row.request:
                    self.keys[row] = self._orders.key(row.request)
            except BadInput as fault:
                row.faults.append(fault)
        if output.allot(self.keys):
            self.engine.check(self._smallest)  # A wrong model or device is no row's fault.
        for row in [row for row in self.keys if not row.is_done]:
            if time.monotonic() - spoke > QUIET_SECONDS:
                spoke = time.monotonic()
                say(f"Checking line {row.line}.")
            if isinstance(verdict := self._verdict(row), BadInput):
                row.faults.append(verdict)
                del self.keys[row]
        if faults := faults_of(self.rows):
            say("\n".join(faults))
            if not skip_bad:
                bad = counted(sum(bool(row.faults) for row in self.rows), "bad row")
                problem = f"{self.sheet} has {bad}, so nothing was made."
                raise BadInput(problem, "Correct it, or add --skip-bad.")
        return output.allot(self.keys)

    def run(self, receive: Receiver) -> Summary:
        """After `check`. Each material goes to `receive` once, whether it is new or not."""
        with locked(self.out):
            output = OutputFolder(self.out, self._orders)
            summary = Summary(self.rows, self.out)
            started = time.monotonic()
            before = output.folders
            try:
                with self._writing():
                    output.recover()
                    self._make_all(output, receive)
            except KeyboardInterrupt:
                summary.stopped = Failure("The batch was cancelled.", AGAIN)
            except Failure as failure:
                problem = f"The batch stopped. {failure.problem}"
                summary.stopped = type(failure)(problem, f"{failure.remedy} {AGAIN}")
            output.allot(self.keys)
            summary.made = output.folders - before
            summary.seconds = time.monotonic() - started
            try:
                with self._writing():
                    self._write_report(summary, output)
                    output.recover()
            except Failure as failure:
                problem = f"The report is incomplete. {failure.problem}"
                summary.stopped = summary.stopped or Failure(problem, failure.remedy)
            return summary

    @cached_property
    def _orders(self) -> Orders:
        return Orders(self.engine.settings["model"])

    @property
    def _smallest(self) -> Request:
        """With a sampler that the rows use: a model may have the network for only one."""
        samplers = {row.request.chosen_sampler for row in self.rows if row.request}
        return replace(PROBE, sampler="ddim") if samplers == {"ddim"} else PROBE

    def _verdict(self, row: Row) -> tuple[str, ...] | BadInput:
        assert row.request
        request = replace(row.request, seed=None, count=1)
        if request not in self.verdicts:
            try:
                self.verdicts[request] = self.engine.check(request)
            except BadInput as fault:
                self.verdicts[request] = fault
            except Failure:
                # Perhaps the worker's own fault, so the row gets its turn with the others.
                self.verdicts[request] = ()
        return self.verdicts[request]

    def _make_all(self, output: OutputFolder, receive: Receiver) -> None:
        """Failed rows get another turn at the end, and more while a turn brings anything."""

        def hand_over(row: Row, materials: list[Material]) -> None:
            for material in materials:
                if material.folder not in self.received:
                    self.received.add(material.folder)
                    receive(row, material)

        before = None
        for turn in itertools.count():
            missing = output.allot(self.keys)
            for row in self.keys:
                if row.is_done:
                    row.faults = []
                hand_over(row, row.materials)
                if any(isinstance(fault, BadInput) for fault in row.faults):
                    missing.pop(row, None)
            if not missing or (turn > 1 and len(self.received) == before):
                return
            if turn:
                say(f"Trying {counted(len(missing), 'row')} again.")
            clock = Clock([each for requests in missing.values() for each in requests])
            before = len(self.received)
            for row, requests in missing.items():
                made: list[Material] = []
                try:
                    self._make(output, row, requests, clock, made)
                finally:  # Also what an interrupted row has finished.
                    hand_over(row, made)
                if row.faults:
                    self._probe(output)

    def _make(
        self,
        output: OutputFolder,
        row: Row,
        requests: list[Request],
        clock: Clock,
        made: list[Material],
    ) -> None:
        row.faults = []
        verdict = self._verdict(row)
        notes = () if isinstance(verdict, BadInput) else verdict

        def take(material: Material) -> None:
            made.append(output.take(self.keys[row], material))
            clock.finished(row, requests[0], made[-1])

        listener = Listener(partial(clock.progress, row), take)
        try:
            for request in requests:
                with output.bench(self.keys[row], notes) as bench:
                    self.engine.generate(request, bench, listener)
        except Failure as failure:
            row.faults = [failure]
            clock.failed(row, sum(request.count for request in requests) - len(made))

    def _probe(self, output: OutputFolder) -> None:
        """Raise if every row would fail, as it would if even the smallest material does."""
        if shutil.disk_usage(self.out).free < MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for pause in PROBE_PAUSES:
            time.sleep(pause)
            try:
                with output.bench() as bench:
                    self.engine.generate(self._smallest, bench)
                return
            except Failure as failure:
                if isinstance(failure, BadInput) or pause == PROBE_PAUSES[-1]:
                    raise
                say(f"{failure.problem} Trying again shortly.")

    def _write_report(self, summary: Summary, output: OutputFolder) -> None:
        """In a new folder: the last one may be open in a spreadsheet, or hold remarks."""
        reports = self.out / "reports"
        reports.mkdir(exist_ok=True)
        with output.bench() as bench:
            draft = bench / "report"
            draft.mkdir()
            summary.write_table(draft / "report.csv")
            page = bench / "page.jpg"
            try:
                for number, cells in enumerate(summary.pages(), 1):
                    self.engine.ask({"command": "sheet", "cells": cells, "out": page})
                    page.rename(draft / f"contact_{number:03}.jpg")  # Only once it is whole.
            finally:
                name = f"{slug(self.sheet.stem)}_{time.strftime('%Y-%m-%d_%H%M%S')}"
                summary.report = disk.publish(draft, reports / name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise disk.failure(f"Cannot write to {self.out}", error, disk.MOVE_OUTPUT) from error
