"""What each material looks like to the appearance stage, measured once.

It is seen from two distances. Close up, a small crop is decoded. From afar, a linear map stands in
for the decoder and sketches a whole sample at half the size, for a fraction of the cost.
"""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from safetensors.torch import load_file
from stablematerials.imaging.maps import USED
from stablematerials.imaging.tiling import slope, wrap
from torch import Tensor, nn

from ..data.augment import from_bytes, window
from ..data.store import Sample, Store
from ..loop.run import Run
from ..storage import write_tensors
from ..texture import VIEWS, Features, Moments, moments
from .latents import latent_store

LAYERS = ("relu1_1", "relu2_1", "relu3_1", "relu4_1")
CLOSE_LAYERS = 3  # On a small crop, the fourth has too few positions for its 512 channels.
MARGIN = 8  # Pixels at the edge of a decoded crop, which saw something else than its neighbours.
PERIOD = 8  # Cells after which the UNet's strides repeat.
FITTED_MATERIALS = 128
FLAT = 0.015  # A deviation, in [-1, 1], below which a map's detail counts for less.
SKETCH = "sketch.safetensors"


class Sketch(nn.Module):
    """From the latent's 3x3 neighbourhoods to the channels at half size, both less their means."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, latent: Tensor, means: Tensor) -> Tensor:
        blocks = F.conv2d(wrap(centred(latent), "xy"), self.weight)
        side = round((len(self.weight) / USED.stop) ** 0.5)
        return F.pixel_shuffle(blocks.float(), side) + means[..., None, None]


def fit_sketch(latents: Store, materials: Store) -> Tensor:
    """The weight with the least squared error."""
    gram = cross = torch.zeros((), dtype=torch.float64)
    for number in range(0, len(latents), 1 + len(latents) // FITTED_MATERIALS):
        latent = centred(latents[number].tensors["latent"][:1].float())
        halved = centred(F.avg_pool2d(from_bytes(materials[number].tensors["tile"])[None], 2))
        inputs = F.unfold(wrap(latent, "xy"), 3)[0]
        outputs = F.pixel_unshuffle(halved, halved.shape[2] // latent.shape[2])[0].flatten(1)
        gram = gram + (inputs @ inputs.T).double()
        cross = cross + (inputs @ outputs.T).double()
    ridge = 1e-3 * gram.diagonal().mean() * torch.eye(len(gram))
    return torch.linalg.solve(gram + ridge, cross).T.float().unflatten(1, (-1, 3, 3))


def centred(values: Tensor) -> Tensor:
    return values - values.mean((2, 3), keepdim=True)


def with_slopes(channels: Tensor) -> Tensor:
    """Each map and its two slopes. Their moments tie the maps together, as height to normals."""
    rises = slope(channels.flatten(0, 1)[:, None]).unflatten(0, channels.shape[:2]).flatten(1, 2)
    return torch.cat([centred(channels), rises], 1)[..., 1:-1, 1:-1]


def folded(latent: Tensor, rows: int = PERIOD, columns: int = PERIOD) -> Tensor:
    """What repeats after that many cells, over one `PERIOD`."""
    periods = centred(latent).unflatten(3, (-1, columns)).unflatten(2, (-1, rows))
    return periods.mean((2, 4)).repeat(1, 1, PERIOD // rows, PERIOD // columns)


class Targets:
    def __init__(self, run: Run, sampled: int, decoded: int) -> None:
        """`sampled` and `decoded` are the sides of what is sketched and what is decoded."""
        self.run = run
        self.sampled = sampled
        self.decoded = decoded
        self.store = Store(run.latent_folder / f"targets-{sampled}-{decoded}")

    @property
    def _sketch_file(self) -> Path:
        return self.store.folder / SKETCH

    def sketch(self) -> Sketch:
        return Sketch(load_file(self._sketch_file)["weight"].clone())

    def prepare(self, accelerator: Accelerator) -> None:
        if self.store.is_complete:
            return
        latents = latent_store(self.run, "materials")
        features = Features(LAYERS).to(accelerator.device)
        write_tensors(self._sketch_file, {"weight": fit_sketch(latents, self.run.examples)}, {})
        measure = partial(self._measure, latents, features, self.sketch(), accelerator)
        entries = [(each["key"], partial(measure, n)) for n, each in enumerate(latents.index)]
        self.store.fill(entries, "targets")

    @torch.no_grad()
    def _measure(
        self,
        latents: Store,
        features: Features,
        sketch: Sketch,
        accelerator: Accelerator,
        number: int,
    ) -> Sample:
        """On crops of the size that training will see, so that their edges count alike."""
        device = accelerator.device
        encoded = latents[number]
        latent = encoded.tensors["latent"][:1].float()
        channels = from_bytes(self.run.examples[number].tensors["tile"])[None]
        means = channels.mean((2, 3))
        close = _spread_crops(channels, self.decoded - 2 * MARGIN, 4).to(device)
        far = _spread_crops(sketch(latent, means), self.sampled // 2, 2).to(device)
        pixels = with_slopes(close)
        deviations = pixels.square().mean((0, 2, 3)).sqrt() + FLAT
        rows, columns = encoded.tensors.get("pitch", torch.tensor([1, 1])).tolist()
        tensors = {
            "means": means[0],
            "deviations": deviations,
            "repeating": folded(latent, rows, columns)[0],
            "variance": centred(latent).square().mean(),
        }
        tensors |= _pooled("pixels", [moments(pixels / deviations[:, None, None])])
        with accelerator.autocast():
            for index, view in enumerate(VIEWS):
                tensors |= _pooled(f"close{index}", features(view(close), CLOSE_LAYERS))
                tensors |= _pooled(f"far{index}", features(view(far)))
        return Sample(encoded.name, encoded.caption, tensors)


def stored_moments(targets: list[Sample], names: list[str], device: torch.device) -> list[Moments]:
    """For each layer, a batch of what each target holds under its name."""

    def batch(layer: int, field: str) -> Tensor:
        pairs = zip(targets, names, strict=True)
        found = [target.tensors[f"{name}.{layer}.{field}"] for target, name in pairs]
        return torch.stack(found).to(device).float()

    layers = sum(key.startswith(f"{names[0]}.") for key in targets[0].tensors) // 2
    return [Moments(batch(layer, "mean"), batch(layer, "covariance")) for layer in range(layers)]


def _pooled(name: str, layers: list[Moments]) -> dict[str, Tensor]:
    tensors = {}
    for layer, found in enumerate(layers):
        tensors[f"{name}.{layer}.mean"] = found.mean.mean(0)
        tensors[f"{name}.{layer}.covariance"] = found.covariance.mean(0).bfloat16()
    return tensors


def _spread_crops(whole: Tensor, side: int, across: int) -> Tensor:
    """A grid of crops, each row and column a little shifted so that no pattern keeps step."""
    height, width = whole.shape[2:]
    crops = []
    for row in range(across):
        for column in range(across):
            top = row * height // across + 13 * column
            left = column * width // across + 13 * row
            crops.append(window(whole[0], top, left, side))
    return torch.stack(crops)
