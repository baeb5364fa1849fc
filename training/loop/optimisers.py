"""The optimisers, and the learning rate at each step."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..settings import LoopSettings

WEIGHT_DECAY = 0.01
NO_MATRICES = ("conv_out", "token_embedding", "heads.")  # Their rows have no bearing on each other.


def learning_rate(settings: LoopSettings, step: int, seconds: float = 0) -> float:
    warming = (step + 1) / max(1, settings.warmup)
    left = 1 - settings.progress(step, seconds)
    cooling = left / max(settings.cooldown, 1 / settings.steps)
    return settings.rate * min(1, warming) * min(1, cooling)


def make_optimiser(
    parameters: Mapping[str, nn.Parameter], settings: LoopSettings, precision: str
) -> torch.optim.Optimizer:
    if settings.optimiser == "muon":
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        return Muon(parameters, settings.momentum, dtype)
    decay = WEIGHT_DECAY if settings.optimiser == "adamw" else 0
    # Fused, because the other kinds make a temporary as large as the network.
    return torch.optim.AdamW(parameters.values(), weight_decay=decay, fused=True)


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for inner matrices, and Adam for the rest.

    torch's own takes no convolutions. `dtype` is that of the orthogonalisation, which in fp32 can
    take a CPU as long as a small network's whole pass.
    """

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], momentum: float, dtype: torch.dtype
    ) -> None:
        betas = min(momentum, 0.9), 0.99
        super().__init__(parameters.values(), betas=betas, weight_decay=0, foreach=True)
        self.momentum = momentum
        self.dtype = dtype
        # Those of one shape go together, or a card would mostly wait for the host.
        self.matrices: dict[torch.Size, list[nn.Parameter]] = {}
        for name, weight in parameters.items():
            if _is_inner(name, weight):
                self.matrices.setdefault(weight.shape, []).append(weight)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for alike in self.matrices.values():
            if weights := [weight for weight in alike if weight.grad is not None]:
                self._move(weights, self.param_groups[0]["lr"])
        return super().step(closure)

    def _move(self, weights: list[Any], rate: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, momenta, self.momentum)  # Nesterov's look ahead.
        ahead = torch.stack([each.movedim(1, -1) for each in gradients])  # As they lie in memory.
        directions = orthogonalised(ahead.flatten(2).to(self.dtype)).to(ahead.dtype)
        size = 0.2 * max(directions.shape[1:]) ** 0.5  # That of Adam's step: one rate serves both.
        steps = directions.reshape(ahead.shape).movedim(-1, 2).unbind()
        torch._foreach_mul_(weights, 1 - rate * WEIGHT_DECAY)
        torch._foreach_sub_(weights, steps, alpha=rate * size)
        for weight in weights:
            weight.grad = None  # Adam passes over it.


def _is_inner(name: str, weight: Tensor) -> bool:
    is_matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= 16
    return is_matrix and not any(part in name for part in NO_MATRICES)


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, M, N) with the same singular vectors and values near 1, by Newton-Schulz."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=3.4445)
    return matrices
