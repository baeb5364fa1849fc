"""`blender --command stablematerials ...`"""

import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import bpy

from . import api
from .core.errors import BadInput, Failure
from .core.library import Folder
from .core.messages import Material
from .core.operations import OPERATIONS
from .core.options import (
    BATCH_HELP,
    Parser,
    ProgressLog,
    add_batch_arguments,
    add_export_arguments,
    add_model_arguments,
    add_output_arguments,
    add_request_arguments,
    print_material,
    request_options,
)
from .engine.hardware import BUILDS
from .jobs import maintenance
from .jobs.batch import run_batch
from .jobs.lanes import Job
from .jobs.making import generation_job, with_preferences
from .scene.targets import Projection


def generate(arguments: Namespace) -> None:
    if (arguments.open or arguments.objects) and not arguments.save:
        raise BadInput(
            "The textured scene would be lost.", "Add --save with the name of a new .blend file."
        )
    saved = _new_blend_file(arguments.save) if arguments.save else None
    if arguments.open:
        try:
            bpy.ops.wm.open_mainfile(
                filepath=str(arguments.open.absolute()), load_ui=False, use_scripts=False
            )
        except RuntimeError as error:
            raise BadInput(
                f"Blender cannot open {arguments.open}.", "Give the path of a .blend file."
            ) from error
        if bpy.context.mode != "OBJECT":  # A file reopens in the mode that it was saved in.
            bpy.ops.object.mode_set(mode="OBJECT")
    placement = arguments.tile_size, arguments.projection
    chosen = api.choose_targets(arguments.objects, *placement) if saved else []
    made = list[Material]()
    if arguments.open and not chosen:
        raise BadInput(
            f"Nothing with a surface is selected in {arguments.open}.", "Name some with --objects."
        )

    def receive(material: Material) -> None:
        made.append(material)
        print_material(material, arguments.json)

    settings = api.worker_settings(
        arguments.model, arguments.device, arguments.precision, arguments.out
    )
    _run(generation_job(request_options(arguments), receive, **settings))
    print(f"Made with the model {made[0].model}.", *made[0].notes, sep="\n", file=sys.stderr)
    if saved:
        # As assets, the candidates that no object uses are saved too.
        for index, material in enumerate(made):
            api.mark_as_asset(
                api.apply_to(Folder.read(material.folder), [] if index else chosen, *placement)
            )
        try:
            bpy.ops.wm.save_as_mainfile(filepath=str(saved))
        except RuntimeError as error:
            raise Failure(
                f"Blender could not save {saved}.", "Check the disk. The material folders are safe."
            ) from error


def batch(arguments: Namespace) -> int:
    api.choose_targets([], arguments.tile_size, arguments.projection)  # Refuses a bad tile size.
    settings = api.worker_settings(arguments.model, arguments.device, arguments.precision)
    return run_batch(arguments, with_preferences(settings))


def export(arguments: Namespace) -> None:
    print(
        api.export(arguments.source, arguments.preset, arguments.format, arguments.out), flush=True
    )


def _new_blend_file(path: Path) -> Path:
    path = (
        path.absolute()
        if path.suffix == ".blend"
        else path.absolute().with_name(f"{path.name}.blend")
    )
    if path.exists():
        raise BadInput(f"{path} exists already.", "Give --save the name of a new file.")
    if not path.parent.is_dir():
        raise BadInput(f"There is no folder {path.parent}.", "Create it, or save elsewhere.")
    return path


def _run(job: Job) -> None:
    job.watch = ProgressLog()
    job.run_here()
    if job.outcome:
        print(job.outcome, file=sys.stderr)


def _add_placement_arguments(parser: Parser) -> None:
    parser.add_argument("--tile-size", type=float, default=1.0, metavar="METRES")
    parser.add_argument("--projection", default="auto", choices=get_args(Projection))


def parser() -> Parser:
    root = Parser(
        prog="blender --command stablematerials", description="Tileable PBR materials, headless."
    )
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, summary: str, run: Callable[[Namespace], int | None]) -> Parser:
        command = commands.add_parser(name, help=summary)
        command.set_defaults(run=run)
        return command

    for name, operation in OPERATIONS.items():
        command = add(name, f"{operation.summary}, and optionally texture a scene", generate)
        add_request_arguments(command, operation)
        add_model_arguments(command)
        add_output_arguments(command)
        command.set_defaults(device=None, precision=None)
        command.add_argument(
            "--open", type=Path, metavar="FILE", help="the .blend file to start from"
        )
        command.add_argument(
            "--objects",
            nargs="+",
            metavar="NAME",
            help="default: the objects selected in that file",
        )
        command.add_argument(
            "--save", type=Path, metavar="FILE", help="a new .blend file for the result"
        )
        _add_placement_arguments(command)
    command = add("batch", f"{BATCH_HELP}, and an asset library", batch)
    add_batch_arguments(command)
    command.set_defaults(device=None, precision=None)
    command.add_argument(
        "--library",
        metavar="DIR",
        help="the asset library (default: library, in the output folder)",
    )
    _add_placement_arguments(command)
    add_export_arguments(add("export", "pack a material's maps for a game engine", export))

    for name, summary in (
        ("setup", "build or resume the engine"),
        ("repair", "build the engine afresh"),
    ):
        command = add(
            name, summary, lambda given: _run(maintenance.install_job(given.repair, given.torch))
        )
        command.add_argument(
            "--torch", choices=BUILDS, help="which build of PyTorch (default: from the preferences)"
        )
        command.set_defaults(repair=name == "repair")
    add("download", "fetch the published model", lambda given: _run(maintenance.download_job()))
    command = add(
        "remove", "delete the engine", lambda given: _run(maintenance.remove_job(given.model))
    )
    command.add_argument("--model", action="store_true", help="delete the published model too")
    return root


def main(argv: list[str]) -> int:
    # Blender's own handler only stops a render.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        arguments = parser().parse_args(argv)
        return arguments.run(arguments) or 0
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
        return 1
    except Failure as failure:
        print(f"Error: {failure}", file=sys.stderr)
        return failure.exit_status
