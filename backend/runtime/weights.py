"""Strict loading of published tensors into a network that was built without storage."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

TENSORS_PER_MAPPING = 8


class WithoutInitialValues(TorchFunctionMode):
    """Drawing them, even without storage, makes torch import sympy, and so start slowly."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def assign(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give `network` these tensors, uncopied. Raises ValueError unless all of them fit."""
    wanted = network.state_dict()
    if missing := sorted(set(wanted) - set(tensors)):
        raise ValueError(f"lacks the tensor {missing[0]}")
    if extra := sorted(set(tensors) - set(wanted)):
        raise ValueError(f"has an unexpected tensor, {extra[0][:100]}")
    for name, found in tensors.items():
        if found.shape != (shape := wanted[name].shape) or not found.is_floating_point():
            kind = f"{found.dtype} {list(found.shape)}"
            raise ValueError(f"has {name} as {kind}, where its config needs {list(shape)}")
    network.load_state_dict(tensors, assign=True)


def converted(
    file: Path, names: list[str], convert: Callable[[str, Tensor], Tensor]
) -> dict[str, Tensor]:
    """The file is mapped anew every few tensors, since a mapping keeps all that was read."""
    tensors: dict[str, Tensor] = {}
    for first in range(0, len(names), TENSORS_PER_MAPPING):
        with safe_open(file, "pt") as mapped:
            for name in names[first : first + TENSORS_PER_MAPPING]:
                tensors[name] = convert(name, mapped.get_tensor(name))
    return tensors
