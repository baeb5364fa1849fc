"""CUDA graphs: a network's hundreds of kernel launches, replayed as one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

MAX_GRAPHS = 8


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
        return self.output.clone()  # The graphs share their memory, so the next replay may overwrite it.


class Graphs:
    """Runs a call plainly the first time that it sees its shapes, and from the second time on as a graph."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.seen: set[Hashable] = set()
        self.recordings: dict[Hashable, Recording] = {}  # Least recently used first.

    def run(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        key = (function, *(argument.shape if isinstance(argument, Tensor) else argument for argument in arguments))
        if key not in self.seen:
            self.seen.add(key)
            return function(*arguments)
        with torch.cuda.device(self.device):
            known = key in self.recordings
            self.recordings[key] = self.recordings.pop(key) if known else self._record(function, arguments)
            if len(self.recordings) > MAX_GRAPHS:
                del self.recordings[next(iter(self.recordings))]
            return self.recordings[key].replay(arguments)

    def _record(self, function: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Recording:
        inputs = [argument.clone() if isinstance(argument, Tensor) else argument for argument in arguments]
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(
            self.stream
        ):  # cuBLAS and cuDNN set up each stream on first use, which cannot be recorded.
            function(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"):
            output = function(*inputs)
        return Recording(graph, inputs, output)
