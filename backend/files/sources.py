"""What an edit or an export starts from: a material folder, or a texture set from elsewhere."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ..core import home
from ..core.checks import MAX_ASPECT
from ..core.errors import BadInput
from ..core.library import (
    EXTRAS,
    LATENT,
    MAPS,
    MASK,
    PREVIEW,
    PROMPT_IMAGE,
    RECORD,
    Folder,
    is_picture,
    pictures_in,
)
from ..core.request import SIZE_RANGE, Size, Tile
from ..imaging import relief
from ..imaging.lazy import LazyImage
from .map_names import habit
from .map_values import StoredMap, read_maps
from .texture_sets import MapFile, TextureSet, find_set, listed, unpacked

ADJUSTED = ("vary", "repaint")
DEFAULTS = {"roughness": 0.5, "metallic": 0.0}
FLAT_NORMAL = (0.5, 0.5, 1.0)
# By whether there is a seam left to right, and top to bottom.
TILES: dict[tuple[bool, bool], Tile] = {
    (False, False): "xy",
    (False, True): "x",
    (True, False): "y",
    (True, True): "none",
}
SEAMS = {"x": " from top to bottom", "y": " from left to right", "none": ""}


@dataclass(frozen=True)
class Source:
    name: str
    maps: LazyImage  # Stacked.
    extras: dict[str, LazyImage] = field(default_factory=dict)
    bits: dict[str, int] = field(default_factory=dict)  # Of each map that was read from a file.
    folder: Folder | None = None  # If it is one of ours.
    notes: tuple[str, ...] = ()

    def stored_latent(self, autoencoder: str, shape: tuple[int, ...]) -> Tensor | None:
        """Only if this autoencoder made it, and nobody has changed the maps since."""
        folder = self.folder
        # An edit's maps are blended or shifted, and so are not what its latent decodes to.
        if not folder or folder.recipe.request.edit in ADJUSTED or not folder.is_untouched:
            return None
        file = folder.extra(LATENT)
        if not file or folder.recipe.weights.get("vae") != autoencoder:
            return None
        with suppress(SafetensorError, KeyError):
            latent = load_file(file)["latent"].float().clone()
            if latent.shape == shape and latent.isfinite().all():
                return latent
        return None


def read_source(path: str | Path, tile: Tile | None = None, opengl: bool = False) -> Source:
    """From a folder, a zip, or any one map of a set.

    `tile` defaults to the recipe's, and for a texture set to the axes on which it has no seam.
    `opengl` vouches for a normal map whose name does not say.
    """
    path = home.absolute(path)
    if not os.path.exists(path):  # noqa: PTH110 (pathlib's raises on a long name)
        remedy = "Give a material's folder, or a texture set's folder or zip."
        raise BadInput(f"There is no folder {path}.", remedy)
    try:
        if path.is_dir():
            return _read_folder(path.resolve(), None, tile, opengl)
        if is_picture(path) or path.name == RECORD:
            folder = path.parent.resolve()
            return _read_folder(folder, folder / path.name, tile, opengl)
        with unpacked(path) as folder:
            return _read_folder(folder, None, tile, opengl)
    except OSError as error:
        problem = f"{path} cannot be read ({error.strerror})."
        raise BadInput(problem, "Check its permissions.") from error


def _read_folder(path: Path, chosen: Path | None, tile: Tile | None, opengl: bool) -> Source:
    name = path.name
    if (path / RECORD).exists():
        folder = Folder.read(path)
        own = {*folder.maps.values(), path / PREVIEW, path / PROMPT_IMAGE, path / MASK}
        found = TextureSet(
            maps={kind: MapFile(file) for kind, file in folder.maps.items()},
            unused=[file for file in pictures_in(path, depth=0) if file not in own],
        )
        source = assemble(name, found, tile or folder.recipe.request.tile, may_stretch=True)
        return replace(source, folder=folder)
    found = find_set(path, chosen)
    normal = found.maps.get("normal")
    if opengl and normal and normal.inverted is None:
        found.maps["normal"] = replace(normal, inverted=False)
    return assemble(found.name if chosen else name, found, tile)


def assemble(name: str, found: TextureSet, tile: Tile | None, may_stretch: bool = False) -> Source:
    """Every map at the size of the largest, and those that are lacking derived from the others."""
    stored = read_maps(found.maps)
    size = _common_size(stored, may_stretch)
    notes = list(found.notes)
    if tile is None:
        tile = _seamless_axes(stored)
        if tile != "xy":
            notes.append(f"The maps do not tile{SEAMS[tile]}, and are treated so (tile: {tile}).")
    images = {kind: _constant(values, size, tile) for kind, values in found.constants.items()}
    for kind, each in stored.items():
        images[kind] = each.image(tile).resized(size)
        notes += each.notes
        if each.size != size and not each.is_flat:
            width, height = size
            notes.append(f"{each.file.path.name} was enlarged to the others' {width}x{height}.")
    if "normal" in stored:
        notes += _turn_to_opengl(images, found)
    if found.is_our_export and _has_derived_occlusion(images):
        del images["occlusion"]
    notes += _complete(images, size, tile, is_all_read=not found.unused)
    if found.unused:
        notes.append(f"Not used: {listed(found.unused)}.")

    bits = {kind: each.bits for kind, each in stored.items() if kind in images}
    if max(found.constants.get("emission", [0])) > 1:
        bits["emission"] = 32
    colour, *others = (images[kind] for kind in MAPS)
    return Source(
        name=name.encode(errors="replace").decode(),  # Linux allows any bytes.
        maps=colour.map(lambda *maps: torch.cat(maps, 1).clamp_(0, 1), *others),
        extras={kind: images[kind] for kind in EXTRAS if kind in images},
        bits=bits,
        notes=tuple(notes),
    )


def _common_size(stored: dict[str, StoredMap], may_stretch: bool) -> Size:
    largest = max(stored.values(), key=lambda each: math.prod(each.size))
    width, height = largest.size
    for each in stored.values():
        stretch = each.size[0] * height / (each.size[1] * width)
        is_rounding = abs(stretch - 1) <= max(0.01, 1 / min(each.size))
        if not is_rounding and not may_stretch and not each.is_flat:
            problem = (
                f"{each.file.path} is {each.size[0]}x{each.size[1]}, "
                f"another shape than the {width}x{height} of {largest.file.path.name}."
            )
            raise BadInput(
                problem, "Replace or remove it, or stretch it if it covers the same area."
            )
    if may_stretch:
        width = max(each.size[0] for each in stored.values())
        height = max(each.size[1] for each in stored.values())
    short, long = sorted((width, height))
    smallest, limit = SIZE_RANGE
    if short < smallest or long > min(limit, MAX_ASPECT * short):
        remedy = f"Use maps of {smallest} to {limit} px, with sides within {MAX_ASPECT} to 1."
        raise BadInput(f"{largest.file.path} is {largest.size[0]}x{largest.size[1]}.", remedy)
    return width, height


def _seamless_axes(stored: dict[str, StoredMap]) -> Tile:
    # A normal map steps wherever a groove lies on the edge, and a metal map wherever a plate ends.
    telling = [stored[kind] for kind in ("basecolor", "height") if kind in stored]
    left_to_right = any(each.has_seam(1) for each in telling)
    top_to_bottom = any(each.has_seam(0) for each in telling)
    return TILES[left_to_right, top_to_bottom]


def _turn_to_opengl(images: dict[str, LazyImage], found: TextureSet) -> list[str]:
    """Where the name did not say which way the normal map's Y points, something else must."""
    file = found.maps["normal"]
    name = file.path.name
    turned = f"{name} has DirectX normals, which were turned to OpenGL."
    if file.inverted is not None:
        return [turned] if file.inverted else []
    normal = images["normal"]
    is_directx = None
    if "height" in images:
        is_directx = relief.is_directx_by_height(normal, images["height"])
    if is_directx is None:
        is_directx = relief.is_directx_by_curl(normal)
    notes = [turned] if is_directx else []
    if is_directx is None:
        publisher, is_directx = habit([each.path.stem for each in found.maps.values()])
        guess, other = ("DirectX", "GL") if is_directx else ("OpenGL", "DX")
        notes.append(
            f"{name} does not show which way it points. {guess} is a guess, after {publisher}. "
            f"If bumps look like dents, name it _Normal{other}."
        )
    if is_directx:
        images["normal"] = normal.map(relief.flip_green)
    return notes


def _has_derived_occlusion(images: dict[str, LazyImage]) -> bool:
    """An export fills that channel even for a material that has none of its own."""
    if "occlusion" not in images or "height" not in images:
        return False
    return relief.is_occlusion_from(images["height"], images["occlusion"])


def _complete(images: dict[str, LazyImage], size: Size, tile: Tile, is_all_read: bool) -> list[str]:
    """Add what is lacking of the five maps, and say so."""
    notes = []

    def add(kind: str, image: LazyImage, how: str) -> None:
        images[kind] = image
        if is_all_read:
            notes.append(f"The set has no {kind} map, so it is {how}.")
        else:
            notes.append(f"No picture was recognised as the {kind} map, so it is {how}.")

    if "normal" not in images and "height" in images:
        add("normal", relief.normal_from(images["height"]), "derived from the height")
    elif "normal" not in images:
        add("normal", _constant(FLAT_NORMAL, size, tile), "flat")
        add("height", _constant((0.5,), size, tile), "flat")
    elif "height" not in images:
        add("height", relief.height_from(images["normal"]), "derived from the normals")
    for kind, default in DEFAULTS.items():
        if kind not in images:
            add(kind, _constant((default,), size, tile), f"taken as {default:g}")
    return notes


def _constant(values: tuple[float, ...], size: Size, tile: Tile) -> LazyImage:
    pixel = torch.tensor(values).view(1, -1, 1, 1)
    return LazyImage(size, tile, lambda rows, columns: pixel.repeat(1, 1, len(rows), len(columns)))
