"""Operators that make, choose and adjust materials."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, IntProperty, StringProperty

from .. import api
from ..core.errors import BadInput
from ..core.library import Folder
from ..core.messages import STARTER_NOTE, Material
from ..core.request import STEP_PRESETS
from ..jobs import session
from ..jobs.making import generation_job, regeneration_job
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


def make(
    context: Any, options: dict[str, Any], tile_size: float, projection: targets.Projection
) -> None:
    if bpy.app.background:
        api.generate(options.pop("text"), tile_size=tile_size, projection=projection, **options)
    else:
        queue_generation(context, options, tile_size, projection)


def queue_generation(
    context: Any, options: dict[str, Any], tile_size: float, projection: targets.Projection
) -> None:
    current = session.current()
    candidates = list[Path]()
    chosen = targets.snapshot(targets.selection(context), projection)

    def receive(material: Material) -> Iterator[object]:
        candidates.append(material.folder)
        current.candidates = candidates
        problems = [] if chosen else [NOTHING_SELECTED]
        if len(candidates) == 1 and {target.uid for target in chosen} & {
            obj.session_uid for obj in bpy.data.objects
        }:
            yield from materials.preparing(Folder.read(material.folder))
        if len(candidates) == 1:
            for applied in targets.applying(Folder.read(material.folder), chosen, tile_size):
                if applied.material:
                    push_undo()
                yield applied
            problems += applied.skipped[:3] + [KEPT] * bool(
                applied.skipped and not applied.material
            )
        _note_arrival(material, *problems)

    current.submit(current.making, generation_job(options, receive))


class Generate(Action, bpy.types.Operator):
    """Make materials from the prompt, and put the first on what is selected now"""

    bl_idname = "stablematerials.generate"
    bl_label = "Generate"
    __annotations__ = {
        "prompt": StringProperty(name="Prompt", options=FORGOTTEN),
        "image": StringProperty(
            name="Image", description="An image's name, or a file's path", options=FORGOTTEN
        ),
        "negative": StringProperty(name="Avoid", options=FORGOTTEN),
        "seed": IntProperty(
            name="Seed", description="-1 for a random one", default=-1, options=FORGOTTEN
        ),
        "size": IntProperty(name="Size", default=512, options=FORGOTTEN),
    }

    def act(self, context: Any) -> None:
        settings = context.scene.stablematerials
        given = self.properties.is_property_set
        arguments = {
            "negative": self.negative,
            "seed": None if self.seed == -1 else self.seed,
            "size": self.size,
        }
        projection: targets.Projection
        # A script's call does not depend on what the panel happens to hold.
        if given("prompt") or given("image"):
            options = {"text": self.prompt, **arguments}
            image = self.image
            tile_size = 1.0
            projection = "auto"
        else:
            options = request_options(settings) | {
                name: value for name, value in arguments.items() if given(name)
            }
            image = prompt_image(settings, context)
            tile_size = settings.tile_size
            projection = settings.projection
        make(context, options | {"image": image}, tile_size, projection)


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
            for job in [job for job in lane.jobs if self.job in ("", str(id(job)))]:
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
        size = "x".join(map(str, recipe.request.size or ()))
        return (
            f"{recipe.title[:200]}\nSeed {recipe.request.seed}, "
            f"{size}, model {recipe.model}.\nClick to apply it"
        )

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

    bl_idname = "stablematerials.regenerate"
    bl_label = "Regenerate at Size"
    __annotations__ = {"size": EnumProperty(name="Size", items=SIZES, default="512")}

    def act(self, context: Any) -> None:
        def done(material: Material) -> None:
            push_undo()
            _note_arrival(material)

        start(
            session.current().making,
            regeneration_job(active_material(context), int(self.size), done),
        )


class ReuseRecipe(OnMaterial, bpy.types.Operator):
    """Fill the panel with this material's prompt and options, to make more like it"""

    bl_idname = "stablematerials.reuse_recipe"
    bl_label = "Reuse Recipe"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        material = context.object.active_material
        settings = context.scene.stablematerials
        request = materials.recipe(material).request
        image = materials.prompt_picture(material)
        settings.prompt = request.text
        settings.negative = request.negative
        settings.tile = request.tile or "xy"
        settings.seed = request.seed or 0
        settings.image_weight = request.image_weight
        settings.guidance = request.guidance or settings.guidance
        settings.steps = str(request.steps if request.steps in STEP_PRESETS else 0)
        settings.image = image or settings.image
        settings.use_image = bool(request.image)


class Displace(OnMaterial, bpy.types.Operator):
    """Turn on true displacement, and subdivide the objects that show this material"""

    bl_idname = "stablematerials.displace"
    bl_label = "Displace and Subdivide"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        displace(context.object.active_material)


class MarkAsset(OnMaterial, bpy.types.Operator):
    """Put this material in the Asset Browser, with a preview and tags"""

    bl_idname = "stablematerials.mark_asset"
    bl_label = "Mark as Asset"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        materials.mark_as_asset(context.object.active_material)


CLASSES = (Arrived, Generate, Cancel, Apply, Regenerate, ReuseRecipe, Displace, MarkAsset)
