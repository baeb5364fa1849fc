"""The add-on's page in Blender's preferences."""

from typing import Any

import bpy
from bpy.props import EnumProperty, FloatProperty, StringProperty

from ..core import home
from ..engine.environment import State
from ..engine.hardware import device_name
from ..jobs import maintenance, session
from ..preferences import ADDON, Choices
from . import widgets

MODELS = [
    ("auto", "Best Available", "The published model once it is downloaded, and else the starter"),
    ("published", "Published", "The full StableMaterials model"),
    ("starter", "Starter", "The small model that comes with the add-on: quick, but modest"),
    ("folder", "Folder", "A model of your own, in the published layout"),
]
DEVICES = [
    ("auto", "Automatic", "The graphics card, if it can be used"),
    ("cpu", "CPU", "Leave the card free"),
]
PRECISIONS = [
    ("auto", "Automatic", "Half precision where the device is fast at it"),
    ("fp32", "Full", "Slower, and takes twice the memory"),
]
TORCH_BUILDS = [
    ("auto", "Match This Machine", "Look for a graphics card"),
    ("nvidia", "NVIDIA", "For an NVIDIA card, even if none is found now"),
    ("cpu", "CPU Only", "The smallest download"),
]


class Preferences(bpy.types.AddonPreferences):
    bl_idname = ADDON
    __annotations__ = {
        "model": EnumProperty(name="Model", items=MODELS, default=Choices.model),
        "model_folder": StringProperty(name="Model Folder", subtype="DIR_PATH"),
        "device": EnumProperty(name="Device", items=DEVICES, default=Choices.device),
        "precision": EnumProperty(name="Precision", items=PRECISIONS, default=Choices.precision),
        "torch_build": EnumProperty(
            name="PyTorch Build",
            description="What Set Up and Repair install",
            items=TORCH_BUILDS,
            default=Choices.torch_build,
        ),
        "idle_minutes": FloatProperty(
            name="Unload After (min)",
            description="Minutes without a job, after which the model's memory is freed",
            default=Choices.idle_minutes,
            min=0,
            max=1440,
            precision=0,
            step=100,
        ),
    }

    def draw(self, context: Any) -> None:
        _draw_engine(self.layout, context)
        column = self.layout.column()
        column.use_property_split = True
        column.prop(self, "model")
        if self.model == "folder":
            column.prop(self, "model_folder")
        for name in ("device", "precision", "torch_build", "idle_minutes"):
            column.prop(self, name)


def _draw_engine(layout: Any, context: Any) -> None:
    current = session.current()
    environment = current.environment
    state = environment.state()
    box = layout.box()
    if environment.is_external:
        box.label(text="The engine is the one that STABLEMATERIALS_PYTHON names.", icon="INFO")
    elif state is State.READY:
        device = device_name(environment.record())
        text = f"Ready, on the {device}. Press N in the 3D Viewport and open StableMaterials."
        widgets.paragraph(box, context, text, "CHECKMARK")
    elif not current.jobs:
        widgets.set_up(box, context, state)
    widgets.status(box, context)

    is_usable = maintenance.is_engine_usable()
    if is_usable and home.default_model() == "starter" and not current.setup.jobs:
        widgets.model_offer(layout.box(), context)
    row = layout.row()
    if state is not State.MISSING and not environment.is_external:
        row.operator("stablematerials.repair", icon="FILE_REFRESH")
        row.operator("stablematerials.remove", icon="TRASH")
    if is_usable and home.default_model() == "published":
        row.operator("stablematerials.download", text="Check Model", icon="IMPORT")
    if is_usable:
        row.operator("stablematerials.copy_report", icon="COPYDOWN")
    row = layout.row()
    row.label(text=str(home.data_folder()), translate=False)
    row.operator("stablematerials.move_data", text="Move...", icon="DISK_DRIVE")
    if home.data_folder().exists():
        button = row.operator("wm.path_open", text="Data Folder", icon="FILE_FOLDER")
        button.filepath = str(home.data_folder())
