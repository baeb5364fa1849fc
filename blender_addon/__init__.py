"""StableMaterials: tileable PBR materials from a prompt or a picture. Scripts use `api`."""

import atexit

import addon_utils
import bpy

from . import api, command, ui
from .jobs import session
from .scene import controls, exporting, upkeep

__all__ = ["api", "register", "unregister"]

# Blender's glTF exporter looks for these names in every add-on.
glTF2_pre_export_callback = exporting.before_gltf
glTF2_post_export_callback = exporting.finish

_MODULES = (session, controls, upkeep, ui)
_commands: list[object] = []


def _disable() -> None:
    addon_utils.disable(__name__)


def register() -> None:
    for module in _MODULES:
        module.register()
    _commands.append(bpy.utils.register_cli_command("stablematerials", command.main))
    # As a Python module Blender hangs or crashes at exit while an add-on is enabled.
    if not bpy.app.binary_path:
        atexit.register(_disable)


def unregister() -> None:
    atexit.unregister(_disable)
    bpy.utils.unregister_cli_command(_commands.pop())
    for module in reversed(_MODULES):
        module.unregister()
