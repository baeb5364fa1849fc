"""The operations, as requests and command lines know them.

The engine finds each by its name: `vary` is the class `Vary` in `operations/vary.py`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    name: str
    summary: str
    needs: tuple[str, ...]  # Of "prompt", "source", "mask" and "photo".
    default_size: str = ""  # In words. Empty if it takes no size.


GENERATE = Operation("generate", "make materials", ("prompt",), "the sample size")
_ALL = (
    GENERATE,
    Operation("vary", "make variations of a material or texture set", ("source",), "the source's"),
    Operation("repaint", "make part of a material anew", ("prompt", "source", "mask")),
    Operation("refine", "enlarge a material, with new detail", ("source",), "twice the source's"),
    Operation("photo", "make that very surface from a photograph", ("photo",), "the photograph's"),
)
OPERATIONS = {operation.name: operation for operation in _ALL}
# A recipe may record this too, but it needs no model and has a command of its own.
IMPORT = Operation("import", "make a material folder of a texture set", ("source",))
