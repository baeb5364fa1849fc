"""A setting of torch that only the environment can make."""

import os

import torch

from ..core.environment import restoring


def use_huge_pages() -> None:
    """Faulting in each large temporary 4 KB at a time costs a CPU a tenth of its time on Linux.

    torch reads the variable once, when the process makes its first tensor.
    """
    with restoring("THP_MEM_ALLOC_ENABLE"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        torch.empty(1)
