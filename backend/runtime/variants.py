"""Speed-ups applied to a loaded network for inference.

None changes what it computes, beyond rounding.
"""

from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.request import Tile
from ..imaging.tiling import memory_layout, wrap, wraps
from ..networks.layers import Conv, Upsample
from ..networks.unet import TransformerBlock
from .convolutions import convolve
from .norm import TunedGroupNorm

Network = TypeVar("Network", bound=nn.Module)
WIDE = 64  # With fewer channels, Winograd's transforms cost more than they save.


class FoldedUpsample(nn.Module):
    """Nearest 2x upsampling and a 3x3 convolution as one 4x4 transposed convolution: 4/9 of the
    arithmetic.
    """

    def __init__(self, upsample: Upsample) -> None:
        super().__init__()
        # Along each axis the taps (a, b, c) become (c, b + c, a + b, a).
        kernel = F.pad(upsample.conv.weight.float().transpose(0, 1).flip(2, 3), (1, 1, 1, 1))
        kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
        self.weight = nn.Parameter(kernel[..., 1:] + kernel[..., :-1])
        self.bias = upsample.conv.bias

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        return F.conv_transpose2d(
            wrap(x, tile), self.weight, self.bias, 2, [1 + 2 * on for on in wraps(tile)]
        )


class ProductConv(nn.Module):
    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias
        self.stride = conv.stride[0]

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        assert self.bias is not None
        return convolve(x, self.weight, self.bias, self.stride, tile)


class Pointwise(nn.Module):
    """With channels last, a 1x1 convolution is a plain matrix product, which needs no repacked
    weights.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(
            0, 3, 1, 2
        )


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @property
    def is_plain(self) -> bool:
        """Published weights are then used where they lie, mapped from their file."""
        return self.device.type == "cpu" and self.dtype == torch.float32

    def __call__(self, network: nn.Module, name: str, weight: Tensor, copy: bool = False) -> Tensor:
        kept = name.startswith(getattr(network, "ALWAYS_FP32", ()))
        layout = (
            memory_layout(self.device)
            if weight.ndim == 4 and not self.is_plain
            else torch.preserve_format
        )
        return weight.to(self.device).to(
            dtype=torch.float32 if kept else self.dtype, memory_format=layout, copy=copy
        )


@torch.no_grad()
def tune(network: Network, place: Placement) -> Network:
    def by_products(conv: nn.Conv2d) -> bool:
        return place.is_plain and min(conv.in_channels, conv.out_channels) >= WIDE

    for path, module in list(network.named_modules()):
        if isinstance(module, TransformerBlock):
            del module.norm2, module.attn2.to_q, module.attn2.to_k
        for name, child in module.named_children():
            if isinstance(child, Upsample) and not by_products(child.conv):
                setattr(module, name, FoldedUpsample(child))
            elif isinstance(child, Conv) and by_products(child):
                setattr(module, name, ProductConv(child))
            elif (
                isinstance(child, nn.Conv2d)
                and child.kernel_size == (1, 1)
                and place.device.type != "mps"
            ):
                setattr(module, name, Pointwise(child))
            elif isinstance(child, nn.GroupNorm):
                setattr(module, name, TunedGroupNorm(child, f"{path}.{name}"))
    network.load_state_dict(
        {name: place(network, name, weight) for name, weight in network.state_dict().items()},
        assign=True,
    )
    return network.requires_grad_(False).eval()
