"""Operators that put a material on the selection: a new one, a chosen one or a texture set."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, IntProperty, StringProperty

from .. import api
from ..core.errors import BadInput
from ..core.library import Folder
from ..core.messages import Material
from ..jobs import session
from ..jobs.lanes import Steps
from ..jobs.making import Receiver, generation_job, import_job
from ..jobs.photo import photo_job
from ..preferences import model_guidance
from ..scene import instances, materials, origins, targets
from ..scene.paths import absolute, material_folder
from .base import FORGOTTEN, Action, Arrived, note_arrival, push_undo, start
from .settings import (
    MAPPINGS,
    keeps_photograph,
    photo_options,
    prompt_image,
    prompt_options,
    request_options,
    tile_size_for_new,
)

NOTHING_SELECTED = "Select objects, or faces in Edit Mode, and click a thumbnail."
KEPT = "The material is in the History."
LISTED_PROBLEMS = 3


def make(
    context: Any, options: dict[str, Any], tile_size: float | None, projection: targets.Projection
) -> None:
    if bpy.app.background:
        api.generate(options.pop("text"), tile_size=tile_size, projection=projection, **options)
    else:
        queue_generation(context, options, tile_size, projection)


def queue_generation(
    context: Any, options: dict[str, Any], tile_size: float | None, projection: targets.Projection
) -> None:
    current = session.current()
    receive = _onto_selection(context, tile_size, projection)
    current.submit(current.making, generation_job(options, receive))


def _make_from_photo(context: Any) -> None:
    settings = context.scene.stablematerials
    image = prompt_image(settings, context)
    receive = _onto_selection(context, tile_size_for_new(context), settings.projection)
    start(photo_job(image, photo_options(settings), receive))


def _onto_selection(
    context: Any, tile_size: float | None, projection: targets.Projection
) -> Receiver:
    """What arrives becomes the candidates, and the first goes on what is selected now."""
    chosen = targets.snapshot(targets.selection(context), projection)
    candidates: list[Path] = []

    def receive(material: Material) -> Steps:
        candidates.append(material.folder)
        session.current().candidates = candidates
        if not chosen:
            note_arrival(material, NOTHING_SELECTED)
        elif len(candidates) == 1:
            yield from _applying(material, chosen, tile_size)
        else:
            note_arrival(material)

    return receive


def _applying(material: Material, chosen: list[targets.Target], tile_size: float | None) -> Steps:
    folder = Folder.read(material.folder)
    present = {obj.session_uid for obj in bpy.data.objects}
    if any(target.uid in present for target in chosen):
        yield from materials.preparing(folder)
    for applied in targets.applying(folder, chosen, tile_size):
        if applied.material:
            push_undo()
        yield applied
    problems = applied.skipped[:LISTED_PROBLEMS]
    if problems and not applied.material:
        problems.append(KEPT)
    note_arrival(material, *problems)


class Generate(Action, bpy.types.Operator):
    """Make materials from the prompt, and put the first on what is selected now"""

    bl_idname = "stablematerials.generate"
    bl_label = "Generate"
    __annotations__ = {
        "prompt": StringProperty(name="Prompt", options=FORGOTTEN),
        "image": StringProperty(name="Image", description="A name or a path", options=FORGOTTEN),
        "negative": StringProperty(name="Avoid", options=FORGOTTEN),
        "seed": IntProperty(name="Seed", description="-1: random", default=-1, options=FORGOTTEN),
        "size": IntProperty(name="Size", default=512, options=FORGOTTEN),
    }

    def act(self, context: Any) -> None:
        is_given = self.properties.is_property_set
        arguments = {
            "negative": self.negative,
            "seed": None if self.seed == -1 else self.seed,
            "size": self.size,
        }
        # A script's call does not depend on what the panel happens to hold.
        if is_given("prompt") or is_given("image"):
            options = {"text": self.prompt, "image": self.image or None, **arguments}
            make(context, options, 1.0, "auto")
            return
        settings = context.scene.stablematerials
        if keeps_photograph(settings):
            _make_from_photo(context)
            return
        options = prompt_options(settings) | request_options(settings)
        options["image"] = prompt_image(settings, context)
        options |= {name: value for name, value in arguments.items() if is_given(name)}
        make(context, options, tile_size_for_new(context), settings.projection)


class ToggleGuidance(Action, bpy.types.Operator):
    """Choose how closely to follow the prompt, or leave it to the model"""

    bl_idname = "stablematerials.toggle_guidance"
    bl_label = "Custom Guidance"
    bl_options = {"UNDO", "INTERNAL"}

    def act(self, context: Any) -> None:
        settings = context.scene.stablematerials
        settings.use_guidance = not settings.use_guidance
        settings.guidance = model_guidance()


class SetMapping(Action, bpy.types.Operator):
    """Choose how materials are laid on objects: on the selection now, and on others from now on"""

    bl_idname = "stablematerials.set_mapping"
    bl_label = "Mapping"
    bl_options = {"UNDO", "INTERNAL"}
    __annotations__ = {"projection": EnumProperty(name="Mapping", items=MAPPINGS)}

    def act(self, context: Any) -> None:
        context.scene.stablematerials.projection = self.projection
        for obj in instances.surfaces(targets.selection(context)):
            if materials.is_generated(obj.active_material):
                targets.fit([obj], obj.active_material, self.projection)


class Cancel(Action, bpy.types.Operator):
    """Stop this job. What it has finished is kept"""

    bl_idname = "stablematerials.cancel"
    bl_label = "Cancel"
    __annotations__ = {
        "job": StringProperty(description="Empty for all jobs", options={"HIDDEN", *FORGOTTEN})
    }

    def act(self, context: Any) -> None:
        current = session.current()
        for lane in (current.making, current.setup):
            for job in list(lane.jobs):
                if self.job in ("", str(id(job))):
                    lane.cancel(job)


class Apply(Action, bpy.types.Operator):
    """Put this material on the selection"""

    bl_idname = "stablematerials.apply"
    bl_label = "Apply Material"
    bl_options = {"UNDO", "INTERNAL"}
    __annotations__ = {"folder": StringProperty(name="Folder", options=FORGOTTEN)}

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        try:
            recipe = Folder.read(Path(properties.folder)).recipe
        except BadInput as error:
            return error.problem
        return f"{recipe.title[:200]}\n{recipe.facts}\nClick to put it on the selection"

    def act(self, context: Any) -> None:
        _apply_folder(context, Path(self.folder))


def _apply_folder(context: Any, path: Path) -> None:
    projection = context.scene.stablematerials.projection
    chosen = targets.snapshot(targets.selection(context), projection)
    if not chosen:
        raise BadInput("Nothing that can take a material is selected.", NOTHING_SELECTED)
    folder = Folder.read(path)
    origins.remember(folder)
    applied = targets.apply(folder, chosen, tile_size_for_new(context))
    problems = " ".join(applied.skipped[:LISTED_PROBLEMS])
    session.current().say(problems, failed=not applied.material)


class OpenTextureSet(Action, bpy.types.Operator):
    """Put a texture set of your own on the selection: its folder, its zip or any of its maps"""

    bl_idname = "stablematerials.open_texture_set"
    bl_label = "Open Texture Set"
    __annotations__ = {"filepath": StringProperty(subtype="FILE_PATH", options=FORGOTTEN)}

    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def act(self, context: Any) -> None:
        if folder := material_folder(absolute(self.filepath)):
            _apply_folder(context, folder)
            push_undo()
            return
        projection = context.scene.stablematerials.projection
        receive = _onto_selection(context, tile_size_for_new(context), projection)
        start(import_job(self.filepath, receive))


CLASSES = (Arrived, Generate, ToggleGuidance, SetMapping, Cancel, Apply, OpenTextureSet)
