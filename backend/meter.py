"""A job's progress, in units of one pixel through one UNet step."""

from collections.abc import Callable

from .protocol import Progress

ENCODE_COST, DECODE_COST, SAVE_COST = 1.5, 3, 0.3


class Meter:
    def __init__(self, progress: Progress, total: float) -> None:
        self.progress, self.total, self.done = progress, total, 0.0

    def begin(self, stage: str, cost: float) -> None:
        self.progress(stage, min(1, self.done / self.total))
        self.done += cost

    def part(self, stage: str, cost: float) -> Callable[[float], None]:
        """For work that reports in shares of itself."""
        return lambda share: self.begin(stage, share * cost)
