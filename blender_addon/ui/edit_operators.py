"""Operators that vary, repaint and export the active material."""

from typing import Any

import bpy
from bpy.props import EnumProperty, StringProperty

from ..core.errors import BadInput
from ..jobs.making import export_job
from ..scene import foreign, masks
from .base import FORGOTTEN, OnTextured, active_material, dip_in_white, image_editor, start
from .operators import make
from .settings import sampling_options

STRENGTHS = [("near", "Near", "Keep the layout"), ("far", "Far", "Keep only the character")]
ENGINES = [
    ("gltf", "glTF", ""),
    ("unreal", "Unreal", ""),
    ("unity-urp", "Unity URP", ""),
    ("unity-hdrp", "Unity HDRP", ""),
    ("godot", "Godot", ""),
]
FORMATS = [("png", "PNG", ""), ("jpeg", "JPEG", ""), ("webp", "WebP", "")]


def _edit(context: Any, kind: str, **more: Any) -> None:
    settings = context.scene.stablematerials
    options = {
        "edit": kind,
        "source": active_material(context),
        "text": settings.edit_prompt,
        "count": settings.count,
        **sampling_options(settings),
        **more,
    }
    placement: dict[str, Any] = {"tile_size": None, "projection": settings.projection}
    make(context, options, **placement | foreign.placement(options["source"]))


class Vary(OnTextured, bpy.types.Operator):
    """Make variations of this material, towards the words above if there are any"""

    bl_idname = "stablematerials.vary"
    bl_label = "Vary"
    __annotations__ = {"strength": EnumProperty(name="Strength", items=STRENGTHS)}

    def act(self, context: Any) -> None:
        _edit(context, "vary", strength=self.strength)


class Repaint(OnTextured, bpy.types.Operator):
    """Make the chosen part of this material anew, from the words above"""

    bl_idname = "stablematerials.repaint"
    bl_label = "Repaint"

    def act(self, context: Any) -> None:
        settings = context.scene.stablematerials
        if not settings.edit_prompt.strip():
            raise BadInput("There is nothing to repaint with.", 'Type it above, such as "moss".')
        if settings.mask_from != "image":
            _edit(context, "repaint", mask=settings.mask_from, mask_amount=settings.mask_amount)
        elif settings.mask:
            _edit(context, "repaint", mask=settings.mask)
        else:
            raise BadInput("No mask is chosen.", "Press Paint a Mask, or choose Low or High.")


class NewMask(OnTextured, bpy.types.Operator):
    """Open this material in an Image Editor, to paint white what should change"""

    bl_idname = "stablematerials.new_mask"
    bl_label = "Paint a Mask"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        settings = context.scene.stablematerials
        settings.mask = masks.new_mask(active_material(context))
        settings.mask_from = "image"
        if area := image_editor(context):
            _paint_in(context, area, settings.mask)


def _paint_in(context: Any, area: Any, mask: bpy.types.Image) -> None:
    space = area.spaces.active
    space.image = mask
    space.ui_mode = "PAINT"
    space.show_repeat = True
    painting = context.scene.tool_settings.image_paint
    painting.tile_x = True  # A stroke that leaves one edge comes in at the other.
    painting.tile_y = True
    dip_in_white(context, painting)


class Export(OnTextured, bpy.types.Operator):
    """Write this material's maps into a new folder, packed for a game engine"""

    bl_idname = "stablematerials.export"
    bl_label = "Export Maps"
    __annotations__ = {
        "directory": StringProperty(subtype="DIR_PATH", options={"HIDDEN", *FORGOTTEN}),
        "preset": EnumProperty(name="Engine", items=ENGINES),
        "format": EnumProperty(name="Format", items=FORMATS),
    }

    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def act(self, context: Any) -> None:
        start(export_job(active_material(context), self.preset, self.format, self.directory or "."))


CLASSES = (Vary, Repaint, NewMask, Export)
