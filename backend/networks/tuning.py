"""Speed-ups applied to a loaded network for inference. None changes what it computes, beyond rounding."""

from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..protocol import Tile
from ..tiling import memory_layout, wrap, wraps
from .layers import Upsample
from .norm import TunedGroupNorm
from .unet import TransformerBlock

Network = TypeVar("Network", bound=nn.Module)


class FoldedUpsample(nn.Module):
    """Nearest 2x upsampling and a 3x3 convolution as one 4x4 transposed convolution: 4/9 of the arithmetic."""

    def __init__(self, upsample: Upsample) -> None:
        super().__init__()
        # Along each axis the taps (a, b, c) become (c, b + c, a + b, a).
        kernel = F.pad(upsample.conv.weight.float().transpose(0, 1).flip(2, 3), (1, 1, 1, 1))
        kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
        self.weight = nn.Parameter(kernel[..., 1:] + kernel[..., :-1])
        self.bias = upsample.conv.bias

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        return F.conv_transpose2d(wrap(x, tile), self.weight, self.bias, 2, [1 + 2 * on for on in wraps(tile)])


@torch.no_grad()
def tune(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    for path, module in list(network.named_modules()):
        if isinstance(module, TransformerBlock):
            del module.norm2, module.attn2.to_q, module.attn2.to_k
        for name, child in module.named_children():
            if isinstance(child, Upsample):
                setattr(module, name, FoldedUpsample(child))
            elif isinstance(child, nn.GroupNorm):
                setattr(module, name, TunedGroupNorm(child, f"{path}.{name}"))

    def placed(name: str, weight: Tensor) -> Tensor:
        kept = name.startswith(getattr(network, "ALWAYS_FP32", ()))
        layout = memory_layout(device) if weight.ndim == 4 else torch.preserve_format
        return weight.to(device).to(dtype=torch.float32 if kept else dtype, memory_format=layout)

    network.load_state_dict({name: placed(name, weight) for name, weight in network.state_dict().items()}, assign=True)
    return network.to(device).requires_grad_(False).eval()
