"""What can be done to make a material, a module each. `core/operations.py` lists them."""

from importlib import import_module

from ..core.errors import BadInput
from ..core.operations import OPERATIONS
from ..core.request import Request
from ..runtime.runner import Runner
from .plan import Plan


def make_plan(runner: Runner, request: Request) -> Plan:
    name = request.operation.name
    if name not in OPERATIONS:
        raise BadInput(f"The edit cannot be {name!r}.", f"Use the command `{name}` instead.")
    operation = getattr(import_module(f".{name}", __name__), name.title())
    return operation(runner, request)
