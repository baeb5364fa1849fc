"""Libraries that are set up through environment variables, which the caller's process keeps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def restoring(variable: str) -> Iterator[None]:
    before = os.environ.get(variable)
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(variable, None)
        else:
            os.environ[variable] = before


def use_huge_pages() -> None:
    """Faulting in each large temporary 4 KB at a time costs a CPU a tenth of its time on Linux.

    torch reads the variable once, when the process makes its first tensor.
    """
    with restoring("THP_MEM_ALLOC_ENABLE"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        torch.empty(1)
