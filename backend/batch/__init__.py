"""A sheet of prompts becomes a folder of materials."""

from .commands import own_engine, run_batch, run_command
from .output import locked
from .report import Summary
from .rows import Row

__all__ = ["Row", "Summary", "locked", "own_engine", "run_batch", "run_command"]
