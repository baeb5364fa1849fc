"""Part of a material made anew, under a mask."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from ..core.errors import BadInput
from ..core.library import MASK
from ..core.progress import Meter
from ..core.request import HEIGHT_MASKS, MASK_AMOUNT, Request
from ..diffusion.sampling import Start
from ..files.masks import read_mask
from ..imaging.adjusting import recoloured
from ..imaging.maps import STACK, pick
from ..imaging.masks import composite, feathered, mask_from_height, stretched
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
        self.mask = self._mask(request)
        self.pictures[MASK] = self.mask
        self.settings.update(strength=self.strength)
        self.diffuser = self.plan_diffuser(request)
        self.drawing = Drawing(self, request, self.diffuser, self.strength)

    def run(self, meter: Meter) -> Iterator[Result]:
        mask = feathered(self.mask, self.tile)
        latent = self.source_latent(self.diffuser)
        _, rows, columns = self.diffuser.latent_shape
        free = torch.from_numpy(stretched(np.asarray(self.mask), (columns, rows)) > 0)[None, None]
        start = Start(latent, self.strength, free.to(latent.device))

        def laid_over(result: Result) -> Result:
            new = recoloured(result.maps, self.color, mask) if self.color else result.maps
            return replace(result, maps=self.source.maps.map(composite, new, mask))

        return map(laid_over, self.drawing.run(meter, start, mask))

    def in_colour(self, result: Result) -> Result:
        """`run` has coloured the repainted part, and the rest must not change."""
        return result

    def _mask(self, request: Request) -> Image.Image:
        if request.mask not in HEIGHT_MASKS:
            self.settings.update(mask=MASK)
            return read_mask(str(request.mask), self.size)
        amount = request.mask_amount or MASK_AMOUNT
        self.settings.update(mask_amount=amount)
        height = self.source.maps.map(pick(STACK["height"]))
        mask = mask_from_height(height, amount, lowest=request.mask == "low")
        if mask is None:
            problem = f"The material is flat, so it has no {request.mask} parts."
            raise BadInput(problem, "Paint a mask, white where the material should change.")
        return mask
