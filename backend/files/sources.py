"""What an edit or an export starts from: one of our material folders, or a texture set from
elsewhere.
"""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..core import home
from ..core.checks import MAX_ASPECT
from ..core.errors import BadInput
from ..core.library import LATENT, MAP_SUFFIXES, RECORD, Folder
from ..core.request import SIZE_RANGE, Tile
from ..imaging.colour import in_mode
from ..imaging.lazy import LazyImage, fitted
from ..imaging.maps import integrate, unit_normal
from ..imaging.tiling import slope
from .pictures import read_data, read_plain

# How ambientCG, Poly Haven and most tools end a map's name, before any resolution.
ENDINGS = {
    "basecolor": "base_?colou?r|colou?r|col|albedo|diffuse|diff",
    "normal_gl": "nor(?:mal)?_?(?:open)?gl",
    "normal_dx": "nor(?:mal)?_?(?:dx|directx)",
    "normal": "normal|nrm|nor",
    "height": "displacement|disp|height",
    "roughness": "roughness|rough|rgh",
    "metallic": "metallic|metalness|metal|met",
    "arm": "arm|orm",
    "opacity": "opacity|alpha",
}
SUFFIXES = (*MAP_SUFFIXES, ".exr")  # EXR cannot be read, and is found only to say so.
ASSUMED_DEPTH = 0.03  # Of the long side, for the full range of a height map. No format records it.


@dataclass(frozen=True)
class Source:
    name: str
    maps: LazyImage
    folder: Folder | None = None  # If it is one of ours.
    notes: tuple[str, ...] = ()

    def stored_latent(self, autoencoder: str, shape: tuple[int, ...]) -> Tensor | None:
        """Only if this autoencoder made it, and nobody has changed the maps since."""
        # A repaint's maps are blended by its mask, and so are not what its latent decodes to.
        folder = self.folder if self.folder and not self.folder.recipe.request.mask else None
        if (
            folder
            and folder.recipe.weights.get("vae") == autoencoder
            and folder.is_untouched
            and (file := folder.extra(LATENT))
        ):
            with suppress(SafetensorError, KeyError):
                if (stored := load_file(file)["latent"]).shape == shape:
                    latent = stored.float().clone()
                    return latent if latent.isfinite().all() else None
        return None


def read_source(path: str | Path, tile: Tile | None = None, opengl: bool = False) -> Source:
    """`tile` defaults to the recipe's, and for a texture set to both axes.

    `opengl` vouches for a bare normal map.
    """
    if not os.path.isdir(path := home.absolute(path)):  # noqa: PTH112 (pathlib's raises on a long name)
        raise BadInput(
            f"There is no folder {path}.",
            "Give a material's folder, or that of an unpacked texture set.",
        )
    path = path.resolve()
    try:
        folder = Folder.read(path) if (path / RECORD).exists() else None
        files = dict(folder.maps) if folder else find_maps(path)
    except OSError as error:
        raise BadInput(
            f"{path} cannot be read ({error.strerror}).", "Check its permissions."
        ) from error
    if (folder or opengl) and "normal" in files:
        files.setdefault("normal_gl", files.pop("normal"))
    tile = tile or (folder.recipe.request.tile if folder else None) or "xy"
    maps, notes = _assemble(files, tile)
    # Linux allows any bytes.
    return Source(path.name.encode(errors="replace").decode(), maps, folder, notes)


def find_maps(folder: Path) -> dict[str, Path]:
    """Only those named as the base colour is: a preview called rusty_metal.png is no
    metallic map.
    """
    sets: dict[str, dict[str, Path]] = defaultdict(dict)
    inner = folder / "textures"  # Where Poly Haven's downloads keep them.
    entries = [*folder.iterdir(), *(inner.iterdir() if inner.is_dir() else ())]
    images = [
        file
        for file in entries
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".")
    ]
    for file in sorted(images, key=lambda file: (SUFFIXES.index(file.suffix.lower()), file.name)):
        words = re.sub(r"[\W_]+", "_", file.stem.lower())
        for kind, ending in ENDINGS.items():
            if match := re.fullmatch(
                rf"((?:.*?_)??)(?:{ending})((?:_\d+k)?)(?:_(?:png|jpg|16(?:bits?)?))?", words
            ):
                # Without the format that ambientCG puts in its names, since a set may mix its JPG
                # and PNG maps.
                sets[re.sub("_(png|jpg)_$", "_", match[1]) + match[2]].setdefault(kind, file)
                break
    whole = [maps for maps in sets.values() if "basecolor" in maps]
    if not whole:
        remedy = (
            "Give one material's own folder, "
            "or a set with maps named like Bricks_Color.jpg or bricks_diff_1k.png."
        )
        raise BadInput(f"No base colour map was found in {folder}.", remedy)
    if len(whole) > 1:
        first, second = (maps["basecolor"].name for maps in whole[:2])
        raise BadInput(
            f"{folder} holds both {first} and {second}.", "Give each texture set its own folder."
        )
    return whole[0]


def _assemble(files: dict[str, Path], tile: Tile) -> tuple[LazyImage, tuple[str, ...]]:
    def field(array: np.ndarray) -> LazyImage:
        values = torch.from_numpy(array).permute(2, 0, 1)[None]
        return LazyImage.of(values, tile, 255 if array.dtype == np.uint8 else 1)

    def load(kind: str, channels: slice) -> LazyImage:
        array = read_data(_readable(files[kind]), channels)
        if array.shape[2] < channels.stop - channels.start:
            raise BadInput(
                f"{files[kind]} is grey, where it should have three channels.",
                "Replace or remove it.",
            )
        return field(array).resized(colour.size)

    def constant(*values: float) -> LazyImage:
        return LazyImage(
            colour.size,
            tile,
            lambda y, x: torch.tensor(values).view(1, -1, 1, 1).expand(1, -1, len(y), len(x)),
        )

    def scalar(kind: str, packed: slice, default: float) -> LazyImage:
        if kind in files or "arm" in files:
            return load(kind, slice(0, 1)) if kind in files else load("arm", packed)
        notes.append(f"The set has no {kind} map, so it is taken as {default:g}.")
        return constant(default)

    picture = read_plain(_readable(files["basecolor"]))
    notes = list[str]()
    short, long = sorted(picture.size)
    if short < SIZE_RANGE[0] or long > min(SIZE_RANGE[1], MAX_ASPECT * short):
        limits = (
            f"Use maps of {SIZE_RANGE[0]} to {SIZE_RANGE[1]} px, "
            f"with sides within {MAX_ASPECT} to 1."
        )
        raise BadInput(f"{files['basecolor']} is {picture.width}x{picture.height}.", limits)
    colour = field(np.array(in_mode(picture, "RGB")))
    if picture.has_transparency_data and picture.getchannel("A").getextrema()[0] != 255:
        notes.append(
            f"The transparency of {files['basecolor'].name} is left out: the model has no opacity."
        )
    del picture
    height = load("height", slice(0, 1)) if "height" in files else None
    if kind := next((kind for kind in ("normal_gl", "normal_dx", "normal") if kind in files), None):
        normal = load(kind, slice(0, 3))
        if kind == "normal_dx" or (kind == "normal" and _is_directx(normal)):
            normal = normal.map(flip_green)
            notes.append(f"{files[kind].name} has DirectX normals, which were turned to OpenGL.")
    else:
        normal = _normal_from(height) if height else constant(0.5, 0.5, 1)
        notes.append(
            "The set has no normal map, "
            f"so it is {'derived from the height' if height else 'flat'}."
        )
    if height is None:
        height = _height_from(normal)
        notes.append("The set has no height map, so it is derived from the normals.")
    if "opacity" in files:
        notes.append(f"{files['opacity'].name} is left out: the model has no opacity.")
    others = (
        normal,
        height,
        scalar("roughness", slice(1, 2), 0.5),
        scalar("metallic", slice(2, 3), 0),
    )
    return colour.map(lambda *maps: torch.cat(maps, 1).clamp_(0, 1), *others), tuple(notes)


def flip_green(normal: Tensor) -> Tensor:
    return torch.cat([normal[:, :1], 1 - normal[:, 1:2], normal[:, 2:]], 1)


def _readable(file: Path) -> Path:
    if file.suffix.lower() == ".exr":
        raise BadInput(
            f"{file} is OpenEXR, which cannot be read.", "Download or save that map as PNG."
        )
    return file


def _lean(normal: LazyImage, long_side: int) -> Tensor:
    return (
        normal.resized(fitted(normal.size, min(long_side, max(normal.size)))).whole()[:, :2] * 2 - 1
    )


def _is_directx(normal: LazyImage) -> bool:
    """A surface's slopes have no curl, and with Y reversed they do.

    If that cannot tell, a bare name means DirectX.
    """
    lean = _lean(normal, 512)
    x_upwards = slope(lean[:, :1])[:, 1]
    y_rightwards = slope(lean[:, 1:])[:, 0]
    return float((x_upwards * y_rightwards).mean()) <= 0.05 * float(
        x_upwards.std() * y_rightwards.std()
    )


def _height_from(normal: LazyImage) -> LazyImage:
    lean = _lean(normal, 2048)
    height = integrate(-lean, longest_wave=max(lean.shape) / 2) / (ASSUMED_DEPTH * max(lean.shape))
    return LazyImage.of(0.5 + height / max(1, 2 * float(height.abs().max())), normal.tile).resized(
        normal.size
    )


def _normal_from(height: LazyImage) -> LazyImage:
    def crop(rows: range, columns: range) -> Tensor:
        padded = height.crop(
            range(rows.start - 1, rows.stop + 1), range(columns.start - 1, columns.stop + 1)
        )
        rise = slope(padded)[..., 1:-1, 1:-1] * ASSUMED_DEPTH * max(height.size)
        return unit_normal(-rise * (1 + rise.square().sum(1, keepdim=True)).rsqrt()) / 2 + 0.5

    return LazyImage(height.size, height.tile, crop)
