"""Composing tileable samples from the starter's 86 sets.

A sample is (8, 512, 512) channels in [-1, 1].
"""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random

import torch
from stablematerials.core.errors import BadInput
from stablematerials.files.sources import read_source
from stablematerials.imaging.maps import (
    BASECOLOR,
    HEIGHT,
    METALLIC,
    NORMAL_XY,
    ROUGHNESS,
    to_channels,
)
from stablematerials.imaging.tiling import slope
from torch import Tensor

from ..data.augment import below, chance, cropped, to_bytes, turned
from ..data.store import Entry, Sample
from ..loop import seed
from .designs import Design, draw_design, options, plain_design
from .layouts import LAYOUTS, SIDE, clouds
from .vocabulary import COATS, SUBJECTS, WITHHELD, Colour, Masonry

TEXTURE_VIEWS = 12
UPRIGHT_GRAIN = ("Wood005", "Wood007")


class Composer:
    def __init__(self, folder: Path, key: int) -> None:
        """`folder` holds the sets, and an `index.json` that lists each one's `id` and `caption`."""
        self.folder = folder
        self.key = key
        self._sets = dict[str, Tensor]()
        remedy = (
            "The starter preset needs its own 86 sets. For other materials, add --from starter."
        )
        try:
            self.captions = {
                each["id"]: each["caption"]
                for each in json.loads((folder / "index.json").read_bytes())
            }
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{folder / 'index.json'} cannot be read.", remedy) from error
        used = {each.rpartition(":")[2] for subject in SUBJECTS for each in options(subject.sets)}
        if missing := sorted({*used, *COATS, *WITHHELD} - set(self.captions)):
            raise BadInput(f"{folder} lacks the set {missing[0]}.", remedy)

    def set(self, name: str) -> Tensor:
        if name not in self._sets:
            maps = read_source(self.folder / name, opengl=True).maps
            self._sets[name] = to_channels(maps.resized((SIDE, SIDE)).whole())[0]
        return self._sets[name]

    def design(self, name: str) -> Design:
        """That of the sample with this name."""
        random = Random(f"{self.key} {name}")
        kind, _, _ = name.partition("-")
        if kind in WITHHELD:
            return plain_design(random, kind, self.captions[kind])
        return draw_design(random, self.captions)

    def materials(self, count: int) -> Iterator[Entry]:
        return (
            (name, partial(self._sample, name))
            for name in (f"sample-{number}" for number in range(count))
        )

    def textures(self) -> Iterator[Entry]:
        names = (f"{name}-{view}" for name in WITHHELD for view in range(TEXTURE_VIEWS))
        return ((name, partial(self._sample, name, BASECOLOR)) for name in names)

    def _sample(self, name: str, kept: slice = slice(None)) -> Sample:
        seed(self.key, name)
        design = self.design(name)
        return Sample(name, design.caption, {"tile": to_bytes(self.compose(design)[kept])})

    def compose(self, design: Design) -> Tensor:
        subject = design.subject
        surface = self._shuffled(design.base)
        if design.tint:
            surface[BASECOLOR] = tinted(surface[BASECOLOR], design.tint)
        if subject and subject.roughness:
            surface[ROUGHNESS] = (
                2 * subject.roughness - 1 + (surface[ROUGHNESS] - surface[ROUGHNESS].mean()) / 2
            )
        if subject and subject.masonry:
            surface = laid(
                turned(surface, int(design.base in UPRIGHT_GRAIN), False), subject.masonry
            )
        if design.coat:
            hollows = surface[HEIGHT].mean() - surface[HEIGHT]
            surface = surface.lerp(
                self._shuffled(design.coat), torch.sigmoid(5 * (clouds(1.5) + 1.5 * hollows - 0.4))
            )
        if design.finish == "glossy":
            surface[ROUGHNESS] = scaled(surface[ROUGHNESS], 0.25)
        elif design.finish == "worn":
            surface[BASECOLOR] = scaled(surface[BASECOLOR], 0.86 + 0.09 * clouds(1.4))
        return surface.clamp(-1, 1)

    def _shuffled(self, name: str) -> Tensor:
        return turned(cropped(self.set(name), SIDE), 2 * below(2), chance(0.5))


def scaled(channels: Tensor, factor: Tensor | float) -> Tensor:
    """The map, which runs from 0 to 1, times `factor`."""
    return (channels + 1) * factor - 1


def tinted(basecolor: Tensor, colour: Colour) -> Tensor:
    brightness = (basecolor.mean(0) + 1) / 2
    contrast = (brightness - brightness.mean()) / (brightness.mean() + 0.1)
    target = torch.tensor(colour).view(3, 1, 1)
    return 2 * (target + contrast * (0.1 + 0.75 * target)) - 1


def laid(surface: Tensor, masonry: Masonry) -> Tensor:
    """Units cut from random places of `surface`, bevelled and jointed."""
    unit, inset, crosswise = LAYOUTS[masonry.layout]()
    down, across, shade, lift = torch.rand(4, int(unit.max()) + 1)[:, unit]
    rows = torch.arange(SIDE)[:, None] + (down * SIDE).long()
    columns = torch.arange(SIDE) + (across * SIDE).long()
    cut = surface[:, rows % SIDE, columns % SIDE]
    if crosswise is not None:
        cut = torch.where(crosswise, turned(surface, 1, False)[:, rows % SIDE, columns % SIDE], cut)

    inset = inset + masonry.ragged * clouds(1.1) - masonry.joint
    profile = ((inset / masonry.bevel).clamp(0, 1) * math.pi / 2).sin()
    lean = 0.6 * cut[NORMAL_XY] - slope(masonry.relief * profile[None, None])[0]
    cut[NORMAL_XY] = lean * (1 + lean.square().sum(0)).rsqrt()
    depth = min(1.2, masonry.relief / 3)
    cut[HEIGHT] = depth * (profile * (0.9 + 0.1 * lift) - 0.7) + 0.2 * (
        cut[HEIGHT] - cut[HEIGHT].mean()
    )
    cut[BASECOLOR] = scaled(cut[BASECOLOR], 1 + masonry.variety * (shade - 0.5))
    if masonry.mortar is None:
        cut[BASECOLOR] = scaled(cut[BASECOLOR], 0.85 + 0.2 * profile)
        return cut
    mortar = cut.clone()
    mortar[BASECOLOR] = 2 * masonry.mortar * (1 + 0.05 * clouds(0.6)) - 1
    mortar[ROUGHNESS] = 0.8
    mortar[METALLIC] = -1
    return mortar.lerp(cut, (inset + 0.5).clamp(0, 1))
