"""Other ways to compute attention over (B, heads, tokens, width) queries, keys and values."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

QUERIES_ON_CPU = 256  # Their scores stay in the cache.
SCORES_ON_GPU = 2**24
SCORES_IN_A_SLICE = 2**25
METAL_WIDTHS = (32, 64, 72, 80, 96, 128, 256)


def by_products(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Plain products, a head and some queries at a time, which can beat the fused kernels."""
    batch, heads, tokens, width = queries.shape
    step = QUERIES_ON_CPU if queries.is_cpu else max(1, SCORES_ON_GPU // tokens)
    result = queries.new_empty(batch, tokens, heads, width).transpose(1, 2)
    queries = queries * width**-0.5
    for picture in range(batch):
        for head in range(heads):
            own_keys = keys[picture, head].contiguous()
            own_values = values[picture, head].T.contiguous()
            parts = queries[picture, head].contiguous().split(step)
            for part, out in zip(parts, result[picture, head].split(step), strict=True):
                out.copy_(F.linear(torch.softmax(F.linear(part, own_keys), 1), own_values))
    return result


def in_slices(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """torch's own, on some queries at a time: without a fused kernel it holds every score."""
    batch, heads, tokens, _ = queries.shape
    if batch * heads * tokens**2 <= SCORES_IN_A_SLICE:
        return F.scaled_dot_product_attention(queries, keys, values)
    step = max(1, SCORES_IN_A_SLICE // (heads * tokens))
    pictures = [
        torch.cat([F.scaled_dot_product_attention(part, k, v) for part in q.split(step, 2)], 2)
        for q, k, v in zip(queries.split(1), keys.split(1), values.split(1), strict=True)
    ]
    return torch.cat(pictures)


def by_cudnn(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(backends, set_priority=True):
        return F.scaled_dot_product_attention(queries, keys, values)


def with_padded_heads(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Metal's fused kernel takes only some widths, and zeros change no product."""
    width = queries.shape[3]
    padded = next((each for each in METAL_WIDTHS if each >= width), width)
    q, k, v = (F.pad(each, (0, padded - width)) for each in (queries, keys, values))
    return F.scaled_dot_product_attention(q, k, v, scale=width**-0.5)[..., :width]
