"""Libraries that are set up through environment variables, which the caller's process keeps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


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
