"""What can be done to make a material, a module each. `core/operations.py` lists them."""

import re
from dataclasses import replace
from importlib import import_module

from ..core.errors import BadInput
from ..core.operations import OPERATIONS
from ..core.request import Request
from ..runtime.runner import Runner
from .plan import Plan

HEX_CODE = re.compile(r"#[0-9A-Fa-f]{6}(?![0-9A-Za-z])")


def make_plan(runner: Runner, request: Request) -> Plan:
    name = request.operation.name
    if name not in OPERATIONS:
        raise BadInput(f"The edit cannot be {name!r}.", f"Use the command `{name}` instead.")
    operation = getattr(import_module(f".{name}", __name__), name.title())
    request, notes = _with_colour_from_text(request)
    plan = operation(runner, request)
    plan.notes += notes
    return plan


def _with_colour_from_text(request: Request) -> tuple[Request, list[str]]:
    """No model can read a hex code, so it is taken out of the prompt and applied afterwards."""
    codes = {code.upper() for code in HEX_CODE.findall(request.text)}
    if not codes:
        return request, []
    if len(codes) > 1:
        return request, ["The prompt's hex codes were not used: a material has one average colour."]
    (code,) = codes
    text = " ".join(HEX_CODE.sub("", request.text).split()).strip(", ")
    notes = []
    if request.color not in (None, code):
        notes.append(f"The colour is {request.color}, and not the prompt's {code}.")
    return replace(request, text=text, color=request.color or code), notes
