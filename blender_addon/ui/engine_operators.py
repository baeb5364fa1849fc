"""Operators that set up, repair and remove the engine, and fetch the published model."""

from typing import Any

import bpy
from bpy.props import BoolProperty

from ..jobs import maintenance, session
from .base import Action, start


class Maintenance(Action):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return not session.current().setup.jobs


class SetUp(Maintenance, bpy.types.Operator):
    """Install what StableMaterials needs into a folder of its own. Blender itself is not changed"""

    bl_idname = "stablematerials.setup"
    bl_label = "Set Up"

    def act(self, context: Any) -> None:
        start(maintenance.install_job(), session.current().setup)


class Repair(Maintenance, bpy.types.Operator):
    """Delete the engine and install it afresh. Models and materials stay"""

    bl_idname = "stablematerials.repair"
    bl_label = "Repair"

    def invoke(self, context: Any, event: Any) -> set[str]:
        message = "This installs the engine again. Models and materials stay."
        return context.window_manager.invoke_confirm(
            self, event, message=message, confirm_text="Repair"
        )

    def act(self, context: Any) -> None:
        start(maintenance.install_job(repair=True), session.current().setup)


class Remove(Maintenance, bpy.types.Operator):
    """Delete the engine to free disk space. Your materials stay"""

    bl_idname = "stablematerials.remove"
    bl_label = "Remove"
    __annotations__ = {
        "model": BoolProperty(name="Also delete the published model", options={"SKIP_SAVE"})
    }

    def invoke(self, context: Any, event: Any) -> set[str]:
        return context.window_manager.invoke_props_dialog(
            self, title="Remove the Engine?", confirm_text="Remove"
        )

    def act(self, context: Any) -> None:
        start(maintenance.remove_job(self.model), session.current().setup)


class Download(Maintenance, bpy.types.Operator):
    """Fetch the published model from Hugging Face, continue its download, or repair it"""

    bl_idname = "stablematerials.download"
    bl_label = "Download Model"

    def act(self, context: Any) -> None:
        start(maintenance.download_job(), session.current().setup)


CLASSES = (SetUp, Repair, Remove, Download)
