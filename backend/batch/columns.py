"""The columns of a sheet, as people spell them."""

import re
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from ..core.errors import BadInput
from ..core.request import Request
from ..core.text import quote

MAX_COLUMNS = 100
LABELS = ("name", "catalog", "tags", "tile_size")
COLUMNS = (*(field.name for field in fields(Request)), *LABELS)
PROMPTS = {"text", "image", "source"}
ALIASES = {
    "prompt": "text",
    "prompts": "text",
    "picture": "image",
    "colour": "color",
    "resolution": "size",
    "negative_prompt": "negative",
    "catalogue": "catalog",
    "category": "catalog",
    "tag": "tags",
}
SPELLINGS = {name.replace("_", ""): ALIASES.get(name, name) for name in (*COLUMNS, *ALIASES)}
# Columns that are not read. A row with nothing but `NOTES` is no material.
NOTES = re.compile(r"#.+|notes?|comments?|remarks?", re.IGNORECASE | re.DOTALL)
BOOKKEEPING = re.compile(r"#|status|id|index|unnamed: \d+", re.IGNORECASE)


@dataclass(frozen=True)
class Record:
    """A row's cells by column, and the line that it starts on."""

    line: int
    cells: dict[str, Any]
    fault: BadInput | None = None


def column_called(name: str) -> str | None:
    return SPELLINGS.get(re.sub(r"[\W_]", "", name.casefold()))


def is_unread(name: str) -> bool:
    name = name.strip()
    return not name or bool(NOTES.fullmatch(name) or BOOKKEEPING.fullmatch(name))


def columns_called(names: list[str]) -> list[str | None]:
    """None for those that are not read.

    Any other unknown name is refused, since a misspelt column would pass unnoticed.
    """
    columns = [None if is_unread(name) else column_called(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column and columns.count(column) > 1:
            raise BadInput(f"The column {column} is given twice.", "Remove one of them.")
        if not column and not is_unread(name):
            raise _unknown(name.strip())
    return columns


def _unknown(name: str) -> BadInput:
    near = get_close_matches(name.lower()[:40], COLUMNS, 1)
    choices = f"Did you mean {near[0]}?" if near else f"The columns are {', '.join(COLUMNS)}."
    remedy = f"{choices} A # before its name leaves it out."
    return BadInput(f"There is no column {quote(name)}.", remedy)
