"""A stage's pass as a CUDA graph. With small networks, a card otherwise waits for the host."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from .stage import Losses

REHEARSALS = 2  # In them cuDNN chooses its kernels, and the compiler does its work.


class RecordedPass:
    def __init__(self, forward: Callable[[], Losses], weights: Iterable[nn.Parameter]) -> None:
        """Replays draw new random numbers, from wherever the card's generator then stands."""
        self.weights = list(weights)
        self.graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(REHEARSALS):
                self._run(forward)
        torch.cuda.synchronize()
        with torch.cuda.graph(self.graph, stream=stream):
            self.losses, self.gradients = self._run(forward)

    def __call__(self) -> Losses:
        """Leaves the gradients with the weights."""
        self.graph.replay()
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.losses

    def _run(self, forward: Callable[[], Losses]) -> tuple[Losses, list[Tensor | None]]:
        losses = forward()
        torch.stack(list(losses.values())).sum().backward()
        gradients = [weight.grad for weight in self.weights]
        for weight in self.weights:
            weight.grad = None
        return {name: loss.detach() for name, loss in losses.items()}, gradients
