"""The same material, larger, with new detail."""

from collections.abc import Iterator

from ..core.errors import BadInput
from ..core.progress import Meter
from ..core.request import SIZE_RANGE, Request, Size
from ..diffusion.detail import DiffusedDetail
from ..imaging.enlarging import Enlargement
from ..imaging.lazy import fitted
from ..imaging.maps import to_channels, to_maps
from ..runtime.runner import Runner
from .editing import Edit
from .plan import Result

LARGEST = SIZE_RANGE[1]


class Refine(Edit):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        before = self.source.maps.size
        if self.size[0] <= before[0] and self.size[1] <= before[1]:
            remedy = f"Refine it to a larger size, up to {LARGEST}."
            raise BadInput(f"The material is {max(before)} px already.", remedy)
        self.diffuser = self.plan_diffuser(request)
        detail = DiffusedDetail(self.diffuser, request.strength)
        self.enlargement = Enlargement(detail, before, self.size)
        self.use(detail.networks, self.enlargement.cost)

    def default_size(self) -> Size:
        before = self.source.maps.size
        return fitted(before, min(2 * max(before), LARGEST))

    def run(self, meter: Meter) -> Iterator[Result]:
        latent = self.stored_latent(self.diffuser)  # Reduced, the result is still what it shows.
        base = self.source.maps.map(to_channels)
        for seed in self.seeds:
            yield Result(self.enlargement.run(base, seed, meter).map(to_maps), latent)
