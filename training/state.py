"""Everything that a stage changes as it trains, and so all that its checkpoint holds."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from stablematerials.core.errors import BadInput
from torch import nn

from .optimisers import make_optimiser
from .settings import LoopSettings
from .storage import read_facts, write_tensors

# Steps. The average is kept in host memory, and each update copies the whole network there.
AVERAGE_EVERY = 10


@dataclass
class Spent:
    """Work that was kept, over all sittings.

    Processor time is summed over threads and processes.
    """

    steps: int = 0
    seconds: float = 0
    cpu_seconds: float = 0


class State:
    """Random numbers need no saving: each pass seeds its own from the step."""

    def __init__(
        self, task: nn.Module, settings: LoopSettings, scaler: Any, averaged: bool
    ) -> None:
        self.settings = settings
        self.scaler = scaler
        self.spent = Spent()
        self.weights = {
            name: weight for name, weight in task.named_parameters() if weight.requires_grad
        }
        self.optimiser = make_optimiser(self.weights, settings)
        self.average = {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in self.weights.items()
            if averaged and settings.ema and not name.startswith("discriminator.")
        }

    @torch.no_grad()
    def advance(self) -> None:
        self.spent.steps += 1
        if (step := self.spent.steps) % AVERAGE_EVERY == 0 or step == self.settings.steps:
            # A young average must forget the starting weights.
            decay = min(self.settings.ema, step / (step + 9))
            for name, average in self.average.items():
                average.lerp_(
                    self.weights[name].cpu(), 1 - decay ** (step % AVERAGE_EVERY or AVERAGE_EVERY)
                )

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
            raise BadInput(
                problem, "Put the settings back, or remove that file to start the stage again."
            ) from error

    def _restore(self, file: Path) -> None:
        facts = read_facts(file)
        tensors = load_file(file)
        fused = self.optimiser.defaults["fused"]
        for name, weight in self.weights.items():
            weight.copy_(tensors[f"weight/{name}"])
            if name in self.average:
                self.average[name].copy_(tensors.get(f"average/{name}", weight))
        for key, tensor in tensors.items():
            slot, name = key.split("/")
            weight = self.weights[name]
            if slot == "step":
                self.optimiser.state[weight][slot] = tensor.to(
                    weight.device if fused else "cpu", copy=True
                )
            elif slot not in ("weight", "average"):
                # Moments must share their weight's memory layout.
                self.optimiser.state[weight][slot] = torch.empty_like(weight).copy_(tensor)
        self.spent = Spent(**facts["spent"])
        if self.scaler and facts["scaler"]:
            self.scaler.load_state_dict(facts["scaler"])
