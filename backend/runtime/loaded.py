"""One network of a model, loaded when first needed."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from ..core.errors import BadInput, Failure
from ..core.faults import is_out_of_memory
from ..imaging.lazy import HOST
from .batches import in_batches
from .devices import NAMES
from .half_copies import HalfCopy
from .layout import weights_file
from .memory import MemoryBudget
from .model import Model
from .placement import Placement
from .precision import Precisions, is_sound
from .variants import VARIANTS, Call, Network, Variant, caller, tune
from .verdicts import Verdict, Verdicts

Result = TypeVar("Result")
Check = Callable[[Tensor], Tensor | bool]
CALLS_AHEAD = 4  # With more, progress and cancelling would lag on a slow card.
log = logging.getLogger(__name__)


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
        self.on_trial: set[str] | None = None  # The tuner's choice, in place of the verdicts.
        self._unread: list[Tensor | bool] | None = None

    @property
    def config(self) -> Any:
        return self.model.config(self.part, self.config_type)

    @property
    def fingerprint(self) -> str:
        return self.model.fingerprint(self.part)

    @property
    def place(self) -> Placement:
        place = self.usual_place
        chosen = [variant.dtype for variant in self.applied if variant.dtype]
        return Placement(place.device, chosen[0]) if chosen else place

    @property
    def usual_place(self) -> Placement:
        """Before any variant has changed it."""
        if self.part in self.memory.on_host:
            return Placement(HOST, torch.float32)
        return Placement(self.device, self.precisions.current)

    @property
    def allowed(self) -> list[Variant]:
        place = self.usual_place
        return [variant for variant in self.variants if variant.suits(place)]

    @property
    def half_copy(self) -> HalfCopy:
        return HalfCopy(self.model.folder / weights_file(self.part), self.place)

    @property
    def precision(self) -> str:
        return NAMES[self.place.dtype]

    @property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.fingerprint, self.usual_place)

    @property
    def tuned(self) -> list[str]:
        """The variants in use that the tuner chose."""
        return [variant.name for variant in self.applied if variant.needs_trial]

    @property
    def is_loaded(self) -> bool:
        return self.loaded is not None

    @property
    def size(self) -> int:
        """Its weights' bytes on the device, if they are stored in fp32 as published."""
        file = self.model.folder / weights_file(self.part)
        return file.stat().st_size * self.precisions.current.itemsize // 4 if file.is_file() else 0

    def load(self) -> Network:
        network, _ = self._attempt(self._load)
        return network

    def unload(self) -> None:
        self.loaded = None

    def follow_budget(self) -> None:
        """Take up or give up the variants that take memory. Graphs alone need no reload."""
        if self.loaded is None:
            return
        wanted = [each for each in self._chosen_variants() if each.takes_memory]
        changes = {each for each in self.applied if each.takes_memory} ^ set(wanted)
        if any(not each.wrap for each in changes):
            self.unload()
        elif changes:
            self.applied = [each for each in self.applied if not each.takes_memory] + wanted
            self.loaded = self.loaded[0], caller(self.place, self.applied)

    def write_half_copy(self) -> None:
        if self.half_copy.is_wanted:
            self.half_copy.write(self.model.load(self.part, self.build, self.config_type))

    def run(self, method: Call, *arguments: Any, check: Check = is_sound) -> Tensor:
        """Call a method of the network, in the narrowest precision that passes `check`."""
        attempt = partial(self._call, method, arguments)
        while True:
            result = self._attempt(attempt, batch=len(arguments[0]))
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

    @property
    def _has_suspects(self) -> bool:
        return bool(self.tuned) and self.on_trial is None

    def _attempt(self, work: Callable[[], Result], batch: int = 1) -> Result:
        """A variant that passed its trial may fail later, as when its compiler is removed."""
        try:
            return self.memory.retrying(self, work, batch)
        except Exception as error:
            if not self._has_suspects or isinstance(error, Failure) or is_out_of_memory(error):
                raise
            verdict = Verdict("failed", f"{type(error).__name__}, in a job")
        with suppress(OSError):  # First, since a GPU's fault may leave this process no second try.
            for name in self.tuned:
                self.verdicts.record(name, verdict)
        self._drop_tuned()
        return self.memory.retrying(self, work, batch)

    def _read_checks(self) -> None:
        checks = self._unread or []
        self._unread = []
        if not all(checks):
            raise _Unsound

    def _drop_tuned(self) -> None:
        log.warning("%s continues without %s.", self.part, ", ".join(self.tuned))
        self.variants = [variant for variant in self.variants if not variant.needs_trial]
        self.applied = []
        self.unload()

    def _widen(self) -> None:
        if self._has_suspects:
            self._drop_tuned()
            return
        if self.place.dtype == torch.float32 or not self.precisions.wider:
            problem = f"{self.part} gives non-finite or constant values even in fp32"
            raise self.model.damaged(problem)
        self.precisions.widen()
        self.unload()

    def _load(self) -> tuple[Network, Call]:
        if self.loaded is None:
            self.memory.make_way(self)
            # Now, so that it describes the weights in use should the file change.
            self.model.fingerprint(self.part)
            self.applied = self._chosen_variants()
            place = self.place
            network = self._read(place)
            self.loaded = tune(network, place, self.applied), caller(place, self.applied)
        return self.loaded

    def _read(self, place: Placement) -> Network:
        read = partial(self.model.load, self.part, self.build, self.config_type, place)
        copy = self.half_copy.file
        if copy.is_file():
            with suppress(BadInput):
                return read(copy)
            with suppress(OSError):
                copy.unlink()  # It is damaged, and the tuner will write another.
        return read()

    def _chosen_variants(self) -> list[Variant]:
        kept = self.verdicts.kept() if self.on_trial is None else self.on_trial
        chosen = [each for each in self.allowed if each.name in kept or not each.needs_trial]
        if self.memory.is_tight:
            chosen = [each for each in chosen if not each.takes_memory]
        excluded = {each.excludes for each in chosen}
        return [each for each in chosen if each.name not in excluded]

    def _call(self, method: Call, arguments: tuple[Any, ...]) -> Tensor:
        network, call = self._load()
        size = self.memory.batch_limits.get(self.part, len(arguments[0]))
        with torch.inference_mode():
            result = in_batches(partial(call, method, network), arguments, size, self.place.device)
            return result.to(self.device)
