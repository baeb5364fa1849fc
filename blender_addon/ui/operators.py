"""Operators that make, choose and adjust materials."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, IntProperty, StringProperty

from .. import api, session
from ..library import Folder
from ..making import generation_job, regeneration_job
from ..protocol import STARTER_NOTE, STEP_PRESETS, BadInput, Material
from ..scene import materials, targets
from ..scene.displacement import displace
from .base import Action, Arrived, push_undo, start
from .settings import SIZES, prompt_image, request_options

FORGOTTEN = {"SKIP_SAVE"}  # Or Blender would pass one call's values on to the next.
NOTHING_SELECTED = "Select objects, or faces in Edit Mode, and click a thumbnail."
KEPT = "The material is in the History."


def active_material(context: Any) -> bpy.types.Material | None:
    material = context.object.active_material if context.object else None
    return material if materials.is_generated(material) else None


def _note_arrival(material: Material, *problems: str) -> None:
    current = session.current()
    current.history.insert(0, material.folder)
    # The panel has its own notice about the starter.
    if notes := [*problems, *(note for note in material.notes if note != STARTER_NOTE)]:
        current.say(" ".join(notes))


def make(context: Any, options: dict[str, Any], tile_size: float, projection: targets.Projection) -> None:
    if bpy.app.background:
        api.generate(options.pop("text"), tile_size=tile_size, projection=projection, **options)
    else:
        queue_generation(context, options, tile_size, projection)


def queue_generation(context: Any, options: dict[str, Any], tile_size: float, projection: targets.Projection) -> None:
    current, candidates = session.current(), list[Path]()
    chosen = targets.snapshot(targets.selection(context), projection)

    def receive(material: Material) -> Iterator[object]:
        candidates.append(material.folder)
        current.candidates, problems = candidates, [] if chosen else [NOTHING_SELECTED]
        if len(candidates) == 1 and {target.uid for target in chosen} & {obj.session_uid for obj in bpy.data.objects}:
            triplanar = any(target.metres_per_uv is None for target in chosen)
            yield from materials.preparing(Folder.read(material.folder), triplanar)
        if len(candidates) == 1:
            for applied in targets.applying(Folder.read(material.folder), chosen, tile_size):
                if applied.material:
                    push_undo()
                yield applied
            problems += applied.skipped[:3] + [KEPT] * bool(applied.skipped and not applied.material)
        _note_arrival(material, *problems)

    current.submit(current.making, generation_job(options, receive))


class Generate(Action, bpy.types.Operator):
    """Make materials from the prompt, and put the first on what is selected now"""

    bl_idname, bl_label = "stablematerials.generate", "Generate"
    __annotations__ = {
        "prompt": StringProperty(name="Prompt", options=FORGOTTEN),
        "image": StringProperty(name="Image", description="An image's name, or a file's path", options=FORGOTTEN),
        "negative": StringProperty(name="Avoid", options=FORGOTTEN),
        "seed": IntProperty(name="Seed", description="-1 for a random one", default=-1, options=FORGOTTEN),
        "size": IntProperty(name="Size", default=512, options=FORGOTTEN),
    }

    def act(self, context: Any) -> None:
        settings, given = context.scene.stablematerials, self.properties.is_property_set
        arguments = {"negative": self.negative, "seed": None if self.seed == -1 else self.seed, "size": self.size}
        projection: targets.Projection
        if given("prompt") or given("image"):  # A script's call does not depend on what the panel happens to hold.
            options, image, tile_size, projection = {"text": self.prompt, **arguments}, self.image, 1.0, "auto"
        else:
            options = request_options(settings) | {name: value for name, value in arguments.items() if given(name)}
            image, tile_size, projection = prompt_image(settings, context), settings.tile_size, settings.projection
        make(context, options | {"image": image}, tile_size, projection)


class Cancel(Action, bpy.types.Operator):
    """Stop this job. What it has finished is kept"""

    bl_idname, bl_label = "stablematerials.cancel", "Cancel"
    __annotations__ = {"job": StringProperty(description="Empty for all jobs", options={"HIDDEN", *FORGOTTEN})}

    def act(self, context: Any) -> None:
        current = session.current()
        for lane in (current.making, current.setup):
            for job in [job for job in lane.jobs if self.job in ("", str(id(job)))]:
                lane.cancel(job)


class Apply(Action, bpy.types.Operator):
    """Put this material on the selection"""

    bl_idname, bl_label, bl_options = "stablematerials.apply", "Apply Material", {"UNDO", "INTERNAL"}
    __annotations__ = {"folder": StringProperty(name="Folder", options=FORGOTTEN)}

    @classmethod
    def description(cls, context: Any, properties: Any) -> str:
        try:
            recipe = Folder.read(Path(properties.folder)).recipe
        except BadInput as error:
            return error.problem
        size = "x".join(map(str, recipe.request.size or ()))
        return f"{recipe.title[:200]}\nSeed {recipe.request.seed}, {size}, model {recipe.model}.\nClick to apply it"

    def act(self, context: Any) -> None:
        settings = context.scene.stablematerials
        chosen = targets.snapshot(targets.selection(context), settings.projection)
        if not chosen:
            raise BadInput("Nothing that can take a material is selected.", NOTHING_SELECTED)
        applied = targets.apply(Folder.read(Path(self.folder)), chosen, settings.tile_size)
        session.current().say(" ".join(applied.skipped[:3]), failed=not applied.material)


class OnMaterial(Action):
    @classmethod
    def poll(cls, context: Any) -> bool:
        material = active_material(context)
        return material is not None and material.is_editable


class Regenerate(OnMaterial, bpy.types.Operator):
    """Make this material's maps again from its recipe, at another size. Your tweaks stay"""

    bl_idname, bl_label = "stablematerials.regenerate", "Regenerate at Size"
    __annotations__ = {"size": EnumProperty(name="Size", items=SIZES, default="512")}

    def act(self, context: Any) -> None:
        def done(material: Material) -> None:
            push_undo()
            _note_arrival(material)

        start(session.current().making, regeneration_job(active_material(context), int(self.size), done))


class ReuseRecipe(OnMaterial, bpy.types.Operator):
    """Fill the panel with this material's prompt and options, to make more like it"""

    bl_idname, bl_label, bl_options = "stablematerials.reuse_recipe", "Reuse Recipe", {"UNDO"}

    def act(self, context: Any) -> None:
        material, settings = context.object.active_material, context.scene.stablematerials
        request, image = materials.recipe(material).request, materials.prompt_picture(material)
        settings.prompt, settings.negative, settings.tile = request.text, request.negative, request.tile or "xy"
        settings.seed, settings.image_weight = request.seed or 0, request.image_weight
        settings.guidance = request.guidance or settings.guidance
        settings.steps = str(request.steps if request.steps in STEP_PRESETS else 0)
        settings.image = image or settings.image
        settings.use_image = bool(request.image)


class Displace(OnMaterial, bpy.types.Operator):
    """Turn on true displacement, and subdivide the objects that show this material"""

    bl_idname, bl_label, bl_options = "stablematerials.displace", "Displace and Subdivide", {"UNDO"}

    def act(self, context: Any) -> None:
        displace(context.object.active_material)


class MarkAsset(OnMaterial, bpy.types.Operator):
    """Put this material in the Asset Browser, with a preview and tags"""

    bl_idname, bl_label, bl_options = "stablematerials.mark_asset", "Mark as Asset", {"UNDO"}

    def act(self, context: Any) -> None:
        materials.mark_as_asset(context.object.active_material)


CLASSES = (Arrived, Generate, Cancel, Apply, Regenerate, ReuseRecipe, Displace, MarkAsset)
