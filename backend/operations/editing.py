"""Planning for an operation that starts from a material."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ..core.library import PROMPT_IMAGE
from ..core.request import Request, Size
from ..diffusion.diffuser import Diffuser
from ..files.sources import read_source
from ..imaging.lazy import fitted
from ..imaging.maps import STACK, pick, to_channels
from ..imaging.pixels import to_image
from ..runtime.runner import Runner
from .plan import Plan, within_aspect
from .prompting import plan_diffuser


class Edit(Plan):
    def __init__(self, runner: Runner, request: Request) -> None:
        super().__init__(runner, request)
        self.source = read_source(str(request.source), request.tile)
        self.tile = self.source.maps.tile
        self.size = within_aspect(self._asked_size(request))
        self.name = self.name or self.source.name
        self.notes += self.source.notes
        self.extras = self.source.extras
        self.bits = self.source.bits
        self.settings.update(source=self.source.name)
        folder = self.source.folder
        self.parent = {"name": self.source.name, "key": folder.key if folder else None}
        self.note_any_stretch(self.source.maps.size)

    def recipe(self, seed: int) -> dict[str, Any]:
        """A wall stays a wall, whatever is painted on it."""
        folder = self.source.folder
        subject = folder.recipe.title if folder else self.source.name
        return super().recipe(seed) | {"subject": subject}

    def default_size(self) -> Size:
        return self.source.maps.size

    def inherited(self, request: Request) -> Request:
        """The source lends its prompt and its sample size, where the request has none."""
        folder = self.source.folder
        if not folder:
            return request
        made = folder.recipe.request
        request = replace(request, sample_size=request.sample_size or made.sample_size)
        # A repaint's prompt describes only a part, and a photograph's text is only its name.
        if request.text or request.image or made.mask or made.edit == "photo":
            return request
        self.name = made.text or self.name
        return replace(
            request,
            text=made.text,
            image=str(folder.extra(PROMPT_IMAGE) or "") if made.image else None,
            image_weight=made.image_weight,
            negative=request.negative or made.negative,
        )

    def plan_diffuser(self, request: Request) -> Diffuser:
        maps = self.source.maps
        request = self.inherited(request)
        if request.text or request.image:
            return plan_diffuser(self, request, maps.size)
        # A texture set has no prompt, so it is its own.
        colour = maps.map(pick(STACK["basecolor"])).resized(fitted(maps.size, 512))
        return plan_diffuser(self, request, maps.size, to_image(colour.whole()))

    def stored_latent(self, diffuser: Diffuser) -> Tensor | None:
        autoencoder = self.runner.model.fingerprint("vae")
        return self.source.stored_latent(autoencoder, (1, *diffuser.latent_shape))

    def source_latent(self, diffuser: Diffuser) -> Tensor:
        latent = self.stored_latent(diffuser)
        if latent is None:
            channels = self.source.maps.map(to_channels).resized(diffuser.size)
            latent = self.runner.encode(channels.whole().clamp(-1, 1), self.tile)
        return latent.to(self.runner.device)

    def _asked_size(self, request: Request) -> Size:
        """One number is the long side, and the shape stays."""
        if not request.size:
            return self.default_size()
        width, height = request.size
        return fitted(self.source.maps.size, width) if width == height else request.size
