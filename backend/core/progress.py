"""A job's progress, in units of one pixel through one UNet step."""

from collections.abc import Callable

# What is happening, and the fraction of the job that is done.
Progress = Callable[[str, float], None]

ENCODE_COST = 1.5
DECODE_COST = 3
SAVE_COST = 0.3


class Meter:
    def __init__(self, progress: Progress | None = None, total: float = 1) -> None:
        self.progress = progress
        self.total = total
        self.done = 0.0

    def begin(self, stage: str, cost: float) -> None:
        if self.progress:
            self.progress(stage, min(1, self.done / self.total))
        self.done += cost

    def part(self, stage: str, cost: float) -> Callable[[float], None]:
        """For work that reports in shares of itself."""
        return lambda share: self.begin(stage, share * cost)
