"""Each variant beside those kept so far: it must agree with the plain path, and be faster."""

import faulthandler
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from ..core.errors import Failure
from ..core.faults import is_out_of_memory
from ..runtime.devices import release_memory
from ..runtime.loaded import LoadedNetwork
from ..runtime.runner import Runner
from ..runtime.variants import Variant
from ..runtime.verdicts import Verdict, Verdicts
from . import probes

MIN_GAIN = 1.03  # Less may be chance.
# A trial that outlasts these is taken to hang. It may have to compile, and to make whole materials.
PATIENCE_SECONDS = 300
PATIENCE_CALLS = 500
SHORT_OF_MEMORY = "Close other programs, and tune again."


def tunable(runner: Runner) -> list[LoadedNetwork]:
    networks: list[LoadedNetwork] = [runner.vae, *runner.unets.values(), *runner.refiners.values()]
    return [network for network in networks if runner.model.has(network.part)]


def untried(network: LoadedNetwork) -> list[Variant]:
    """What is lossy comes last, so that it is checked together with all that was kept."""
    tried = network.verdicts.read()
    variants = [each for each in network.allowed if each.needs_trial and each.name not in tried]
    return sorted(variants, key=lambda variant: variant.is_lossy)


class Tuner:
    """A trial is recorded as a crash before it begins, since afterwards nobody may be left to."""

    def __init__(self, runner: Runner, on_trial: Callable[[str], None] = lambda name: None) -> None:
        self.runner = runner
        self.on_trial = on_trial
        self.lock = threading.Lock()
        self.current: tuple[Verdicts, str] | None = None

    def run(self) -> bool:
        """Whether it has finished. A failure may spoil a GPU, so a new process must then go on."""
        for is_lossy in (False, True):
            for network in tunable(self.runner):
                if not self._tune(network, is_lossy):
                    return False
        for network in (*tunable(self.runner), self.runner.embedder.text):
            network.write_half_copy()
        return True

    def abandon(self) -> None:
        """From any thread, just before the process ends: this trial is no crash."""
        self.lock.acquire()  # For good, so that no other begins.
        self._settle(None)

    def _tune(self, network: LoadedNetwork, is_lossy: bool) -> bool:
        if not any(each.is_lossy == is_lossy for each in untried(network)):
            return True
        contest = Contest(self.runner, network)
        # Anew, since the network may just have fallen back on another precision.
        variants = [each for each in untried(network) if each.is_lossy == is_lossy]
        return all(self._try(contest, variant).outcome != "failed" for variant in variants)

    def _try(self, contest: "Contest", variant: Variant) -> Verdict:
        verdicts = contest.network.verdicts
        with self.lock:
            verdicts.record(variant.name, Verdict("crashed"))
            self.current = verdicts, variant.name
        patience = PATIENCE_SECONDS + PATIENCE_CALLS * contest.best_seconds
        faulthandler.dump_traceback_later(patience, exit=True, file=2)
        verdict = None
        try:
            self.on_trial(f"{contest.network.part}: {variant.name}")
            verdict = contest.judge(variant)
            return verdict
        finally:
            faulthandler.cancel_dump_traceback_later()
            with self.lock:
                self._settle(verdict)

    def _settle(self, verdict: Verdict | None) -> None:
        if self.current:
            verdicts, name = self.current
            verdicts.record(name, verdict)
            self.current = None


class Contest:
    """The trials of one network. Only one copy of it is loaded at a time."""

    def __init__(self, runner: Runner, network: LoadedNetwork) -> None:
        self.runner = runner
        self.network = network
        self.probes = probes.probes(runner, network)
        # The network itself, so that it settles on the precision that jobs will end up in.
        with self._as(network, set()):
            self.best_seconds, self.plain = self._measure(network)
            self.best_layers = _layers(network)
        if network.verdicts.kept():
            self.best_seconds, self.best_layers = self._time_the_best()

    def judge(self, variant: Variant) -> Verdict:
        try:
            return self._judge(variant)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, ShortOfMemory):
                if variant.dtype:  # Not by chance, then.
                    return Verdict("failed", "it does not fit in memory")
                raise
            if isinstance(error, Failure):  # The checks of every call have refused its answer.
                return Verdict("wrong", "its values are not finite, or do not vary")
            traceback.print_exc()
            return Verdict("failed", type(error).__name__)

    def _judge(self, variant: Variant) -> Verdict:
        names = self.network.verdicts.kept() | {variant.name}
        with self._as(self._twin(), names) as candidate:
            layers = _layers(candidate)
            if layers == self.best_layers and not (variant.wrap or variant.dtype):
                return Verdict("needless", "there is no such layer")
            seconds, answers = self._measure(candidate)
        distance = probes.distance(answers, self.plain)
        if not (variant.is_lossy or distance <= probes.TOLERANCES[self.network.place.dtype]):
            return Verdict("wrong", f"{distance:.1%} from the plain result")
        if seconds * MIN_GAIN < self.best_seconds:
            # Once more: the machine may have been busy the last time.
            self.best_seconds = min(self.best_seconds, self._time_the_best()[0])
        times = f"{1000 * seconds:,.1f} ms against {1000 * self.best_seconds:,.1f}"
        if not seconds * MIN_GAIN < self.best_seconds:
            return Verdict("no faster", times)
        if variant.is_lossy:
            error = self._map_error(names)
            times += f"; a map is {error:.4f} RMSE from fp32"
            if not error <= probes.MAX_MAP_ERROR:
                return Verdict("wrong", times)
        self.best_seconds = seconds
        self.best_layers = layers
        return Verdict("kept", times)

    def _map_error(self, names: set[str]) -> float:
        """The worst over whole materials, or the first that is too large."""
        errors = []
        with self._as(self.network, names):
            for index in range(len(probes.PROMPTS)):
                exact = probes.maps(self._exact_runner, index)
                errors.append(probes.map_error(probes.maps(self.runner, index), exact))
                if not errors[-1] <= probes.MAX_MAP_ERROR:
                    return errors[-1]
        return max(errors)

    @cached_property
    def _exact_runner(self) -> Runner:
        runner = Runner(self.runner.model, self.runner.device, [torch.float32])
        for network in tunable(runner):
            network.on_trial = set()
        return runner

    def _time_the_best(self) -> tuple[float, list[object]]:
        with self._as(self._twin(), self.network.verdicts.kept()) as best:
            return probes.timed(best, self.probes[0])[0], _layers(best)

    def _measure(self, network: LoadedNetwork) -> tuple[float, list[Tensor]]:
        usual, *others = self.probes
        answers = [probe.answer(network) for probe in others]
        seconds, answer = probes.timed(network, usual)
        return seconds, [answer, *answers]

    def _twin(self) -> LoadedNetwork:
        """With no wider precision to fall back on, which would hide a variant's overflow."""
        own = self.network
        parts = own.model, own.part, own.build, own.config_type, own.device
        return LoadedNetwork(*parts, [own.precisions.current], variants=own.variants)

    @contextmanager
    def _as(self, network: LoadedNetwork, names: set[str]) -> Iterator[LoadedNetwork]:
        network.unload()
        network.on_trial = names
        try:
            network.load()
            yield network
            if network.memory.is_tight or network.memory.batch_limits:
                raise ShortOfMemory("There is too little free memory to tune.", SHORT_OF_MEMORY)
        finally:
            network.on_trial = None
            network.unload()
            release_memory(network.device)


class ShortOfMemory(Failure):
    """It may pass, so it says nothing about a variant."""


def _layers(network: LoadedNetwork) -> list[object]:
    return [(type(each), getattr(each, "kernel", None)) for each in network.load().modules()]
