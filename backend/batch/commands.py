"""The ways to start a batch: from Python, and from either command line."""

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
from ..core.request import Precision
from .engine import Engine
from .report import Summary, counted, say
from .rows import Row, read_rows
from .running import Batch, Receiver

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


def checked_batch(arguments: Namespace, engine: Engine) -> Batch | None:
    """None if checking was all that was asked for."""
    batch = _open(arguments.sheet, request_options(arguments), engine, arguments.out)
    missing = batch.check(arguments.skip_bad)
    if not arguments.check:
        return batch
    for row, requests in missing.items() if arguments.json else ():
        print(
            *(json_line({"line": row.line, "request": each.to_json()}) for each in requests),
            sep="",
            end="",
        )
    total = sum(each.count for requests in missing.values() for each in requests)
    say(f"{counted(total, 'material')} to make.")
    return None


def run_and_print(
    batch: Batch, as_json: bool, receive: Receiver = lambda row, material: None
) -> int:
    """Returns the exit status."""

    def announce(row: Row, material: Material) -> None:
        receive(row, material)
        print_material(material, as_json, line=row.line)

    say(str(summary := batch.run(announce)))
    if summary.stopped:
        raise summary.stopped
    return summary.exit_status


def _open(sheet: PathName, defaults: dict[str, Any], engine: Engine, out: PathName | None) -> Batch:
    path = home.absolute(sheet)
    return Batch(
        path,
        read_rows(path, defaults),
        engine,
        home.absolute(out) if out else home.materials_folder(),
    )
