"""A prompt as a weighted list of conditions: the one mechanism behind guidance, negatives and text
with image.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..core.request import Request
from ..files.pictures import centre_square
from ..networks.clip import (
    ProcessorConfig,
    TextConfig,
    TextTower,
    VisionConfig,
    VisionTower,
    make_tokenizer,
)
from ..runtime.layout import CONFIG, PROCESSOR
from ..runtime.loaded import LoadedNetwork
from ..runtime.memory import MemoryBudget
from ..runtime.model import Model
from ..runtime.prompts import without_control_tokens

# The consistency model has its guidance built in, so a negative prompt only needs a nudge.
NEGATIVE_WEIGHT = 0.3
REMEMBERED_PROMPTS = 32
# The model learned "no condition" as a black image, not as empty text.
UNCONDITIONAL = Image.new("RGB", (1, 1))


@dataclass(frozen=True)
class Condition:
    source: str | Image.Image
    weight: float


def weigh(request: Request, image: Image.Image | None) -> list[Condition]:
    """The conditions whose predictions are mixed. Their weights sum to 1, and none is 0."""
    assert request.guidance is not None
    away = max(
        request.guidance - 1 if request.sampler == "ddim" else 0,
        NEGATIVE_WEIGHT if request.negative else 0,
    )
    image_share = 0 if image is None else request.image_weight if request.text else 1
    conditions = [
        Condition(request.text, (1 + away) * (1 - image_share)),
        Condition(image or UNCONDITIONAL, (1 + away) * image_share),
        Condition(request.negative or UNCONDITIONAL, -away),
    ]
    return [condition for condition in conditions if condition.weight]


def mix(predictions: Tensor, weights: Tensor) -> Tensor:
    """From (materials * conditions, C, H, W), material by material, to (materials, C, H, W)."""
    return (predictions.unflatten(0, (-1, len(weights))) * weights[:, None, None, None]).sum(1)


class Embedder:
    """Turns text or a picture into the one CLIP token that conditions the UNet."""

    def __init__(
        self,
        model: Model,
        device: torch.device,
        dtypes: list[torch.dtype],
        room: MemoryBudget | None = None,
    ) -> None:
        self.model = model
        self.text = LoadedNetwork(
            model, "text_encoder", TextTower, TextConfig, device, dtypes, room
        )
        self.vision = LoadedNetwork(
            model, "vision_encoder", VisionTower, VisionConfig, device, dtypes, room
        )
        self._recent: dict[str | bytes, Tensor] = {}  # Artists try many seeds of one prompt.

    @cached_property
    def tokenizer(self) -> Any:
        context_length = self.model.config("text_encoder", TextConfig).max_position_embeddings
        return without_control_tokens(make_tokenizer(context_length))

    @cached_property
    def processor(self) -> ProcessorConfig:
        processor = self.model.read(PROCESSOR, ProcessorConfig)
        if processor.side != self.model.config("vision_encoder", VisionConfig).image_size:
            raise self.model.damaged(
                f"{PROCESSOR} and vision_encoder/{CONFIG} disagree on the image size"
            )
        return processor

    def stage(self, source: str | Image.Image) -> LoadedNetwork:
        return self.text if isinstance(source, str) else self.vision

    def embed(self, source: str | Image.Image) -> Tensor:
        """(1, D), not normalised."""
        key = source if isinstance(source, str) else self.view(source).tobytes()
        if key not in self._recent:
            if len(self._recent) == REMEMBERED_PROMPTS:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = (
                self._run_text(key) if isinstance(key, str) else self._run_vision(key)
            )
        return self._recent[key]

    def view(self, image: Image.Image) -> Image.Image:
        """What the model sees of a picture."""
        return centre_square(image, self.processor.side)

    def _run_text(self, text: str) -> Tensor:
        tokens = self.tokenizer(text)
        # Attention is causal and pools at the end token, so the padding after it is wasted work.
        return self.text.run(TextTower.embed, tokens[:, : int(tokens.argmax()) + 1])

    def _run_vision(self, rgb: bytes) -> Tensor:
        processor = self.processor
        pixels = np.frombuffer(rgb, np.uint8).reshape(1, processor.side, processor.side, 3) / 255
        pixels = (pixels - processor.image_mean) / processor.image_std
        return self.vision.run(
            VisionTower.embed, torch.from_numpy(pixels).float().permute(0, 3, 1, 2).contiguous()
        )
