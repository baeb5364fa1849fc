"""`blender --command stablematerials ...`"""

import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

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
    add_option,
    add_output_arguments,
    add_request_arguments,
    print_material,
    request_options,
)
from .core.text import one_line, use_utf8_output
from .engine.hardware import BUILDS
from .jobs import maintenance
from .jobs.batch import run_batch
from .jobs.errand import with_preferences
from .jobs.lanes import Job
from .jobs.making import generation_job
from .jobs.texturing import texturing_job
from .scene import plain
from .scene.targets import Projection


def generate(arguments: Namespace) -> None:
    if (arguments.open or arguments.objects) and not arguments.save:
        remedy = "Add --save with the name of a new .blend file."
        raise BadInput("The textured scene would be lost.", remedy)
    saved = _new_blend_file(arguments.save) if arguments.save else None
    if arguments.open:
        _open(arguments.open)
    placement = arguments.tile_size, arguments.projection
    chosen = api.choose_targets(arguments.objects, *placement) if saved else []
    if arguments.open and not chosen:
        problem = f"Nothing with a surface is selected in {arguments.open}."
        raise BadInput(problem, "Name some with --objects.")
    made = list[Material]()

    def receive(material: Material) -> None:
        made.append(material)
        print_material(material, arguments.json)

    _run(generation_job(request_options(arguments), receive, **_settings(arguments)))
    print(f"Made with the model {made[0].model}.", *made[0].notes, sep="\n", file=sys.stderr)
    if saved:
        for material in made:
            applied = api.apply_to(Folder.read(material.folder), chosen, *placement)
            api.mark_as_asset(applied)  # Then the candidates that no object uses are saved too.
            chosen = []
        _save(saved)


def texture(arguments: Namespace) -> None:
    saved = _new_blend_file(arguments.save)
    _open(arguments.open)
    placement = arguments.tile_size, arguments.projection
    api.choose_targets([], *placement)  # Refuses a bad tile size.
    scene = bpy.context.scene
    prompts = plain.prompts(scene, dict(arguments.prompt))
    for material in plain.suggested_prompts(scene):
        prompt = prompts.get(material, "(no prompt, so it is left as it is)")
        print(one_line(f"{material.name}: {prompt}"), file=sys.stderr)

    def done(made: list[Material], filled: list[bpy.types.Material]) -> None:
        for material in made:
            print_material(material, arguments.json)
        notes = dict.fromkeys(note for material in made for note in material.notes)
        outcome = f"Textured {len(filled)} of the scene's materials."
        print(*notes, outcome, sep="\n", file=sys.stderr)

    options = request_options(arguments)
    _run(texturing_job(prompts, options, placement, done, **_settings(arguments)))
    _save(saved)


def batch(arguments: Namespace) -> int:
    api.choose_targets([], arguments.tile_size, arguments.projection)  # Refuses a bad tile size.
    settings = api.worker_settings(arguments.model, arguments.device, arguments.precision)
    return run_batch(arguments, with_preferences(settings))


def export(arguments: Namespace) -> None:
    folder = api.export(arguments.source, arguments.preset, arguments.format, arguments.out)
    print(folder, flush=True)


def setup(arguments: Namespace) -> None:
    _run(maintenance.install_job(repair=False, build=arguments.torch))


def repair(arguments: Namespace) -> None:
    _run(maintenance.install_job(repair=True, build=arguments.torch))


def download(arguments: Namespace) -> None:
    _run(maintenance.download_job())


def remove(arguments: Namespace) -> None:
    _run(maintenance.remove_job(arguments.model))


def _settings(arguments: Namespace) -> dict[str, Any]:
    return api.worker_settings(
        arguments.model, arguments.device, arguments.precision, arguments.out
    )


def _open(path: Path) -> None:
    try:
        bpy.ops.wm.open_mainfile(filepath=str(path.absolute()), load_ui=False, use_scripts=False)
    except RuntimeError as error:
        raise BadInput(f"Blender cannot open {path}.", "Give the path of a .blend file.") from error
    if bpy.context.mode != "OBJECT":  # A file reopens in the mode that it was saved in.
        bpy.ops.object.mode_set(mode="OBJECT")


def _save(path: Path) -> None:
    try:
        bpy.ops.wm.save_as_mainfile(filepath=str(path))
    except RuntimeError as error:
        remedy = "Check the disk. The material folders are safe."
        raise Failure(f"Blender could not save {path}.", remedy) from error


def _new_blend_file(path: Path) -> Path:
    path = path.absolute()
    if path.suffix != ".blend":
        path = path.with_name(f"{path.name}.blend")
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


def _add_file_arguments(parser: Parser, required: bool) -> None:
    add = partial(parser.add_argument, type=Path, metavar="FILE", required=required)
    add("--open", help="the .blend file to start from")
    add("--save", help="a new .blend file for the result")


def _add_texture_arguments(parser: Parser) -> None:
    _add_file_arguments(parser, required=True)
    parser.add_argument(
        "--prompt",
        nargs=2,
        metavar=("MATERIAL", "TEXT"),
        action="append",
        default=[],
        help="a prompt in place of a material's name, or an empty one to leave it; repeatable",
    )
    add = partial(add_option, parser)
    add("--size", "N|WxH", "size of the maps (default: the sample size)")
    add("--sample-size", "N|WxH", "size to sample at, in multiples of 64 (default: 512)")
    add("--seed", "N", "the same for each prompt (default: random)", type=int)
    add("--steps", "N", "default: the model's", type=int)
    add_model_arguments(parser)
    add_output_arguments(parser)
    parser.set_defaults(device=None, precision=None)
    _add_placement_arguments(parser)


def _add_placement_arguments(parser: Parser) -> None:
    parser.add_argument("--tile-size", type=float, default=1.0, metavar="METRES")
    parser.add_argument("--projection", default="auto", choices=get_args(Projection))


def parser() -> Parser:
    description = "Tileable PBR materials, headless."
    root = Parser(prog="blender --command stablematerials", description=description)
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
        _add_file_arguments(command, required=False)
        selected = "default: the objects selected in that file"
        command.add_argument("--objects", nargs="+", metavar="NAME", help=selected)
        _add_placement_arguments(command)

    _add_texture_arguments(add("texture", "texture every plain material of a scene", texture))

    command = add("batch", f"{BATCH_HELP}, and an asset library", batch)
    add_batch_arguments(command)
    command.set_defaults(device=None, precision=None)
    library = "the asset library (default: library, in the output folder)"
    command.add_argument("--library", metavar="DIR", help=library)
    _add_placement_arguments(command)

    add_export_arguments(add("export", "pack a material's maps for a game engine", export))

    build = "which build of PyTorch (default: from the preferences)"
    command = add("setup", "build or resume the engine", setup)
    command.add_argument("--torch", choices=BUILDS, help=build)
    command = add("repair", "build the engine afresh", repair)
    command.add_argument("--torch", choices=BUILDS, help=build)
    add("download", "fetch the published model", download)
    command = add("remove", "delete the engine", remove)
    command.add_argument("--model", action="store_true", help="delete the published model too")
    return root


def main(argv: list[str]) -> int:
    # Blender's own handler only stops a render.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    use_utf8_output()
    try:
        arguments = parser().parse_args(argv)
        return arguments.run(arguments) or 0
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
        return 1
    except Failure as failure:
        print(f"Error: {failure}", file=sys.stderr)
        return failure.exit_status
