"""One network of a model, loaded when first needed and run in the narrowest precision that gives a
sound result.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Generic

import torch
from torch import Tensor

from .devices import NAMES
from .graphs import Graphs
from .memory import HOST, MemoryBudget
from .model import Model
from .variants import Network, Placement, tune

log = logging.getLogger(__name__)


class LoadedNetwork(Generic[Network]):
    def __init__(
        self,
        model: Model,
        part: str,
        build: Callable[[Any], Network],
        config_type: type,
        device: torch.device,
        dtypes: list[torch.dtype],
        room: MemoryBudget | None = None,
        graphed: bool = False,
    ) -> None:
        self.model = model
        self.part = part
        self.build = build
        self.config_type = config_type
        self.device = device
        self.dtypes = list(dtypes)
        self.graphed = graphed and device.type == "cuda" and not torch.version.hip
        self.network: Network | None = None
        self.graphs: Graphs | None = None
        self.room = room or MemoryBudget(device)
        self.room.stages.add(self)

    @property
    def place(self) -> Placement:
        return (
            Placement(HOST, torch.float32)
            if self in self.room.on_host
            else Placement(self.device, self.dtypes[0])
        )

    @property
    def precision(self) -> str:
        return NAMES[self.place.dtype]

    def load(self) -> Network:
        return self.room.fitting(self, self._load)

    def unload(self) -> None:
        self.network = self.graphs = None

    def run(self, method: Callable[..., Tensor], *arguments: Any, patch: bool = False) -> Tensor:
        """Call a method of the network. Once a precision has failed, the stage stays in the wider
        one.

        A `patch` of a larger picture may well be flat, and runs under statistics that no graph
        could follow.
        """
        sound = (lambda result: bool(result.sum().isfinite())) if patch else is_sound
        call = partial(self._call, method, arguments, graphed=not patch)
        while not sound(result := self.room.fitting(self, call, len(arguments[0]))):
            if self.place.dtype == self.dtypes[-1]:
                raise self.model.damaged(
                    f"{self.part} gives non-finite or constant values even in fp32"
                )
            failed = NAMES[self.dtypes.pop(0)]
            log.warning(
                "%s gave unusable values in %s, and continues in %s.",
                self.part,
                failed,
                self.precision,
            )
            self.unload()
        return result

    def _load(self) -> Network:
        if self.network is None:
            self.room.make_way()
            # Now, so that it describes the weights in use should the file change.
            self.model.fingerprint(self.part)
            self.network = tune(
                self.model.load(self.part, self.build, self.config_type, self.place), self.place
            )
            self.graphs = Graphs(self.device) if self.graphed and not self.room.is_tight else None
        return self.network

    def _call(
        self, method: Callable[..., Tensor], arguments: tuple[Any, ...], graphed: bool
    ) -> Tensor:
        """The first argument is a batch, and so is any other tensor of its length."""
        network = self._load()
        count = len(arguments[0])
        call = partial(self.graphs.run, method) if self.graphs and graphed else method
        size = self.room.batch_limits.get(self, count)

        def share(argument: Any, first: int) -> Any:
            if not isinstance(argument, Tensor):
                return argument
            return (argument[first : first + size] if len(argument) == count else argument).to(
                self.place.device
            )

        with torch.inference_mode():
            results = [
                call(network, *(share(each, first) for each in arguments))
                for first in range(0, count, size)
            ]
            return (torch.cat(results) if len(results) > 1 else results[0]).to(self.device)


def is_sound(batch: Tensor) -> bool:
    """Whether every sample is finite and varies in some channel.

    One flat map is normal; nine are an overflow.
    """
    values = batch[:, None]
    if batch.ndim == 4:
        # Even a constant varies at a zero-padded border, and rounding in the upsamplers gives it a
        # period of 8.
        rows, columns = (
            slice(side // 4, side - side // 4, 8 if side >= 64 else 1) for side in batch.shape[2:]
        )
        values = batch[:, :, rows, columns].flatten(2)
    varies = (values != values[..., :1]).flatten(1).any(1)
    return bool(varies.all() & batch.sum().isfinite())
