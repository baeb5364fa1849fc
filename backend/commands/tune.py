"""`tune`: try every speed-up now, as a worker would once it is idle."""

import sys
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING

from ..core.request import Precision
from ..tuning.process import Supervisor, child_command, serve

if TYPE_CHECKING:
    from ..runtime.runner import Runner


def tune(arguments: Namespace) -> int:
    settings = arguments.model, arguments.device, arguments.precision
    if arguments.child:
        return serve(partial(_runner, *settings), arguments.give_way)
    runner = _runner(*settings)
    from ..tuning.trials import tunable
    from .doctor import tuning_findings

    if arguments.again:
        for network in tunable(runner):
            network.verdicts.forget()
    status = Supervisor(child_command(*settings)).run(partial(print, file=sys.stderr))
    print(*tuning_findings(runner), sep="\n")
    return min(1, abs(status))


def _runner(model: str | None, device: str, precision: Precision) -> "Runner":
    from ..pipeline import Pipeline

    return Pipeline.load(model, device, precision).runner
