"""From a request to a plan: every open choice settled and every input read, before any
work begins.
"""

import math
from dataclasses import dataclass, replace

from PIL import Image

from ..core.errors import BadInput
from ..core.library import PROMPT_IMAGE
from ..core.messages import STARTER_NOTE
from ..core.request import MAX_ASPECT, SAMPLE_SIZE_STEP, SIZE_RANGE, STRENGTHS, Request, Size
from ..core.text import one_line, shortened
from ..diffusion.conditions import Condition, weigh
from ..diffusion.runner import Runner
from ..files.masks import read_mask
from ..files.pictures import read_image
from ..files.sources import Source, read_source
from ..imaging.lazy import fitted
from ..imaging.maps import STACK, pick
from ..imaging.pixels import to_image
from ..networks.unet import UNetConfig
from ..runtime.loaded import LoadedNetwork
from ..runtime.prompts import unread

DDIM_STEPS = 50
# A picture with this many times the pixels, each way, that the model sees looks as a larger one.
OVERSAMPLING = 4
DEFAULT_STRENGTH = {"vary": STRENGTHS["near"], "repaint": 1.0}


@dataclass(frozen=True)
class Plan:
    request: Request
    size: Size
    sample_size: Size
    conditions: list[Condition]
    image: Image.Image | None  # What the model sees of the image prompt.
    source: Source | None
    mask: Image.Image | None

    @property
    def base_size(self) -> Size:
        """The size that refinement starts from."""
        return (
            self.source.maps.size
            if self.source and self.request.edit == "refine"
            else self.sample_size
        )

    @property
    def is_refined(self) -> bool:
        return self.request.edit == "refine" or max(self.size) > max(self.sample_size)


def make_plan(runner: Runner, request: Request) -> Plan:
    model = runner.model
    own = runner.vae_config.sample_size
    if request.sampler == "ddim":
        model.require_ddim()
    source = read_source(request.source, request.tile) if request.source else None
    if source and not request.text and not request.image:
        request = _with_prompt_of(source, request)
    image = (
        read_image(request.image, OVERSAMPLING * runner.embedder.processor.side)
        if request.image
        else None
    )
    if source and not request.text and not image:  # A texture set has no prompt, so it is its own.
        image = to_image(
            source.maps.map(pick(STACK["basecolor"])).resized(fitted(source.maps.size, 512)).whole()
        )
    image = image and runner.embedder.view(image)

    size = (
        _edited_size(request, source.maps.size)
        if source
        else request.size or request.sample_size or (own, own)
    )
    inherited = source.folder.recipe.request.sample_size if source and source.folder else None
    sample_size = (
        request.sample_size
        or inherited
        or fitted(source.maps.size if source else size, own, SAMPLE_SIZE_STEP)
    )
    request = replace(
        request,
        size=size,
        sample_size=sample_size,
        tile=source.maps.tile if source else request.tile or "xy",
        steps=request.steps or (DDIM_STEPS if request.sampler == "ddim" else model.defaults.steps),
        guidance=request.guidance or model.defaults.guidance,
        strength=request.strength or DEFAULT_STRENGTH.get(request.edit or ""),
    )
    mask = read_mask(request.mask, size) if request.mask else None
    return Plan(request, size, sample_size, weigh(request, image), image, source, mask)


def stages(runner: Runner, plan: Plan) -> list[LoadedNetwork]:
    """The networks that the plan uses, checked to fit together."""
    model = runner.model
    sampler = plan.request.sampler
    towers = list(
        dict.fromkeys(runner.embedder.stage(condition.source) for condition in plan.conditions)
    )
    unets = [runner.unets[sampler]] * (plan.request.edit != "refine") + [
        runner.refiner(sampler)
    ] * plan.is_refined
    for unet in unets:
        config = model.config(unet.part, UNetConfig)
        if not config.in_channels == config.out_channels == runner.vae_config.latent_channels:
            raise model.damaged(f"{unet.part} and vae disagree on the number of latent channels")
        for tower in towers:
            if (
                model.config(tower.part, tower.config_type).projection_dim
                != config.cross_attention_dim
            ):
                raise model.damaged(
                    f"{unet.part} and {tower.part} disagree on the width of the prompt"
                )
    return [*towers, *dict.fromkeys(unets), runner.vae]


def notes(runner: Runner, plan: Plan) -> tuple[str, ...]:
    """What the user should know about the result."""
    said = [STARTER_NOTE] * (runner.model.name == "starter") + list(
        plan.source.notes if plan.source else ()
    )
    for condition in plan.conditions:
        if isinstance(condition.source, str) and (
            rest := unread(runner.embedder.tokenizer, condition.source)
        ):
            name = "negative prompt" if condition.weight < 0 else "prompt"
            place = (
                f"character {len(condition.source) - len(rest) + 1} on: "
                f"'{shortened(one_line(rest))}'"
            )
            said.append(f"The {name} is too long for the model, which did not read from {place}.")
    width, height = plan.source.maps.size if plan.source else plan.sample_size
    stretch = plan.size[0] / plan.size[1] / (width / height)
    if (stretch := max(stretch, 1 / stretch) - 1) > 0.02:
        said.append(
            f"The maps are stretched by {stretch:.0%}, since they were made from {width}x{height}."
        )
    return tuple(said)


def _grows(before: Size, after: Size) -> bool:
    return after[0] > before[0] or after[1] > before[1]


def _with_prompt_of(source: Source, request: Request) -> Request:
    # That prompt describes only a part.
    if not source.folder or source.folder.recipe.request.edit == "repaint":
        return request
    made = source.folder.recipe.request
    image = source.folder.extra(PROMPT_IMAGE) if made.image else None
    negative = request.negative or made.negative
    return replace(
        request,
        text=made.text,
        image=str(image) if image else None,
        image_weight=made.image_weight,
        negative=negative,
    )


def _edited_size(request: Request, source: Size) -> Size:
    """One number is the long side, and the shape stays."""
    if request.size:
        size = (
            fitted(source, request.size[0]) if request.size[0] == request.size[1] else request.size
        )
    else:
        size = (
            fitted(source, min(2 * max(source), SIZE_RANGE[1]))
            if request.edit == "refine"
            else source
        )
    # Rounding.
    size = (
        max(size[0], math.ceil(size[1] / MAX_ASPECT)),
        max(size[1], math.ceil(size[0] / MAX_ASPECT)),
    )
    if request.edit == "refine" and not _grows(source, size):
        raise BadInput(
            f"The material is {max(source)} px already.",
            f"Refine it to a larger size, up to {SIZE_RANGE[1]}.",
        )
    if request.edit == "repaint" and size != source:
        raise BadInput(
            "A repaint keeps the material's size.", "Leave the size out, and refine the result."
        )
    return size
