"""What a batch tells: its progress and time left, a summary, and a report for a spreadsheet."""

import csv
import re
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import Failure
from ..core.messages import STARTER_NOTE, Material
from ..core.request import Request
from ..core.text import one_line
from .rows import Row

PAGE_CELLS = 48
LISTED_FAULTS = 20  # In the summary. The report has them all.
QUIET_SECONDS = 30
COLUMNS = ("line", "status", "name", "text", "seed", "folder", "model", "page", "message")
ROW_STATUSES = {"duplicate": "repeated another", "failed": "failed", "waiting": "still to do"}
MONTHS = "january february march april may june july august september october november december"
MONTH = "|".join(f"{name}|{name[:3]}" for name in MONTHS.split())
NOT_TEXT = re.compile(rf"[=+\-@'#].*|true|false|(?=.*\d)(?:{MONTH}|[ap]m|[\W\de])++", re.IGNORECASE)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes} min"
    if seconds >= 90:
        return f"{minutes} min"
    return f"{seconds:.0f} s"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def faults_of(rows: list[Row]) -> list[str]:
    return [f"Line {row.line}: {fault}" for row in rows for fault in row.faults]


class Clock:
    """A line for each material, and one now and then during a slow one."""

    def __init__(self, requests: list[Request]) -> None:
        self.total = sum(each.count for each in requests)
        self.left = Counter[object]()
        for request in requests:
            self.left[self._kind(request)] += request.count
        self.spent: dict[object, list[float]] = {}
        self.made = 0
        self.started = time.monotonic()
        self.spoke = self.started

    @staticmethod
    def _kind(request: Request) -> object:
        """Requests of one kind take about equally long."""
        return (
            request.size,
            request.sample_size,
            request.steps,
            request.chosen_sampler,
            request.edit,
            bool(request.negative),
        )

    def seconds_left(self) -> float:
        means = {kind: sum(times) / len(times) for kind, times in self.spent.items()}
        unknown = sum(means.values()) / len(means)
        return sum(means.get(kind, unknown) * count for kind, count in self.left.items())

    def progress(self, row: Row, stage: str, fraction: float) -> None:
        if stage == "Loading the model":
            self.started = time.monotonic()
        if time.monotonic() - self.spoke > QUIET_SECONDS:
            self._say(f"Line {row.line}: {stage} {fraction:.0%}")

    def finished(self, row: Row, request: Request, material: Material) -> None:
        kind = self._kind(request)
        now = time.monotonic()
        seconds = now - self.started if self.made else material.seconds
        self.spent.setdefault(kind, []).append(seconds)
        self.left[kind] -= 1
        self.made += 1
        self.started = now
        left = f" About {duration(self.seconds_left())} left." if self.left.total() else ""
        self._say(f"Line {row.line}: {material.folder.name}, {material.seconds:.1f} s.{left}")

    def failed(self, row: Row, given_up: int) -> None:
        assert row.request
        self.left[self._kind(row.request)] -= given_up
        self._say(f"Line {row.line} failed: {row.faults[0]}")

    def _say(self, text: str) -> None:
        self.spoke = time.monotonic()
        say(f"[{self.made}/{self.total}] {text}")


@dataclass
class Summary:
    """How a batch ended. Each row has its `line`, its `materials` and its `faults`."""

    rows: list[Row]
    out: Path
    made: set[Path] = field(default_factory=set)  # The folders that this run added.
    seconds: float = 0
    stopped: Failure | None = None  # What ended it early.
    report: Path | None = None  # The folder of the report and the contact sheets.

    @property
    def exit_status(self) -> int:
        if self.stopped:
            return self.stopped.exit_status
        return min((fault.exit_status for row in self.rows for fault in row.faults), default=0)

    def __str__(self) -> str:
        lines = _abridged(self._notes()) + _abridged(faults_of(self.rows))
        lines.append(self._totals())
        lines.append(f"Materials: {self.out}")
        if self.report:
            lines.append(f"Report and contact sheet: {self.report}")
        return "\n".join(lines)

    def _notes(self) -> list[str]:
        """Each once, with the lines that it is about."""
        lines_of: dict[str, list[int]] = {}
        for row in self.rows:
            notes = [one_line(note) for material in row.materials for note in material.notes]
            for note in dict.fromkeys(notes):
                lines_of.setdefault(note, []).append(row.line)
        return [_placed(note, lines) for note, lines in lines_of.items()]

    def _totals(self) -> str:
        entries = list(self._entries())
        parts = [f"Made {counted(len(self.made), 'material')} in {duration(self.seconds)}"]
        if existing := sum(status == "existing" for _, _, status in entries):
            parts.append(f"{existing:,} existed already")
        for wanted, words in ROW_STATUSES.items():
            if rows := {row for row, _, status in entries if status == wanted}:
                parts.append(f"{counted(len(rows), 'row')} {words}")
        totals = "; ".join(parts) + "."
        if models := {one_line(made.model) for _, made, _ in entries if made and made.model}:
            totals += f" Model: {', '.join(sorted(models))}."
        return totals

    def write_table(self, path: Path) -> None:
        # Without a byte-order mark Excel assumes a code page.
        with path.open("x", encoding="utf-8-sig", newline="") as file:
            table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            table.writerow(COLUMNS)
            for index, (row, made, status) in enumerate(self._entries()):
                text = row.request.text if row.request else row.title
                facts = (made.seed, made.folder.name, made.model) if made else ("", "", "")
                page = index // PAGE_CELLS + 1
                remarks = made.notes if made else row.faults
                message = " ".join(str(remark) for remark in remarks if remark != STARTER_NOTE)
                cells = [row.line, status, row.name, text, *facts, page, message]
                table.writerow(map(_inert, cells))

    def pages(self) -> list[list[tuple[Path | None, str]]]:
        """The contact sheets' cells, in the report's order: any preview, and its caption."""
        cells = []
        for row, made, status in self._entries():
            preview = made.preview if made else None
            facts = f"seed {made.seed}" if made else status
            cells.append((preview, f"Line {row.line}, {facts}\n{row.title[:100]}"))
        return [cells[start : start + PAGE_CELLS] for start in range(0, len(cells), PAGE_CELLS)]

    def _entries(self) -> Iterator[tuple[Row, Material | None, str]]:
        seen = set()
        for row in self.rows:
            for material in row.materials:
                if material.folder in seen:
                    yield row, material, "duplicate"
                elif material.folder in self.made:
                    yield row, material, "made"
                else:
                    yield row, material, "existing"
                seen.add(material.folder)
            if not row.is_done:
                yield row, None, "failed" if row.faults else "waiting"


def _placed(note: str, lines: list[int]) -> str:
    if note == STARTER_NOTE:
        return note
    if len(lines) == 1:
        return f"Line {lines[0]}: {note}"
    return f"Line {lines[0]} and {len(lines) - 1:,} more: {note}"


def _abridged(lines: list[str]) -> list[str]:
    if len(lines) <= LISTED_FAULTS:
        return lines
    return [*lines[:LISTED_FAULTS], f"The report has {len(lines) - LISTED_FAULTS:,} more."]


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from taking =1+1 for a formula, or 3-4 for a date.

    Quotes do not.
    """
    if not isinstance(cell, str):
        return cell
    # Where the list separator is a semicolon, Excel starts a new cell at each one, and pays no heed
    # to our quotes.
    text = re.sub(r";(?=[\s\"]*[=+\-@])", ";'", one_line(cell))
    return f"'{text}" if NOT_TEXT.fullmatch(unicodedata.normalize("NFKC", text)) else text
