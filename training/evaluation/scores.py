"""The figures. Channels are (B, 8 or 9, H, W) in [-1, 1], and pictures (B, 3, H, W) in sRGB."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from PIL import Image
from stablematerials.imaging.lazy import resize
from stablematerials.imaging.maps import STACK, to_maps
from stablematerials.imaging.pixels import to_image
from stablematerials.runtime.embedder import Embedder
from torch import Tensor

from ..data.augment import from_bytes
from ..data.store import Store
from ..rendering import ambient

LOGIT_SCALE = 100  # CLIP's own, to which its training converged.


def map_errors(made: Tensor, real: Tensor) -> dict[str, float]:
    """RMSE of each map on its scale of 0 to 1. That of the normals is over X, Y and Z."""
    error = to_maps(made) - to_maps(real)
    return {kind: float(error[:, part].square().mean().sqrt()) for kind, part in STACK.items()}


def directions(embedder: Embedder, sources: Sequence[str | Image.Image]) -> Tensor:
    return F.normalize(torch.cat([embedder.embed(source) for source in sources])).cpu()


def clip_scores(
    embedder: Embedder, renders: Sequence[Image.Image], prompts: Sequence[str]
) -> Tensor:
    """100 times the cosine between each render and its prompt, at least 0 (Hessel et al. 2021)."""
    cosines = (directions(embedder, renders) * directions(embedder, prompts)).sum(1)
    return 100 * cosines.clamp(min=0)


def clip_iqa(embedder: Embedder, renders: Sequence[Image.Image]) -> Tensor:
    """From 0 to 1: how much nearer each is to praise than to blame (Wang et al. 2023)."""
    verdicts = directions(embedder, ["Good photo.", "Bad photo."])
    similarity = directions(embedder, renders) @ verdicts.T
    return (LOGIT_SCALE * similarity).softmax(1)[:, 0]


def thumbnail(channels: Tensor, side: int) -> Image.Image:
    return to_image(ambient(resize(channels, (side, side), "xy")))


def nearest(embedder: Embedder, made: Sequence[Tensor], store: Store) -> list[tuple[int, float]]:
    """For each material, the number of the stored one that looks most alike, and their cosine."""
    side = embedder.processor.side
    known = [
        directions(embedder, [thumbnail(from_bytes(each.tensors["tile"])[None], side)])
        for each in store
    ]
    asked = directions(embedder, [thumbnail(each, side) for each in made])
    similarity, numbers = (asked @ torch.cat(known).T).max(1)
    return list(zip(numbers.tolist(), similarity.tolist(), strict=True))
