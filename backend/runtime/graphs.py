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
    """Runs a call plainly until its shapes have come up a few times, and from then on
    as a graph.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()
        self.calls: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, Recording] = {}
        self.room = MAX_GRAPHS

    def run(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        key = (
            function,
            *(
                argument.shape if isinstance(argument, Tensor) else argument
                for argument in arguments
            ),
        )
        self.calls[key] += 1
        with torch.cuda.device(self.device):
            if (
                key not in self.recordings
                and self.calls[key] > PLAIN_CALLS
                and len(self.recordings) < self.room
            ):
                try:
                    self.recordings[key] = self._record(function, arguments)
                except RuntimeError as error:
                    # Most likely the card is too small for the graphs' own memory.
                    log.warning("Continuing without CUDA graphs: %s", error)
                    self.recordings = {}
                    self.room = 0
            return (
                self.recordings[key].replay(arguments)
                if key in self.recordings
                else function(*arguments)
            )

    def _record(self, function: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Recording:
        inputs = [
            argument.clone() if isinstance(argument, Tensor) else argument for argument in arguments
        ]
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(
            self.stream
        ):  # cuBLAS and cuDNN set up each stream on first use, which cannot be recorded.
            function(*inputs)
        torch.cuda.current_stream().wait_stream(self.stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(
            graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"
        ):
            output = function(*inputs)
        return Recording(graph, inputs, output)
