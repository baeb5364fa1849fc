"""The one training loop."""

import logging
import time
import zlib
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import ClassVar

import torch
from accelerate import Accelerator
from stablematerials.core.errors import BadInput, Failure
from stablematerials.imaging.tiling import memory_layout
from stablematerials.networks.layers import Resnet
from stablematerials.networks.unet import Transformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from .optimisers import learning_rate
from .settings import LoopSettings
from .state import Spent, State

log = logging.getLogger(__name__)
Losses = dict[str, Tensor]
CHECKPOINT = "checkpoint.safetensors"
MAX_GRADIENT_NORM = 1.0


class Task(nn.Module):
    """What one stage trains.

    A part named `discriminator` is clipped by itself, and is not averaged.
    """

    DATA: ClassVar[tuple[str, ...]] = ()  # The kinds of latents that it needs.

    def forward(self, step: int) -> Losses:
        """Draw a batch with torch's random numbers, and give the weighted terms of the loss."""
        raise NotImplementedError

    def preview(self) -> Tensor | None:
        """(B, 3, H, W) pictures for TensorBoard."""
        return None

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def seed(*names: object) -> None:
    torch.manual_seed(zlib.crc32(repr(names).encode()))


class Loop:
    def __init__(
        self, accelerator: Accelerator, task: Task, settings: LoopSettings, folder: Path, key: int
    ) -> None:
        """`folder` is named after the stage, and holds its checkpoint and logs.

        `key` is the run's seed.
        """
        self.accelerator = accelerator
        self.task = task
        self.settings = settings
        self.folder = folder
        self.key = key
        self.passes, uneven = divmod(
            settings.batch // settings.micro_batch, accelerator.num_processes
        )
        if uneven:
            problem = (
                f"The batch of {folder.name} does not divide among "
                f"{accelerator.num_processes} processes."
            )
            raise BadInput(
                problem,
                f"Use --set {folder.name}.batch=N, a multiple of that times its micro_batch.",
            )
        task.to(accelerator.device).to(memory_format=memory_layout(accelerator.device))
        for module in task.modules() if settings.checkpointing else ():
            if isinstance(module, Resnet | Transformer):
                module.forward = partial(checkpoint, module.forward, use_reentrant=False)  # type: ignore[method-assign]
        self.state = State(task, settings, accelerator.scaler, averaged=accelerator.is_main_process)
        self.model, self.optimiser = accelerator.prepare(task, self.state.optimiser)
        if (folder / CHECKPOINT).exists():
            self.state.restore(folder / CHECKPOINT)

    def step(self) -> dict[str, float]:
        """One optimiser step. Gives the loss terms, averaged over all processes."""
        accelerator = self.accelerator
        spent = self.state.spent
        totals = Counter[str]()
        started = time.monotonic()
        cpu_started = time.process_time()
        for index in range(self.passes):
            # Passes are numbered across processes, so a run does not depend on how many there are.
            seed(
                self.key,
                self.folder.name,
                spent.steps,
                index * accelerator.num_processes + accelerator.process_index,
            )
            with nullcontext() if index == self.passes - 1 else accelerator.no_sync(self.model):
                losses = self.model(spent.steps)
                accelerator.backward(sum(losses.values()) / self.passes)
            totals.update({name: loss.item() / self.passes for name, loss in losses.items()})
        self._clip()
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.settings, spent.steps)
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.state.advance()
        own = torch.tensor(
            [time.process_time() - cpu_started, *totals.values()], device=accelerator.device
        )
        cpu_seconds, *sums = accelerator.reduce(own, "sum").tolist()
        spent.seconds = spent.seconds + time.monotonic() - started
        spent.cpu_seconds = spent.cpu_seconds + cpu_seconds
        return {
            name: total / accelerator.num_processes
            for name, total in zip(totals, sums, strict=True)
        }

    def run(self) -> Spent:
        """To the last step, after which the first process's task holds the averaged weights."""
        spent = self.state.spent
        steps = self.settings.steps
        if not self.accelerator.is_main_process:
            while spent.steps < steps:
                self.step()
            return spent
        saved = spent.seconds
        history = list[float]()
        with (
            SummaryWriter(self.folder / "logs", purge_step=spent.steps + 1) as board,
            tqdm(
                desc=self.folder.name, total=steps, initial=spent.steps, leave=False, disable=None
            ) as bar,
        ):
            while spent.steps < steps:
                losses = self.step()
                for name, loss in losses.items():
                    board.add_scalar(f"loss/{name}", loss, spent.steps)
                history.append(sum(losses.values()))
                bar.set_postfix(loss=history[-1], refresh=False)
                bar.update()
                if spent.steps == steps or spent.seconds - saved >= self.settings.save_seconds:
                    self._record(board, sum(history) / len(history))
                    saved = spent.seconds
                    history = []
        self.state.adopt_average()
        return spent

    def _record(self, board: SummaryWriter, loss: float) -> None:
        spent = self.state.spent
        self.state.save(self.folder / CHECKPOINT)
        left = tqdm.format_interval(
            (self.settings.steps - spent.steps) * spent.seconds / spent.steps
        )
        log.info(
            "%s: step %d of %d, loss %.4f, %s left.",
            self.folder.name,
            spent.steps,
            self.settings.steps,
            loss,
            left,
        )
        seed("preview")
        with torch.no_grad():
            if (pictures := self.task.preview()) is not None:
                board.add_images("samples", pictures.clamp(0, 1), spent.steps)
        board.flush()

    def _clip(self) -> None:
        self.accelerator.unscale_gradients(self.optimiser)
        for judging in (False, True):
            weights = [
                w
                for name, w in self.state.weights.items()
                if name.startswith("discriminator.") == judging
            ]
            norm = (
                nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM) if weights else torch.zeros(())
            )
            # In fp16 it skips such a step, and tries a smaller scale.
            scaler = self.accelerator.scaler
            if not norm.isfinite() and (not scaler or scaler.get_scale() < 1):
                problem = (
                    f"Training diverged at step {self.state.spent.steps + 1} of {self.folder.name}."
                )
                raise Failure(
                    problem,
                    "Continue from the last checkpoint with a "
                    f"lower --set {self.folder.name}.rate.",
                )
