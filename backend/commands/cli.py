"""The `stablematerials` command. Results go to stdout, and everything else to stderr."""

import atexit
import gc
import os
import sys
from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from functools import partial
from typing import Self

from tqdm import tqdm

from ..core.engine_lock import use_engine
from ..core.errors import Failure
from ..core.faults import explain
from ..core.operations import IMPORT, OPERATIONS
from ..core.options import (
    BATCH_HELP,
    SOURCE_HELP,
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
from ..core.request import Request
from ..core.text import use_utf8_output
from ..core.version import VERSION
from .training_options import add_training_commands

# Each command imports what it needs when it runs: torch takes seconds, and a mistake should be
# refused at once.

OBJECTS_BETWEEN_COLLECTIONS = 100_000


class ProgressBar:
    """A bar on a terminal. Elsewhere, lines."""

    def __init__(self) -> None:
        layout = "{desc:<22}{percentage:3.0f}% {bar} {remaining}"
        self.bar = tqdm(total=1, leave=False, disable=None, bar_format=layout)
        self.log = ProgressLog()

    def __call__(self, stage: str, fraction: float) -> None:
        if not self.bar.disable:
            self.bar.n = fraction
            self.bar.set_description_str(stage)
        else:
            self.log(stage, fraction)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()


def generate(arguments: Namespace) -> int:
    request = Request(**request_options(arguments))
    from ..pipeline import Pipeline

    pipeline = Pipeline.load(arguments.model, arguments.device, arguments.precision)
    with ProgressBar() as progress:
        for material in pipeline.stream(request, arguments.out, progress):
            with tqdm.external_write_mode():
                print_material(material, arguments.json)
                made = f"Seed {material.seed}, model {material.model}"
                print(f"{made}, {material.seconds:.1f} s.", file=sys.stderr)
    for note in material.notes:
        print(note, file=sys.stderr)
    return 0


def batch(arguments: Namespace) -> int:
    from ..batch import run_command

    return run_command(arguments)


def export(arguments: Namespace) -> int:
    from ..files.exporting import export

    def note(text: str) -> None:
        tqdm.write(text, sys.stderr)

    with ProgressBar() as progress:
        options = arguments.preset, arguments.format, arguments.out
        folder = export(arguments.source, *options, progress, note)
    print(folder)
    return 0


def import_set(arguments: Namespace) -> int:
    from ..files.importing import import_set

    with ProgressBar() as progress:
        material = import_set(arguments.source, out=arguments.out, progress=progress)
    print_material(material, arguments.json)
    for note in material.notes:
        print(note, file=sys.stderr)
    return 0


def download(arguments: Namespace) -> int:
    from ..runtime import download

    offer = download.offer(arguments.model, arguments.ddim)
    print(offer, file=sys.stderr)
    with ProgressBar() as progress:
        folder = download.download(offer, progress)
    print(folder)
    return 0


def doctor(arguments: Namespace) -> int:
    from ..pipeline import Pipeline
    from . import doctor

    print(*doctor.machine_facts(), sep="\n", flush=True)
    pipeline = Pipeline.load(arguments.model, arguments.device, arguments.precision)
    failed = False
    with ProgressBar() as progress:
        for finding in doctor.examine(pipeline.runner, progress):
            tqdm.write(str(finding))
            failed |= finding.passed is False
    return int(failed)


def tune(arguments: Namespace) -> int:
    from .tune import tune

    return tune(arguments)


def training(name: str, arguments: Namespace) -> int:
    try:
        from stablematerials.training import commands

        return getattr(commands, name)(arguments)
    except ModuleNotFoundError as error:
        remedy = "Install StableMaterials with its train extra."
        raise Failure(f"`{name}` needs {error.name}.", remedy) from error


def worker(arguments: Namespace) -> int:
    from .worker import serve

    serve()


def parser() -> Parser:
    description = "Tileable PBR materials from a prompt or a picture."
    root = Parser(prog="stablematerials", description=description)
    root.add_argument("--version", action="version", version=VERSION)
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    for name, operation in OPERATIONS.items():
        command = commands.add_parser(name, help=operation.summary)
        add_request_arguments(command, operation)
        add_model_arguments(command)
        add_output_arguments(command)
        command.set_defaults(run=generate)

    command = commands.add_parser("batch", help=BATCH_HELP)
    add_batch_arguments(command)
    command.add_argument("--supervised", action="store_true", help=SUPPRESS)  # By Blender.
    command.set_defaults(run=batch)

    command = commands.add_parser("export", help="pack a material's maps for a game engine")
    add_export_arguments(command)
    command.set_defaults(run=export)

    command = commands.add_parser(IMPORT.name, help=IMPORT.summary)
    command.add_argument("source", metavar="FOLDER", help=SOURCE_HELP)
    add_output_arguments(command)
    command.set_defaults(run=import_set)

    command = commands.add_parser("download", help="fetch, resume or repair the published model")
    models = "published (default) or a hub id"
    command.add_argument("model", nargs="?", default="published", help=models)
    command.add_argument("--ddim", action="store_true", help="also the network for --sampler ddim")
    command.set_defaults(run=download)

    command = commands.add_parser("doctor", help="check this machine and its model")
    add_model_arguments(command)
    command.set_defaults(run=doctor)

    command = commands.add_parser("tune", help="find the speed-ups that work on this machine")
    add_model_arguments(command)
    command.add_argument("--again", action="store_true", help="forget what was found before")
    command.add_argument("--child", action="store_true", help=SUPPRESS)
    command.add_argument("--give-way", action="store_true", help=SUPPRESS)
    command.set_defaults(run=tune)

    for name, added in add_training_commands(commands).items():
        added.set_defaults(run=partial(training, name))

    command = commands.add_parser("worker", help="serve JSON lines on stdin and stdout")
    command.set_defaults(run=worker)
    return root


def spare_the_collector() -> None:
    """Searching torch's many objects for garbage, as they load and at exit, takes half a second."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # The process is ours.
        spare_the_collector()
    use_utf8_output()
    try:
        use_engine()
        arguments = parser().parse_args(argv)
        return arguments.run(arguments)
    except KeyboardInterrupt:
        print("Cancelled.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 1
    except Exception as error:
        if os.environ.get("STABLEMATERIALS_DEBUG"):
            raise
        failure = explain(error)
        print(f"Error: {failure}", file=sys.stderr)
        return failure.exit_status
