"""The starter's two CLIP towers.

Contrastive training needs more data and time than there is. But each composed sample's design is
known, so both towers learn to give one code for it: its colour, and the sum of a random vector for
each of its other choices.
"""

import zlib
from functools import cache
from pathlib import Path
from random import Random

import torch
import torch.nn.functional as F
from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD, SimpleTokenizer
from safetensors.torch import load_file
from stablematerials.imaging.maps import BASECOLOR, NORMAL_XY
from stablematerials.networks.clip import (
    ProcessorConfig,
    TextConfig,
    TextTower,
    VisionConfig,
    VisionTower,
)
from stablematerials.runtime.layout import PROCESSOR
from torch import Tensor, nn

from ..data.augment import below, cropped, from_bytes
from ..loop import Losses, Task, seed
from ..parts import write_config, write_part
from ..run import Run
from ..storage import write_tensors
from .designs import Design, draw_design
from .samples import Composer
from .words import TOKENS, drawn_in, word_table

CODE = 64
COLOUR_CODE = 16
TEXT = TextConfig(128, 256, 2, 4, CODE, "quick_gelu", 77, 49408, 49407)
VISION = VisionConfig(96, 256, 3, 3, CODE, "quick_gelu", image_size=96, patch_size=12)
PICTURES = ProcessorConfig(
    {"shortest_edge": 96},
    {"height": 96, "width": 96},
    list(OPENAI_DATASET_MEAN),
    list(OPENAI_DATASET_STD),
)
CAPTIONS_PER_PICTURE = 3
THUMBNAIL = 192
WORDS = "data/words.safetensors"


@cache
def random_vector(name: str, width: int) -> Tensor:
    return torch.randn(width, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


def design_code(design: Design, colour: Tensor) -> Tensor:
    subject = design.subject
    choices = {
        f"subject {subject.names if subject else design.base}": 0.7,
        f"set {design.base}": 0.5,
        f"layout {subject and subject.masonry and subject.masonry.layout}": 0.4,
        f"coat {design.coat}": 0.4,
        f"finish {design.finish}": 0.3,
    }
    kind = torch.stack(
        [weight * random_vector(name, CODE - COLOUR_CODE) for name, weight in choices.items()]
    ).sum(0)
    # Hue varies less than brightness.
    stretched = 2.5 * (colour.mean() - 0.4) + 5 * (colour - colour.mean())
    return torch.cat([random_vector("colour", 3 * COLOUR_CODE).view(-1, 3) @ stretched, kind])


def known_tokens(composer: Composer) -> Tensor:
    """Those that captions use, without the padding and the two that start and end a text."""
    random = Random(0)
    captions = [draw_design(random, composer.captions).caption for _ in range(5000)]
    return SimpleTokenizer()([*captions, *composer.captions.values()]).unique()[1:-2]


def prepare_words(run: Run, composer: Composer) -> None:
    if not (file := run.folder / WORDS).exists():
        seed("words")
        write_tensors(
            file, {"table": word_table(known_tokens(composer), TEXT.hidden_size).half()}, {}
        )


def blur_words(table: nn.Module, inputs: tuple[Tensor], words: Tensor) -> Tensor:
    """Mix some words with random others.

    A synonym is about that far from the word that it stands for.
    """
    tokens = inputs[0]
    weights = table.get_parameter("weight")
    angle = torch.rand_like(words[..., :1]) * 1.1 * (tokens < TOKENS - 2)[..., None]
    others = F.normalize(
        weights[torch.randint_like(tokens, 20_000)] + torch.randn_like(words) / 2, dim=2
    )
    return angle.cos() * words + angle.sin() * others * words.norm(dim=2, keepdim=True)


class TowersTask(Task):
    def __init__(self, run: Run, stage: str) -> None:
        super().__init__()
        self.count = run.recipe[stage].micro_batch
        self.tokenizer = SimpleTokenizer(context_length=20)
        self.composer = Composer(Path(run.inputs.materials[0]), run.recipe["data"].seed)
        self.text = TextTower(TEXT)
        self.vision = VisionTower(VISION)
        self.text.words.weight.requires_grad_(False).copy_(load_file(run.folder / WORDS)["table"])
        self.text.words.register_forward_hook(blur_words)
        self.thumbnails = [
            (
                self.composer.design(sample.name),
                F.interpolate(tile[None], THUMBNAIL, mode="bicubic", antialias=True)[0],
            )
            for store in (run.materials, run.textures)
            for sample in store
            for tile in [sample.tensors["tile"][: NORMAL_XY.stop]]
        ]
        self.colours = {
            name: (self.composer.set(name)[BASECOLOR].mean((1, 2)) + 1) / 2
            for name in self.composer.captions
        }

    def forward(self, step: int) -> Losses:
        shown = [self.thumbnails[below(len(self.thumbnails))] for _ in range(self.count)]
        pictures, codes = map(
            torch.stack, zip(*(self._photograph(*each) for each in shown), strict=True)
        )
        # A black picture is the unconditional prompt.
        pictures[0] = 0
        codes[0] = 0
        mean, deviation = (
            torch.tensor(each).view(3, 1, 1) for each in (PICTURES.image_mean, PICTURES.image_std)
        )
        seen = self.vision.embed(((pictures - mean) / deviation).to(self.device))

        random = Random(below(2**31))
        designs = [
            draw_design(random, self.composer.captions)
            for _ in range(CAPTIONS_PER_PICTURE * self.count)
        ]
        designs += [design for design, _ in shown]
        tokens = self.tokenizer(
            [self._with_stray_word(random, design.caption) for design in designs]
        )
        read = self.text.embed(tokens[:, : int(tokens.argmax(1).max()) + 1].to(self.device))
        meant = torch.stack([design_code(design, self._colour(design)) for design in designs])
        return {
            "text": F.mse_loss(read, meant.to(read)),
            "vision": F.mse_loss(seen, codes.to(seen)),
        }

    def _colour(self, design: Design) -> Tensor:
        return torch.tensor(design.tint) if design.tint else self.colours[design.base]

    def _with_stray_word(self, random: Random, caption: str) -> str:
        words = caption.split()
        if random.random() < 0.25:
            words.insert(
                random.randrange(len(words) + 1),
                self.tokenizer.decode([random.randrange(512, 12_000)]),
            )
        return " ".join(words)

    def _photograph(self, design: Design, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        """From any distance, in any light. The code's colour follows the light's."""
        channels = from_bytes(cropped(thumbnail, 80 + below(130)))
        gain = 1 + 0.1 * torch.randn(1) + 0.06 * torch.randn(3)
        relief = (
            (channels[NORMAL_XY] * 0.4 * torch.randn(2, 1, 1)).sum(0) if len(channels) > 3 else 0
        )
        picture = (channels[BASECOLOR] + 1) / 2 * gain.view(3, 1, 1) * (1 + relief)
        picture = F.interpolate(picture[None], VISION.image_size, mode="bilinear", antialias=True)[
            0
        ]
        return picture.clamp(0, 1), design_code(design, self._colour(design) * gain)

    def save(self, folder: Path) -> None:
        table = self.text.words.weight
        table.copy_(drawn_in(table.cpu(), known_tokens(self.composer)))
        write_part(folder, "text_encoder", self.text, TEXT)
        write_part(folder, "vision_encoder", self.vision, VISION)
        write_config(folder / PROCESSOR, PICTURES)
