"""The one training loop."""

import logging
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import fmean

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

from ..data.augment import seed
from ..settings import LoopSettings
from .optimisers import learning_rate
from .recording import RecordedPass
from .stage import Losses, Stage
from .state import Spent, State

log = logging.getLogger(__name__)
CHECKPOINT = "checkpoint.safetensors"
MAX_GRADIENT_NORM = 1.0


class Loop:
    def __init__(self, accelerator: Accelerator, stage: Stage, folder: Path, run_seed: int) -> None:
        """`folder` holds the stage's checkpoint and logs."""
        self.accelerator = accelerator
        self.stage = stage
        self.settings: LoopSettings = stage.settings
        self.folder = folder
        self.run_seed = run_seed
        self.passes = self._passes_per_process()
        stage.to(accelerator.device).to(memory_format=memory_layout(accelerator.device))
        stage.load_data()
        if self.settings.checkpointing:
            _checkpoint_gradients(stage)
        self.state = State(stage, self.settings, accelerator)
        self.model, self.optimiser = accelerator.prepare(stage, self.state.optimiser)
        if (folder / CHECKPOINT).exists():
            self.state.restore(folder / CHECKPOINT)
        self.recordings: list[RecordedPass] = []
        if accelerator.device.type == "cuda":
            self._speed_up()

    @property
    def progress(self) -> float:
        return self.settings.progress(self.state.spent.steps, self.state.spent.seconds)

    def step(self) -> dict[str, float]:
        """One optimiser step. Gives the loss terms, averaged over all processes."""
        spent = self.state.spent
        started = time.monotonic()
        cpu_started = time.process_time()
        self.stage.progress.fill_(self.progress)
        losses = self._replay() if self.recordings else self._accumulate_gradients()
        norm = self._clip()
        if not self.recordings:
            self._check(norm)
        rate = learning_rate(self.settings, spent.steps, spent.seconds)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        self.optimiser.zero_grad()
        self._check(norm)  # A replay is checked only now, so that the host need not wait for it.

        times = [time.monotonic() - started, time.process_time() - cpu_started]
        own = torch.cat([torch.tensor(times).to(norm.device), torch.stack(list(losses.values()))])
        seconds, cpu_seconds, *means = self.accelerator.reduce(own, "mean").tolist()
        spent.seconds += seconds  # The same in every process, so that all stop together.
        spent.cpu_seconds += cpu_seconds * self.accelerator.num_processes
        self.state.advance()
        return dict(zip(losses, means, strict=True))

    def run(self) -> Spent:
        """To the last step, after which the first process's stage holds the averaged weights."""
        spent = self.state.spent
        if not self.accelerator.is_main_process:
            while self.progress < 1:
                self.step()
            return spent
        saved_at = spent.seconds
        since_saved: list[float] = []
        board = SummaryWriter(self.folder / "logs", purge_step=spent.steps + 1)
        steps = self.settings.steps
        bar = tqdm(None, self.stage.NAME, steps, initial=spent.steps, leave=False, disable=None)
        with board, bar:
            while self.progress < 1:
                losses = self.step()
                for name, loss in losses.items():
                    board.add_scalar(f"loss/{name}", loss, spent.steps)
                since_saved.append(sum(losses.values()))
                bar.set_postfix(loss=since_saved[-1], refresh=False)
                bar.update()
                if self.progress >= 1 or spent.seconds - saved_at >= self.settings.save_seconds:
                    self._record(board, fmean(since_saved))
                    saved_at = spent.seconds
                    since_saved.clear()
        self.state.adopt_average()
        return spent

    def _speed_up(self) -> None:
        if self.settings.compiled:
            for network in self.stage.worth_compiling():
                network.compile(dynamic=False)
        is_one_pass = self.settings.batch == self.settings.micro_batch
        if self.settings.graphed and is_one_pass and not self.accelerator.scaler:
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                for step in range(self.stage.CYCLE or 0):
                    forward = partial(self.model, step)
                    self.recordings.append(RecordedPass(forward, self.state.weights.values()))

    def _replay(self) -> Losses:
        step = self.state.spent.steps
        seed(self.run_seed, self.stage.NAME, step, 0)
        return self.recordings[step % len(self.recordings)]()

    def _passes_per_process(self) -> int:
        name = self.stage.NAME
        processes = self.accelerator.num_processes
        passes, uneven = divmod(self.settings.batch // self.settings.micro_batch, processes)
        if uneven:
            problem = f"The batch of {name} does not divide among {processes} processes."
            remedy = f"Use --set {name}.batch=N, a multiple of that times its micro_batch."
            raise BadInput(problem, remedy)
        return passes

    def _accumulate_gradients(self) -> Losses:
        accelerator = self.accelerator
        step = self.state.spent.steps
        totals: Losses = {}
        for index in range(self.passes):
            # Passes are numbered across processes, so a run does not depend on how many there are.
            number = index * accelerator.num_processes + accelerator.process_index
            seed(self.run_seed, self.stage.NAME, step, number)
            is_last = index == self.passes - 1
            with nullcontext() if is_last else accelerator.no_sync(self.model):
                losses = self.model(step)
                accelerator.backward(sum(losses.values()) / self.passes)
            for name, loss in losses.items():
                totals[name] = totals.get(name, 0) + loss.detach() / self.passes
        return totals

    def _record(self, board: SummaryWriter, loss: float) -> None:
        spent = self.state.spent
        steps = self.settings.steps
        self.state.save(self.folder / CHECKPOINT)
        left = tqdm.format_interval(spent.seconds * max(0, 1 / self.progress - 1))
        message = "%s: step %d of %d, loss %.4f, %s left."
        log.info(message, self.stage.NAME, spent.steps, steps, loss, left)
        seed("preview")
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            pictures = self.stage.preview()
        if pictures is not None:
            board.add_images("samples", pictures.clamp(0, 1), spent.steps)
        board.flush()

    def _clip(self) -> Tensor:
        """Gives the gradients' size."""
        self.accelerator.unscale_gradients(self.optimiser)
        sides: dict[bool, list[nn.Parameter]] = {}
        for name, weight in self.state.weights.items():
            sides.setdefault(name.startswith("discriminator."), []).append(weight)
        norms = [nn.utils.clip_grad_norm_(each, MAX_GRADIENT_NORM) for each in sides.values()]
        return torch.stack([norm.to(self.stage.device) for norm in norms]).sum()

    def _check(self, norm: Tensor) -> None:
        scaler = self.accelerator.scaler
        # In fp16 the scaler skips a step that overflows, and tries a smaller scale.
        may_recover = scaler and scaler.get_scale() >= 1
        if not norm.isfinite() and not may_recover:
            name = self.stage.NAME
            problem = f"Training diverged at step {self.state.spent.steps + 1} of {name}."
            remedy = f"Continue from the last checkpoint with a lower --set {name}.rate."
            raise Failure(problem, remedy)


def _checkpoint_gradients(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, Resnet | Transformer):
            recomputed = partial(checkpoint, module.forward, use_reentrant=False)
            module.forward = recomputed  # type: ignore[method-assign]
