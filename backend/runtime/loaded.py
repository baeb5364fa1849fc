"""One network of a model, loaded when first needed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic

import torch
from torch import Tensor

from ..imaging.lazy import HOST
from .batches import in_batches
from .devices import NAMES
from .memory import MemoryBudget
from .model import Model
from .placement import Placement
from .precision import Precisions, is_sound
from .variants import VARIANTS, Call, Network, Variant, caller, tune
from .verdicts import Verdicts

Check = Callable[[Tensor], Tensor | bool]
CALLS_AHEAD = 4  # With more, progress and cancelling would lag on a slow card.


class _Unsound(Exception):
    pass


class LoadedNetwork(Generic[Network]):
    def __init__(
        self,
        model: Model,
        part: str,
        build: Callable[[Any], Network],
        config_type: type,
        device: torch.device,
        dtypes: Sequence[torch.dtype],
        memory: MemoryBudget | None = None,
        variants: Sequence[Variant] = VARIANTS,
    ) -> None:
        self.model = model
        self.part = part
        self.build = build
        self.config_type = config_type
        self.device = device
        self.precisions = Precisions(part, dtypes)
        self.variants = variants
        self.memory = memory or MemoryBudget(device)
        self.memory.networks.add(self)
        self.loaded: tuple[Network, Call] | None = None
        self.applied: list[Variant] = []
        self._unread: list[Tensor | bool] | None = None

    @property
    def config(self) -> Any:
        return self.model.config(self.part, self.config_type)

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint(self.part)

    @property
    def place(self) -> Placement:
        if self.part in self.memory.on_host:
            return Placement(HOST, torch.float32)
        return Placement(self.device, self.precisions.current)

    @property
    def precision(self) -> str:
        return NAMES[self.place.dtype]

    @property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.fingerprint, self.place)

    @property
    def tuned(self) -> list[str]:
        """The variants in use that the tuner chose."""
        return [variant.name for variant in self.applied if variant.needs_trial]

    @property
    def is_loaded(self) -> bool:
        return self.loaded is not None

    def load(self) -> Network:
        network, _ = self.memory.retrying(self, self._load)
        return network

    def unload(self) -> None:
        self.loaded = None

    def run(self, method: Call, *arguments: Any, check: Check = is_sound) -> Tensor:
        """Call a method of the network, in the narrowest precision that passes `check`."""
        attempt = partial(self._call, method, arguments)
        while True:
            result = self.memory.retrying(self, attempt, batch=len(arguments[0]))
            passed = check(result)
            if self._unread is not None:
                self._unread.append(passed)
                if len(self._unread) == CALLS_AHEAD:
                    self._read_checks()
                return result
            if passed:
                return result
            self._widen()

    def without_waiting(self, work: Callable[[], Tensor]) -> Tensor:
        """For work that calls this network in a chain: the host prepares a call during the last.

        The checks are read late, so if one has failed, all the work is done again.
        """
        while self.device != HOST:
            self._unread = []
            try:
                result = work()
                self._read_checks()
                return result
            except _Unsound:
                self._widen()
            finally:
                self._unread = None
        return work()

    def _read_checks(self) -> None:
        checks = self._unread or []
        self._unread = []
        if not all(checks):
            raise _Unsound

    def _widen(self) -> None:
        if self.place.dtype == torch.float32 or not self.precisions.wider:
            problem = f"{self.part} gives non-finite or constant values even in fp32"
            raise self.model.damaged(problem)
        self.precisions.widen()
        self.unload()

    def _load(self) -> tuple[Network, Call]:
        if self.loaded is None:
            self.memory.make_way()
            # Now, so that it describes the weights in use should the file change.
            self.model.fingerprint(self.part)
            place = self.place
            self.applied = self._chosen_variants()
            network = self.model.load(self.part, self.build, self.config_type, place)
            self.loaded = tune(network, place, self.applied), caller(place, self.applied)
        return self.loaded

    def _chosen_variants(self) -> list[Variant]:
        kept = self.verdicts.kept()
        return [
            variant
            for variant in self.variants
            if variant.suits(self.place)
            and (variant.name in kept or not variant.needs_trial)
            and not (variant.takes_memory and self.memory.is_tight)
        ]

    def _call(self, method: Call, arguments: tuple[Any, ...]) -> Tensor:
        network, call = self._load()
        size = self.memory.batch_limits.get(self.part, len(arguments[0]))
        with torch.inference_mode():
            result = in_batches(partial(call, method, network), arguments, size, self.place.device)
            return result.to(self.device)
