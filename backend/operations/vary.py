"""A variation: the source's latent is noised part of the way, and sampled again."""

from collections.abc import Iterator

from ..core.progress import Meter
from ..core.request import STRENGTHS, Request
from ..diffusion.sampling import Start
from ..runtime.runner import Runner
from .drawing import Drawing
from .editing import Edit
from .plan import Result


class Vary(Edit):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        self.strength = request.strength or STRENGTHS["near"]
        self.settings.update(strength=self.strength)
        self.diffuser = self.plan_diffuser(request)
        self.drawing = Drawing(self, self.diffuser, self.strength)

    def run(self, meter: Meter) -> Iterator[Result]:
        start = Start(self.source_latent(self.diffuser), self.strength)
        return self.drawing.run(meter, start)
