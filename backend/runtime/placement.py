"""Where a network's weights lie, and in which precision."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..imaging.tiling import memory_layout


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @property
    def is_plain(self) -> bool:
        """Published weights are then used where they lie, mapped from their file."""
        return self.device.type == "cpu" and self.dtype == torch.float32

    def holds_as_stored(self, network: nn.Module) -> bool:
        return self.is_plain and all(each.dtype == self.dtype for each in network.parameters())

    def dtype_of(self, network: nn.Module, name: str) -> torch.dtype:
        stays_wide = name.startswith(getattr(network, "ALWAYS_FP32", ()))
        return torch.float32 if stays_wide else self.dtype

    def convert(self, network: nn.Module, name: str, weight: Tensor, copy: bool = False) -> Tensor:
        dtype = self.dtype_of(network, name)
        layout = torch.preserve_format
        if weight.ndim == 4 and not self.is_plain:
            layout = memory_layout(self.device)
        return weight.to(self.device).to(dtype=dtype, memory_format=layout, copy=copy)
