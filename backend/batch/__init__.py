"""A sheet of prompts becomes a folder of materials. Standard library only: the add-on carries a copy."""

from .commands import checked_batch, own_engine, run_and_print, run_batch
from .engine import Engine
from .report import Summary, counted, say
from .rows import Row
from .stock import locked

__all__ = [
    "Engine",
    "Row",
    "Summary",
    "checked_batch",
    "counted",
    "locked",
    "own_engine",
    "run_and_print",
    "run_batch",
    "say",
]
