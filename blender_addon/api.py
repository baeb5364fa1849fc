"""For scripts. Each function blocks, and raises `Failure` or its subclass `BadInput`."""

import math
import sys
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import bpy

from .core.checks import choice
from .core.errors import BadInput, Failure
from .core.library import Folder
from .core.messages import Material
from .core.request import ImageFormat, Preset
from .core.text import quote, say
from .engine.environment import State
from .engine.hardware import BUILDS
from .jobs import maintenance, session
from .jobs.making import (
    Picture,
    Source,
    enlarging_job,
    export_job,
    generation_job,
    import_job,
    regeneration_job,
)
from .jobs.photo import photo_job
from .jobs.texturing import texturing_job
from .scene import foreign, materials, nodes, origins, painting, plain, targets
from .scene import layers as layering
from .scene.displacement import displace
from .scene.materials import mark_as_asset
from .scene.paths import absolute, material_folder
from .scene.targets import Projection

__all__ = [
    "BadInput",
    "Failure",
    "apply",
    "displace",
    "download",
    "enlarge",
    "export",
    "generate",
    "layer",
    "layers",
    "mark_as_asset",
    "photo",
    "refine",
    "regenerate",
    "repaint",
    "setup",
    "texture_scene",
    "vary",
]

Objects = Iterable[bpy.types.Object | str] | None


def generate(
    prompt: str = "",
    *,
    image: Picture = None,
    objects: Objects = None,
    tile_size: float | None = 1.0,
    projection: Projection = "auto",
    model: str | PathLike[str] | None = None,
    device: str | None = None,
    precision: str | None = None,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> bpy.types.Material:
    """Make a material and put it on `objects`, by default the selection.

    `options` are the fields of a request. With `count`, the first is applied and returned, and the
    others are left in their folders.
    """
    chosen = choose_targets(objects, tile_size, projection)
    made = list[Material]()
    settings = worker_settings(model, device, precision, out)
    generation_job({"text": prompt, "image": image, **options}, made.append, **settings).run_here()
    _announce(made[0])
    return apply_to(Folder.read(made[0].folder), chosen, tile_size, projection)


def photo(
    image: Picture,
    *,
    objects: Objects = None,
    tile_size: float | None = 1.0,
    projection: Projection = "auto",
    model: str | PathLike[str] | None = None,
    device: str | None = None,
    precision: str | None = None,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> bpy.types.Material:
    """Make that very surface from a photograph, and put it on `objects`.

    `options` are `corners`, `size`, `tile` and `color`. Corners are pixels of the upright picture,
    clockwise from the top left, and default to those that were dragged on the image.
    """
    chosen = choose_targets(objects, tile_size, projection)
    made = list[Material]()
    settings = worker_settings(model, device, precision, out)
    photo_job(image, options, made.append, **settings).run_here()
    _announce(made[0])
    return apply_to(Folder.read(made[0].folder), chosen, tile_size, projection)


def vary(source: Source, prompt: str = "", **options: Any) -> bpy.types.Material:
    """`source` is a material with image textures, a material's folder or a texture set.

    The options are those of `generate`, and `strength`.
    """
    return _edit("vary", source, prompt, options)


def repaint(
    source: Source, prompt: str = "", *, mask: Picture, **options: Any
) -> bpy.types.Material:
    """`mask` is a picture, or "low" or "high" for those parts of the height map."""
    return _edit("repaint", source, prompt, {**options, "mask": mask})


def refine(source: Source, prompt: str = "", **options: Any) -> bpy.types.Material:
    return _edit("refine", source, prompt, options)


def enlarge(
    material: bpy.types.Material,
    size: int | None = None,
    *,
    model: str | PathLike[str] | None = None,
    device: str | None = None,
    precision: str | None = None,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> bpy.types.Material:
    """Refine a material in place, by default to twice its size. Its name, nodes and users stay."""
    settings = worker_settings(model, device, precision, out)
    enlarging_job(material, {**options, "size": size}, _announce, **settings).run_here()
    return material


def export(
    source: Source, preset: Preset = "gltf", format: ImageFormat = "png", out: str | Path = "."
) -> Path:
    """Write the maps for a game engine into a new folder in `out`, and return that folder."""
    job = export_job(source, preset, format, out)
    job.run_here()
    assert job.exported
    print(job.outcome, file=sys.stderr)
    return job.exported


def apply(
    folder: str | PathLike[str],
    objects: Objects = None,
    *,
    tile_size: float | None = 1.0,
    projection: Projection = "auto",
) -> bpy.types.Material:
    """Put a material's folder or any texture set on `objects`, by default the selection."""
    chosen = choose_targets(objects, tile_size, projection)
    return apply_to(_folder_of(folder), chosen, tile_size, projection)


def texture_scene(
    prompts: Mapping[str, str] | None = None,
    *,
    tile_size: float = 1.0,
    projection: Projection = "auto",
    model: str | PathLike[str] | None = None,
    device: str | None = None,
    precision: str | None = None,
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> list[bpy.types.Material]:
    """Give each plain material of the scene maps from its name, in place, and return them.

    `prompts` corrects some, by the material's name. An empty one leaves that material alone.
    """
    choose_targets([], tile_size, projection)
    chosen = plain.prompts(bpy.context.scene, prompts or {})
    textured = list[bpy.types.Material]()

    def done(made: list[Material], filled: list[bpy.types.Material]) -> None:
        for material in made:
            _announce(material)
        textured.extend(filled)

    settings = worker_settings(model, device, precision, out)
    texturing_job(chosen, options, (tile_size, projection), done, **settings).run_here()
    return textured


def layer(
    base: bpy.types.Material,
    top: Source,
    by: str = "low",
    amount: float | None = None,
    *,
    mask: bpy.types.Image | None = None,
    **settings: Any,
) -> bpy.types.Material:
    """Put `top`, a generated material or a folder, over `base`, which is changed and returned.

    `by` is "low", "high", "slope", "height" or "paint". `settings` are those of `Layer.adjust`.
    """
    if not isinstance(base, bpy.types.Material):
        raise BadInput(f"A layer cannot go on {quote(base)}.", "Give a generated material.")
    if mask is not None and (by != "paint" or not isinstance(mask, bpy.types.Image)):
        raise BadInput("A mask is an image to paint with.", 'Give a bpy image, and by="paint".')
    shown = top if isinstance(top, bpy.types.Material) else _folder_of(top)
    added = layering.add(base, shown, by, amount, **settings)
    if mask:
        painting.use_image(added, mask)
    elif by == "paint":
        for obj in filter(painting.can_be_painted, nodes.users(base)):
            painting.prepare(obj, added)
    return base


def layers(material: bpy.types.Material) -> list[layering.Layer]:
    """From the lowest up."""
    return layering.of(material)


def regenerate(
    material: bpy.types.Material,
    size: int | None = None,
    *,
    model: str | PathLike[str] | None = None,
) -> bpy.types.Material:
    """Make a material's maps again from its recipe, at `size` on the long side. Its tweaks stay."""
    regeneration_job(material, size, _announce, **worker_settings(model)).run_here()
    return material


def setup(*, repair: bool = False, torch: str | None = None) -> None:
    """Build the engine, unless it is ready. `torch` is "auto", "nvidia" or "cpu"."""
    if repair or torch or session.current().environment.state() is not State.READY:
        maintenance.install_job(repair, torch and choice("torch build", torch, BUILDS)).run_here()


def download() -> None:
    """Fetch, resume or repair the published model."""
    maintenance.download_job().run_here()


def worker_settings(
    model: str | PathLike[str] | None,
    device: str | None = None,
    precision: str | None = None,
    out: str | PathLike[str] | None = None,
) -> dict[str, Any]:
    """Paths are made absolute, since a warm worker does not follow Blender's working directory."""
    if model and model not in ("starter", "published") and absolute(model).is_dir():
        model = absolute(model)
    return {"model": model, "device": device, "precision": precision, "out": out and absolute(out)}


def choose_targets(
    objects: Objects, tile_size: float | None, projection: Projection
) -> list[targets.Target]:
    choice("projection", projection, get_args(Projection))
    is_width = isinstance(tile_size, int | float) and 0.001 <= tile_size < math.inf
    if tile_size is not None and not is_width:
        problem = f"The tile size cannot be {quote(tile_size)}."
        raise BadInput(problem, "Give a width in metres, of at least 0.001.")
    if objects is None:
        return targets.snapshot(targets.selection(bpy.context), projection)
    found = []
    for given in [objects] if isinstance(objects, str | bpy.types.Object) else objects:
        obj = bpy.data.objects.get(given) if isinstance(given, str) else given
        if not isinstance(obj, bpy.types.Object):
            raise BadInput(f"There is no object {quote(given)}.", "Check its name.")
        found.append(obj)
    chosen = targets.snapshot(found, projection)
    if found and not chosen:
        remedy = "Choose a mesh, a curve or a text. In Edit Mode, select some faces."
        raise BadInput(f"{found[0].name} has no surface to put a material on.", remedy)
    return chosen


def apply_to(
    folder: Folder, chosen: list[targets.Target], tile_size: float | None, projection: Projection
) -> bpy.types.Material:
    origins.remember(folder)
    applied = targets.apply(folder, chosen, tile_size)
    if applied.skipped:
        remedy = f"Any other objects have the material, which is in {folder.path}"
        raise BadInput(" ".join(applied.skipped), remedy)
    if not chosen:
        return materials.obtain(folder, tile_size, projection)
    return applied.material


def _edit(edit: str, source: Source, prompt: str, options: dict[str, Any]) -> bpy.types.Material:
    if isinstance(source, bpy.types.Material):
        options = {
            "tile_size": source.get(materials.FIRST_TILE_SIZE),
            **foreign.placement(source),
            **options,
        }
    return generate(prompt, edit=edit, source=source, **options)


def _folder_of(source: str | PathLike[str]) -> Folder:
    """A texture set is imported first."""
    path = material_folder(absolute(source))
    if path is None:
        made = list[Material]()
        import_job(source, made.append).run_here()
        print(*made[0].notes, sep="\n", file=sys.stderr)
        path = made[0].folder
    return Folder.read(path)


def _announce(material: Material) -> None:
    say(f"StableMaterials: seed {material.seed}, model {material.model}, in {material.folder}")
    for note in material.notes:
        say(note)
