"""A sheet of prompts becomes a folder of materials."""

from .commands import checked_batch, own_engine, run_and_print, run_batch
from .engine import Engine
from .output import locked
from .report import Summary, counted, say
from .rows import Row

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
