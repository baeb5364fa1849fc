"""A table in text: where its header is, what separates its cells, and what its rows hold."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from ..core.errors import BadInput
from ..core.text import quote
from .columns import MAX_COLUMNS, NOTES, PROMPTS, Record, column_called, columns_called, is_unread

log = logging.getLogger(__name__)
HEADER_WITHIN = 50  # Rows, of which any before the header are a title.
# The first is in no file: with one column, commas and semicolons are a prompt's own.
DELIMITERS = "\x1f,;\t|"
COMMENT = re.compile(r"#+(\s|$)|```")  # Not "#ff0000 paint".
RULE = re.compile(r"[\s|+:]*[-=_]{2,}[-=_\s|+:]*|[\s|:]*-[-\s|:]*")  # As under Markdown's header.
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
TITLE = re.compile(r"\W*prompts\W*", re.IGNORECASE)  # Above another header, it is none itself.
NUMBER = re.compile(r"\s*\d[\d.]*\s*")
# Columns whose names also come up in a list of keywords, such as "old, tile, picture".
EVERYDAY_WORDS = {"image", "tile", "mask", "source", "edit", "color", "detail"}


@dataclass(frozen=True)
class Header:
    line: int
    text: str
    delimiter: str

    @cached_property
    def cells(self) -> list[str]:
        return _cells(self.text, self.delimiter)

    @property
    def names(self) -> list[str]:
        return [cell for cell in self.cells if not is_unread(cell)]

    @cached_property
    def known(self) -> set[str]:
        return {column for name in self.names if (column := column_called(name))}

    @property
    def is_all_known(self) -> bool:
        return len(self.known) == len(self.names)


def find_header(text: str, is_table: bool) -> Header | None:
    """The line and the delimiter that give the most known columns.

    Unless the file's name says that it `is_table`, the line must not pass for a prompt.
    """
    lines = _first_lines(text)
    candidates = []
    beyond_doubt = []
    for index, (number, line) in enumerate(lines):
        for delimiter in DELIMITERS:
            header = Header(number, line, delimiter)
            if not header.known & PROMPTS:
                continue
            if is_table or _is_no_prompt(header, lines[index + 1 :], is_first=index == 0):
                candidates.append(header)
                if header.is_all_known and not TITLE.fullmatch(line):
                    beyond_doubt.append(number)
    if not candidates:
        return None
    best = max(candidates, key=lambda each: (len(each.known), -each.line, len(each.cells)))
    if beyond_doubt and beyond_doubt[0] < best.line:
        raise _two_headers(beyond_doubt[0], best.line)
    return best


def looks_like_a_table(text: str) -> bool:
    """For plain text in which no header was found."""
    lines = [line for _, line in _first_lines(text) if not COMMENT.match(line)]
    if len(lines) < 2:
        return False
    words = [column_called(word) for word in re.split(r"\s{2,}", lines[0].strip())]
    if "text" in words and len(words) > 1:  # Lined up with spaces.
        return True
    if "|" in lines[1] and RULE.fullmatch(lines[1]):
        return True
    for delimiter in ",;|":
        rows = [_cells(line, delimiter) for line in lines]
        if len(rows[0]) < 2 or len(set(map(len, rows))) > 1:
            continue
        has_names = bool(Header(1, lines[0], delimiter).known - EVERYDAY_WORDS)
        columns = zip(*rows[1:], strict=True)
        has_numbers = any(all(map(NUMBER.fullmatch, column)) for column in columns)
        if has_names or has_numbers:
            return True
    return False


def read_table(text: str, header: Header) -> Iterator[Record]:
    for number, line in _first_lines(text):
        is_noise = COMMENT.match(line) or RULE.fullmatch(line) or line.startswith("sep=")
        if number < header.line and not is_noise:
            log.warning("Line %d is above the header, so it is skipped as a title.", number)
    rows = _split(text, header.delimiter, header.line)
    _, names = next(rows)
    table = _Table(header, names)
    for number, cells in rows:
        if record := table.record(number, cells):
            yield record


class _Table:
    def __init__(self, header: Header, names: list[str]) -> None:
        self.header = header
        self.names = {index: name.strip() for index, name in enumerate(names) if name.strip()}
        if len(self.names) > MAX_COLUMNS:
            problem = f"Line {header.line} has more than {MAX_COLUMNS} columns."
            raise BadInput(problem, "Remove those that are not needed.")
        try:
            columns = columns_called(list(self.names.values()))
        except BadInput as fault:
            raise BadInput(f"Line {header.line}: {fault.problem}", fault.remedy) from None
        self.columns = {
            index: column for index, column in zip(self.names, columns, strict=True) if column
        }

    def record(self, line: int, cells: list[str]) -> Record | None:
        """None for a row that asks for nothing."""
        filled = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
        if self._is_header(line, filled) or self._is_comment(filled):
            return None
        if all(RULE.fullmatch(cell) for cell in filled.values()):
            return None
        if all(NOTES.fullmatch(self.names.get(index, "")) for index in filled):
            log.warning("Line %d holds only a note, so it is skipped.", line)
            return None
        known = {column: filled[index] for index, column in self.columns.items() if index in filled}
        return Record(line, known, self._fault(filled, known))

    def _is_header(self, line: int, filled: dict[int, str]) -> bool:
        """The same one again, as where two files were joined. A different one is refused."""
        spelt = {
            index: column_called(cell) for index, cell in filled.items() if not is_unread(cell)
        }
        if spelt == self.columns:
            return True
        if len(spelt) > 1 and all(spelt.values()) and PROMPTS & set(spelt.values()):
            raise _two_headers(self.header.line, line)
        return False

    def _is_comment(self, filled: dict[int, str]) -> bool:
        if not COMMENT.match(filled.get(0, "")):
            return False
        may_be_a_number = self.columns.get(0) in ("name", None)  # As in "# 2".
        return len(filled) == 1 or not may_be_a_number

    def _fault(self, filled: dict[int, str], known: dict[str, str]) -> BadInput | None:
        for index, cell in filled.items():
            is_row_number = index == 0 and cell.isdecimal()  # As pandas writes it.
            if index not in self.names and not is_row_number:
                delimiter = self.header.delimiter
                remedy = f"Name that column, or put a cell that holds {delimiter!r} in quotes."
                return BadInput(f"The cell {quote(cell)} is under no column name.", remedy)
        if TOTAL.fullmatch(known.get("text", "")):
            return BadInput(
                "It is a row of totals.", "Remove it, or put a # and a space before it."
            )
        if not known:
            return BadInput("The prompt is empty.", "Describe a material, or remove the row.")
        return None


def _first_lines(text: str) -> list[tuple[int, str]]:
    numbered = enumerate(io.StringIO(text), 1)
    filled = (each for each in numbered if each[1].strip(" \n" + DELIMITERS))
    return [(number, line[:10_000]) for number, line in islice(filled, HEADER_WITHIN)]


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _is_no_prompt(header: Header, below: list[tuple[int, str]], is_first: bool) -> bool:
    """In plain text, "image, tile, old" is a prompt, and "text,sead" a misspelt header."""
    has_spaces = " " in header.text.strip()
    if is_first and "text" in header.known and not has_spaces:
        return True
    if len(header.cells) == 1:
        return False
    if header.delimiter == "\t" or header.is_all_known:
        return True
    if len(header.known) > 1 and header.known - EVERYDAY_WORDS:
        return True
    widths = {len(_cells(line, header.delimiter)) for _, line in below}
    return "text" in header.known and widths == {len(header.cells)}


def _split(text: str, delimiter: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """The rows from line `first` on that are not empty, each with the line that it starts on."""
    lines = islice(io.StringIO(text), first - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        remedy = 'Put a cell with a quotation mark in quotes, and double that mark: "12"" tiles".'
        raise BadInput(f"Line {line} is not valid CSV ({error}).", remedy) from error


def _two_headers(first: int, second: int) -> BadInput:
    problem = f"Lines {first} and {second} are different headers."
    return BadInput(problem, "Join the tables, or give each its own file.")
