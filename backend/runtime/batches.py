"""Running a batch in parts, where memory holds no more."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .devices import upload


def in_batches(
    function: Callable[..., Tensor], arguments: tuple[Any, ...], size: int, device: torch.device
) -> Tensor:
    """The first argument is a batch, and so is any other tensor of its length."""
    count = len(arguments[0])

    def part(argument: Any, first: int) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        if len(argument) == count:
            argument = argument[first : first + size]
        return upload(argument, device)

    results = [
        function(*(part(argument, first) for argument in arguments))
        for first in range(0, count, size)
    ]
    return torch.cat(results) if len(results) > 1 else results[0]
