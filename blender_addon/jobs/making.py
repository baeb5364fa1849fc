"""The jobs that make materials, shared by the operators, the API and the command line."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import bpy

from ..core.errors import BadInput
from ..core.library import Folder
from ..core.messages import Material
from ..core.request import HEIGHT_MASKS, Request
from ..scene import controls, foreign, images, layers, materials, origins, principled
from ..scene.paths import absolute
from ..scene.prompt_image import image_file
from ..scene.unpacking import source_folder
from .errand import Errand, Readable, with_preferences
from .lanes import Job, Steps

Picture: TypeAlias = bpy.types.Image | str | Path | None
Source: TypeAlias = bpy.types.Material | str | PathLike[str]
Receiver = Callable[[Material], Steps | None]  # Runs on the main thread.
FILES = ("image", "mask", "source")

LAYERS_NOTE = "One tile cannot hold the layers. File > Export > glTF bakes them onto each object."


def generation_job(options: dict[str, Any], receive: Receiver, **settings: Any) -> Job:
    """`options` are a request's fields, of which the `FILES` may be Blender's own data.

    `settings` are the worker's, and default to the preferences.
    """
    files = {name: options[name] for name in FILES if options.get(name)}
    if files.get("mask") in HEIGHT_MASKS:
        del files["mask"]
    request = Request.from_json(options | dict.fromkeys(files, "to follow"))
    errand = Errand()
    paths: dict[str, Any] = {}
    for name in files.keys() - {"source"}:
        with errand.folder(name) as scratch:
            paths[name] = image_file(files[name], scratch)
    source = _readable(errand, files["source"]) if "source" in files else None
    return _job(errand, replace(request, **paths), source, receive, settings)


def import_job(texture_set: str | PathLike[str], receive: Receiver) -> Job:
    """Make a material folder of a set's folder, its zip or one of its maps."""
    errand = Errand()
    message = {"command": "import", "source": absolute(texture_set)}

    def work(job: Job) -> None:
        errand.ask(job, message, lambda material: job.hand_over(partial(receive, material)))

    return errand.job(absolute(texture_set).name, work)


def export_job(source: Source, preset: str, format: str, out: str | Path) -> Job:
    errand = Errand()
    readable = _readable(errand, source, with_prompt=False)
    message: dict[str, Any] = {
        "command": "export",
        "preset": preset,
        "format": format,
        "out": absolute(out),
    }
    left_out = []
    if isinstance(source, bpy.types.Material):
        message["adjustments"] = controls.adjustments(source)
        left_out = [LAYERS_NOTE] if layers.of(source) else []

    def work(job: Job) -> None:
        answer = errand.ask(job, {**message, "source": errand.path_of(job, readable)})
        job.exported = answer.folder
        job.outcome = " ".join([*answer.notes, *left_out, f"Exported to {answer.folder}"])

    return errand.job("Export", work)


def enlarging_job(
    material: bpy.types.Material, options: dict[str, Any], done: Receiver, **settings: Any
) -> Job:
    """Refine a material's maps and swap them in. Its name, nodes and users stay."""
    require_editable(material)
    request = Request.from_json({**options, "edit": "refine", "source": "to follow", "count": 1})
    errand = Errand()
    if materials.is_generated(material):
        source = _readable(errand, material)
    else:
        with errand.folder("source") as scratch:
            source = {"name": material.name, "maps": foreign.maps_as_stored(material, scratch)}
    return _job(errand, request, source, _swapping_maps(material, done), settings)


def regeneration_job(
    material: bpy.types.Material, size: int | None, done: Receiver, **settings: Any
) -> Job:
    """Make a material's maps again from its recipe, and swap them in."""
    recipe = materials.recipe(material)
    request = recipe.request
    require_editable(material)
    if request.source:
        problem = "An edited material cannot be made again from its recipe alone."
        raise BadInput(problem, "Refine it to make it larger.")
    if request.edit == "photo":
        problem = "A material does not keep the photograph that it was made from."
        raise BadInput(problem, "Make it from the photograph again, or enlarge it.")
    options = {**request.to_json(), "count": 1}
    if size and request.size:
        options["size"] = [round(side * size / max(request.size)) for side in request.size]
    if request.image:
        options["image"] = origins.find_reference(material)
        if not options["image"]:
            raise origins.missing_reference(material)
    # A recipe may come from a stranger, so it can choose only between our own two models.
    if not settings.get("model") and recipe.model in ("starter", "published"):
        settings["model"] = recipe.model
    receive = _swapping_maps(material, done)
    return generation_job(options, receive, weights=recipe.weights, **settings)


def require_editable(material: bpy.types.Material) -> None:
    if not material.is_editable:
        problem = f"The material {material.name} is linked from a library."
        raise BadInput(problem, "Make it local first.")


def material_with(uid: int) -> bpy.types.Material | None:
    """A reference would not outlast an undo, or a name a renaming."""
    return next((each for each in bpy.data.materials if each.session_uid == uid), None)


def _readable(errand: Errand, source: Source, with_prompt: bool = True) -> Readable:
    if not isinstance(source, bpy.types.Material):
        return absolute(source)
    with errand.folder("source") as scratch:
        if materials.is_generated(source):
            return source_folder(source, scratch, with_prompt)
        return {"name": source.name, "maps": foreign.maps_as_shown(source, scratch)}


def _job(
    errand: Errand,
    request: Request,
    source: Readable | None,
    receive: Receiver,
    settings: dict[str, Any],
) -> Job:
    message = {"command": "generate", **with_preferences(settings)}

    def work(job: Job) -> None:
        def arrived(material: Material) -> None:
            job.hand_over(partial(receive, material))

        fields = request.to_json()
        if source:
            fields["source"] = errand.path_of(job, source)
        errand.ask(job, {**message, "request": fields}, arrived)

    title = " ".join(request.text.split()) or request.operation.name.capitalize()
    return errand.job(title, work)


def _swapping_maps(material: bpy.types.Material, done: Receiver) -> Receiver:
    uid = material.session_uid

    def receive(result: Material) -> Steps:
        folder = Folder.read(result.folder)
        origins.remember(folder)
        yield from images.packing(folder)
        survivor = material_with(uid)
        if materials.is_generated(survivor):
            materials.replace_maps(survivor, folder)
        elif survivor:
            principled.replace_images(survivor, dict(images.packing(folder)))
        done(result)

    return receive
