"""The many ways of asking for a subject, each with the subject and the colour that it means."""

import string
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .subjects import Subject, from_hex, subjects

# None of these changes the subject, unless that makes one of another's names.
ADJECTIVES = """
    old new worn weathered rough smooth clean dirty wet dry fine coarse plain natural rustic modern
    ancient aged polished glossy matte shiny realistic seamless tileable detailed large small big
    thick thin soft hard dense loose damaged cracked scratched stained dusty faded mottled patchy
    irregular uneven vertical horizontal narrow wide square round flat grainy bumpy mossy snowy
    sandy muddy painted stylized medieval industrial vintage beautiful very heavily slightly
""".split()  # noqa: SIM905
OPENINGS = ("a", "an", "the", "some", "photo of", "texture of", "close-up of", "top view of a")
ENDINGS = ("texture", "material", "surface", "pattern", "wall", "floor", "ground", ", 4k", ", pbr")
LINKS = ("with", "and", "with some", "with patches of", "covered in", "in", "for a", "on a", ",")
DETAILS = """
    mortar joints grout veins spots stains cracks patches streaks scratches knots grain gaps specks
    flecks stripes lines edges marks tones highlights
""".split()  # noqa: SIM905
SHADES = {"dark": -0.45, "deep": -0.3, "light": 0.4, "pale": 0.5, "bright": 0.1}
COMMON_COLOURS = """
    red green blue yellow orange purple pink brown black white grey gray beige tan cream
""".split()  # noqa: SIM905
# In "walnut planks" or "copper roof", the first word gives only the colour.
MADE_THINGS = ("brick", "paving", "tiles", "roof", "planks", "fabric", "leather")
PLAIN = "Plaster002"  # What a colour alone gives, and a prompt that means nothing to it.
UNKNOWN_WORD = "§"
VIVIDNESS = 0.7  # Of a named colour's. Few surfaces are as vivid as a screen.


class Meaning(NamedTuple):
    subject: Subject
    colour: Tensor
    is_familiar: bool = True


@cache
def named_colours() -> dict[str, Tensor]:
    colours = {}
    for line in files(__package__).joinpath("colours.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            name, value = line.split("\t")
            colour = from_hex(value)
            colours[name] = colour.mean().lerp(colour, VIVIDNESS).clamp(-0.85, 0.76)
            colours[name.replace("grey", "gray")] = colours[name]
    return colours


def shaded_colour(colour: Tensor, shade: str) -> Tensor:
    amount = SHADES[shade]
    return colour.lerp(torch.tensor(0.8 if amount > 0 else -0.95), abs(amount))


class Wordings:
    def __init__(self, own_colours: Mapping[str, Tensor], captions: Mapping[str, Meaning]) -> None:
        """`own_colours` are the subjects' by id, and `captions` those of the real sets."""
        self.own_colours = own_colours
        self.captions = list(captions.items())
        self.subjects = list(subjects().values())
        self.colours = list(named_colours())
        self.names = {name: subject for subject in self.subjects for name in subject.names}
        self.single_words = [name for name in self.names if " " not in name]
        self.things = [name for name in self.single_words if self.names[name].kind in MADE_THINGS]
        self.names = self._telling_words() | self.names
        self.all_names = list(self.names)

    def vocabulary(self) -> list[str]:
        """Every phrase that a wording is made of."""
        fixed = [*ADJECTIVES, *OPENINGS, *ENDINGS, *LINKS, *DETAILS, *SHADES, "-"]
        return [*self.names, *self.colours, *fixed, *(text for text, _ in self.captions)]

    def draw(self, random: Random) -> tuple[str, Meaning]:
        kind = random.random()
        if kind < 0.06:
            return random.choice(self.captions)
        if kind < 0.14:
            text, meaning = self._without_subject(random)
        elif kind < 0.2:
            text, meaning = self._made_of(random)
        else:
            text, meaning = self._subject(random)
        if random.random() < 0.15:
            text = f"{random.choice(OPENINGS)} {text}"
        return text, meaning

    def _subject(self, random: Random) -> tuple[str, Meaning]:
        text = random.choice(self.all_names)
        if random.random() < 0.3:  # A subject's first names are the most asked for.
            text = random.choice(random.choice(self.subjects).names[:3])
        subject = self.names[text]
        if random.random() < 0.25:
            text = f"{text} {random.choice(ENDINGS)}"
            subject = self.names.get(text, subject)
        if random.random() < 0.2:
            text = f"{random.choice(ADJECTIVES)} {text}"
            subject = self.names.get(text, subject)
        colour = self.own_colours[subject.id]
        if random.random() < 0.55:
            words, colour = self._colour(random, colour)
            text, subject, colour = self._joined(random, words, text, Meaning(subject, colour))
        while random.random() < 0.25:
            text = f"{self._idle_word(random)} {text}"
        while random.random() < 0.22:
            text = f"{text} {self._afterthought(random)}"
        if text in self.names and text.split()[0] not in ("white", "grey"):
            subject = self.names[text]
            colour = self.own_colours[subject.id]
        return text, Meaning(subject, colour)

    def _joined(
        self, random: Random, colour_words: str, text: str, meaning: Meaning
    ) -> tuple[str, Subject, Tensor]:
        """Black marble is a subject of its own, and not white marble made black."""
        joined = f"{colour_words} {text}"
        if joined in self.names:
            subject = self.names[joined]
            is_neutral = colour_words in ("white", "grey")
            own = self.own_colours[subject.id]
            return joined, subject, own.mean().expand(3) if is_neutral else own
        if colour_words in named_colours() and random.random() < 0.1:
            joined = f"{text} {random.choice(['in', ','])} {colour_words}"
        return joined, meaning.subject, meaning.colour

    def _colour(self, random: Random, own: Tensor) -> tuple[str, Tensor]:
        kind = random.random()
        shade = random.choice(list(SHADES))
        if kind < 0.08:
            return shade, shaded_colour(own, shade)
        words = random.choice(COMMON_COLOURS if random.random() < 0.35 else self.colours)
        colour = named_colours()[words]
        if words in COMMON_COLOURS and _has_hue_of(own, colour):  # "Green lawn" is any lawn.
            colour = colour.lerp(own, 0.6)
        if kind < 0.22:
            return f"{shade} {words}", shaded_colour(colour, shade)
        if kind < 0.28:
            other = random.choice(COMMON_COLOURS)
            link = random.choice(["-", " and "])
            return f"{other}{link}{words}", colour.lerp(named_colours()[other], 0.5)
        return words, colour

    def _made_of(self, random: Random) -> tuple[str, Meaning]:
        stuff = random.choice(self.single_words)
        thing = random.choice(self.things)
        text = f"{stuff} {thing}"
        if text in self.names:
            return text, Meaning(self.names[text], self.own_colours[self.names[text].id])
        return text, Meaning(self.names[thing], self.own_colours[self.names[stuff].id])

    def _without_subject(self, random: Random) -> tuple[str, Meaning]:
        plain = subjects()[PLAIN]
        words = []
        colour = self.own_colours[PLAIN]
        if random.random() < 0.4:
            name = random.choice(self.colours)
            words.append(name)
            colour = named_colours()[name]
            if random.random() < 0.4:
                return name, Meaning(plain, colour)
        words.append(_unknown_word(random))
        while random.random() < 0.55:
            words.append(random.choice([random.choice(LINKS), self._idle_word(random)]))
            words.append(_unknown_word(random))
        if random.random() < 0.3:
            words.insert(0, random.choice(ADJECTIVES))
        if random.random() < 0.2:
            words.append(random.choice(("texture", "material", "surface", "pattern")))
        return " ".join(words), Meaning(plain, colour, is_familiar=False)

    def _idle_word(self, random: Random) -> str:
        return random.choice(ADJECTIVES) if random.random() < 0.6 else _unknown_word(random)

    def _afterthought(self, random: Random) -> str:
        """What follows the subject, as "with grey mortar" does, changes nothing."""
        if random.random() < 0.25:
            return _unknown_word(random)
        nouns: Sequence[str] = random.choice([DETAILS, self.single_words, [UNKNOWN_WORD]])
        adjectives = random.choice([COMMON_COLOURS, ADJECTIVES, list(SHADES), [""], [""]])
        return f"{random.choice(LINKS)} {random.choice(adjectives)} {random.choice(nouns)}"

    def _telling_words(self) -> dict[str, Subject]:
        """Those that only one subject's names have, such as "dungeon"."""
        users = defaultdict(set)
        for name, subject in self.names.items():
            for word in name.split():
                users[word].add(subject.id)
        phrases = [*ADJECTIVES, *OPENINGS, *ENDINGS, *LINKS, *DETAILS, *SHADES, *self.colours]
        general = {word for phrase in phrases for word in phrase.split()}
        telling = {word: ids for word, ids in users.items() if word not in general}
        return {word: subjects()[min(ids)] for word, ids in telling.items() if len(ids) == 1}


def _has_hue_of(own: Tensor, colour: Tensor) -> bool:
    hue = own - own.mean()
    return bool(hue.norm() > 0.1 and F.cosine_similarity(hue, colour - colour.mean(), 0) > 0.94)


def _unknown_word(random: Random) -> str:
    """A long word is split into pieces, of which it may know some from other words."""
    if random.random() < 0.7:
        return UNKNOWN_WORD
    return "".join(random.choices(string.ascii_lowercase, k=random.randint(4, 7)))
