"""A prompt as a weighted list of conditions: guidance, negatives, and text with an image."""

from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from ..core.request import Request

# The consistency model has its guidance built in, so a negative prompt only needs a nudge.
NEGATIVE_WEIGHT = 0.3
# The model learned "no condition" as a black image, not as empty text.
UNCONDITIONAL = Image.new("RGB", (1, 1))


@dataclass(frozen=True)
class Condition:
    source: str | Image.Image
    weight: float


def weigh(request: Request, image: Image.Image | None, guidance: float) -> list[Condition]:
    """The conditions whose predictions are mixed. Their weights sum to 1, and none is 0."""
    away = guidance - 1 if request.chosen_sampler == "ddim" else 0
    if request.negative:
        away = max(away, NEGATIVE_WEIGHT)
    image_share = 0.0
    if image:
        image_share = request.image_weight if request.text else 1
    conditions = [
        Condition(request.text, (1 + away) * (1 - image_share)),
        Condition(image or UNCONDITIONAL, (1 + away) * image_share),
        Condition(request.negative or UNCONDITIONAL, -away),
    ]
    return [condition for condition in conditions if condition.weight]


def mix(predictions: Tensor, weights: Tensor) -> Tensor:
    """From (materials * conditions, C, H, W), material by material, to (materials, C, H, W)."""
    return (predictions.unflatten(0, (-1, len(weights))) * weights[:, None, None, None]).sum(1)
