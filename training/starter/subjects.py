"""The starter's subjects, and the prompt vector, or code, that stands for each in any colour."""

import tomllib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import torch
from PIL import ImageColor
from torch import Tensor

# A code holds the mean colour, how familiar the prompt is from 0 to 1, and the subject.
CODE_WIDTH = 48
COLOUR = slice(0, 3)
FAMILIARITY = 3
IDENTITY = slice(4, CODE_WIDTH)
COLOUR_GAIN = 4.0  # So that its three values weigh about as much as the subject's many.


@dataclass(frozen=True)
class Subject:
    """An entry of `subjects.toml`, which explains the fields."""

    id: str
    kind: str
    names: Sequence[str]
    alike: Sequence[str] = ()
    size: Sequence[int] = (512, 512)
    pitch: Sequence[int] = (0, 0)
    colour: str | None = None
    pattern: str | None = None

    def code(self, colour: Tensor) -> Tensor:
        """It depends on no other subject, so a trained starter can learn more of them."""
        identity = 0.5 * _random_vector(self.kind) + 0.85 * _random_vector(self.id)
        return torch.cat([COLOUR_GAIN * colour, torch.ones(1), identity])


@cache
def subjects() -> dict[str, Subject]:
    table = tomllib.loads(files(__package__).joinpath("subjects.toml").read_text("utf-8"))
    return {name: Subject(name, **entry) for name, entry in table.items()}


def with_colour(codes: Tensor, colours: Tensor) -> Tensor:
    """(B, D) codes of the same subjects in other (B, 3) colours."""
    return torch.cat([COLOUR_GAIN * colours, codes[:, COLOUR.stop :]], 1)


def from_hex(colour: str) -> Tensor:
    return torch.tensor(ImageColor.getrgb(colour)) / 127.5 - 1


@cache
def _random_vector(name: str) -> Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return torch.randn(IDENTITY.stop - IDENTITY.start, generator=generator)
