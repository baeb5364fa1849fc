"""Noticing that a precision was too narrow, and falling back on a wider one."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from .devices import NAMES

log = logging.getLogger(__name__)


class Precisions:
    """Those that a network may still run in. One that has failed is not tried again."""

    def __init__(self, part: str, dtypes: Sequence[torch.dtype]) -> None:
        self.part = part
        self.current, *self.wider = dtypes

    def widen(self) -> None:
        failed = NAMES[self.current]
        self.current = self.wider.pop(0)
        message = "%s gave unusable values in %s, and continues in %s."
        log.warning(message, self.part, failed, NAMES[self.current])


# The checks answer with a tensor, since reading it means waiting for the device.


def is_finite(batch: Tensor) -> Tensor:
    return batch.sum().isfinite()


def is_sound(batch: Tensor) -> Tensor:
    """Whether every sample is finite and varies in some channel.

    One flat map is normal; nine are an overflow.
    """
    values = batch[:, None]
    if batch.ndim == 4:
        values = batch[:, :, _inner(batch.shape[2]), _inner(batch.shape[3])].flatten(2)
    varies = (values != values[..., :1]).flatten(1).any(1)
    return varies.all() & is_finite(batch)


def _inner(side: int) -> slice:
    """Even a constant varies at a zero-padded border, and the upsamplers round it in eights."""
    return slice(side // 4, side - side // 4, 8 if side >= 64 else 1)
