"""The memory that a model's networks share, and what they give up when it is short."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar
from weakref import WeakSet

import torch

from ..core.faults import is_out_of_memory
from ..imaging.lazy import HOST
from .devices import holding_at_most, release_memory, room_on

Result = TypeVar("Result")
CLIP = ("text_encoder", "vision_encoder")  # A prompt needs them only once.
# Bytes beside the weights.
FOR_PIXELS = 300_000_000  # What goes on between the networks' calls.
FOR_SPEED = 1_500_000_000  # Also the speed-ups that take memory, such as CUDA graphs.
log = logging.getLogger(__name__)


class Unloadable(Protocol):
    part: str

    @property
    def size(self) -> int: ...

    @property
    def is_loaded(self) -> bool: ...

    def unload(self) -> None: ...

    def follow_budget(self) -> None: ...


class MemoryBudget:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.room = math.inf  # The bytes that we may hold there.
        # Weak, so that dropping a pipeline frees its weights at once.
        self.networks: WeakSet[Unloadable] = WeakSet()
        self.needed: set[str] = set()  # By this job. These three hold parts.
        self.batch_limits: dict[str, int] = {}
        self.on_host: set[str] = set()
        self.is_tight = False  # No speed-up that takes memory is used.

    def plan(self, networks: Sequence[Unloadable]) -> None:
        """Before each job, since a render may have taken memory or given it back."""
        self.room = room_on(self.device)
        self.needed = {each.part for each in networks}
        self.batch_limits.clear()
        on_host = {each.part for each in self.networks if each.size > self.room}
        for network in self.networks:
            if network.part in on_host ^ self.on_host:
                network.unload()
        self.on_host = on_host
        weights = sum(each.size for each in {*networks, *self._residents()})
        self._set_tight(weights + FOR_SPEED > self.room)
        self._make_room(FOR_PIXELS)

    def make_way(self, network: Unloadable) -> None:
        if network.part not in self.on_host:
            self._make_room(network.size)

    def retrying(self, network: Unloadable, work: Callable[[], Result], batch: int = 1) -> Result:
        """Try again with ever less: see `_economise`."""
        while True:
            if not network.is_loaded:  # The driver takes its share bit by bit, as kernels load.
                self.room = room_on(self.device)
            try:
                with holding_at_most(self.room, self.device):
                    return work()
            except Exception as error:
                economy = is_out_of_memory(error) and self._economise(network, batch)
                if not economy:
                    raise
            log.warning("Memory ran out, so %s continues %s.", network.part, economy)
            # Only here: until now the traceback held the failed attempt's tensors.
            release_memory(self.device)

    def _economise(self, network: Unloadable, batch: int) -> str | None:
        """The cheapest loss that is left."""
        spare = self._least_needed(but=network)
        if spare and spare.part in CLIP:
            spare.unload()
            return f"with {spare.part} unloaded"
        if not self.is_tight:
            self._set_tight(True)
            return "without the speed-ups that take memory"
        half = min(batch, self.batch_limits.get(network.part, batch)) // 2
        if network.is_loaded and half:
            self.batch_limits[network.part] = half
            return f"in batches of {half}"
        if spare:
            spare.unload()
            return f"with {spare.part} unloaded"
        network.unload()
        if self.device != HOST and network.part not in self.on_host:
            self.on_host.add(network.part)
            return "on the CPU"
        return None

    def _set_tight(self, is_tight: bool) -> None:
        if is_tight != self.is_tight:
            self.is_tight = is_tight
            for network in self.networks:
                network.follow_budget()

    def _make_room(self, size: int) -> None:
        while sum(each.size for each in self._residents()) + size > self.room:
            if not (spare := self._least_needed()):
                return
            spare.unload()
            release_memory(self.device)

    def _residents(self) -> list[Unloadable]:
        return [each for each in self.networks if each.is_loaded and each.part not in self.on_host]

    def _least_needed(self, but: Unloadable | None = None) -> Unloadable | None:
        """CLIP, then what this job does not use, and of equals the quickest to read again."""
        return min(
            (each for each in self._residents() if each is not but),
            key=lambda each: (each.part not in CLIP, each.part in self.needed, each.size),
            default=None,
        )
