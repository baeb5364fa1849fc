"""Choosing what one sample shows, and its caption.

No pixels are made here, so captions cost nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

from .vocabulary import COATS, COLOURS, FINISHES, FRAMES, SUBJECTS, WITHHELD, Colour, Subject

# How far towards white, or towards black.
SHADES = {"light": 0.35, "pale": 0.45, "dark": -0.45, "deep": -0.3}
COURSES = ("bond", "squares", "planks")  # The hardest to learn, and the most asked for.


@dataclass(frozen=True)
class Design:
    caption: str
    base: str  # A set's name.
    subject: Subject | None = None  # None: the set as it is, under its own caption.
    tint: Colour | None = None
    coat: str | None = None
    finish: str | None = None


def options(text: str) -> list[str]:
    return text.split(", ")


def plain_design(random: Random, name: str, caption: str) -> Design:
    shortened = caption.partition(" with ")[0] if random.random() < 0.3 else caption
    return Design(_framed(random, shortened), name)


def draw_design(random: Random, captions: Mapping[str, str]) -> Design:
    if random.random() < 0.15:
        name = random.choice([name for name in captions if name not in WITHHELD])
        return plain_design(random, name, captions[name])
    weights = [
        (3 if each.masonry.layout in COURSES else 1.5) if each.masonry else 1 for each in SUBJECTS
    ]
    subject = random.choices(SUBJECTS, weights)[0]
    caption = random.choice(options(subject.names))
    tint = None
    kind, _, base = random.choice(options(subject.sets)).rpartition(":")
    if random.random() < (0.65 if subject.colours else 0.35):
        words, tint = _colour(random)
        caption = f"{words} {caption}" if random.random() < 0.85 else f"{caption} in {words}"
    else:
        tint = COLOURS[random.choice(options(subject.colours))] if subject.colours else None
        caption = f"{kind} {caption}" if kind and random.random() < 0.75 else caption
    coat = finish = None
    if (luck := random.random()) < 0.12:
        coat = "rusty_metal_05" if base.startswith("Metal") else random.choice(list(COATS)[:-1])
        caption = random.choice(options(COATS[coat])).format(caption)
    elif luck < 0.24:
        finish = random.choice(list(FINISHES))
        caption = random.choice(options(FINISHES[finish])).format(caption)
    return Design(_framed(random, caption), base, subject, tint, coat, finish)


def _colour(random: Random) -> tuple[str, Colour]:
    name = random.choice([*COLOURS, *("red", "green", "blue", "yellow", "white", "black", "brown")])
    if random.random() < 0.8 or name in ("white", "black"):
        return name, COLOURS[name]
    shade, share = random.choice(list(SHADES.items()))
    red, green, blue = (
        value + share * (1 - value if share > 0 else value) for value in COLOURS[name]
    )
    return f"{shade} {name}", (red, green, blue)


def _framed(random: Random, caption: str) -> str:
    return random.choice(options(FRAMES)).format(caption) if random.random() < 0.3 else caption
