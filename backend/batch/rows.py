"""From cells, as people type them and spreadsheets save them, to requests."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import home
from ..core.checks import MAX_TEXT
from ..core.errors import BadInput, Failure
from ..core.messages import Material
from ..core.operations import GENERATE, OPERATIONS
from ..core.request import STRENGTHS, Request
from ..core.text import one_line, quote
from .sheets import LABELS, Record, read_records

MAX_MATERIALS = 100_000
PATHS = ("image", "mask", "source")
CHOICES = ("sampler", "tile", "edit", "strength")
STANDALONE = (
    "text",
    "negative",
    "image_weight",
    "size",
    "sample_size",
    "seed",
    "count",
    "guidance",
    "sampler",
    "tile",
)
FORMULA_ERROR = re.compile(
    r"#(NAME\?|REF!|VALUE!|DIV/0!|N/A|NUM!|NULL!|SPILL!|ERROR!)|Err:\d+|#{3,}"
)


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
    defaults = {
        name: home.absolute(value) if name in PATHS else value for name, value in defaults.items()
    }
    Request.from_json({"text": "any", **defaults})
    rows = [_row(record, path.parent, defaults) for record in read_records(path)]
    if sum(row.request.count for row in rows if row.request) > MAX_MATERIALS:
        raise BadInput(
            f"{path} asks for more than {MAX_MATERIALS:,} materials.",
            "Split it, or lower the counts.",
        )
    return rows


def _row(record: Record, folder: Path, defaults: Mapping[str, Any]) -> Row:
    title = next(
        (str(record.cells[name]) for name in ("name", "text", *PATHS) if name in record.cells), ""
    )
    row = Row(record.line, one_line(title[:MAX_TEXT]))
    values = {}
    if record.fault:
        row.faults.append(record.fault)
        return row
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
        row.request = None if row.faults else request
    except BadInput as fault:  # A request names only its first fault.
        row.faults += [
            each
            for name in STANDALONE
            if name in values
            for each in _faults_alone(name, values[name])
        ]
        row.faults = row.faults or [fault]
    return row


def _faults_alone(name: str, value: object) -> list[BadInput]:
    try:
        Request.from_json({"image": "any", name: value})
    except BadInput as fault:
        return [fault]
    return []


def _value(column: str, cell: object, folder: Path) -> object:
    """A cell that means nothing here is passed on as it is, and the request then says what is
    allowed.
    """
    # From JSON, where pandas writes 2.0 for 2 if the column has gaps.
    if not isinstance(cell, str):
        return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
    if column in PATHS:
        return _path(column, cell.strip(), folder)
    if column in ("text", "negative"):
        return _words(column, cell)
    cell = _plain(cell)
    if column in ("seed", "count", "steps"):
        return _whole(column, cell)
    if column in ("size", "sample_size"):
        sides = [
            _whole(column, side.strip())
            for side in re.split("[x\u00d7*]", cell.removesuffix("px"), maxsplit=2)
        ]
        return "x".join(map(str, sides)) if all(isinstance(side, int) for side in sides) else cell
    if column in CHOICES and (column != "strength" or cell in STRENGTHS):
        return cell
    return _decimal(cell)


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lstrip("'").lower()


def _words(column: str, cell: str) -> str:
    if FORMULA_ERROR.fullmatch(cell):
        remedy = (
            "The spreadsheet took it for a formula. Format the cell as text, and type it again."
        )
        raise BadInput(f"The {column} is {cell}.", remedy)
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _whole(column: str, cell: str) -> int | str:
    """From 1024, 1024.0 or 1,024, with a point or a comma in either part."""
    readings = set()
    if match := re.fullmatch(r"\+?(\d{1,20})([.,]0*)?", cell):
        readings.add(int(match[1]))
    if match := re.fullmatch(
        r"([1-9]\d{0,2}([., '\u2019])\d{3}(?:\2\d{3}){0,5})(?:(?!\2)[.,]0+)?", cell
    ):
        readings.add(int(match[1].replace(match[2], "")))
    if len(readings) > 1:
        problem = f"The {column} {quote(cell)} could be {min(readings)} or {max(readings)}."
        raise BadInput(problem, "Write it without a point or a comma.")
    if re.fullmatch(r"[\d.,]+e\+?\d+", cell):
        raise BadInput(
            f"The {column} {quote(cell)} may have been rounded.",
            "Format its column to show every digit.",
        )
    return readings.pop() if readings else cell


def _decimal(cell: str) -> float | str:
    """None of these numbers reaches a thousand, so a comma is a decimal one."""
    with suppress(ValueError):
        return float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    return cell


def _path(column: str, cell: str, folder: Path) -> Path:
    """A sheet from Windows has backslashes, and its "Copy as path" adds quotes."""
    for spelling in (cell, cell.strip('"').replace("\\", "/")):
        with suppress(OSError, ValueError):
            path = home.absolute(spelling if spelling.startswith("~/") else folder / spelling)
            if path.is_dir() if column == "source" else path.is_file():
                return path
    kind = "folder" if column == "source" else "file"
    raise BadInput(
        f"There is no {column} {kind} {quote(cell)}.",
        f"Check the path, which starts from {folder}.",
    )


def _label(column: str, cell: Any) -> object:
    if column == "tile_size":
        metres: Any = _decimal(_plain(cell).removesuffix("m")) if isinstance(cell, str) else cell
        if type(metres) not in (int, float) or not 0.001 <= metres < 1000:
            raise BadInput(
                f"The tile size cannot be {quote(cell)}.",
                "Give a width in metres, from 0.001 to 999.",
            )
        return float(metres)
    if column == "tags" and type(cell) is list and all(isinstance(tag, str) for tag in cell):
        cell = ",".join(cell)
    if type(cell) not in (str, int) or len(str(cell)) > MAX_TEXT:
        raise BadInput(
            f"The {column} cannot be {quote(cell)}.",
            f"Give text, of up to {MAX_TEXT:,} characters.",
        )
    words = one_line(_words(column, str(cell)))
    return (
        tuple(filter(None, map(str.strip, re.split("[,;]", words)))) if column == "tags" else words
    )
