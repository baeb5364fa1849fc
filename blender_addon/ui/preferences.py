"""Choices that belong to this machine.

They are kept out of .blend files, which may come from anyone.
"""

from types import SimpleNamespace
from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, StringProperty

from ..core.errors import BadInput

ADDON = __name__.removesuffix(".ui.preferences")


class Preferences(bpy.types.AddonPreferences):
    bl_idname = ADDON
    __annotations__ = {
        "model": EnumProperty(
            name="Model",
            items=[
                (
                    "auto",
                    "Best Available",
                    "The published model once it is downloaded, and until then the starter",
                ),
                ("published", "Published", "The full StableMaterials model"),
                (
                    "starter",
                    "Starter",
                    "The small model that comes with the add-on: quick, but modest",
                ),
                ("folder", "Folder", "A model of your own, in the published layout"),
            ],
        ),
        "model_folder": StringProperty(name="Model Folder", subtype="DIR_PATH"),
        "device": EnumProperty(
            name="Device",
            items=[
                ("auto", "Automatic", "The graphics card, if it can be used"),
                ("cpu", "CPU", "Leave the card free"),
            ],
        ),
        "precision": EnumProperty(
            name="Precision",
            items=[
                ("auto", "Automatic", "Half precision where the device is fast at it"),
                ("fp32", "Full", "Slower, and takes twice the memory"),
            ],
        ),
        "torch_build": EnumProperty(
            name="PyTorch Build",
            description="What Set Up and Repair install",
            items=[
                ("auto", "Match This Machine", "Look for a graphics card"),
                ("nvidia", "NVIDIA", "For an NVIDIA card, even if none is found now"),
                ("cpu", "CPU Only", "The smallest download"),
            ],
        ),
        "idle_minutes": FloatProperty(
            name="Free Memory After",
            description="Minutes without a job, after which the model is unloaded",
            **{"default": 10, "min": 0, "max": 1440, "precision": 0, "step": 100},
        ),
    }

    def draw(self, context: Any) -> None:
        # The panels read the preferences, so they cannot be imported first.
        from .panels import draw_preferences

        draw_preferences(self, context)


def preferences() -> Any:
    if entry := bpy.context.preferences.addons.get(ADDON):
        return entry.preferences
    # `blender --addons` enables an add-on without giving it any.
    return SimpleNamespace(
        **{
            name: Preferences.bl_rna.properties[name].default
            for name in Preferences.__annotations__
        }
    )


def model_name(chosen: Any) -> str | None:
    if chosen.model != "folder":
        return None if chosen.model == "auto" else chosen.model
    if not chosen.model_folder:
        raise BadInput("No model folder is chosen.", "Choose one in the add-on's preferences.")
    return bpy.path.abspath(chosen.model_folder)
