"""StableMaterials: tileable PBR materials from a prompt or a picture. Scripts use `api`."""

import atexit

import addon_utils
import bpy

from . import api, command
from .jobs import session
from .scene import controls, upkeep
from .ui import (
    edit_operators,
    engine_operators,
    operators,
    panels,
    preferences_page,
    settings,
    thumbnails,
)

__all__ = ["api", "register", "unregister"]

_MODULES = (session, controls, upkeep, settings, thumbnails)
_CLASSES = (
    preferences_page.Preferences,
    *operators.CLASSES,
    *edit_operators.CLASSES,
    *engine_operators.CLASSES,
    *panels.CLASSES,
)
_commands: list[object] = []


def _disable() -> None:
    addon_utils.disable(__name__)


def register() -> None:
    for module in _MODULES:
        module.register()
    for cls in _CLASSES:
        bpy.utils.register_class(cls)
    _commands.append(bpy.utils.register_cli_command("stablematerials", command.main))
    # As a Python module Blender hangs or crashes at exit while an add-on is enabled.
    if not bpy.app.binary_path:
        atexit.register(_disable)


def unregister() -> None:
    atexit.unregister(_disable)
    bpy.utils.unregister_cli_command(_commands.pop())
    for cls in reversed(_CLASSES):
        bpy.utils.unregister_class(cls)
    for module in reversed(_MODULES):
        module.unregister()
