"""A new material, from a prompt."""

from collections.abc import Iterator

from ..core.progress import Meter
from ..core.request import Request
from ..diffusion.diffuser import Sample
from ..runtime.runner import Runner
from .drawing import Drawing
from .plan import Plan, Result
from .prompting import plan_diffuser


class Generate(Plan):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        own = runner.vae_config.sample_size
        self.size = request.size or request.sample_size or (own, own)
        self.tile = request.tile or "xy"
        self.diffuser = plan_diffuser(self, request, self.size)
        self.drawing = Drawing(self, request, self.diffuser)
        self.note_any_stretch(self.diffuser.size)

    def run(self, meter: Meter) -> Iterator[Result]:
        return self.drawing.run(meter)


def sample(runner: Runner, request: Request) -> Sample:
    """What the networks make of a request, for whatever examines a model. Nothing is written."""
    plan = Generate(runner, request)
    return next(plan.diffuser.samples(plan.seeds, Meter()))
