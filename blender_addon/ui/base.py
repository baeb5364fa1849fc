"""What the operators share."""

from typing import Any

import bpy

from ..core.errors import Failure
from ..core.messages import STARTER_NOTE, Material
from ..jobs import session
from ..jobs.lanes import Job, Lane
from ..scene import instances, materials, principled

FORGOTTEN = {"SKIP_SAVE"}  # Or Blender would pass one call's values on to the next.


class Action:
    """Mixin for an operator whose `act` may raise `Failure`.

    Blender turns the report into a script's RuntimeError.
    """

    report: Any

    def act(self, context: Any) -> None:
        raise NotImplementedError

    def execute(self, context: Any) -> set[str]:
        try:
            self.act(context)
        except Failure as failure:
            # The report vanishes as soon as the pointer moves.
            session.current().say(str(failure), failed=True)
            self.report({"ERROR"}, str(failure))
            return {"CANCELLED"}
        return {"FINISHED"}


class OnGenerated(Action):
    """For an operator that changes the active material, which has to be one of ours."""

    poll_message_set: Any

    @classmethod
    def poll(cls, context: Any) -> bool:
        material = generated_material(context)
        if material is None:
            cls.poll_message_set("Select an object that has a generated material")
            return False
        cls.poll_message_set("The material is linked from a library. Press Make Local first")
        return material.is_editable


class OnTextured(Action):
    """For an operator that reads the active material's maps, whoever made it."""

    poll_message_set: Any

    @classmethod
    def poll(cls, context: Any) -> bool:
        cls.poll_message_set("Select an object whose material has image textures")
        return textured_material(context) is not None


def active_material(context: Any) -> Any:
    return instances.active_material(context.object) if context.object else None


def generated_material(context: Any) -> bpy.types.Material | None:
    material = active_material(context)
    return material if materials.is_generated(material) else None


def textured_material(context: Any) -> bpy.types.Material | None:
    material = active_material(context)
    is_textured = material and (materials.is_generated(material) or principled.has_images(material))
    return material if is_textured else None


def dip_in_white(context: Any, painting: Any) -> None:
    """`painting` is the scene's settings for one paint mode, which hold the colour from 5.0."""
    owner = painting if bpy.app.version >= (5, 0) else context.scene.tool_settings
    owner.unified_paint_settings.use_unified_color = True
    owner.unified_paint_settings.color = (1, 1, 1)
    owner.unified_paint_settings.secondary_color = (0, 0, 0)


def image_editor(context: Any) -> Any:
    """The screen's, or else a new one beside the area that asked."""
    if bpy.app.background:
        return None
    areas = list(context.screen.areas)
    for area in areas:
        if area.ui_type == "IMAGE_EDITOR":
            return area
    bpy.ops.screen.area_split(direction="VERTICAL", factor=0.4)
    new = next((area for area in context.screen.areas if area not in areas), None)
    if new:
        new.ui_type = "IMAGE_EDITOR"
    return new


def start(job: Job, lane: Lane | None = None) -> None:
    """Queue a job. Headless, where timers never fire, run it here and now."""
    current = session.current()
    if bpy.app.background:
        job.run_here()
    else:
        current.submit(lane or current.making, job)


def note_arrival(material: Material, *problems: str) -> None:
    current = session.current()
    current.history.add(material.folder)
    # The panel has its own notice about the starter.
    notes = [note for note in material.notes if note != STARTER_NOTE]
    if problems or notes:
        current.say(" ".join([*problems, *notes]))


class Arrived(bpy.types.Operator):
    """A generated material was applied"""

    bl_idname = "stablematerials.arrived"
    bl_label = "Generate Material"
    bl_options = {"REGISTER", "UNDO", "INTERNAL"}

    def execute(self, context: Any) -> set[str]:
        return {"FINISHED"}


def push_undo() -> None:
    """For changes made from the timer.

    After a bare undo step, adjusting the previous operator would discard them.
    """
    if not bpy.app.background:
        window = bpy.context.window or bpy.context.window_manager.windows[0]
        with bpy.context.temp_override(window=window):
            bpy.ops.stablematerials.arrived("EXEC_DEFAULT", True)
