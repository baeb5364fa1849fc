import io

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from material_helpers import CHANNELS, save, waves
from safetensors.torch import load_file, save_file
from stablematerials.imaging.pixels import to_image
from stablematerials.runtime.layout import weights_file
from stablematerials.training import texture
from stablematerials.training.data.augment import seed

COLOURS = {
    "RedClay001": (1.2, 0.5, 0.5),
    "green_moss": (0.3, 1.4, 0.6),
    "Blue Steel": (0.4, 0.9, 3.5),
}
PAPER_STAGES = [
    "multi-encoder",
    "single-encoder",
    "texture-encoder",
    "diffusion",
    "semi-supervised",
    "refiner",
    "consistency",
    "refiner-consistency",
]
IMAGES = [*CHANNELS, "diffuse", "displacement", "opacity", "specular", "blend_mask"]
MATSYNTH = pa.schema(
    {
        "name": pa.string(),
        "category": pa.int64(),
        "metadata": pa.struct(
            dict.fromkeys(
                ["description", "license", "link", "method", "name", "source", "version_date"],
                pa.string(),
            )
            | dict.fromkeys(["authors", "maps", "tags"], pa.list_(pa.string()))
            | dict.fromkeys(["height_factor", "height_mean", "physical_size"], pa.float32())
            | {"stationary": pa.bool_()}
        ),
        **dict.fromkeys(IMAGES, pa.struct({"bytes": pa.binary(), "path": pa.string()})),
    }
)


def write_set(folder, maps):
    folder.mkdir(parents=True)
    for kind, part in CHANNELS.items():
        save(folder / f"{kind}.png", maps[:, part])
    return folder


def coloured(gains, width=256, height=256):
    maps = waves(width, height)
    maps[:, :3] = (maps[:, :3] * torch.tensor(gains).view(3, 1, 1)).clamp(0, 1)
    return maps


def matsynth_row(name, maps, description=None, tags=None, **images):
    def encoded(kind):
        file = io.BytesIO()
        to_image(maps[:, CHANNELS[kind]]).save(file, "PNG")
        return {"bytes": file.getvalue(), "path": None}

    metadata = {"description": description, "tags": tags, "physical_size": float("nan")}
    return {
        "name": name,
        "category": 12,
        "metadata": metadata,
        **{kind: encoded(kind) for kind in CHANNELS},
        **images,
    }


def write_shard(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, MATSYNTH), file)
    return file


def setting(*changes):
    return [f"--set={change}" for change in changes]


def tensors_of(model, part):
    return load_file(model / weights_file(part))


def same(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def measured(stage):
    totals = {}
    for step in range(4):
        seed("measuring", step)
        with torch.no_grad():
            for name, loss in stage(step).items():
                totals[name] = totals.get(name, 0) + loss.item()
    return totals


def learn(loop):
    """The losses before and after, and the names of the weights that changed."""
    old = {name: weight.clone() for name, weight in loop.stage.named_parameters()}
    before = measured(loop.stage)
    while loop.progress < 1:
        loop.step()
    weights = loop.stage.named_parameters()
    changed = [name for name, new in weights if not torch.equal(new, old[name])]
    return before, measured(loop.stage), changed


def write_narrow_vgg(folder):
    """Random filters in VGG-16's layout, whose own weights are half a gigabyte."""
    generator = torch.Generator().manual_seed(0)
    tensors = {}
    for number in texture.LAYERS.values():
        weight = torch.randn(12, 12 if number else 3, 3, 3, generator=generator)
        tensors[f"features.{number}.weight"] = weight * (2 / weight[0].numel()) ** 0.5
        tensors[f"features.{number}.bias"] = torch.zeros(12)
    save_file(tensors, folder / "vgg.safetensors")
    return folder / "vgg.safetensors"
