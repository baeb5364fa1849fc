"""From cells, as people type them and spreadsheets save them, to requests."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core import home
from ..core.checks import MAX_TEXT
from ..core.errors import BadInput, Failure
from ..core.messages import Material
from ..core.operations import GENERATE, OPERATIONS
from ..core.request import HEIGHT_MASKS, Request
from ..core.text import one_line, quote
from .columns import COLUMNS, LABELS, Record
from .sheets import read_records

MAX_MATERIALS = 100_000
PATHS = ("image", "mask", "source")
WORDS = ("text", "negative")
WHOLE_NUMBERS = [each.name for each in fields(Request) if each.type in (int, int | None)]
DECIMALS = [each.name for each in fields(Request) if each.type in (float, float | None)]
SIZES = ("size", "sample_size")
# Whether these are right depends on other cells.
DEPENDENT = (*PATHS, "edit", "strength", "steps", "mask_amount", "corners")
FORMULA_ERROR = re.compile(
    r"#(NAME\?|REF!|VALUE!|DIV/0!|N/A|NUM!|NULL!|SPILL!|ERROR!)|Err:\d+|###+"
)
UNGROUPED = re.compile(r"\+?(\d{1,20})([.,]0*)?")
GROUPED = re.compile(r"([1-9]\d{0,2}([., '\u2019])\d{3}(?:\2\d{3}){0,5})(?:(?!\2)[.,]0+)?")


@dataclass(eq=False)
class Row:
    line: int
    title: str
    request: Request | None = None  # None if the cells make none.
    name: str = ""
    catalog: str = ""
    tags: tuple[str, ...] = ()
    tile_size: float | None = None
    faults: list[Failure] = field(default_factory=list)
    materials: list[Material] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return self.request is not None and len(self.materials) == self.request.count


def read_rows(path: Path, defaults: Mapping[str, Any]) -> list[Row]:
    """`defaults` are fields of a request, for the cells that are empty."""
    defaults = dict(defaults)
    for name in defaults.keys() & PATHS:
        defaults[name] = home.absolute(defaults[name])
    Request.from_json({"text": "any", **defaults})
    rows = [_row(record, path.parent, defaults) for record in read_records(path)]
    if sum(row.request.count for row in rows if row.request) > MAX_MATERIALS:
        problem = f"{path} asks for more than {MAX_MATERIALS:,} materials."
        raise BadInput(problem, "Split it, or lower the counts.")
    return rows


def _row(record: Record, folder: Path, defaults: Mapping[str, Any]) -> Row:
    titles = (str(record.cells[name]) for name in ("name", "text", *PATHS) if name in record.cells)
    row = Row(record.line, one_line(next(titles, "")[:MAX_TEXT]))
    if record.fault:
        row.faults.append(record.fault)
        return row
    values = {}
    for column, cell in record.cells.items():
        try:
            if column in LABELS:
                setattr(row, column, _label(column, cell))
            else:
                values[column] = _value(column, cell, folder)
        except BadInput as fault:
            row.faults.append(fault)
    inherited = dict(defaults)
    if not OPERATIONS.get(str(values.get("edit")), GENERATE).default_size:
        inherited.pop("size", None)
    try:
        request = Request.from_json(inherited | values)
    except BadInput as fault:
        row.faults += _faults_of_each(values)
        row.faults = row.faults or [fault]
    else:
        row.request = None if row.faults else request
    return row


def _faults_of_each(values: Mapping[str, object]) -> list[Failure]:
    """A request names only its first fault, so each cell is tried alone."""
    faults: list[Failure] = []
    for name in COLUMNS:
        if name in values and name not in DEPENDENT:
            try:
                Request.from_json({"image": "any", name: values[name]})
            except BadInput as fault:
                faults.append(fault)
    return faults


def _value(column: str, cell: object, folder: Path) -> object:
    """A cell that means nothing here is passed on, and the request then says what is allowed."""
    if isinstance(cell, float) and cell.is_integer():  # pandas writes 2.0 in a column with gaps.
        return int(cell)
    if not isinstance(cell, str):
        return cell
    if column in WORDS:
        return _words(column, cell)
    plain = _plain(cell)
    if column in PATHS and not (column == "mask" and plain in HEIGHT_MASKS):
        return _path(column, cell.strip(), folder)
    if column in WHOLE_NUMBERS:
        return _whole(column, plain)
    if column in SIZES:
        return _size(column, plain)
    return _decimal(plain) if column in DECIMALS else plain


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lstrip("'").lower()


def _words(column: str, cell: str) -> str:
    if FORMULA_ERROR.fullmatch(cell):
        remedy = "The spreadsheet took it for a formula. Format the cell as text, and retype it."
        raise BadInput(f"The {column} is {cell}.", remedy)
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _size(column: str, cell: str) -> str:
    typed = re.split("[x\u00d7*]", cell.removesuffix("px"), maxsplit=2)
    sides = [_whole(column, side.strip()) for side in typed]
    return "x".join(map(str, sides)) if all(isinstance(side, int) for side in sides) else cell


def _whole(column: str, cell: str) -> int | str:
    """From 1024, 1024.0 or 1,024, with a point or a comma in either part."""
    readings = set()
    if match := UNGROUPED.fullmatch(cell):
        readings.add(int(match[1]))
    if match := GROUPED.fullmatch(cell):
        readings.add(int(match[1].replace(match[2], "")))
    if len(readings) > 1:
        problem = f"The {column} {quote(cell)} could be {min(readings)} or {max(readings)}."
        raise BadInput(problem, "Write it without a point or a comma.")
    if re.fullmatch(r"[\d.,]+e\+?\d+", cell):
        problem = f"The {column} {quote(cell)} may have been rounded."
        raise BadInput(problem, "Format its column to show every digit.")
    return readings.pop() if readings else cell


def _decimal(cell: str) -> float | str:
    """None of these numbers reaches a thousand, so a comma is a decimal one."""
    with suppress(ValueError):
        number = float(cell.removesuffix("%").replace(",", "."))
        return number / 100 if cell.endswith("%") else number
    return cell


def _path(column: str, cell: str, folder: Path) -> Path:
    """A sheet from Windows has backslashes, and its "Copy as path" adds quotes."""
    for spelling in (cell, cell.strip('"').replace("\\", "/")):
        with suppress(OSError, ValueError):
            path = home.absolute(spelling if spelling.startswith("~/") else folder / spelling)
            if path.is_file() or (column == "source" and path.is_dir()):
                return path
    kind = "folder" if column == "source" else "file"
    problem = f"There is no {column} {kind} {quote(cell)}."
    raise BadInput(problem, f"Check the path, which starts from {folder}.")


def _label(column: str, cell: Any) -> object:
    if column == "tile_size":
        return _metres(cell)
    if column == "tags" and type(cell) is list and all(isinstance(tag, str) for tag in cell):
        cell = ",".join(cell)
    if type(cell) not in (str, int) or len(str(cell)) > MAX_TEXT:
        remedy = f"Give text, of up to {MAX_TEXT:,} characters."
        raise BadInput(f"The {column} cannot be {quote(cell)}.", remedy)
    words = one_line(_words(column, str(cell)))
    if column != "tags":
        return words
    return tuple(tag.strip() for tag in re.split("[,;]", words) if tag.strip())


def _metres(cell: Any) -> float:
    metres: Any = _decimal(_plain(cell).removesuffix("m")) if isinstance(cell, str) else cell
    if type(metres) not in (int, float) or not 0.001 <= metres < 1000:
        remedy = "Give a width in metres, from 0.001 to 999."
        raise BadInput(f"The tile size cannot be {quote(cell)}.", remedy)
    return float(metres)
