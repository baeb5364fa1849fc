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
from .opening import open_run
from .run import LOCK, Run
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
            remedy = "Check the disk and its free space, and run this again to continue."
            raise Failure(
                f"The run's files could not be read or written ({error}).", remedy
            ) from error
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise Failure(
                    "Memory ran out.",
                    "Continue with --set micro_batch=1 --set checkpointing=true, "
                    "or with smaller crops.",
                ) from error
            raise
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
    prompts = (
        report.read_prompts(home.absolute(arguments.prompts))
        if arguments.prompts
        else report.PROMPTS
    )
    materials = [located(source) for source in arguments.materials]
    trained_on = (
        Run.read(home.absolute(arguments.trained_on)).materials if arguments.trained_on else None
    )
    if trained_on is not None and not trained_on.is_complete:
        raise BadInput(
            f"The run {arguments.trained_on} has no prepared materials.",
            "Train it first, or drop --run.",
        )
    pipeline = Pipeline.load(arguments.model, arguments.device, arguments.precision)
    folder, found = report.evaluate(
        pipeline, home.absolute(arguments.out), prompts, materials, trained_on, arguments.clip
    )
    for name, value in found["summary"].items():
        print(f"{name:<16}{value:.4f}", file=sys.stderr)
    for figure, reason in found["left_out"].items():
        print(f"Left out: {figure}. {reason}", file=sys.stderr)
    print(folder)
    return 0
