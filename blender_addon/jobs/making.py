"""The jobs that make materials, shared by the operators, the API and the command line."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import bpy

from ..core import disk
from ..core.errors import BadInput
from ..core.library import Folder
from ..core.messages import Event, Listener, Material
from ..core.request import Request
from ..preferences import chosen_model, preferences
from ..scene import materials
from ..scene.paths import absolute
from ..scene.prompt_image import image_file
from ..scene.unpacking import source_folder
from . import session
from .lanes import Job, Receiver
from .maintenance import engine_python

Picture: TypeAlias = bpy.types.Image | str | Path | None
Source: TypeAlias = bpy.types.Material | str | Path
WRITERS: dict[str, Callable[[Any, Path], Path]] = {
    "image": image_file,
    "mask": image_file,
    "source": source_folder,
}


def generation_job(options: dict[str, Any], receive: Receiver, **settings: Any) -> Job:
    """`options` are a request's fields, where `image`, `mask` and `source` may be Blender's own
    data.

    `settings` are the worker's, and default to the preferences.
    """
    request = Request.from_json(
        options | {name: "to follow" if options.get(name) else None for name in WRITERS}
    )
    python = engine_python()
    scratch, files = _as_files(options)
    request = replace(request, **files)
    message = {"command": "generate", "request": request.to_json(), **with_preferences(settings)}
    title = " ".join(request.text.split()) or (request.edit or "from image").capitalize()
    return Job(title, _in_worker(python, message, scratch), receive)


def _as_files(
    options: Mapping[str, Any], **writers: Callable[[Any, Path], Path]
) -> tuple[tempfile.TemporaryDirectory, dict[str, Any]]:
    """The pictures and the source among `options` as paths, and the folder of those that had to be
    written.
    """
    try:
        # Removed even if never used.
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        files = {}
        for name in (name for name in WRITERS if options.get(name)):
            (folder := Path(scratch.name, name)).mkdir()
            files[name] = (WRITERS | writers)[name](options[name], folder)
    except OSError as error:
        elsewhere = "set TMPDIR (TEMP on Windows) to another"
        raise disk.failure("The temporary folder cannot be written", error, elsewhere) from error
    return scratch, files


def with_preferences(settings: Mapping[str, Any]) -> dict[str, Any]:
    chosen = preferences()
    given = {name: value for name, value in settings.items() if value is not None}
    model = given.pop("model", None) or chosen_model()
    return {"model": model, "device": chosen.device, "precision": chosen.precision, **given}


def export_job(source: Source, preset: str, format: str, out: str | Path) -> Job:
    python = engine_python()
    scratch, files = _as_files({"source": source}, source=partial(source_folder, with_prompt=False))
    message = {
        "command": "export",
        "preset": preset,
        "format": format,
        "out": absolute(out),
        **files,
    }
    return Job("Export", _in_worker(python, message, scratch))


def _in_worker(
    python: Callable[[Job], Path], message: Event, scratch: tempfile.TemporaryDirectory
) -> Callable[[Job], None]:
    worker = session.current().worker
    worker.idle_seconds = 60 * preferences().idle_minutes

    def work(job: Job) -> None:
        listener = Listener(job.progress, job.arrived.put)
        with scratch:
            worker.run(python(job), message, listener, job.cancelled)
        if listener.folder:
            job.exported = listener.folder
            job.outcome = " ".join([*listener.notes, f"Exported to {listener.folder}"])

    return work


def regeneration_job(
    material: bpy.types.Material,
    size: int | None,
    done: Callable[[Material], None],
    **settings: Any,
) -> Job:
    """Make a material again from its recipe, and swap its maps.

    Its nodes, tweaks and users stay.
    """
    recipe = materials.recipe(material)
    uid = material.session_uid
    if not material.is_editable:
        raise BadInput(
            f"The material {material.name} is linked from a library.", "Make it local first."
        )
    if recipe.request.edit:
        raise BadInput(
            "An edited material cannot be made again from its recipe alone.",
            "Refine it to make it larger.",
        )
    options = {**recipe.request.to_json(), "count": 1}
    if size and recipe.request.size:
        options["size"] = [
            round(side * size / max(recipe.request.size)) for side in recipe.request.size
        ]
    image = materials.prompt_picture(material) if recipe.request.image else None
    if recipe.request.image and image is None:
        raise BadInput(
            "The picture that this material was made from has been deleted.", "Generate it anew."
        )

    def receive(result: Material) -> Iterator[object]:
        yield from materials.packing(folder := Folder.read(result.folder))
        for survivor in (
            candidate for candidate in bpy.data.materials if candidate.session_uid == uid
        ):
            materials.replace_maps(survivor, folder)
        done(result)

    # A recipe may come from a stranger, so it can choose between our own two models and nothing
    # else.
    settings["model"] = settings.get("model") or (
        recipe.model if recipe.model in ("starter", "published") else None
    )
    return generation_job(options | {"image": image}, receive, weights=recipe.weights, **settings)
