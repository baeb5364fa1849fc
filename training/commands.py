"""`stablematerials train`, `textures` and `evaluate`."""

import logging
import sys
from argparse import Namespace
from contextlib import ExitStack

from safetensors import SafetensorError
from stablematerials.core import disk, home
from stablematerials.core.errors import BadInput, Failure
from stablematerials.core.faults import is_out_of_memory
from stablematerials.pipeline import Pipeline
from tqdm.contrib.logging import logging_redirect_tqdm

from .data.reading import located
from .data.textures import draw_textures
from .evaluation import report
from .export import export
from .loop.run import LOCK
from .opening import open_run, read_run
from .trainer import Trainer, make_accelerator

log = logging.getLogger(__package__)


def train(arguments: Namespace) -> int:
    folder = home.absolute(arguments.folder)
    run = open_run(
        folder,
        arguments.preset,
        arguments.materials,
        arguments.textures,
        arguments.start,
        arguments.set,
    )
    accelerator = make_accelerator(arguments.precision, arguments.device)
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO if accelerator.is_main_process else logging.ERROR)
    accelerator.wait_for_everyone()

    def refuse() -> None:
        problem = f"Another process is training in {folder}."
        raise BadInput(problem, "Wait for it, or use another folder.")

    with ExitStack() as held:
        held.enter_context(logging_redirect_tqdm([log]))
        try:
            if accelerator.is_main_process:
                held.enter_context(disk.locked(folder / LOCK, refuse))
                run.write()
            Trainer(run, accelerator).train(arguments.stage)
            if accelerator.is_main_process and (model := export(run)):
                print(model)
        except (OSError, SafetensorError) as error:
            problem = f"The run's files could not be read or written ({error})."
            remedy = "Check the disk and its free space, and run this again to continue."
            raise Failure(problem, remedy) from error
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            remedy = "Continue with --set micro_batch=1 --set checkpointing=true, or smaller crops."
            raise Failure("Memory ran out.", remedy) from error
    accelerator.end_training()
    return 0


def textures(arguments: Namespace) -> int:
    folder = home.absolute(arguments.out)
    draw_textures(
        folder, arguments.sdxl, arguments.count, arguments.size, arguments.steps, arguments.device
    )
    print(folder)
    return 0


def evaluate(arguments: Namespace) -> int:
    prompts = None
    if arguments.prompts:
        prompts = report.read_prompts(home.absolute(arguments.prompts))
    materials = [located(source) for source in arguments.materials]
    trained_on = None
    if arguments.trained_on:
        trained_on = read_run(home.absolute(arguments.trained_on)).examples
        if not trained_on.is_complete:
            problem = f"The run {arguments.trained_on} has no prepared materials."
            raise BadInput(problem, "Train it first, or drop --run.")
    pipeline = Pipeline.load(arguments.model, arguments.device, arguments.precision)
    folder, found = report.evaluate(
        pipeline, home.absolute(arguments.out), prompts, materials, trained_on, arguments.clip
    )
    for name, value in found["summary"].items():
        print(f"{name:<20}{value:.4f}", file=sys.stderr)
    for figure, reason in found["left_out"].items():
        print(f"Left out: {figure}. {reason}", file=sys.stderr)
    print(folder)
    return 0
