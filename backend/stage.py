"""One network of a model, loaded when first needed and run in the narrowest precision that gives a sound result."""

import logging
from collections.abc import Callable
from typing import Any, Generic

import torch
from torch import Tensor

from .devices import NAMES
from .graphs import Graphs
from .model import Model
from .networks.tuning import Network, Placement, tune

log = logging.getLogger(__name__)


class Stage(Generic[Network]):
    def __init__(
        self,
        model: Model,
        part: str,
        build: Callable[[Any], Network],
        config_type: type,
        device: torch.device,
        dtypes: list[torch.dtype],
        graphed: bool = False,
    ) -> None:
        self.model, self.part, self.build, self.config_type = model, part, build, config_type
        self.device, self.dtypes = device, list(dtypes)
        self.graphed = graphed and device.type == "cuda" and not torch.version.hip
        self.network: Network | None = None
        self.graphs: Graphs | None = None

    @property
    def precision(self) -> str:
        return NAMES[self.dtypes[0]]

    def load(self) -> Network:
        if self.network is None:
            self.model.fingerprint(self.part)  # Now, so that it describes the weights in use should the file change.
            place = Placement(self.device, self.dtypes[0])
            self.network = tune(self.model.load(self.part, self.build, self.config_type, place), place)
            self.graphs = Graphs(self.device) if self.graphed else None
        return self.network

    def unload(self) -> None:
        self.network = self.graphs = None

    def run(self, method: Callable[..., Tensor], *arguments: Any, patch: bool = False) -> Tensor:
        """Call a method of the network. Once a precision has failed, the stage stays in the wider one.

        A `patch` of a larger picture may well be flat, and runs under statistics that no graph could follow.
        """
        sound = (lambda result: bool(result.sum().isfinite())) if patch else is_sound
        while not sound(result := self._call(method, arguments, graphed=not patch)):
            if len(self.dtypes) == 1:
                raise self.model.damaged(f"{self.part} gives non-finite or constant values even in fp32")
            failed = NAMES[self.dtypes.pop(0)]
            log.warning("%s gave unusable values in %s, and continues in %s.", self.part, failed, self.precision)
            self.unload()
        return result

    def _call(self, method: Callable[..., Tensor], arguments: tuple[Any, ...], graphed: bool) -> Tensor:
        network = self.load()
        placed = [argument.to(self.device) if isinstance(argument, Tensor) else argument for argument in arguments]
        with torch.inference_mode():
            return self.graphs.run(method, network, *placed) if self.graphs and graphed else method(network, *placed)


def is_sound(batch: Tensor) -> bool:
    """Whether every sample is finite and varies in some channel. One flat map is normal; nine are an overflow."""
    values = batch[:, None]
    if batch.ndim == 4:
        # Even a constant varies at a zero-padded border, and rounding in the upsamplers gives it a period of 8.
        rows, columns = (slice(side // 4, side - side // 4, 8 if side >= 64 else 1) for side in batch.shape[2:])
        values = batch[:, :, rows, columns].flatten(2)
    varies = (values != values[..., :1]).flatten(1).any(1)
    return bool(varies.all() & batch.sum().isfinite())
