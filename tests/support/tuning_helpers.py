"""Variants that misbehave. `python tuning_helpers.py MODEL NAME...` is a child that tries them."""

import gc
import os
import sys
import time
from functools import partial
from pathlib import Path

from stablematerials import Pipeline
from stablematerials.runtime.variants import LAYER_VARIANTS, Variant
from stablematerials.tuning import courtesy, probes, process, trials


def after(change):
    return lambda call, place: lambda *arguments: change(call(*arguments))


def before(action):
    return lambda call, place: lambda *arguments: action() or call(*arguments)


def ignoring_the_tiling(call, place):
    return lambda *arguments: call(*arguments[:-1], "xy")


class Clock:
    """So that no verdict hangs on real times: a trial is fast if it is rid of the drag."""

    seconds = 0.0

    def perf_counter(self):
        self.seconds += 0.001
        return self.seconds

    def drag(self):
        self.seconds += 0.1


CLOCK = Clock()
DRAG = Variant("drag", wrap=before(CLOCK.drag))
fast = partial(Variant, needs_trial=True, excludes="drag")
TRIALS = [
    fast("wrong", wrap=after(lambda result: 1.02 * result)),
    fast("wrong on one axis", wrap=ignoring_the_tiling),
    fast("overflowing", wrap=after(lambda result: result / 0)),
    Variant("slow", wrap=before(CLOCK.drag), needs_trial=True),
    fast("raising", wrap=before(lambda: 1 / 0)),
    fast("crashing", wrap=before(partial(os._exit, 139))),
    fast("hanging", wrap=before(partial(time.sleep, 600))),
    fast("needless", replace=lambda layer: layer),
    fast("good", wrap=after(lambda result: result)),
]


def runner_with(model, variants):
    """Only its UNet has anything to try."""
    runner = Pipeline.load(model, "cpu", "fp32").runner
    for network in trials.tunable(runner):
        network.variants = LAYER_VARIANTS
    runner.unets["lcm"].variants = [*LAYER_VARIANTS, DRAG, *variants]
    return runner


def named(*names):
    return [variant for variant in TRIALS if variant.name in names]


if __name__ == "__main__":
    gc.freeze()  # Collecting would take longer than a trial.
    probes.TIMING_SECONDS = 0
    probes.time = CLOCK
    trials.PATIENCE_CALLS = 0
    trials.PATIENCE_SECONDS = float(os.environ.get("PATIENCE", 600))
    wanted = Path(sys.argv[1], "wanted")  # Making this file stands for the user's own work.
    courtesy.must_give_way = lambda: time.sleep(0.05) or wanted.exists()
    courtesy.lower_priority = Path(sys.argv[1], "lowered").touch  # A busy machine would starve it.
    runner = partial(runner_with, sys.argv[1], named(*sys.argv[2:]))
    sys.exit(process.serve(runner, gives_way=True))
