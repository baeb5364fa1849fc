"""Choices that belong to this machine.

They are kept out of .blend files, which may come from anyone.
"""

from dataclasses import dataclass

import bpy

from .core.errors import BadInput

ADDON = __name__.removesuffix(".preferences")


@dataclass
class Choices:
    """With their defaults. Blender stores them, and `ui.preferences_page` shows them."""

    model: str = "auto"
    model_folder: str = ""
    device: str = "auto"
    precision: str = "auto"
    torch_build: str = "auto"
    idle_minutes: float = 10


def preferences() -> Choices:
    entry = bpy.context.preferences.addons.get(ADDON)
    # `blender --addons` enables an add-on without giving it any.
    return entry.preferences if entry else Choices()


def chosen_model() -> str | None:
    """None leaves the choice to the engine."""
    chosen = preferences()
    if chosen.model == "auto":
        return None
    if chosen.model != "folder":
        return chosen.model
    if not chosen.model_folder:
        raise BadInput("No model folder is chosen.", "Choose one in the add-on's preferences.")
    return bpy.path.abspath(chosen.model_folder)
