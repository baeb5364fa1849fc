"""What the stages of the networks on pixels share. Those serve every model, and belong to none."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from stablematerials.networks.config import Config
from stablematerials.runtime.layout import CONFIG, weights_file
from stablematerials.runtime.model import Model
from torch import Tensor, nn

from ..data.crops import Crops
from ..loop.parts import Network, frozen, write_config
from ..loop.run import Run
from ..loop.stage import Stage
from ..settings import LoopSettings, require
from ..storage import write_tensors


@dataclass(frozen=True)
class PixelSettings(LoopSettings):
    side: int = 128  # Of a crop.
    reductions: list[float] = field(default_factory=lambda: [1.0, 1.41, 2.0, 2.83, 4.0])
    aside: int = 0  # Every set with a number divisible by this is left out, to validate on.
    start: str = ""  # A folder of networks to go on from, such as an earlier run's.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.side and self.side % 64 == 0, "a side that is a multiple of 64")
        require(min(self.reductions) >= 1, "reductions of 1 or more")
        require(self.aside != 1, "some sets that are not put aside")


class PixelStage(Stage):
    """It makes one network, whose folder has the stage's name."""

    settings: PixelSettings
    network: nn.Module

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.materials = run.materials

    def starting_network(self, build: Callable[[Any], Network], config: Config) -> Network:
        """A new one of that config, or the one that `start` names."""
        if not self.settings.start:
            self.config = config
            return build(config)
        earlier = Model(self.settings.start)
        self.config = earlier.config(self.NAME, type(config))
        return frozen(earlier, self.NAME, build, type(config)).float().requires_grad_()

    @cached_property
    def crops(self) -> Crops:
        """Filled at the first step, when the stage is on its device."""
        settings = self.settings
        numbers = range(len(self.materials))
        taught = [each for each in numbers if not settings.aside or each % settings.aside]
        sets = (self.materials[number].tensors["tile"] for number in taught)
        return Crops(sets, settings.side, settings.reductions, self.device)

    def save(self, folder: Path) -> None:
        """In fp16, as it ships, but for what the network always computes in fp32."""
        exact = getattr(self.network, "ALWAYS_FP32", ())

        def stored(name: str, tensor: Tensor) -> Tensor:
            return tensor if name.startswith(exact) else tensor.half()

        tensors = {name: stored(name, each) for name, each in self.network.state_dict().items()}
        write_config(folder / self.NAME / CONFIG, self.config)
        write_tensors(folder / weights_file(self.NAME), tensors, {})
