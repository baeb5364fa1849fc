"""Both of the paper's stages in a row: sample at the model's size, then reach the plan's."""

from collections.abc import Iterator

from ..core.progress import Meter
from ..core.request import Request
from ..diffusion.diffuser import Diffuser, Sample
from ..diffusion.sampling import Start
from ..imaging.enlarging import Enlargement
from ..imaging.lazy import LazyImage
from ..imaging.maps import to_channels, to_maps
from .enlarging import by_diffusion, by_network, wants_diffusion
from .plan import Plan, Result


class Drawing:
    def __init__(
        self, plan: Plan, request: Request, diffuser: Diffuser, strength: float = 1
    ) -> None:
        self.diffuser = diffuser
        self.seeds = plan.seeds
        self.size = plan.size
        plan.use(diffuser.networks(diffuser.unet), diffuser.cost(strength))
        self.enlargements: list[Enlargement] = []  # One, if the plan's size is larger.
        if max(plan.size) <= max(diffuser.size):
            return
        if wants_diffusion(plan, request):
            self.enlargements.append(by_diffusion(plan, request, diffuser.size, diffuser))
        else:
            self.enlargements.append(by_network(plan, request, diffuser.size))

    def run(
        self, meter: Meter, start: Start | None = None, mask: LazyImage | None = None
    ) -> Iterator[Result]:
        samples = self.diffuser.samples(self.seeds, meter, start)
        for seed, sample in zip(self.seeds, samples, strict=True):
            yield Result(self._maps(sample, seed, meter, mask), sample.latent, sample.seconds_owed)

    def _maps(self, sample: Sample, seed: int, meter: Meter, mask: LazyImage | None) -> LazyImage:
        within_range = to_channels(to_maps(sample.channels))
        if self.enlargements or not within_range.is_cuda:
            within_range = within_range.cpu()
        channels = LazyImage.of(within_range, self.diffuser.tile)
        for enlargement in self.enlargements:
            channels = enlargement.run(channels, seed, meter, mask)
        return channels.resized(self.size).map(to_maps)
