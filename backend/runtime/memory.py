"""The memory that a model's networks share, and what they give up when it runs out."""

import logging
from collections.abc import Callable
from typing import Protocol, TypeVar
from weakref import WeakSet

import torch

from ..core.faults import is_out_of_memory
from ..imaging.lazy import HOST
from .devices import release_memory

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Unloadable(Protocol):
    part: str

    @property
    def is_loaded(self) -> bool: ...

    def unload(self) -> None: ...


class MemoryBudget:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Weak, so that dropping a pipeline frees its weights at once.
        self.networks: WeakSet[Unloadable] = WeakSet()
        self.batch_limits: dict[str, int] = {}  # By part, as is the next.
        self.on_host: set[str] = set()
        self.is_tight = False  # Only one network is loaded at a time, and none has CUDA graphs.

    def retrying(self, network: Unloadable, work: Callable[[], Result], batch: int = 1) -> Result:
        """Try again with half the batch, then with no other network loaded, and then on the CPU."""
        while True:
            try:
                return work()
            except Exception as error:
                economy = is_out_of_memory(error) and self._economise(network, batch)
                if not economy:
                    raise
            log.warning("Memory ran out, so %s continues %s.", network.part, economy)
            # Only here: until now the traceback held the failed attempt's tensors.
            release_memory(self.device)

    def make_way(self) -> None:
        if self.is_tight:
            self._unload_all()
            release_memory(self.device)

    def relax(self) -> None:
        """Whatever took the memory, such as a render, may be gone by the next job."""
        if self.is_tight:
            self._unload_all()
        self.batch_limits.clear()
        self.on_host.clear()
        self.is_tight = False

    def _economise(self, network: Unloadable, batch: int) -> str | None:
        half = min(batch, self.batch_limits.get(network.part, batch)) // 2
        if network.is_loaded and half:
            self.batch_limits[network.part] = half
            return f"in batches of {half}"
        self._unload_all()
        if not self.is_tight:
            self.is_tight = True
            return "with no other network loaded"
        if self.device != HOST and network.part not in self.on_host:
            self.on_host.add(network.part)
            return "on the CPU"
        return None

    def _unload_all(self) -> None:
        for network in self.networks:
            network.unload()
