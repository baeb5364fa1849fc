"""Operators that vary, repaint, refine and export the active material, or a texture set."""

from typing import Any

import bpy
from bpy.props import EnumProperty, StringProperty

from .. import api
from ..core.errors import BadInput
from ..jobs import session
from ..jobs.making import export_job
from .base import Action, start
from .operators import FORGOTTEN, active_material, make
from .settings import SIZES, request_options


def source(context: Any) -> bpy.types.Material | str | None:
    return context.scene.stablematerials.texture_set or active_material(context)


class OnSource(Action):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return source(context) is not None

    def edit(self, context: Any, kind: str, **options: Any) -> None:
        settings = context.scene.stablematerials
        panel = request_options(settings)
        shared = {name: panel[name] for name in ("count", "seed", "steps", "guidance")}
        options = {
            **shared,
            "text": settings.edit_prompt,
            "edit": kind,
            "source": source(context),
            **options,
        }
        make(
            context,
            options,
            api.inherited_tile_size(options["source"], settings.tile_size),
            settings.projection,
        )


class Vary(OnSource, bpy.types.Operator):
    """Make variations, steered by the edit prompt if there is one.

    The original stays in the history
    """

    bl_idname = "stablematerials.vary"
    bl_label = "Vary"
    __annotations__ = {
        "strength": EnumProperty(name="Strength", items=[("near", "Near", ""), ("far", "Far", "")])
    }

    def act(self, context: Any) -> None:
        self.edit(context, "vary", strength=self.strength)


class Repaint(OnSource, bpy.types.Operator):
    """Make the material anew from the edit prompt, where the mask is white"""

    bl_idname = "stablematerials.repaint"
    bl_label = "Repaint"

    def act(self, context: Any) -> None:
        if not (mask := context.scene.stablematerials.mask):
            raise BadInput(
                "No mask is chosen.",
                "Open or paint an image that is white where the material should change.",
            )
        self.edit(context, "repaint", mask=mask)


class Refine(OnSource, bpy.types.Operator):
    """Make a larger version with new detail"""

    bl_idname = "stablematerials.refine"
    bl_label = "Refine to Size"
    __annotations__ = {"size": EnumProperty(name="Size", items=SIZES[2:])}

    def act(self, context: Any) -> None:
        self.edit(context, "refine", size=self.size, count=1, text="")


class Export(OnSource, bpy.types.Operator):
    """Write the maps into a new folder, packed for a game engine.

    Tweaks on the nodes are not included
    """

    bl_idname = "stablematerials.export"
    bl_label = "Export Maps"
    __annotations__ = {
        "directory": StringProperty(subtype="DIR_PATH", options={"HIDDEN", *FORGOTTEN}),
        "preset": EnumProperty(
            name="Engine",
            items=[
                ("gltf", "glTF", ""),
                ("unreal", "Unreal", ""),
                ("unity-urp", "Unity URP", ""),
                ("unity-hdrp", "Unity HDRP", ""),
                ("godot", "Godot", ""),
            ],
        ),
        "format": EnumProperty(
            name="Format", items=[("png", "PNG", ""), ("jpeg", "JPEG", ""), ("webp", "WebP", "")]
        ),
    }

    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def act(self, context: Any) -> None:
        start(
            session.current().making,
            export_job(source(context), self.preset, self.format, self.directory or "."),
        )


CLASSES = (Vary, Repaint, Refine, Export)
