"""Reading a material folder without the backend, and writing sets with known contents."""

import json

import numpy as np
import OpenImageIO as oiio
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
    """(1, C, H, W), as stored."""
    if path.suffix in (".png", ".exr"):  # Pillow would drop the low byte of 16-bit colour.
        array = oiio.ImageBuf(str(path), 0, 0, straight_alpha(oiio.ImageSpec())).get_pixels()
    else:
        array = np.atleast_3d(np.asarray(Image.open(path))) / 255
    return torch.from_numpy(array).float().permute(2, 0, 1)[None]


def straight_alpha(spec):
    spec["oiio:UnassociatedAlpha"] = 1
    return spec


def record_of(folder):
    return json.loads((folder / "material.json").read_bytes())


def maps_of(folder):
    return torch.cat([values(folder / record_of(folder)["maps"][kind]) for kind in CHANNELS], 1)


def rmse(a, b):
    return {kind: float((a - b)[:, part].square().mean().sqrt()) for kind, part in CHANNELS.items()}


def drift(large, base, method=Image.Resampling.BICUBIC):
    """The worst map's RMSE, with the large material reduced by Pillow."""
    size = base.shape[:1:-1]
    reduced = torch.tensor(
        np.array([Image.fromarray(channel.numpy()).resize(size, method) for channel in large[0]])
    )[None]
    return max(rmse(reduced, base).values())


def save(path, image, **options):
    """From (1, C, H, W). One channel in a PNG gets 16 bits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    dtype = np.uint16 if image.shape[1] == 1 and path.suffix == ".png" else np.uint8
    levels = image[0].permute(1, 2, 0).squeeze(2).numpy() * np.iinfo(dtype).max
    Image.fromarray(levels.round().astype(dtype)).save(path, **options)


def save_deep(path, image, type="uint16", **attributes):
    """From (1, C, H, W), as "uint8", "uint16", "half" or "float"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _, channels, height, width = image.shape
    spec = straight_alpha(oiio.ImageSpec(width, height, channels, type))
    for name, value in attributes.items():
        spec[name] = value
    output = oiio.ImageOutput.create(str(path))
    assert output.open(str(path), spec), output.geterror()
    assert output.write_image(image[0].permute(1, 2, 0).contiguous().numpy())
    output.close()


def linear(srgb):
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def noise(channels, width, height, seed):
    """(1, C, H, W) from 0 to 1, smooth and tiling."""
    white = torch.randn(1, channels, height, width, generator=torch.Generator().manual_seed(seed))
    waves = torch.fft.fftfreq(height)[:, None] ** 2 + torch.fft.fftfreq(width) ** 2
    smooth = torch.fft.ifft2(torch.fft.fft2(white) * torch.exp(-100 * waves)).real
    return (smooth - smooth.min()) / (smooth.max() - smooth.min())


def waves(width=96, height=64):
    """Stacked maps of a wavy surface, whose OpenGL normals are worked out by calculus."""
    up, right = torch.meshgrid(
        -(torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij"
    )
    a = 2 * torch.pi * (4 * right + 3 * up)
    b = 2 * torch.pi * (5 * right - 2 * up)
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
