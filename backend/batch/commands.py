"""The ways to start a batch: from Python, from the command line, and from Blender."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from ..core import home
from ..core.client import WorkerClient
from ..core.messages import Material, json_line
from ..core.options import print_material, request_options
from ..core.request import Precision, Request
from .engine import Engine
from .report import Summary, counted, say
from .rows import Row, read_rows
from .running import Batch, Receiver
from .supervisor import Supervisor

PathName = str | PathLike[str]


def run_batch(
    sheet: PathName,
    *,
    out: PathName | None = None,
    model: PathName | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    skip_bad: bool = False,
    on_material: Receiver = lambda row, material: None,
    **defaults: Any,
) -> Summary:
    """Make what `out` lacks of a sheet's rows.

    `defaults` are fields of a request, for the cells that are empty.
    """
    with own_engine(model, device, precision) as engine:
        batch = _open(sheet, defaults, engine, out)
        batch.check(skip_bad)
        return batch.run(on_material)


@contextmanager
def own_engine(model: PathName | None, device: str, precision: str) -> Iterator[Engine]:
    """A worker on the Python that runs this.

    The model is settled now, since a download may finish in the night.
    """
    worker = WorkerClient(os.environ, home.data_folder() / "worker.log", foreign=False)
    settings = {
        "model": fspath(model) if model else home.default_model(),
        "device": device,
        "precision": precision,
    }
    engine = Engine(worker, Path(sys.executable), settings)
    try:
        yield engine
    finally:
        engine.stop()


def run_command(arguments: Namespace) -> int:
    """`stablematerials batch`. Returns the exit status."""
    supervisor = Supervisor() if arguments.supervised else None

    def announce(row: Row, material: Material) -> None:
        print_material(material, arguments.json, line=row.line)

    with own_engine(arguments.model, arguments.device, arguments.precision) as engine:
        batch = _open(arguments.sheet, request_options(arguments), engine, arguments.out)
        missing = batch.check(arguments.skip_bad)
        if arguments.check:
            _print_missing(missing, arguments.json)
            return 0
        if supervisor:
            return _run_supervised(batch, supervisor)
        return _run(batch, announce)


def _print_missing(missing: dict[Row, list[Request]], as_json: bool) -> None:
    total = 0
    for row, requests in missing.items():
        for request in requests:
            total += request.count
            if as_json:
                print(json_line({"line": row.line, "request": request.to_json()}), end="")
    sys.stdout.flush()
    say(f"{counted(total, 'material')} to make.")


def _run(batch: Batch, receive: Receiver) -> int:
    summary = batch.run(receive)
    say(str(summary))
    if summary.stopped:
        raise summary.stopped
    return summary.exit_status


def _run_supervised(batch: Batch, supervisor: Supervisor) -> int:
    def hand_over(row: Row, material: Material) -> None:
        assert row.request
        labels = {
            "line": row.line,
            "count": row.request.count,
            "name": row.name,
            "catalog": row.catalog,
            "tags": row.tags,
            "tile_size": row.tile_size,
        }
        supervisor.tell("material", material=material.to_json(), row=labels)

    supervisor.tell("started", out=batch.out)
    try:
        return _run(batch, hand_over)
    finally:
        supervisor.tell("ended")


def _open(sheet: PathName, defaults: dict[str, Any], engine: Engine, out: PathName | None) -> Batch:
    path = home.absolute(sheet)
    folder = home.absolute(out) if out else home.materials_folder()
    return Batch(path, read_rows(path, defaults), engine, folder)
