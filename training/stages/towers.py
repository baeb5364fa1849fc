"""The starter's two CLIP towers.

Contrastive training needs far more data than there is. But the subject of each wording and picture
is known, so both towers learn to give that subject's code, in the colour that was asked or shown.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from open_clip import OPENAI_DATASET_MEAN, OPENAI_DATASET_STD, SimpleTokenizer
from safetensors.torch import load_file
from stablematerials.networks.clip import (
    ProcessorConfig,
    TextConfig,
    TextTower,
    VisionConfig,
    VisionTower,
)
from stablematerials.runtime.layout import PROCESSOR
from torch import Tensor

from ..data.augment import below, from_bytes, pick
from ..data.store import Sample
from ..loop.parts import warm_start, write_config, write_part
from ..loop.run import Run
from ..loop.stage import Losses, Stage
from ..recolouring import mean_colour
from ..settings import LoopSettings
from ..starter.photographs import photographs, thumbnail
from ..starter.subjects import CODE_WIDTH, COLOUR, FAMILIARITY, IDENTITY, Subject, subjects
from ..starter.wordings import Meaning, Wordings
from ..starter.words import word_rows
from ..storage import write_tensors

TEXT = TextConfig(
    hidden_size=64,
    intermediate_size=256,
    num_hidden_layers=3,
    num_attention_heads=4,
    projection_dim=CODE_WIDTH,
    hidden_act="quick_gelu",
    max_position_embeddings=77,
    vocab_size=49408,
    eos_token_id=49407,
    familiarity_index=FAMILIARITY,
)
VISION = VisionConfig(
    hidden_size=96,
    intermediate_size=256,
    num_hidden_layers=3,
    num_attention_heads=3,
    projection_dim=CODE_WIDTH,
    hidden_act="quick_gelu",
    image_size=96,
    patch_size=12,
)
PICTURES = ProcessorConfig(
    size={"shortest_edge": VISION.image_size},
    crop_size={"height": VISION.image_size, "width": VISION.image_size},
    image_mean=list(OPENAI_DATASET_MEAN),
    image_std=list(OPENAI_DATASET_STD),
)
LONGEST_WORDING = 16  # In tokens. Few are longer, and the rest would be padded to them.
WORD_ROWS = "data/word_rows.safetensors"


@dataclass(frozen=True)
class TowersSettings(LoopSettings):
    wordings: int = 6  # For each picture of a batch.


class Towers(Stage):
    NAME = "towers"
    SETTINGS = TowersSettings
    MAKES = ("towers",)
    settings: TowersSettings

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        return None if run.data.subjects else "the towers learn only the starter's own subjects"

    @classmethod
    def prepare(cls, run: Run, accelerator: Accelerator) -> None:
        file = run.folder / WORD_ROWS
        if accelerator.is_main_process and not file.exists():
            write_tensors(file, {"rows": word_rows(wordings_of(run).vocabulary())}, {})

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.wordings = wordings_of(run)
        self.tokenizer = SimpleTokenizer(context_length=LONGEST_WORDING)
        self.tokenizer.clean_fn = str.lower  # Mending our own text would take a tenth of each step.
        self.rows = load_file(run.folder / WORD_ROWS)["rows"].clone()
        row_count: Any = int(self.rows.max()) + 1
        self.text = TextTower(replace(TEXT, vocab_size=row_count))
        self.vision = VisionTower(VISION)
        for tower in (self.text, self.vision):  # At their usual scale, one step would erase them.
            for name, table in tower.named_parameters():
                if name.endswith(("token_embedding.weight", "position_embedding.weight")):
                    table.detach().normal_(std=0.3 if "token" in name else 0.05)
        pairs = [(subjects()[each.name], each) for each in run.subjects] + described_sets(run)
        self.surfaces = [(subject, thumbnail(each.tensors["tile"])) for subject, each in pairs]
        grey = torch.zeros(3)
        self.identities = torch.stack([each.code(grey)[IDENTITY] for each in subjects().values()])

    def forward(self, step: int) -> Losses:
        return {"text": self._text_loss(), "vision": self._vision_loss()}

    def _text_loss(self) -> Tensor:
        random = Random(below(2**31))
        count = self.settings.wordings * self.settings.micro_batch
        texts, meanings = zip(*(self.wordings.draw(random) for _ in range(count)), strict=True)
        codes = torch.stack([each.subject.code(each.colour) for each in meanings])
        codes[:, FAMILIARITY] = torch.tensor([each.is_familiar for each in meanings])
        rows = self.rows[self.tokenizer(list(texts))]
        return self._error(self.text.embed(rows.to(self.device)), codes)

    def _vision_loss(self) -> Tensor:
        shown = [pick(self.surfaces) for _ in range(self.settings.micro_batch)]
        pictures = photographs([small for _, small in shown], VISION.image_size)
        pairs = zip(shown, mean_colour(pictures), strict=True)
        codes = torch.stack([subject.code(colour) for (subject, _), colour in pairs])
        pictures[0] = -1  # A black picture is the unconditional prompt.
        codes[0] = 0
        mean = torch.tensor(PICTURES.image_mean).view(3, 1, 1)
        deviation = torch.tensor(PICTURES.image_std).view(3, 1, 1)
        pixels = ((pictures + 1) / 2 - mean) / deviation
        return self._error(self.vision.embed(pixels.to(self.device)), codes)

    def _error(self, given: Tensor, codes: Tensor) -> Tensor:
        """Distances are not squared, so that in doubt a tower picks one subject and not a blend."""
        codes = codes.to(given)
        identities = self.identities.to(given)
        error = given - codes
        with torch.autocast(given.device.type, enabled=False):
            right = torch.cdist(codes[:, IDENTITY], identities).argmin(1)
            odds = -torch.cdist(given[:, IDENTITY], identities).square() / 8
        choice = F.cross_entropy(odds, right, reduction="none") * codes[:, FAMILIARITY]
        identity = error[:, IDENTITY].norm(dim=1) / 4
        colour = error[:, COLOUR].norm(dim=1)
        return (choice / 2 + identity + colour + error[:, FAMILIARITY].abs()).mean()

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        text = warm_start(TextTower(TEXT), self.text)
        text.words.weight.copy_(self.text.words.weight.cpu()[self.rows])
        # The positions that no wording reached are read as the last ones that many did.
        positions = text.text_model.embeddings.position_embedding.weight
        positions[LONGEST_WORDING:] = positions[LONGEST_WORDING - 4 : LONGEST_WORDING].mean(0)
        write_part(folder, "text_encoder", text, TEXT)
        write_part(folder, "vision_encoder", self.vision, VISION)
        write_config(folder / PROCESSOR, PICTURES)


def described_sets(run: Run) -> list[tuple[Subject, Sample]]:
    """The real sets that show a subject. One that was cut into tiles no longer shows its own."""
    shown = {name: subject for subject in subjects().values() for name in subject.alike}
    shown |= {name: subject for name, subject in subjects().items() if not subject.pattern}
    return [(shown[each.name], each) for each in run.materials if each.name in shown]


def wordings_of(run: Run) -> Wordings:
    def colour(sample: Sample) -> Tensor:
        return mean_colour(from_bytes(sample.tensors["tile"][None, :3, ::3, ::3]))[0]

    own_colours = {sample.name: colour(sample) for sample in run.subjects}
    pairs = described_sets(run)
    captions = {each.caption: Meaning(subject, colour(each)) for subject, each in pairs}
    return Wordings(own_colours, captions)
