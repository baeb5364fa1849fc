"""A variation: the source's latent is noised part of the way, and sampled again."""

from collections.abc import Iterator
from dataclasses import replace

from ..core.progress import Meter
from ..core.request import STRENGTHS, Request
from ..diffusion.sampling import Start
from ..imaging.means import mean_values, with_means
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
        self.keeps_means = not self._has_new_prompt(request)
        self.measures_result |= self.keeps_means
        self.drawing = Drawing(self, request, self.diffuser, self.strength)
        if self.extras:
            kinds = ", ".join(self.extras)
            self.notes.append(f"These maps are the original's, as no model makes them: {kinds}.")

    def run(self, meter: Meter) -> Iterator[Result]:
        start = Start(self.source_latent(self.diffuser), self.strength)
        results = self.drawing.run(meter, start)
        if not self.keeps_means:
            return results
        # Every model has a bias, which would add up from one variation to the next.
        means = mean_values(self.source.maps)
        return (replace(result, maps=with_means(result.maps, means)) for result in results)

    def _has_new_prompt(self, request: Request) -> bool:
        folder = self.source.folder
        old_text = folder.recipe.request.text if folder else ""
        return bool(request.image) or request.text.casefold() not in ("", old_text.casefold())
