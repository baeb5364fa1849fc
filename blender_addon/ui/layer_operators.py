"""Operators that add, change and remove the active material's layers."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import EnumProperty, IntProperty, StringProperty

from ..core.errors import BadInput
from ..core.library import Folder
from ..core.messages import Material
from ..jobs import session
from ..jobs.lanes import Steps
from ..jobs.making import generation_job, material_with
from ..scene import controls, layers, materials, painting
from .base import (
    FORGOTTEN,
    OnGenerated,
    active_material,
    dip_in_white,
    note_arrival,
    push_undo,
    start,
)
from .settings import LAYER_PLACES, request_options

WET = {"value": 0.45, "roughness": 0.35}  # Of what the dry material is set to.
WET_SOFTNESS = 0.25
PAINT_IT = "Press Paint under the layer, and paint where it should show."
GONE = "The material that the layer was for is gone. The layer's own is in the History."


def _add(material: bpy.types.Material, top: Any, by: str, **values: Any) -> layers.Layer:
    layer = layers.add(material, top, by, **values)
    session.current().say(PAINT_IT if by == "paint" else "")
    return layer


class AddLayer(OnGenerated, bpy.types.Operator):
    """Make a second material from the words above, and put it over this one"""

    bl_idname = "stablematerials.add_layer"
    bl_label = "Add Layer"

    def act(self, context: Any) -> None:
        settings = context.scene.stablematerials
        if not settings.layer_prompt.strip():
            raise BadInput("The layer's prompt is empty.", 'Type one above, such as "moss".')
        uid = active_material(context).session_uid
        by = settings.layer_by

        def receive(made: Material) -> Steps:
            session.current().history.add(made.folder)
            folder = Folder.read(made.folder)
            yield from materials.preparing(folder)
            if base := material_with(uid):
                _add(base, folder, by)
                push_undo()
                note_arrival(made)
            else:
                note_arrival(made, GONE)

        # What the base should avoid is often just what the layer is.
        own = {"text": settings.layer_prompt, "negative": "", "count": 1}
        start(generation_job(request_options(settings) | own, receive))
        settings.layer_prompt = ""


class AddLayerFromHistory(OnGenerated, bpy.types.Operator):
    """Put this over the active material as a layer, at the place chosen under Layers"""

    bl_idname = "stablematerials.layer_from_history"
    bl_label = "Add as Layer"
    bl_options = {"UNDO", "INTERNAL"}
    __annotations__ = {"folder": StringProperty(name="Folder", options=FORGOTTEN)}

    def act(self, context: Any) -> None:
        by = context.scene.stablematerials.layer_by
        _add(active_material(context), Folder.read(Path(self.folder)), by)


class AddWetLayer(OnGenerated, bpy.types.Operator):
    """Put a darker and glossier layer of this same material over it, at the place chosen above"""

    bl_idname = "stablematerials.add_wet_layer"
    bl_label = "Make Wet"
    bl_options = {"UNDO"}

    def act(self, context: Any) -> None:
        material = active_material(context)
        by = context.scene.stablematerials.layer_by
        wet = {name: share * controls.read(material, name) for name, share in WET.items()}
        # Under the other layers, or it would hide any moss.
        layer = _add(material, material, by, lowest=True, softness=WET_SOFTNESS, **wet)
        layer.top.label = "Wet"


def _layer(context: Any, index: int) -> layers.Layer:
    found = layers.of(active_material(context))
    if index >= len(found):
        raise BadInput(f"There is no layer {index + 1}.", "Add one first.")
    return found[index]


class PlaceLayer(OnGenerated, bpy.types.Operator):
    """Choose where this layer lies"""

    bl_idname = "stablematerials.place_layer"
    bl_label = "Where"
    bl_options = {"UNDO", "INTERNAL"}
    __annotations__ = {
        "index": IntProperty(min=0, options={"HIDDEN"}),
        "by": EnumProperty(name="Where", items=LAYER_PLACES),
    }

    def act(self, context: Any) -> None:
        _layer(context, self.index).by = self.by


class PaintLayer(OnGenerated, bpy.types.Operator):
    """Paint on the object where this layer should show: white adds it, and black takes it away"""

    bl_idname = "stablematerials.paint_layer"
    bl_label = "Paint"
    bl_options = {"UNDO", "INTERNAL"}
    __annotations__ = {"index": IntProperty(min=0, options={"HIDDEN"})}

    def act(self, context: Any) -> None:
        painting.start(context.object, _layer(context, self.index))
        tools = context.scene.tool_settings
        is_on_image = context.object.mode == "TEXTURE_PAINT"
        dip_in_white(context, tools.image_paint if is_on_image else tools.vertex_paint)
        session.current().say("")


class RemoveLayer(OnGenerated, bpy.types.Operator):
    """Take this layer off the material"""

    bl_idname = "stablematerials.remove_layer"
    bl_label = "Remove Layer"
    bl_options = {"UNDO", "INTERNAL"}
    __annotations__ = {"index": IntProperty(min=0, options={"HIDDEN"})}

    def act(self, context: Any) -> None:
        _layer(context, self.index).remove()


CLASSES = (AddLayer, AddLayerFromHistory, AddWetLayer, PlaceLayer, PaintLayer, RemoveLayer)
