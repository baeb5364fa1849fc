"""Taking a run through its stages, on one process or several."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from itertools import chain
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import AutocastKwargs, DistributedDataParallelKwargs, InitProcessGroupKwargs
from stablematerials.core.disk import replacing
from stablematerials.core.errors import BadInput
from stablematerials.runtime.devices import NAMES, choose_device, fast_halves, release_memory
from stablematerials.runtime.environment import use_huge_pages
from tqdm import tqdm

from .data import reading
from .data.latents import Encoding, latent_store
from .data.sets import texture_entries
from .loop import Loop, Task, seed
from .run import STAGES, Run
from .stages.consistency import ConsistencyTask, RefinerConsistencyTask
from .stages.diffusion import DiffusionTask, RefinerTask
from .stages.encoders import SingleEncoderTask, TextureEncoderTask
from .stages.multi_encoder import MultiEncoderTask
from .stages.semi_supervised import SemiSupervisedTask
from .starter.samples import Composer
from .starter.towers import TowersTask, prepare_words
from .storage import write_json

log = logging.getLogger(__name__)
TASKS = {
    "towers": TowersTask,
    "multi-encoder": MultiEncoderTask,
    "single-encoder": SingleEncoderTask,
    "texture-encoder": TextureEncoderTask,
    "diffusion": DiffusionTask,
    "semi-supervised": SemiSupervisedTask,
    "refiner": RefinerTask,
    "consistency": ConsistencyTask,
    "refiner-consistency": RefinerConsistencyTask,
}
DIFFUSING = STAGES[STAGES.index("diffusion") :]
# The stages that take what each one makes, and so cannot come before it.
FEEDS = {
    "towers": DIFFUSING,
    "multi-encoder": STAGES[2:],
    "single-encoder": STAGES[3:],
    "texture-encoder": ("semi-supervised",),
    "diffusion": DIFFUSING[1:],
    "semi-supervised": DIFFUSING[2:],
    "refiner": ("refiner-consistency",),
}


def make_accelerator(precision: str = "auto", device: str = "auto") -> Accelerator:
    """By default in the precision that `accelerate launch` names, else in a half precision if a GPU
    has one.
    """
    use_huge_pages()
    chosen = choose_device(device)
    if precision == "auto":
        # bf16 needs no loss scaling.
        halves = fast_halves(chosen)[::-1] if chosen.type in ("cuda", "xpu") else []
        # It says "no" when it was told nothing, too.
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        precision = NAMES[[*halves, torch.float32][0]] if launched == "no" else launched
    sharing = DistributedDataParallelKwargs(
        find_unused_parameters=True, gradient_as_bucket_view=True
    )
    # The other processes wait while the first reads the data, which can take days.
    patience = InitProcessGroupKwargs(backend=None, timeout=timedelta(days=7))
    # The cache would hold a half-precision copy of every weight.
    uncached = AutocastKwargs(cache_enabled=False)
    mixed = precision.replace("fp32", "no")
    handlers = [sharing, patience, uncached]
    return Accelerator(mixed_precision=mixed, cpu=chosen.type == "cpu", kwargs_handlers=handlers)


class Trainer:
    def __init__(self, run: Run, accelerator: Accelerator) -> None:
        self.run = run
        self.accelerator = accelerator
        self.key = run.recipe["data"].seed

    def train(self, named: Sequence[str] = ()) -> None:
        """The stages named, or else all that apply. Those that have finished are passed over."""
        self.prepare_samples()
        for stage in (stage for stage in STAGES if not self.run.is_finished(stage)):
            obstacle = self._obstacle(stage)
            if stage in named and obstacle:
                raise BadInput(
                    f"The stage {stage} cannot run: {obstacle}.",
                    "Leave it out, or begin a new run.",
                )
            if stage in named or (not named and not obstacle and self._is_usual(stage)):
                self._train(stage)
            elif obstacle and not named and self.run.recipe[stage].steps:
                log.info("Leaving out %s: %s.", stage, obstacle)

    def loop(self, stage: str) -> Loop:
        """Ready for its next step."""
        kind = TASKS[stage]
        if stage == "towers" and self.accelerator.is_main_process:
            prepare_words(self.run, self._composer())
        for data in kind.DATA:
            self._prepare_latents(stage, data)
        self.accelerator.wait_for_everyone()
        seed(self.key, stage)
        task: Task = kind(self.run, stage)
        return Loop(
            self.accelerator, task, self.run.recipe[stage], self.run.stage_folder(stage), self.key
        )

    def _train(self, stage: str) -> None:
        for earlier in (each for each, fed in FEEDS.items() if stage in fed):
            if self.run.has_begun(earlier) and not self.run.is_finished(earlier):
                remedy = (
                    "Finish that first, or end it at its checkpoint: "
                    f"--stage {earlier} --set {earlier}.steps=1."
                )
                raise BadInput(
                    f"The stage {stage} builds on {earlier}, which has not finished.", remedy
                )
        loop = self.loop(stage)
        accelerator = self.accelerator
        where = (
            accelerator.num_processes,
            accelerator.device.type,
            accelerator.mixed_precision.replace("no", "fp32"),
        )
        log.info("%s: from step %d, on %d x %s in %s.", stage, loop.state.spent.steps, *where)
        spent = loop.run()
        if self.accelerator.is_main_process:
            # Any latents so far are of other networks.
            if stage in ("towers", "multi-encoder", "single-encoder"):
                shutil.rmtree(latent_store(self.run, "materials").folder.parent, ignore_errors=True)
            seed(self.key, stage, "result")
            with replacing(self.run.result(stage)) as draft:
                loop.task.save(draft)
                write_json(draft / "spent.json", asdict(spent))
        del loop
        self.accelerator.free_memory()
        release_memory(self.accelerator.device)
        self.accelerator.wait_for_everyone()

    def _is_usual(self, stage: str) -> bool:
        """Fine-tuning keeps the autoencoder, since a new latent would make the UNet start over."""
        if stage == "single-encoder" and self.run.has_begun("multi-encoder"):
            return True
        return self.run.has_begun(stage) or not (
            self.run.start and stage in ("multi-encoder", "single-encoder")
        )

    def _obstacle(self, stage: str) -> str | None:
        run = self.run
        if not run.recipe[stage].steps:
            return "it has 0 steps"
        if later := next(filter(run.has_begun, FEEDS.get(stage, ())), None):
            return f"{later} has begun without it"
        if stage == "towers" and not run.recipe["data"].samples:
            return "the towers are trained only on the starter's own samples"
        if stage in ("texture-encoder", "semi-supervised") and not run.textures.is_complete:
            return "there are no --textures"
        if stage.startswith("refiner") and not any(
            "details" in sample.tensors for sample in run.materials
        ):
            return f"no material has {2 * run.vae_config.sample_size} px or more"
        if stage == "refiner-consistency" and not run.source("refiner"):
            return "there is no refiner"
        return None

    def _composer(self) -> Composer:
        return Composer(Path(self.run.inputs.materials[0]), self.key)

    def prepare_samples(self) -> None:
        run = self.run
        data = self.run.recipe["data"]
        side = self.run.vae_config.sample_size
        if self.accelerator.is_main_process and data.samples:
            composer = self._composer()
            run.materials.fill(composer.materials(data.samples), "materials")
            run.textures.fill(composer.textures(), "textures")
        elif self.accelerator.is_main_process:
            sets = (
                reading.entries(source, side, data.details, run.materials.folder)
                for source in run.inputs.materials
            )
            run.materials.fill(chain.from_iterable(sets), "materials")
            if run.inputs.textures:
                pictures = (texture_entries(Path(folder), side) for folder in run.inputs.textures)
                run.textures.fill(chain.from_iterable(pictures), "textures")
        self.accelerator.wait_for_everyone()

    def _prepare_latents(self, stage: str, kind: str) -> None:
        accelerator = self.accelerator
        store = latent_store(self.run, kind)
        if not store.is_complete:
            entries = Encoding(self.run, stage, accelerator.device).entries(kind)
            own = entries[accelerator.process_index :: accelerator.num_processes]
            for entry in tqdm(
                own,
                f"Encoding {kind}",
                leave=False,
                disable=None if accelerator.is_main_process else True,
            ):
                store.add(*entry)
            accelerator.wait_for_everyone()
            if accelerator.is_main_process:
                store.fill(entries, f"encoded {kind}")
