"""Operators on the active material that keep it what it is."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty

from ..core.errors import BadInput
from ..core.messages import Material
from ..jobs import session
from ..jobs.making import enlarging_job
from ..preferences import model_in_use
from ..scene import controls, foreign, materials, origins
from ..scene.displacement import displace
from ..scene.localising import make_local
from .base import (
    Action,
    OnGenerated,
    OnTextured,
    active_material,
    generated_material,
    note_arrival,
    push_undo,
    start,
)
from .settings import SIZES, detail_options, restore


class Enlarge(OnTextured, bpy.types.Operator):
    """Give this material larger maps with new detail, on every object that has it"""

    bl_idname = "stablematerials.enlarge"
    bl_label = "Enlarge"
    __annotations__ = {"size": EnumProperty(name="Size", items=SIZES)}

    def act(self, context: Any) -> None:
        def done(material: Material) -> None:
            push_undo()
            note_arrival(material)

        settings = context.scene.stablematerials
        options = {"size": self.size, "seed": settings.seed if settings.use_seed else None}
        start(enlarging_job(active_material(context), options | detail_options(settings), done))


class EnlargeMenu(bpy.types.Menu):
    """Give this material larger maps with new detail, on every object that has it"""

    bl_idname = "STABLEMATERIALS_MT_enlarge"
    bl_label = "Enlarge"

    def draw(self, context: Any) -> None:
        try:
            present = long_side(active_material(context))
        except BadInput as error:
            self.layout.label(text=str(error), icon="ERROR", translate=False)
            return
        self.layout.label(text=f"Now {present} px")
        for size, name, _, side in SIZES:
            if side > present:
                self.layout.operator(Enlarge.bl_idname, text=name).size = size


def long_side(material: bpy.types.Material) -> int:
    if materials.is_generated(material):
        return max(materials.recipe(material).request.size or [0])
    return max(foreign.size(material))


class ReuseRecipe(Action, bpy.types.Operator):
    """Fill the panel with the prompt and all the options that made this material"""

    bl_idname = "stablematerials.reuse_recipe"
    bl_label = "Reuse Recipe"
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        return generated_material(context) is not None

    def act(self, context: Any) -> None:
        material = active_material(context)
        recipe = materials.recipe(material)
        if recipe.request.edit == "photo":
            problem = "This material was made from a photograph, and has no prompt."
            raise BadInput(problem, "For others like it, use Vary.")
        settings = context.scene.stablematerials
        picture = origins.find_reference(material) if recipe.request.image else None
        if isinstance(picture, Path):
            picture = bpy.data.images.load(str(picture), check_existing=True)
        restore(settings, recipe.request, picture)
        notes = ["For new ones like it, untick Seed under Options."]
        if recipe.request.source:
            notes = ["This material came from another, so Generate gives a different one."]
        elif recipe.model != Path(model_in_use()).name:
            notes.append(f"It was made with another model, {recipe.model}.")
        if recipe.request.image and not picture:
            notes = [str(origins.missing_reference(material))]
        session.current().say(" ".join(notes))


class ResetColor(OnGenerated, bpy.types.Operator):
    """Go back to the colour of the material's own map"""

    bl_idname = "stablematerials.reset_color"
    bl_label = "Reset Color"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        controls.reset_color(active_material(context))


class Displace(OnGenerated, bpy.types.Operator):
    """Turn on true displacement, and subdivide the objects that show this material"""

    bl_idname = "stablematerials.displace"
    bl_label = "Displace and Subdivide"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        displace(active_material(context))


class MarkAsset(OnGenerated, bpy.types.Operator):
    """Put this material in the Asset Browser, with a preview and tags"""

    bl_idname = "stablematerials.mark_asset"
    bl_label = "Mark as Asset"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        materials.mark_as_asset(active_material(context))


class MakeLocal(Action, bpy.types.Operator):
    """Make this material, its nodes and its maps part of this file, so that you can change them"""

    bl_idname = "stablematerials.make_local"
    bl_label = "Make Local"
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Any) -> bool:
        material = active_material(context)
        return material is not None and not material.is_editable

    def act(self, context: Any) -> None:
        make_local(active_material(context))


CLASSES = (Enlarge, EnlargeMenu, ReuseRecipe, ResetColor, Displace, MarkAsset, MakeLocal)
