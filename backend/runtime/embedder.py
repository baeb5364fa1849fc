"""From text or a picture to the one CLIP token that conditions the UNet."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..files.pictures import centre_square
from ..networks.clip import ProcessorConfig, TextConfig, TextTower, VisionConfig, VisionTower
from .layout import CONFIG, PROCESSOR
from .loaded import LoadedNetwork
from .memory import MemoryBudget
from .model import Model
from .prompts import make_tokenizer
from .variants import LAYER_VARIANTS, STANDARD

REMEMBERED_PROMPTS = 32


class Embedder:
    def __init__(
        self,
        model: Model,
        device: torch.device,
        dtypes: Sequence[torch.dtype],
        memory: MemoryBudget | None = None,
    ) -> None:
        self.model = model
        running = device, dtypes, memory
        self.text = LoadedNetwork(model, "text_encoder", TextTower, TextConfig, *running, STANDARD)
        # Pictures come too seldom to repay a graph.
        vision = "vision_encoder", VisionTower, VisionConfig
        self.vision = LoadedNetwork(model, *vision, *running, LAYER_VARIANTS)
        self._recent: dict[str | bytes, Tensor] = {}  # Artists try many seeds of one prompt.

    @cached_property
    def tokenizer(self) -> Any:
        return make_tokenizer(self.text.config.max_position_embeddings)

    @cached_property
    def processor(self) -> ProcessorConfig:
        processor = self.model.read(PROCESSOR, ProcessorConfig)
        if processor.side != self.vision.config.image_size:
            problem = f"{PROCESSOR} and vision_encoder/{CONFIG} disagree on the image size"
            raise self.model.damaged(problem)
        return processor

    def tower(self, source: str | Image.Image) -> LoadedNetwork:
        return self.text if isinstance(source, str) else self.vision

    def embed(self, source: str | Image.Image) -> Tensor:
        """(1, D), not normalised."""
        key = source if isinstance(source, str) else self.view(source).tobytes()
        if key not in self._recent:
            if len(self._recent) == REMEMBERED_PROMPTS:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = self._of_text(key) if isinstance(key, str) else self._of_view(key)
        return self._recent[key]

    def is_unfamiliar(self, text: str) -> bool:
        """Only a tower that was taught few subjects, as the starter's was, can tell."""
        index = self.text.config.familiarity_index
        return index is not None and float(self.embed(text)[0, index]) < 0.5

    def view(self, image: Image.Image) -> Image.Image:
        """What the model sees of a picture."""
        return centre_square(image, self.processor.side)

    def _of_text(self, text: str) -> Tensor:
        tokens = self.tokenizer(text)
        # Attention is causal and pools at the end token, so the padding after it is wasted work.
        # A GPU keeps it, so that one graph serves every prompt.
        if self.text.device.type == "cpu":
            tokens = tokens[:, : int(tokens.argmax()) + 1]
        return self.text.run(TextTower.embed, tokens)

    def _of_view(self, rgb: bytes) -> Tensor:
        processor = self.processor
        pixels = np.frombuffer(rgb, np.uint8).reshape(1, processor.side, processor.side, 3) / 255
        pixels = (pixels - processor.image_mean) / processor.image_std
        batch = torch.from_numpy(pixels).float().permute(0, 3, 1, 2).contiguous()
        return self.vision.run(VisionTower.embed, batch)
