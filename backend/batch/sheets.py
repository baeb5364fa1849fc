"""From a file of plain text, CSV, JSON or Excel to cells by column."""

import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ..core.errors import BadInput
from ..core.text import quote
from .columns import MAX_COLUMNS, Record, column_called, columns_called
from .tables import COMMENT, RULE, find_header, looks_like_a_table, read_table
from .workbooks import workbook_as_csv

MAX_BYTES = 8 * 2**20
MAX_ROWS = 10_000
WORKBOOKS = (".xlsx", ".xlsm")
TABLES = (".csv", ".tsv", ".tab", *WORKBOOKS)
JSON = (".json", ".jsonl", ".ndjson")
DOCUMENTS = (".xls", ".ods", ".numbers", ".rtf", ".doc", ".docx", ".odt", ".pdf")
MARKUP = (".yaml", ".yml", ".toml", ".ini", ".xml", ".html", ".htm")
JSON_START = re.compile(r'\s*(\[\s*[{"]|\{\s*")')
JSON_GAP = re.compile(r"\s*(,\s*)?")
SETTING = re.compile(r"(?:- )?(\w+) ?[:=] ")  # As YAML and TOML have them.
SAVE_AS = 'Save it as "CSV UTF-8", or as plain text in UTF-8.'


def read_records(path: Path) -> list[Record]:
    records = list(islice(_records(path), MAX_ROWS + 1))
    if len(records) > MAX_ROWS:
        raise BadInput(f"{path} has more than {MAX_ROWS:,} rows.", "Split it into several files.")
    if not records:
        remedy = 'Add one for each material, such as "red brick wall".'
        raise BadInput(f"{path} has no rows.", remedy)
    return records


def _records(path: Path) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if suffix in DOCUMENTS or suffix in MARKUP:
        raise BadInput(f"A {path.suffix} file cannot be read.", SAVE_AS)
    data = _read_bytes(path)
    text = workbook_as_csv(path, data, MAX_BYTES) if suffix in WORKBOOKS else _decoded(path, data)
    if suffix in JSON or JSON_START.match(text):
        return _from_json(text)
    if header := find_header(text, is_table=suffix in TABLES):
        return read_table(text, header)
    remedy = "Start it with a row of column names, such as text,seed."
    if suffix in TABLES and data.strip():
        problem = f"{path} has no header with a text, image or source column."
        raise BadInput(problem, f"{remedy} For one prompt per line, save it as .txt.")
    if looks_like_a_table(text):
        problem = f"{path} looks like a table, but has no header with a text column."
        raise BadInput(problem, f"{remedy} If each line is a prompt, start it with the line: text")
    return _from_lines(text)


def _read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            remedy = "Give a file of plain text, CSV, JSON or Excel."
            raise BadInput(f"There is no file at {path}.", remedy)
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        problem = f"{path} cannot be read ({error.strerror})."
        raise BadInput(problem, "Check its permissions.") from error
    if len(data) > MAX_BYTES:
        problem = f"{path} is larger than {MAX_BYTES // 2**20} MiB."
        raise BadInput(problem, "Split it into several files.")
    return data


def _decoded(path: Path, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"Line {line} of {path} is not in the encoding UTF-8.", SAVE_AS) from error
    if "\0" in text:
        raise BadInput(f"{path} holds NUL bytes, so it is not text in the encoding UTF-8.", SAVE_AS)
    return io.StringIO(text, newline=None).read()


def _from_lines(text: str) -> Iterator[Record]:
    for number, line in enumerate(map(str.strip, io.StringIO(text)), 1):
        if line and not COMMENT.match(line) and not RULE.fullmatch(line):
            yield Record(number, {"text": line}, _why_no_prompt(line))


def _why_no_prompt(line: str) -> BadInput | None:
    if "\t" in line:
        remedy = "Add a header, such as text and seed, or use a space."
        return BadInput("It has a tab, as in a table.", remedy)
    setting = SETTING.match(line)
    if setting and column_called(setting[1]):
        remedy = "Use CSV or JSON for columns. In plain text, a line is a prompt alone."
        return BadInput(f"It sets {setting[1]}, as in YAML, which cannot be read.", remedy)
    return None


class _Pairs(list[tuple[str, object]]):
    """A JSON object, with any key that it repeats."""


def _from_json(text: str) -> Iterator[Record]:
    """A list of rows, or a row per line."""
    text = text.rstrip()
    position = 0
    end = len(text)
    if text.lstrip().startswith("["):
        if not text.endswith("]"):
            raise BadInput("The JSON list does not end with ].", "Check that the file is whole.")
        position = text.index("[") + 1
        end -= 1
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs)
    line = 1
    start = 0
    while (gap := JSON_GAP.match(text, position)) and gap.end() < end:
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            item, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _not_json(error.lineno, error.msg) from error
        except (ValueError, RecursionError) as error:
            raise _not_json(line, "too large") from error
        yield _json_record(line, item)


def _not_json(line: int, cause: str) -> BadInput:
    remedy = 'Give a list such as [{"text": "sand", "seed": 1}].'
    return BadInput(f"Line {line} is not valid JSON ({cause}).", remedy)


def _json_record(line: int, item: object) -> Record:
    if isinstance(item, str):
        return Record(line, {"text": item})
    if not isinstance(item, _Pairs) or len(item) > MAX_COLUMNS:
        remedy = "Give a prompt, or an object of columns."
        return Record(line, {}, BadInput(f"A row cannot be {quote(item)}.", remedy))
    try:
        columns = columns_called([name for name, _ in item])
    except BadInput as fault:
        return Record(line, {}, fault)
    cells = {
        column: value
        for column, (_, value) in zip(columns, item, strict=True)
        if column and value not in (None, "")
    }
    return Record(line, cells)
