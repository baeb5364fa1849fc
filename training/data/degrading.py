"""What happens to pictures on their way to us. They are (B, C, H, W), in [-1, 1].

Each sample has its own (B, 1, 1, 1) amount, and nothing here waits for the host.
"""

import io
import math

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

BLOCK = 8
# JFIF's, from RGB to luma and two chromas.
TO_YCC = ((0.299, 0.587, 0.114), (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))


def blurred(pictures: Tensor, deviation: Tensor, radius: int = 3) -> Tensor:
    """By a Gaussian of that many pixels."""
    offsets = torch.arange(-radius, radius + 1, device=pictures.device)
    taps = (-0.5 * (offsets / deviation.clamp(min=0.01)).square()).softmax(3)
    padded = F.pad(pictures, (radius,) * 4, mode="replicate")
    for axis in (2, 3):
        padded = (padded.unfold(axis, len(offsets), 1) * taps[..., None, :]).sum(4)
    return padded


class Jpeg(nn.Module):
    """JPEG's losses, at libjpeg's qualities of 1 to 100. Sides are multiples of 16."""

    tables: Tensor
    cosines: Tensor
    to_ycc: Tensor
    to_rgb: Tensor

    def __init__(self) -> None:
        super().__init__()
        steps = torch.arange(BLOCK)
        cosines = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / BLOCK)
        to_ycc = torch.tensor(TO_YCC)
        self.register_buffer("tables", _standard_tables(), persistent=False)
        self.register_buffer("cosines", F.normalize(cosines, dim=1), persistent=False)
        self.register_buffer("to_ycc", to_ycc, persistent=False)
        self.register_buffer("to_rgb", to_ycc.inverse(), persistent=False)

    def forward(self, rgb: Tensor, quality: Tensor, halves_chroma: bool = True) -> Tensor:
        with torch.autocast(rgb.device.type, enabled=False):
            luma, chroma = torch.einsum("ij,bjhw->bihw", self.to_ycc, rgb).split([1, 2], 1)
            if halves_chroma:
                halved = self._quantised(F.avg_pool2d(chroma, 2), quality, self.tables[1])
                chroma = F.interpolate(halved, scale_factor=2, mode="bilinear")
            else:
                chroma = self._quantised(chroma, quality, self.tables[1])
            ycc = torch.cat([self.grey(luma, quality), chroma], 1)
            return torch.einsum("ij,bjhw->bihw", self.to_rgb, ycc).clamp(-1, 1)

    def grey(self, channels: Tensor, quality: Tensor) -> Tensor:
        """Each channel as a file of its own."""
        with torch.autocast(channels.device.type, enabled=False):
            return self._quantised(channels, quality, self.tables[0])

    def _quantised(self, channels: Tensor, quality: Tensor, table: Tensor) -> Tensor:
        scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
        steps = (table * scale[..., None, None]).round().clamp(1, 255) / 127.5
        blocks = channels.unfold(2, BLOCK, BLOCK).unfold(3, BLOCK, BLOCK)
        waves = self.cosines @ blocks @ self.cosines.T
        blocks = self.cosines.T @ ((waves / steps).round() * steps) @ self.cosines
        return blocks.transpose(3, 4).reshape(channels.shape)


def _standard_tables() -> Tensor:
    """For luma and for chroma. Quality 50 leaves them unscaled."""
    file = io.BytesIO()
    Image.new("RGB", (BLOCK, BLOCK)).save(file, "JPEG", quality=50)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return torch.tensor([tables[0], tables[1]], dtype=torch.float32).view(2, BLOCK, BLOCK)
