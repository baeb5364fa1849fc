"""Operators that set up, repair and remove the engine, and fetch the published model."""

from typing import Any

import bpy
from bpy.props import BoolProperty, StringProperty

from ..core import home
from ..core.errors import BadInput
from ..jobs import maintenance, session
from ..jobs.errand import with_preferences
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


class WhileIdle(Action):
    @classmethod
    def poll(cls, context: Any) -> bool:
        return not session.current().jobs


class MoveData(WhileIdle, bpy.types.Operator):
    """Move the engine, the models and your materials to another folder or drive"""

    bl_idname = "stablematerials.move_data"
    bl_label = "Move Data Folder"
    __annotations__ = {"directory": StringProperty(subtype="DIR_PATH", options={"SKIP_SAVE"})}

    def invoke(self, context: Any, event: Any) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def act(self, context: Any) -> None:
        if not self.directory:
            raise BadInput("No folder is chosen.", "Choose where the data folder should go.")
        chosen = home.absolute(bpy.path.abspath(self.directory))
        start(maintenance.move_job(chosen), session.current().setup)


class CopyReport(WhileIdle, bpy.types.Operator):
    """Check this machine and its model, and copy the result for a bug report. It holds no paths"""

    bl_idname = "stablematerials.copy_report"
    bl_label = "Copy Report"

    def act(self, context: Any) -> None:
        start(maintenance.report_job(with_preferences({}), to_clipboard), session.current().setup)


def to_clipboard(text: str) -> None:
    bpy.context.window_manager.clipboard = text


CLASSES = (SetUp, Repair, Remove, Download, MoveData, CopyReport)
