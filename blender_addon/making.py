"""The jobs that make materials, shared by the operators, the API and the command line."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import bpy

from . import session
from .engine.client import Event
from .jobs import Job, Receiver
from .library import Folder
from .maintenance import engine_python
from .protocol import BadInput, Material, Request
from .scene import materials
from .scene.prompt_image import image_file
from .ui.preferences import model_name, preferences

Picture: TypeAlias = bpy.types.Image | str | Path | None


def generation_job(options: dict[str, Any], image: Picture, receive: Receiver, **settings: Any) -> Job:
    """`options` are a request's fields. `settings` are the worker's, and default to the preferences."""
    request = Request.from_json({**options, "image": "to follow" if image else None})
    current, python, chosen = session.current(), engine_python(), preferences()
    current.worker.idle_seconds = 60 * chosen.idle_minutes
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # Also removed if the job never runs.
    if image:
        request = replace(request, image=str(image_file(image, Path(scratch.name))))
    given = {name: value for name, value in settings.items() if value is not None}
    defaults = {"device": chosen.device, "precision": chosen.precision}
    model = given.pop("model", None) or model_name(chosen)
    message = {"command": "generate", "request": request.to_json(), "model": model, **defaults, **given}

    def work(job: Job) -> None:
        def on_event(event: Event) -> None:
            if event["event"] == "progress":
                job.progress(event["stage"], event["fraction"])
            elif event["event"] == "material":
                job.arrived.put(Material.from_json(event["material"]))

        with scratch:
            current.worker.run(python(job), message, on_event, job.cancelled)

    return Job(" ".join(request.text.split()) or "From image", work, receive)


def regeneration_job(
    material: bpy.types.Material, size: int | None, done: Callable[[Material], None], **settings: Any
) -> Job:
    """Make a material again from its recipe, and swap its maps. Its nodes, tweaks and users stay."""
    recipe, uid = materials.recipe(material), material.session_uid
    if not material.is_editable:
        raise BadInput(f"The material {material.name} is linked from a library.", "Make it local first.")
    options = {**recipe.request.to_json(), "count": 1}
    if size and recipe.request.size:
        options["size"] = [round(side * size / max(recipe.request.size)) for side in recipe.request.size]
    image = material.get(materials.PROMPT_IMAGE) if recipe.request.image else None
    if recipe.request.image and not isinstance(image, bpy.types.Image):
        raise BadInput("The picture that this material was made from has been deleted.", "Generate it anew.")

    def receive(result: Material) -> Iterator[object]:
        yield from materials.packing(folder := Folder.read(result.folder))
        for survivor in (candidate for candidate in bpy.data.materials if candidate.session_uid == uid):
            materials.replace_maps(survivor, folder)
        done(result)

    # A recipe may come from a stranger, so it can choose between our own two models and nothing else.
    settings["model"] = settings.get("model") or (recipe.model if recipe.model in ("starter", "published") else None)
    return generation_job(options, image, receive, weights=recipe.weights, **settings)
