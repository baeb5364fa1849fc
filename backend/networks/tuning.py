"""Speed-ups applied to a loaded network for inference. None changes what it computes, beyond rounding."""

from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..protocol import Tile
from ..tiling import memory_layout, wrap, wraps
from .layers import Upsample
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


class CentredGroupNorm(nn.Module):
    """With channels last, torch's CPU kernel takes E[x²] - E[x]² in fp32, which fails on large, nearly flat maps.

    Subtracting a rough mean first changes nothing but the rounding.
    """

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.groups, self.eps, self.weight, self.bias = norm.num_groups, norm.eps, norm.weight, norm.bias

    def forward(self, x: Tensor) -> Tensor:
        step = 1 + min(x.shape[2:]) // 24
        sample = x[..., ::step, ::step].reshape(len(x), self.groups, -1)
        mean = sample.mean(2, keepdim=True)
        if (mean.abs() > 2 * (sample - mean).abs().mean(2, keepdim=True)).any():
            x = x - mean.repeat_interleave(x.shape[1] // self.groups, 1)[..., None]
        return F.group_norm(x, self.groups, self.weight, self.bias, self.eps)


@torch.no_grad()
def tune(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    for module in list(network.modules()):
        if isinstance(module, TransformerBlock):
            del module.norm2, module.attn2.to_q, module.attn2.to_k
        for name, child in module.named_children():
            if isinstance(child, Upsample):
                setattr(module, name, FoldedUpsample(child))
            elif isinstance(child, nn.GroupNorm) and device.type == "cpu":
                setattr(module, name, CentredGroupNorm(child))

    def placed(name: str, weight: Tensor) -> Tensor:
        kept = name.startswith(getattr(network, "ALWAYS_FP32", ()))
        layout = memory_layout(device) if weight.ndim == 4 else torch.preserve_format
        return weight.to(device).to(dtype=torch.float32 if kept else dtype, memory_format=layout)

    network.load_state_dict({name: placed(name, weight) for name, weight in network.state_dict().items()}, assign=True)
    return network.to(device).requires_grad_(False).eval()
