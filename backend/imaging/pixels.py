"""Between tensors and pixels as files hold them."""

import numpy as np
from PIL import Image
from torch import Tensor


def to_image(values: Tensor) -> Image.Image:
    """From (1, C, H, W) in [0, 1]."""
    levels = values[0].clamp(0, 1).mul_(255).add_(0.5).cpu().numpy().astype(np.uint8)
    planes = [Image.fromarray(plane) for plane in levels]
    return planes[0] if len(planes) == 1 else Image.merge("RGBA"[: len(planes)], planes)


def white(pixels: np.ndarray) -> int:
    return 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
