"""The detail network as a source of detail. It works on pixels, so it serves every model."""

import numpy as np
import torch
from torch import Tensor

from ..imaging.enlarging import Level
from ..imaging.lazy import LazyImage
from ..imaging.maps import HEIGHT
from ..networks.detail import CHANNELS, MARGIN, NOISE_CHANNELS, REACH, DetailNetwork
from .precision import is_finite
from .runner import Runner

NOISE_DEVIATION = 256 / 12**0.5  # Of a random byte.
TAUGHT_DOUBLINGS = 2
FADE = 0.7  # For each doubling beyond those, or grain would feed on grain.


class NetworkDetail:
    cost = 0.3
    multiple = 1
    skips_levels = False

    def __init__(self, runner: Runner, amount: float) -> None:
        self.network = runner.detail
        self.networks = [self.network]
        self.device = runner.device
        self.amount = amount
        self.keeps_coarse = amount <= 1  # More grain is clipped, which shifts its mean.

    def enlarge(self, channels: LazyImage, level: Level) -> LazyImage:
        enlarged = self._doubled(channels, level).resized(level.size)
        return enlarged if level.is_read_once else enlarged.stored(level.on_work, self.device)

    def _doubled(self, channels: LazyImage, level: Level) -> LazyImage:
        width, height = channels.size
        noise = self._noise(channels, level.seed)
        fade = FADE ** max(0, level.index + 1 - TAUGHT_DOUBLINGS)
        gains = torch.full((1, CHANNELS, 1, 1), self.amount * fade)
        gains[:, HEIGHT] *= level.relief * max(level.size) / (2 * max(channels.size))
        gains = gains.to(self.device)
        # Checking a piece means waiting for it, and a precision that serves one serves all.
        checks = iter([is_finite])

        def crop(rows: range, columns: range) -> Tensor:
            down = _reach(rows)
            across = _reach(columns)
            piece = channels.crop(_widened(down, MARGIN), _widened(across, MARGIN))
            inputs = piece, noise.crop(down, across), gains
            check = next(checks, lambda result: True)
            doubled = self.network.run(DetailNetwork.forward, *inputs, check=check)
            top = rows.start - 2 * down.start
            left = columns.start - 2 * across.start
            # What follows works map by map, which is slow while the channels are interleaved.
            return doubled[:, :, top : top + len(rows), left : left + len(columns)].contiguous()

        return LazyImage((2 * width, 2 * height), channels.tile, crop)

    def _noise(self, channels: LazyImage, seed: int) -> LazyImage:
        """From the CPU, so that a seed gives the same grain on every device."""
        width, height = channels.size
        generator = np.random.default_rng([seed, width, height])
        values = generator.integers(-128, 128, (1, height, width, NOISE_CHANNELS), np.int8)
        on_device = torch.from_numpy(values).permute(0, 3, 1, 2).to(self.device)
        return LazyImage.of(on_device, channels.tile, NOISE_DEVIATION)


def _reach(span: range) -> range:
    """What a span of the doubled picture depends on, in whole pairs of pixels."""
    return _widened(range(span.start // 4 * 2, -(-span.stop // 4) * 2), REACH)


def _widened(span: range, margin: int) -> range:
    return range(span.start - margin, span.stop + margin)
