"""Choices that belong to this machine.

They are kept out of .blend files, which may come from anyone.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import bpy

from .core import home
from .core.errors import BadInput
from .core.request import PUBLISHED_GUIDANCE

ADDON = __name__.removesuffix(".preferences")
BUNDLE = Path(__file__).with_name("bundle")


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


def model_in_use() -> str:
    """`starter`, `published` or a folder."""
    chosen = preferences()
    if chosen.model == "folder":
        return bpy.path.abspath(chosen.model_folder)
    return home.default_model() if chosen.model == "auto" else chosen.model


def model_guidance() -> float:
    """The default of the model in use. The bundle has a copy of the starter's file."""
    model = model_in_use()
    folders = {"starter": BUNDLE, "published": home.download_folder(home.PUBLISHED_REPOSITORY)}
    file = folders.get(model, Path(model)) / "sampling.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        return float(json.loads(file.read_bytes())["guidance"])
    return PUBLISHED_GUIDANCE
