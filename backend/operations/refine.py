"""The same material, larger, with new detail."""

from collections.abc import Iterator

from torch import Tensor

from ..core.errors import BadInput
from ..core.library import PROMPT_IMAGE
from ..core.progress import Meter
from ..core.request import SIZE_RANGE, Request, Size
from ..files.pictures import read_image
from ..imaging.lazy import fitted
from ..imaging.maps import to_channels, to_maps
from ..runtime.runner import Runner
from .editing import Edit
from .enlarging import by_diffusion, by_network, wants_diffusion
from .plan import Result

LARGEST = SIZE_RANGE[1]
# The network would ignore these.
FOR_DIFFUSION = (
    *("text", "image", "negative", "image_weight", "strength"),
    *("sample_size", "steps", "guidance", "sampler"),
)


class Refine(Edit):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        before = self.source.maps.size
        if self.size[0] <= before[0] and self.size[1] <= before[1]:
            remedy = f"Refine it to a larger size, up to {LARGEST}."
            raise BadInput(f"The material is {max(before)} px already.", remedy)
        given = [name for name in FOR_DIFFUSION if getattr(request, name) != getattr(Request, name)]
        if given and request.detail == "network":
            option = given[0].replace("_", " ").replace("text", "prompt")
            remedy = "Leave that out, or take the detail from diffusion."
            raise BadInput(f"The detail network takes no {option}.", remedy)
        self.latent: Tensor | None = None
        if given or wants_diffusion(self, request):
            diffuser = self.plan_diffuser(request)
            self.enlargement = by_diffusion(self, request, before, diffuser, request.strength)
            self.latent = self.stored_latent(diffuser)  # Reduced, the result is what it shows.
        else:
            self.enlargement = by_network(self, request, before)
            self._pass_on(self.inherited(request))

    def default_size(self) -> Size:
        before = self.source.maps.size
        return fitted(before, min(2 * max(before), LARGEST))

    def run(self, meter: Meter) -> Iterator[Result]:
        base = self.source.maps.map(to_channels)
        for seed in self.seeds:
            yield Result(self.enlargement.run(base, seed, meter).map(to_maps), self.latent)

    def _pass_on(self, request: Request) -> None:
        """The network reads no prompt, but a later variation needs the source's."""
        kept = ("text", "negative", "image_weight", "sample_size")
        self.settings.update({name: getattr(request, name) for name in kept})
        if request.image:
            self.settings.update(image=PROMPT_IMAGE)
            self.pictures[PROMPT_IMAGE] = read_image(request.image)
