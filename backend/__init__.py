"""Tileable PBR materials from a prompt or a picture."""

from importlib import import_module
from typing import TYPE_CHECKING

from .core.errors import BadInput, Cancelled, Failure
from .core.messages import Material
from .core.request import Request
from .core.version import VERSION

if TYPE_CHECKING:
    from .batch import run_batch
    from .files.exporting import export
    from .files.importing import import_set
    from .pipeline import Pipeline

__version__ = VERSION
__all__ = [
    "BadInput",
    "Cancelled",
    "Failure",
    "Material",
    "Pipeline",
    "Request",
    "export",
    "import_set",
    "run_batch",
]


# Importing torch takes seconds, which `--help` and a refused request should not pay.
_LAZY = {
    "Pipeline": ".pipeline",
    "export": ".files.exporting",
    "import_set": ".files.importing",
    "run_batch": ".batch",
}


def __getattr__(name: str) -> object:
    if module := _LAZY.get(name):
        return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
