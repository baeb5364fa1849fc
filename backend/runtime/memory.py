"""The memory that a model's networks share, and what they give up when it runs out."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakSet

import torch

from ..core.faults import is_out_of_memory
from .devices import release_memory

if TYPE_CHECKING:
    from .loaded import LoadedNetwork

HOST = torch.device("cpu")
Result = TypeVar("Result")
log = logging.getLogger(__name__)


class MemoryBudget:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        # So that dropping a pipeline frees its weights at once.
        self.stages: WeakSet[LoadedNetwork] = WeakSet()
        self.batch_limits: dict[LoadedNetwork, int] = {}
        self.is_tight = False  # Only one network is loaded at a time, and none has CUDA graphs.
        self.on_host: set[LoadedNetwork] = set()

    def fitting(
        self, stage: "LoadedNetwork", attempt: Callable[[], Result], batch: int = 1
    ) -> Result:
        """Try again with half the batch, then with no other network loaded, and then on the CPU."""
        while True:
            try:
                return attempt()
            except Exception as error:
                if not is_out_of_memory(error) or not (economy := self._economise(stage, batch)):
                    raise
            log.warning("Memory ran out, so %s continues %s.", stage.part, economy)
            # Only here: until now the traceback held the failed attempt's tensors.
            release_memory(self.device)

    def make_way(self) -> None:
        if self.is_tight:
            self._empty()
            release_memory(self.device)

    def relax(self) -> None:
        """Whatever took the memory, such as a render, may be gone by the next job."""
        if self.is_tight:
            self._empty()
        self.batch_limits = {}
        self.is_tight = False
        self.on_host = set()

    def _economise(self, stage: "LoadedNetwork", batch: int) -> str | None:
        if stage.network is not None and (
            size := min(batch, self.batch_limits.get(stage, batch)) // 2
        ):
            self.batch_limits[stage] = size
            return f"in batches of {size}"
        self._empty()
        if not self.is_tight:
            self.is_tight = True
            return "with no other network loaded"
        if self.device != HOST and stage not in self.on_host:
            self.on_host.add(stage)
            return "on the CPU"
        return None

    def _empty(self) -> None:
        for stage in self.stages:
            stage.unload()
