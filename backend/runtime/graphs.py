"""CUDA graphs: a network's hundreds of kernel launches, replayed as one."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Recording costs about as much as three plain calls, so a single material never pays for it.
PLAIN_CALLS = 3
# Beyond this, new shapes run plainly. Deleting a graph would free the cuBLAS workspace that the
# others use.
MAX_GRAPHS = 16
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Any]
    output: Tensor

    def replay(self, arguments: tuple[Any, ...]) -> Tensor:
        for recorded, argument in zip(self.inputs, arguments, strict=True):
            if isinstance(recorded, Tensor):
                recorded.copy_(argument)
        self.graph.replay()
        # The graphs share their memory, so the next replay may overwrite it.
        return self.output.clone()


class Graphs:
    """Makes a call plainly until its shapes have come up a few times, and then as a graph."""

    def __init__(self, call: Callable[..., Tensor], device: torch.device) -> None:
        self.call = call
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.counts: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, Recording] = {}
        self.limit = MAX_GRAPHS

    def __call__(self, *arguments: Any) -> Tensor:
        key = tuple(each.shape if isinstance(each, Tensor) else each for each in arguments)
        self.counts[key] += 1
        is_due = key not in self.recordings and self.counts[key] > PLAIN_CALLS
        with torch.cuda.device(self.device):
            if is_due and len(self.recordings) < self.limit:
                try:
                    self.recordings[key] = self._record(arguments)
                except RuntimeError as error:
                    # Most likely the card is too small for the graphs' own memory.
                    log.warning("Continuing without CUDA graphs: %s", error)
                    self.recordings = {}
                    self.limit = 0
            if key in self.recordings:
                return self.recordings[key].replay(arguments)
            return self.call(*arguments)

    def _record(self, arguments: tuple[Any, ...]) -> Recording:
        inputs = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        # cuBLAS and cuDNN set up each stream on first use, which cannot be recorded.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            self.call(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
            output = self.call(*inputs)
        return Recording(graph, inputs, output)
