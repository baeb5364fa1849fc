"""The jobs for photographs."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import bpy

from ..core import home
from ..core.checks import MAX_TEXT
from ..core.names import slug
from ..core.text import one_line
from ..scene import corners
from .errand import Errand
from .lanes import Job
from .making import Picture, Receiver, generation_job


def photo_job(image: Picture, options: dict[str, Any], receive: Receiver, **settings: Any) -> Job:
    """Without `corners` among the options, an image's own are used."""
    if isinstance(image, str):
        image = next((each for each in bpy.data.images if each.name == image), image)
    request = {**options, "edit": "photo", "image": image}
    if isinstance(image, bpy.types.Image):
        request["text"] = options.get("text") or one_line(Path(image.name).stem)[:MAX_TEXT]
        if options.get("corners") is None and corners.of(image):
            request["corners"] = corners.in_pixels(image)
            # Blender shows a picture as it is stored, however the camera was held.
            settings["stored_size"] = list(image.size)
    return generation_job(request, receive, **settings)


def opening_job(file: Path, opened: Callable[[bpy.types.Image], None]) -> Job:
    """Have the engine copy a picture that Blender cannot read.

    The copy is not packed, since the .blend file may be shared.
    """
    errand = Errand()
    copy = home.data_folder() / "photographs" / f"{slug(file.stem)}_{uuid.uuid4().hex[:8]}.jpg"

    def load() -> None:
        image = bpy.data.images.load(str(copy))
        image.name = one_line(file.name)
        opened(image)

    def work(job: Job) -> None:
        errand.ask(job, {"command": "convert", "source": file, "out": copy})
        job.hand_over(load)

    return errand.job(one_line(file.name), work)
