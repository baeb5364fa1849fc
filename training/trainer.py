"""Taking a run through its stages, on one process or several."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import AutocastKwargs, DistributedDataParallelKwargs, InitProcessGroupKwargs
from stablematerials.core.disk import replacing
from stablematerials.core.errors import BadInput
from stablematerials.core.text import quote
from stablematerials.runtime.devices import NAMES, choose_device, fast_halves, release_memory
from stablematerials.runtime.environment import use_huge_pages

from .data import reading
from .data.augment import seed
from .data.sets import Sizing, texture_entries
from .loop.run import Run
from .loop.stepping import Loop
from .stages import STAGES, builds_on
from .starter.preparation import subject_entries
from .storage import write_json

log = logging.getLogger(__name__)


def make_accelerator(precision: str = "auto", device: str = "auto") -> Accelerator:
    use_huge_pages()
    chosen = choose_device(device)
    if precision == "auto":
        precision = _usual_precision(chosen)
    handlers = [
        DistributedDataParallelKwargs(find_unused_parameters=True, gradient_as_bucket_view=True),
        # The other processes wait while the first reads the data, which can take days.
        InitProcessGroupKwargs(backend=None, timeout=timedelta(days=7)),
        # The cache would hold a half-precision copy of every weight.
        AutocastKwargs(cache_enabled=False),
    ]
    mixed = "no" if precision == "fp32" else precision
    return Accelerator(mixed_precision=mixed, cpu=chosen.type == "cpu", kwargs_handlers=handlers)


def _usual_precision(device: torch.device) -> str:
    """What `accelerate launch` names, else a half precision if a GPU has one."""
    launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")  # Also "no" if told nothing.
    if launched != "no":
        return launched
    halves = fast_halves(device) if device.type in ("cuda", "xpu") else []
    return NAMES[halves[-1]] if halves else "fp32"  # bf16 is last, and needs no loss scaling.


class Trainer:
    def __init__(self, run: Run, accelerator: Accelerator) -> None:
        self.run = run
        self.accelerator = accelerator

    def train(self, named: Sequence[str] = ()) -> None:
        """The stages named, or else all that apply. Those that have finished are passed over."""
        for name in named:
            if name not in STAGES:
                raise BadInput(f"There is no stage {quote(name)}.", f"Use {', '.join(STAGES)}.")
        self.prepare_samples()
        for name, stage in STAGES.items():
            if self.run.is_finished(name) or (named and name not in named):
                continue
            obstacle = self._obstacle(name)
            if obstacle and named:
                problem = f"The stage {name} cannot run: {obstacle}."
                raise BadInput(problem, "Leave it out, or begin a new run.")
            if obstacle:
                if self.run.recipe[name].steps:
                    log.info("Leaving out %s: %s.", name, obstacle)
            elif named or self.run.has_begun(name) or stage.is_usual(self.run):
                self._train(name)

    def prepare_samples(self) -> None:
        if self.accelerator.is_main_process:
            run = self.run
            side = run.vae_config.sample_size
            if run.data.subjects:
                run.subjects.fill(subject_entries(run.inputs.materials), "subjects")
            native = run.data.native
            sizing = Sizing(native or side, run.data.details, enlarges=not native)
            reading.fill(run.materials, run.inputs.materials, sizing)
            if run.inputs.textures:
                folders = map(Path, run.inputs.textures)
                entries = (entry for each in folders for entry in texture_entries(each, side))
                run.textures.fill(entries, "textures")
        self.accelerator.wait_for_everyone()

    def loop(self, name: str) -> Loop:
        """Ready for its next step."""
        STAGES[name].prepare(self.run, self.accelerator)
        self.accelerator.wait_for_everyone()
        seed(self.run.data.seed, name)
        stage = STAGES[name](self.run)
        return Loop(self.accelerator, stage, self.run.stage_folder(name), self.run.data.seed)

    def _obstacle(self, name: str) -> str | None:
        if not self.run.recipe[name].steps:
            return "it has 0 steps"
        for later in STAGES:
            if builds_on(later, name) and self.run.has_begun(later):
                return f"{later} has begun without it"
        return STAGES[name].obstacle(self.run)

    def _train(self, name: str) -> None:
        self._check_earlier_stages(name)
        accelerator = self.accelerator
        loop = self.loop(name)
        precision = accelerator.mixed_precision.replace("no", "fp32")
        where = f"{accelerator.num_processes} x {accelerator.device.type} in {precision}"
        log.info("%s: from step %d, on %s.", name, loop.state.spent.steps, where)
        spent = loop.run()
        if accelerator.is_main_process:
            if {"towers", "encoder"} & set(loop.stage.MAKES):
                shutil.rmtree(self.run.latent_folder, ignore_errors=True)
            seed(self.run.data.seed, name, "result")
            uncompiled = torch.compiler.set_stance("force_eager")
            with uncompiled, replacing(self.run.result(name)) as draft:
                loop.stage.save(draft)
                write_json(draft / "spent.json", asdict(spent))
        del loop
        accelerator.free_memory()
        release_memory(accelerator.device)
        accelerator.wait_for_everyone()

    def _check_earlier_stages(self, name: str) -> None:
        for earlier in STAGES:
            is_under_way = self.run.has_begun(earlier) and not self.run.is_finished(earlier)
            if is_under_way and builds_on(name, earlier):
                problem = f"The stage {name} builds on {earlier}, which has not finished."
                ending = f"--stage {earlier} --set {earlier}.steps=1"
                raise BadInput(
                    problem, f"Finish that first, or end it at its checkpoint: {ending}."
                )
