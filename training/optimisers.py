"""The optimisers, and the learning rate at each step."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .settings import LoopSettings

WEIGHT_DECAY = 0.01
MOMENTUM = 0.95


def learning_rate(settings: LoopSettings, step: int) -> float:
    cooling = (settings.steps - step) / max(1, settings.cooldown * settings.steps)
    return settings.rate * min(1, (step + 1) / max(1, settings.warmup)) * min(1, cooling)


def make_optimiser(
    parameters: Mapping[str, nn.Parameter], settings: LoopSettings
) -> torch.optim.Optimizer:
    if settings.optimiser == "muon":
        return Muon(parameters)
    decay = WEIGHT_DECAY * (settings.optimiser == "adamw")
    # Fused, because the other kinds make a temporary as large as the network.
    return torch.optim.AdamW(parameters.values(), weight_decay=decay, fused=True)


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for inner matrices, and Adam for the rest. torch's own takes no
    convolutions.
    """

    def __init__(self, parameters: Mapping[str, nn.Parameter]) -> None:
        super().__init__(parameters.values(), betas=(0.9, 0.99), weight_decay=0, foreach=True)
        self.matrices = [
            weight
            for name, weight in parameters.items()
            if min(len(weight), weight[0].numel()) >= 16
            and not any(end in name for end in ("conv_out", "positional"))
        ]

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        rate = self.param_groups[0]["lr"]
        for weight in self.matrices:
            if weight.grad is not None:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                direction = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
                # That of a usual Adam step, so that one rate serves both.
                size = 0.2 * max(direction.shape) ** 0.5
                weight.mul_(1 - rate * WEIGHT_DECAY).sub_(
                    direction.reshape(weight.shape), alpha=rate * size
                )
                weight.grad = None  # Adam passes over it.
        return super().step(closure)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with values near 1.

    Newton-Schulz runs on the Gram matrix, which is far smaller.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix @ matrix.T
    total = torch.eye(len(matrix), device=matrix.device)
    for _ in range(5):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal().add_(3.4445)
        gram = factor @ gram @ factor
        total = factor @ total
    return total @ matrix
