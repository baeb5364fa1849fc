"""Part of a material made anew, under a mask."""

from collections.abc import Iterator
from dataclasses import replace

import torch.nn.functional as F

from ..core.errors import BadInput
from ..core.library import MASK
from ..core.progress import Meter
from ..core.request import Request
from ..diffusion.sampling import Start
from ..files.masks import read_mask
from ..imaging.masks import composite, feathered
from ..runtime.runner import Runner
from .drawing import Drawing
from .editing import Edit
from .plan import Result


class Repaint(Edit):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        if self.size != self.source.maps.size:
            remedy = "Leave the size out, and refine the result."
            raise BadInput("A repaint keeps the material's size.", remedy)
        self.strength = request.strength or 1.0
        self.mask = read_mask(str(request.mask), self.size)
        self.pictures[MASK] = self.mask
        self.settings.update(strength=self.strength, mask=MASK)
        self.diffuser = self.plan_diffuser(request)
        self.drawing = Drawing(self, self.diffuser, self.strength)

    def run(self, meter: Meter) -> Iterator[Result]:
        mask = feathered(self.mask, self.tile)
        latent = self.source_latent(self.diffuser)
        free = F.adaptive_max_pool2d(mask.whole(), self.diffuser.latent_shape[1:]) > 0.01
        start = Start(latent, self.strength, free.to(latent.device))

        def laid_over(result: Result) -> Result:
            maps = self.source.maps.map(composite, result.maps, mask.resized(self.size))
            return replace(result, maps=maps)

        return map(laid_over, self.drawing.run(meter, start, mask))
