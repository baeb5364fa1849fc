"""Planning for an operation that uses diffusion: its prompt, and the model's own defaults."""

from pathlib import Path

from PIL import Image

from ..core.library import PROMPT_IMAGE
from ..core.messages import STARTER_NOTE
from ..core.request import SAMPLE_SIZE_STEP, Request, Size
from ..core.text import one_line, shortened
from ..diffusion.conditions import Condition, weigh
from ..diffusion.diffuser import Diffuser
from ..files.pictures import read_image
from ..imaging.lazy import fitted
from ..runtime.embedder import Embedder
from ..runtime.prompts import unread
from .plan import Plan

DDIM_STEPS = 50
# A picture with this many times the pixels, each way, that the model sees looks as a larger one.
OVERSAMPLING = 4
UNFAMILIAR_NOTE = (
    "The {} names no surface that this model knows. Name one, such as brick, wood or rock, "
    "or download the published model, which knows far more."
)


def plan_diffuser(
    plan: Plan, request: Request, shape: Size, image: Image.Image | None = None
) -> Diffuser:
    """`shape` decides the sample size, and `image` is the prompt, unless the request has them."""
    runner = plan.runner
    model = runner.model
    sampler = request.chosen_sampler
    if sampler == "ddim":
        model.require_ddim()
    if request.image:
        image = read_image(request.image, OVERSAMPLING * runner.embedder.processor.side)
        plan.name = plan.name or Path(request.image).stem
    if image:
        image = runner.embedder.view(image)
        plan.pictures[PROMPT_IMAGE] = image

    size = request.sample_size or fitted(shape, runner.vae_config.sample_size, SAMPLE_SIZE_STEP)
    steps = request.steps or (DDIM_STEPS if sampler == "ddim" else model.defaults.steps)
    guidance = float(request.guidance or model.defaults.guidance)
    conditions = weigh(request, image, guidance)
    plan.settings.update(
        text=request.text,
        image=PROMPT_IMAGE if image else None,
        negative=request.negative,
        image_weight=request.image_weight,
        sample_size=size,
        sampler=sampler,
        steps=steps,
        guidance=guidance,
    )
    if model.name == "starter":
        plan.notes.insert(0, STARTER_NOTE)
    for condition in conditions:
        plan.notes += _notes_on(runner.embedder, condition)
    return Diffuser(runner, conditions, sampler, steps, guidance, size, plan.tile)


def _notes_on(embedder: Embedder, condition: Condition) -> list[str]:
    text = condition.source
    if not isinstance(text, str):
        return []
    name = "negative prompt" if condition.weight < 0 else "prompt"
    notes = []
    if rest := unread(embedder.tokenizer, text):
        place = f"character {len(text) - len(rest) + 1} on: '{shortened(one_line(rest))}'"
        notes.append(f"The {name} is too long for the model, which did not read from {place}.")
    if embedder.is_unfamiliar(text):
        notes.append(UNFAMILIAR_NOTE.format(name))
    return notes
