"""Operators on a material in the History."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import StringProperty

from ..core.errors import Failure
from ..engine.environment import State
from ..jobs import session
from . import thumbnails
from .base import FORGOTTEN, Action


class Favourite(Action, bpy.types.Operator):
    """Add this material to your favourites, or take it out"""

    bl_idname = "stablematerials.favourite"
    bl_label = "Favourite"
    bl_options = {"INTERNAL"}
    __annotations__ = {"folder": StringProperty(name="Folder", options=FORGOTTEN)}

    def act(self, context: Any) -> None:
        session.current().history.toggle_favourite(Path(self.folder))


class Trash(Action, bpy.types.Operator):
    """Move this material's folder to the system's trash. Files that use the material keep it"""

    bl_idname = "stablematerials.trash"
    bl_label = "Move to Trash"
    bl_options = {"INTERNAL"}
    __annotations__ = {"folder": StringProperty(name="Folder", options=FORGOTTEN)}

    def act(self, context: Any) -> None:
        current = session.current()
        if current.environment.state() is not State.READY:
            raise Failure("This needs the engine.", "Set it up or update it, at the panel's top.")
        folder = Path(self.folder)
        current.history.trash(folder, current.environment.python, current.variables)
        thumbnails.forget(folder)
        current.candidates = [each for each in current.candidates if each != folder]
        current.say(f"{folder.name} is in the system's trash.")


CLASSES = (Favourite, Trash)
