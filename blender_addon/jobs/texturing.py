"""The job that gives each plain material of a scene generated maps."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import bpy

from ..core.library import Folder
from ..core.messages import Material
from ..core.request import Request
from ..scene import materials, nodes, plain, targets
from .errand import Errand, with_preferences
from .lanes import Job, Steps
from .making import material_with

# Gets what the engine made, and the materials that were filled with it.
Done = Callable[[list[Material], list[bpy.types.Material]], None]


def texturing_job(
    prompts: Mapping[bpy.types.Material, str],
    options: dict[str, Any],
    placement: tuple[float, targets.Projection],
    done: Done,
    **settings: Any,
) -> Job:
    """Each prompt is made once. All land together at the end, so that one undo takes them back."""
    wanted = {material.session_uid: prompt for material, prompt in prompts.items()}
    requests = {
        prompt: Request.from_json({**options, "text": prompt, "count": 1})
        for prompt in wanted.values()
    }
    errand = Errand()
    message = {"command": "generate", **with_preferences(settings)}
    made: dict[str, Material] = {}

    def work(job: Job) -> None:
        try:
            for index, (prompt, request) in enumerate(requests.items()):
                job.part = (index, len(requests))
                keep = partial(made.__setitem__, prompt)
                errand.ask(job, {**message, "request": request.to_json()}, keep)
        finally:  # Also what a cancelled job has finished.
            job.hand_over(fill)

    def fill() -> Steps:
        folders = {prompt: Folder.read(material.folder) for prompt, material in made.items()}
        for folder in folders.values():
            yield from materials.preparing(folder)
        tile_size, projection = placement
        filled = []
        for uid, prompt in wanted.items():
            material = material_with(uid)
            # The artist may have worked on it meanwhile.
            if prompt in folders and material and plain.is_plain(material):
                materials.fill(material, folders[prompt], tile_size)
                targets.fit(nodes.users(material), material, projection)
                filled.append(material)
        done(list(made.values()), filled)

    return errand.job("Whole scene", work)
