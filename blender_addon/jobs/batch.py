"""A batch, run by the engine's own command. Blender adds each material to an asset library."""

import json
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import bpy

from ..core import disk, home
from ..core.client import ADDON_REPAIR, engine_command, spawn
from ..core.errors import Failure
from ..core.library import Folder
from ..core.messages import Event, Material
from ..core.options import ProgressLog, print_material, request_options
from ..engine.processes import Output
from ..scene.asset_library import AssetLibrary, Labels
from . import session
from .lanes import Job
from .maintenance import engine_python


def run_batch(arguments: Namespace, settings: dict[str, Any]) -> int:
    """`settings` are the model, the device and the precision. Returns the exit status."""
    python = engine_python()(Job("Batch", lambda job: None, watch=ProgressLog()))
    command = engine_command(python, "batch", *_options(arguments, settings))
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        process = spawn(command, session.current().variables, bufsize=0, **streams)
    except OSError as error:
        raise Failure(f"The engine could not start ({error}).", ADDON_REPAIR) from error
    with process, ExitStack() as locks:
        shelver = Shelver(arguments, process, locks)
        try:
            shelver.follow()
        except KeyboardInterrupt:
            shelver.replies.close()  # The batch then stops, and writes its report.
            shelver.follow()
    if process.returncode not in (0, 1, 2):
        problem = f"The engine stopped with exit code {process.returncode}."
        raise Failure(problem, "Running the batch again makes only what is missing.")
    return process.returncode


def _options(arguments: Namespace, settings: dict[str, Any]) -> list[str]:
    values = {**request_options(arguments), **settings, "out": arguments.out}
    options = ["--supervised"]
    for name, value in values.items():
        if value is not None:
            options.append(f"--{name.replace('_', '-')}={value}")
    for name in ("check", "skip_bad", "json"):
        if getattr(arguments, name):
            options.append(f"--{name.replace('_', '-')}")
    return [*options, "--", arguments.sheet]


class Shelver:
    """Passes on what the batch prints, and answers its events. See `batch.supervisor`."""

    library: AssetLibrary

    def __init__(
        self, arguments: Namespace, process: subprocess.Popen[bytes], locks: ExitStack
    ) -> None:
        assert process.stdin
        self.arguments = arguments
        self.replies = process.stdin
        self.output = Output(process)
        self.locks = locks

    def follow(self) -> None:
        for line in self.output.lines():
            text = line.decode(errors="replace").rstrip("\r\n")
            if text.startswith('{"event": '):
                self._answer(json.loads(text))
            elif text.startswith('{"line": '):  # From --check --json.
                print(text, flush=True)
            else:
                print(text, file=sys.stderr, flush=True)

    def _answer(self, event: Event) -> None:
        reply = None
        try:
            match event["event"]:
                case "started":
                    self._open_library(Path(event["out"]))
                case "material":
                    self._shelve(Material.from_json(event["material"]), event["row"])
                case "ended":
                    print(self.library, file=sys.stderr, flush=True)
        except Failure as failure:
            reply = failure.to_json()
        with suppress(OSError, ValueError):  # It has died, or has been cancelled.
            self.replies.write(f"{json.dumps(reply)}\n".encode())

    def _open_library(self, out: Path) -> None:
        root = home.absolute(self.arguments.library or out / "library")
        bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True, load_ui=False)
        self.locks.enter_context(disk.locked_output(root, ".library.lock"))
        self.library = AssetLibrary(root)

    def _shelve(self, material: Material, row: dict[str, Any]) -> None:
        name = row["name"]
        if name and row["count"] > 1:
            name = f"{name} {material.seed}"
        labels = Labels(
            name=name,
            catalog=row["catalog"],
            tags=tuple(row["tags"]),
            tile_size=row["tile_size"] or self.arguments.tile_size,
            projection=self.arguments.projection,
        )
        self.library.add(Folder.read(material.folder), labels)
        print_material(material, self.arguments.json, line=row["line"])
