"""Everything that a stage changes as it trains, and so all that its checkpoint holds."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors import SafetensorError
from safetensors.torch import load_file
from stablematerials.core.errors import BadInput
from torch import Tensor, nn

from ..settings import LoopSettings
from ..storage import read_facts, write_tensors
from .optimisers import make_optimiser

# In steps. The average is kept in host memory, and each update copies the whole network there.
AVERAGE_EVERY = 10


@dataclass
class Spent:
    """Work that was kept, over all sittings. Processor time counts every thread and process."""

    steps: int = 0
    seconds: float = 0
    cpu_seconds: float = 0


class State:
    """Random numbers need no saving: each pass seeds its own from the step."""

    def __init__(self, stage: nn.Module, settings: LoopSettings, accelerator: Accelerator) -> None:
        self.settings = settings
        self.scaler = accelerator.scaler
        self.spent = Spent()
        self.weights = {name: each for name, each in stage.named_parameters() if each.requires_grad}
        self.optimiser = make_optimiser(self.weights, settings, accelerator.mixed_precision)
        self.average: dict[str, Tensor] = {}
        if settings.ema and accelerator.is_main_process:
            for name, weight in self.weights.items():
                if not name.startswith("discriminator."):
                    self.average[name] = weight.detach().to("cpu", copy=True)

    @torch.no_grad()
    def advance(self) -> None:
        self.spent.steps += 1
        step = self.spent.steps
        if step % AVERAGE_EVERY and self.settings.progress(step, self.spent.seconds) < 1:
            return
        decay = min(self.settings.ema, step / (step + 9))  # A young average must forget its start.
        steps_since = step % AVERAGE_EVERY or AVERAGE_EVERY
        for name, average in self.average.items():
            average.lerp_(self.weights[name].cpu(), 1 - decay**steps_since)

    @torch.no_grad()
    def adopt_average(self) -> None:
        for name, average in self.average.items():
            self.weights[name].copy_(average)

    def save(self, file: Path) -> None:
        tensors = {f"average/{name}": average for name, average in self.average.items()}
        for name, weight in self.weights.items():
            slots = {"weight": weight, **self.optimiser.state.get(weight, {})}
            tensors |= {f"{slot}/{name}": tensor for slot, tensor in slots.items()}
        scaler = self.scaler.state_dict() if self.scaler else None
        write_tensors(file, tensors, {"spent": asdict(self.spent), "scaler": scaler})

    @torch.no_grad()
    def restore(self, file: Path) -> None:
        try:
            self._restore(file)
        except (SafetensorError, KeyError, RuntimeError) as error:
            problem = f"The checkpoint {file} is damaged, or is for other settings ({error})."
            remedy = "Put the settings back, or remove that file to start the stage again."
            raise BadInput(problem, remedy) from error

    def _restore(self, file: Path) -> None:
        facts = read_facts(file)
        tensors = load_file(file)
        for name, weight in self.weights.items():
            weight.copy_(tensors[f"weight/{name}"])
            if name in self.average:
                self.average[name].copy_(tensors.get(f"average/{name}", weight))
        for key, tensor in tensors.items():
            slot, name = key.split("/")
            weight = self.weights[name]
            if slot == "step":
                device = weight.device if self.optimiser.defaults["fused"] else "cpu"
                self.optimiser.state[weight][slot] = tensor.to(device, copy=True)
            elif slot not in ("weight", "average"):
                # Moments must share their weight's memory layout.
                self.optimiser.state[weight][slot] = torch.empty_like(weight).copy_(tensor)
        self.spent = Spent(**facts["spent"])
        if self.scaler and facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
