"""Reading a material folder with nothing but Pillow, and writing texture sets with
known contents.
"""

import json

import numpy as np
import torch
from PIL import Image

CHANNELS = {
    "basecolor": slice(0, 3),
    "normal": slice(3, 6),
    "height": slice(6, 7),
    "roughness": slice(7, 8),
    "metallic": slice(8, 9),
}


def values(path):
    array = np.atleast_3d(np.asarray(Image.open(path)))
    return torch.from_numpy(array / np.iinfo(array.dtype).max).float().permute(2, 0, 1)[None]


def record_of(folder):
    return json.loads((folder / "material.json").read_bytes())


def maps_of(folder):
    return torch.cat([values(folder / record_of(folder)["maps"][kind]) for kind in CHANNELS], 1)


def rmse(a, b):
    return {kind: float((a - b)[:, part].square().mean().sqrt()) for kind, part in CHANNELS.items()}


def save(path, image, **options):
    """From (1, C, H, W). One channel in a PNG gets 16 bits."""
    path.parent.mkdir(exist_ok=True)
    dtype = np.uint16 if image.shape[1] == 1 and path.suffix == ".png" else np.uint8
    array = (
        (image[0].permute(1, 2, 0).squeeze(2).numpy() * np.iinfo(dtype).max).round().astype(dtype)
    )
    Image.fromarray(array).save(path, **options)


def waves(width=96, height=64):
    """Stacked maps of a wavy surface, whose OpenGL normals are worked out by calculus."""
    up, right = torch.meshgrid(
        -(torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij"
    )
    a, b = 2 * torch.pi * (4 * right + 3 * up), 2 * torch.pi * (5 * right - 2 * up)
    depth = 0.03 * max(width, height) * 0.2 * 2 * torch.pi
    normal = [
        -depth * (4 * a.cos() + 5 * b.cos()) / width,
        -depth * (3 * a.cos() - 2 * b.cos()) / height,
        torch.ones_like(a),
    ]
    normal = torch.nn.functional.normalize(torch.stack(normal), dim=0) / 2 + 0.5
    colour = [0.6 + 0.2 * a.sin(), 0.4 + 0.1 * b.sin(), 0.2 + 0 * a]
    return torch.stack(
        [
            *colour,
            *normal,
            0.5 + 0.2 * (a.sin() + b.sin()),
            0.7 + 0.1 * a.cos(),
            0.3 + 0.1 * b.cos(),
        ]
    )[None]
