"""From a file of plain text, CSV or JSON to cells by column, and the line that they are on."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from difflib import get_close_matches
from itertools import islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any

from ..core.errors import BadInput
from ..core.request import Request
from ..core.text import quote

MAX_BYTES = 8 * 2**20
MAX_ROWS = 10_000
MAX_COLUMNS = 100
HEADER_WITHIN = 50  # Rows, of which any before the header are a title.
LABELS = ("name", "catalog", "tags", "tile_size")
COLUMNS = (*(field.name for field in fields(Request)), *LABELS)
ALIASES = {
    "prompt": "text",
    "prompts": "text",
    "picture": "image",
    "resolution": "size",
    "negative_prompt": "negative",
    "catalogue": "catalog",
    "category": "catalog",
    "tag": "tags",
}
SPELLINGS = {name.replace("_", ""): ALIASES.get(name, name) for name in (*COLUMNS, *ALIASES)}
PROMPTS = {"text", "image", "source"}
REMARKS = re.compile(
    r"\s*(#.*|notes?|comments?|remarks?|status|id)\s*", re.IGNORECASE | re.DOTALL
)  # Columns that are not read.
COMMENT = re.compile(r"#(\s|$)|```")  # Not "#ff0000 paint".
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
JSON_START = re.compile(r'\s*(\[\s*[{"]|\{\s*")')
TITLE = re.compile(r"\W*prompts\W*", re.IGNORECASE)  # Above another header, it is none itself.
# The first is in no file: with one column, commas and semicolons are a prompt's own.
DELIMITERS = "\x1f,;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".rtf", ".docx")
SAVE_AS = 'Save it as "CSV UTF-8", or as plain text in UTF-8.'


@dataclass(frozen=True)
class Record:
    line: int
    cells: dict[str, Any]
    fault: BadInput | None = None


def read_records(path: Path) -> list[Record]:
    text = _read_text(path)
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or JSON_START.match(text):
        found = _from_json(text)
    elif table := _find_header(text, is_table := suffix in (".csv", ".tsv", ".tab")):
        found = _from_table(text, *table)
    elif is_table and text.strip():
        remedy = (
            "Start it with a row of column names, such as text,seed. "
            "For one prompt per line, name it .txt."
        )
        raise BadInput(f"{path} has no header with a text, image or source column.", remedy)
    else:
        found = _from_lines(text)
    records = list(islice(found, MAX_ROWS + 1))
    if len(records) > MAX_ROWS:
        raise BadInput(f"{path} has more than {MAX_ROWS:,} rows.", "Split it into several files.")
    if not records:
        raise BadInput(
            f"{path} has no rows.", 'Add one for each material, such as "red brick wall".'
        )
    return records


def _read_text(path: Path) -> str:
    if path.suffix.lower() in WORKBOOKS:
        raise BadInput(f"A {path.suffix} file cannot be read.", SAVE_AS)
    try:
        if not path.is_file():
            raise BadInput(
                f"There is no file at {path}.", "Give a file of plain text, CSV or JSON."
            )
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadInput(
                f"{path} is larger than {MAX_BYTES // 2**20} MiB.", "Split it into several files."
            )
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise BadInput(
            f"{path} cannot be read ({error.strerror}).", "Check its permissions."
        ) from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"Line {line} of {path} is not in the encoding UTF-8.", SAVE_AS) from error
    if "\0" in text:
        raise BadInput(f"{path} holds NUL bytes, so it is not text in the encoding UTF-8.", SAVE_AS)
    return io.StringIO(text, newline=None).read()


def _column(name: str) -> str | None:
    return SPELLINGS.get(re.sub(r"[\W_]", "", name.casefold()))


def _columns(names: list[str]) -> list[str | None]:
    """None for remarks.

    Any other unknown name is refused, since a misspelt column would pass unnoticed.
    """
    columns = [None if REMARKS.fullmatch(name) else _column(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column and columns.count(column) > 1:
            raise BadInput(f"The column {column} is given twice.", "Remove one of them.")
        if not column and name.strip() and not REMARKS.fullmatch(name):
            near = get_close_matches(name.lower()[:40], COLUMNS, 1)
            choices = (
                f"Did you mean {near[0]}?" if near else f"The columns are {', '.join(COLUMNS)}."
            )
            raise BadInput(
                f"There is no column {quote(name)}.",
                f"{choices} A # before its name leaves it out.",
            )
    return columns


def _from_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(map(str.strip, io.StringIO(text)), 1):
        if line and not COMMENT.match(line):
            tabbed = BadInput(
                "It has a tab, as in a table.",
                "Add a header, such as text and seed, or use a space.",
            )
            yield Record(number, {"text": line}, tabbed if "\t" in line else None)


def _split(text: str, delimiter: str, first: int = 1) -> Iterator[tuple[int, list[str]]]:
    """The rows from line `first` on that are not empty, each with the line that it starts on."""
    lines = islice(io.StringIO(text), first - 1, None)
    line = first
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        remedy = (
            "Put a cell with a quotation mark in quotes as a whole, "
            'and double that mark: "12"" tiles".'
        )
        raise BadInput(f"Line {line} is not valid CSV ({error}).", remedy) from error


def _find_header(text: str, is_table: bool) -> tuple[str, int] | None:
    """The delimiter and the line that give the most known columns."""
    candidates = []
    beyond_doubt = []
    lines = (
        (number, line)
        for number, line in enumerate(io.StringIO(text), 1)
        if line.strip(" \n" + DELIMITERS)
    )
    for (index, (number, line)), delimiter in product(
        enumerate(islice(lines, HEADER_WITHIN)), DELIMITERS
    ):
        cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
        names = _names(cells)
        known = set(map(_column, names)) - {None}
        # In plain text, "image, tile, old" is a prompt, and "text,sead" a misspelt header.
        opens_it = index == 0 and "text" in known and " " not in line.strip()
        is_plainly_one = opens_it or (
            bool(cells[1:]) and (delimiter == "\t" or len(known) == len(names))
        )
        if known & PROMPTS and (is_table or is_plainly_one):
            candidates.append(((len(known), -number, len(cells)), (delimiter, number)))
            if len(known) == len(names) and not TITLE.fullmatch(line):
                beyond_doubt.append(number)
    best = max(candidates, key=itemgetter(0))[1] if candidates else None
    if best and beyond_doubt and beyond_doubt[0] < best[1]:
        raise _two_headers(beyond_doubt[0], best[1])
    return best


def _names(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip() and not REMARKS.fullmatch(cell)]


def _two_headers(first: int, second: int) -> BadInput:
    return BadInput(
        f"Lines {first} and {second} are different headers.",
        "Join the tables, or give each its own file.",
    )


def _from_table(text: str, delimiter: str, first: int) -> Iterator[Record]:
    rows = _split(text, delimiter, first)
    _, header = next(rows)
    named = {index: name for index, name in enumerate(header) if name.strip()}
    if len(named) > MAX_COLUMNS:
        raise BadInput(
            f"Line {first} has more than {MAX_COLUMNS} columns.",
            "Remove those that are not needed.",
        )
    try:
        columns = dict(zip(named, _columns(list(named.values())), strict=True))
    except BadInput as fault:
        raise BadInput(f"Line {first}: {fault.problem}", fault.remedy) from None
    for line, cells in rows:
        filled = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
        known = {column: cell for index, cell in filled.items() if (column := columns.get(index))}
        spelt = {
            index: _column(cell) for index, cell in filled.items() if not REMARKS.fullmatch(cell)
        }
        if spelt == {index: column for index, column in columns.items() if column}:
            continue
        if len(spelt) > 1 and all(spelt.values()) and PROMPTS & set(spelt.values()):
            raise _two_headers(first, line)
        if (
            columns.get(0)
            and COMMENT.match(cells[0])
            and (columns[0] != "name" or len(filled) == 1)
        ):
            continue
        if stray := next((cell for index, cell in filled.items() if index not in columns), None):
            remedy = f"Name that column, or put a cell that holds {delimiter!r} in quotes."
            yield Record(
                line, known, BadInput(f"The cell {quote(stray)} is under no column name.", remedy)
            )
        elif TOTAL.fullmatch(known.get("text", "")):
            yield Record(
                line,
                known,
                BadInput("It is a row of totals.", "Remove it, or put a # and a space before it."),
            )
        elif known:
            yield Record(line, known)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, with any key that it repeats."""


def _from_json(text: str) -> Iterator[Record]:
    """A list of rows, or a row per line."""
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs)
    space = re.compile(r"\s*(,\s*)?")
    is_list = text.lstrip().startswith("[")
    position = text.index("[") + 1 if is_list else 0
    counted = 0
    line = 1
    end = len(text.rstrip().removesuffix("]" if is_list else ""))
    if is_list and not text.rstrip().endswith("]"):
        raise BadInput("The JSON list does not end with ].", "Check that the file is whole.")
    while (gap := space.match(text, position)) and gap.end() < end:
        line = line + text.count("\n", counted, gap.end())
        counted = gap.end()
        try:
            item, position = decoder.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            problem = (
                f"Line {getattr(error, 'lineno', line)} is not valid "
                f"JSON ({getattr(error, 'msg', 'too large')})."
            )
            raise BadInput(problem, 'Give a list such as [{"text": "sand", "seed": 1}].') from error
        yield _json_record(line, item)


def _json_record(line: int, item: object) -> Record:
    if isinstance(item, str):
        return Record(line, {"text": item})
    if not isinstance(item, _Pairs) or len(item) > MAX_COLUMNS:
        return Record(
            line,
            {},
            BadInput(f"A row cannot be {quote(item)}.", "Give a prompt, or an object of columns."),
        )
    try:
        cells = zip(_columns([name for name, _ in item]), (value for _, value in item), strict=True)
    except BadInput as fault:
        return Record(line, {}, fault)
    return Record(
        line, {column: value for column, value in cells if column and value not in (None, "")}
    )
