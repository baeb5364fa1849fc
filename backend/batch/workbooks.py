"""An Excel workbook as the CSV that it would save, with a line for each row."""

import csv
import io
import warnings
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any

from ..core.errors import BadInput
from .tables import find_header

MAX_UNPACKED_BYTES = 64 * 2**20
# What openpyxl lets through from the zip and from the XML in it.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def workbook_as_csv(path: Path, data: bytes, max_length: int) -> str:
    """Of the one worksheet that has a header. Empty if none has."""
    try:
        with warnings.catch_warnings(action="ignore"):
            sheets = _worksheets(path, data, max_length)
    except BadInput:
        raise
    except DAMAGE as error:
        problem = f"{path} is damaged, has a password, or is no Excel workbook."
        raise BadInput(problem, 'Save it again, or as "CSV UTF-8".') from error
    titles = [title for title, text in sheets.items() if find_header(text, is_table=True)]
    if len(titles) > 1:
        problem = f"{path} has prompts on the worksheets {titles[0]!r} and {titles[1]!r}."
        raise BadInput(problem, "Join them, or give each its own file.")
    return sheets[titles[0]] if titles else ""


def _worksheets(path: Path, data: bytes, max_length: int) -> dict[str, str]:
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise _too_large(path)
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as values,
        closing(load_workbook(io.BytesIO(data), read_only=True)) as formulas,
    ):
        return {
            sheet.title: _as_csv(path, sheet, formulas[sheet.title], max_length)
            for sheet in values.worksheets
        }


def _as_csv(path: Path, values: Any, formulas: Any, max_length: int) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    length = 0
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Some programs state too few rows.
    for row, typed in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        length += 1 + len(row)
        for cell, formula in zip(row, typed, strict=True):
            # A formula that gave an empty text has the type "str".
            if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                problem = f"The formula in {formula.coordinate} of {path} has no result yet."
                raise BadInput(problem, "Open the workbook in a spreadsheet program, and save it.")
            length += len(_as_text(cell.value))
        if length > max_length:
            raise _too_large(path)
        writer.writerow(_as_text(cell.value) for cell in row)
    return text.getvalue()


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else " ".join(str(value).splitlines())


def _too_large(path: Path) -> BadInput:
    return BadInput(f"{path} holds too much to be read.", "Copy the prompts into a new workbook.")
