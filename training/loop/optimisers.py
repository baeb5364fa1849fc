"""The optimisers, and the learning rate at each step."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..settings import LoopSettings

WEIGHT_DECAY = 0.01
MOMENTUM = 0.95


def learning_rate(settings: LoopSettings, step: int) -> float:
    warming = (step + 1) / max(1, settings.warmup)
    cooling = (settings.steps - step) / max(1, settings.cooldown * settings.steps)
    return settings.rate * min(1, warming) * min(1, cooling)


def make_optimiser(
    parameters: Mapping[str, nn.Parameter], settings: LoopSettings, precision: str
) -> torch.optim.Optimizer:
    if settings.optimiser == "muon":
        return Muon(parameters, torch.bfloat16 if precision == "bf16" else torch.float32)
    decay = WEIGHT_DECAY if settings.optimiser == "adamw" else 0
    # Fused, because the other kinds make a temporary as large as the network.
    return torch.optim.AdamW(parameters.values(), weight_decay=decay, fused=True)


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for inner matrices, and Adam for the rest.

    torch's own takes no convolutions. `dtype` is that of the orthogonalisation, which in fp32 can
    take a CPU as long as a small network's whole pass.
    """

    def __init__(self, parameters: Mapping[str, nn.Parameter], dtype: torch.dtype) -> None:
        super().__init__(parameters.values(), betas=(0.9, 0.99), weight_decay=0, foreach=True)
        self.dtype = dtype
        self.matrices = [weight for name, weight in parameters.items() if _is_inner(name, weight)]

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for weight in self.matrices:
            if weight.grad is None:
                continue
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            ahead = weight.grad.lerp_(momentum, MOMENTUM).movedim(1, -1)  # As it lies in memory.
            direction = orthogonalised(ahead.flatten(1).to(self.dtype))
            size = (
                0.2 * max(direction.shape) ** 0.5
            )  # That of Adam's step, so one rate serves both.
            weight.mul_(1 - rate * WEIGHT_DECAY)
            weight.sub_(direction.reshape(ahead.shape).movedim(-1, 1), alpha=rate * size)
            weight.grad = None  # Adam passes over it.
        return super().step(closure)


def _is_inner(name: str, weight: Tensor) -> bool:
    is_matrix = min(len(weight), weight[0].numel()) >= 16
    return is_matrix and "conv_out" not in name and "token_embedding" not in name


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with values near 1, by Newton-Schulz."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, factor, matrix, beta=3.4445)
    return matrix
