"""Tileable PBR materials from a prompt or a picture."""

from typing import TYPE_CHECKING

from .protocol import VERSION, BadInput, Cancelled, Failure, Material, Request

if TYPE_CHECKING:
    from .pipeline import Pipeline

__version__ = VERSION
__all__ = ["BadInput", "Cancelled", "Failure", "Material", "Pipeline", "Request"]


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, which `--help` and a refused request should not pay.
    if name == "Pipeline":
        from .pipeline import Pipeline

        return Pipeline
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
