"""The panel's fields. They are saved with the scene."""

from typing import Any

import bpy
from bpy.props import (
    BoolProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from ..core.errors import BadInput
from ..core.request import MAX_COUNT, MAX_GUIDANCE, MAX_SEED, STEP_PRESETS
from ..scene.prompt_image import default_image

SIZES = [(str(side), f"{side} px", "", side) for side in (256, 512, 1024, 2048, 4096, 8192)]


class Settings(bpy.types.PropertyGroup):
    # No methods and no update callbacks: with either, the bpy 4.2 module crashes as Python exits.
    __annotations__ = {
        "prompt": StringProperty(
            name="Prompt", description="The material in a few words", options={"TEXTEDIT_UPDATE"}
        ),
        "size": EnumProperty(
            name="Size", description="Width and height of the maps", items=SIZES, default="512"
        ),
        "use_image": BoolProperty(name="Use Image", description="Make a material like a picture"),
        "image": PointerProperty(name="Image", type=bpy.types.Image),
        "image_weight": FloatProperty(
            name="Image Weight",
            description="The picture's share, when there is a prompt too",
            **{"subtype": "FACTOR", "default": 0.5, "min": 0, "max": 1},
        ),
        "negative": StringProperty(
            name="Avoid", description="What the material should not look like"
        ),
        "count": IntProperty(
            name="Candidates",
            description="How many materials to make and choose from",
            **{"default": 4, "min": 1, "max": MAX_COUNT, "soft_max": 12},
        ),
        "use_seed": BoolProperty(
            name="Fixed Seed", description="Get the same materials every time"
        ),
        "seed": IntProperty(
            name="Seed", description="The first candidate's seed", min=0, max=MAX_SEED - MAX_COUNT
        ),
        "steps": EnumProperty(
            name="Steps",
            description="More steps take longer, and often give stronger relief",
            items=[
                ("0", "Model's Default", "", 0),
                *((str(steps), f"{steps} Steps", "", steps) for steps in STEP_PRESETS),
            ],
        ),
        "use_guidance": BoolProperty(
            name="Custom Guidance", description="Override the model's own guidance"
        ),
        "guidance": FloatProperty(
            name="Guidance",
            description="How closely to follow the prompt",
            default=4,
            min=1,
            max=MAX_GUIDANCE,
        ),
        "tile": EnumProperty(
            name="Tiling",
            description="The directions in which the material repeats without a seam",
            items=[
                ("xy", "Both Ways", ""),
                ("x", "Across", ""),
                ("y", "Up and Down", ""),
                ("none", "None", ""),
            ],
        ),
        "tile_size": FloatProperty(
            name="Tile Size (m)",
            description="Width of one repeat on new materials",
            default=1,
            min=0.001,
            soft_max=20,
        ),
        "projection": EnumProperty(
            name="Mapping",
            items=[
                ("auto", "Automatic", "UVs where an object has them, and otherwise triplanar"),
                ("uv", "UV", "The object's UV map"),
                ("triplanar", "Triplanar", "Project from three sides, ignoring UVs"),
            ],
        ),
        "edit_prompt": StringProperty(
            name="Edit Prompt", description="What to vary towards, or to repaint with"
        ),
        "mask": PointerProperty(
            name="Mask", description="White where to repaint", type=bpy.types.Image
        ),
        "texture_set": StringProperty(
            name="Texture Set",
            description="A folder of maps of your own, to edit instead of the active material",
            subtype="DIR_PATH",
        ),
        "history_page": IntProperty(name="Page", default=1, min=1),
    }


def request_options(settings: Settings) -> dict[str, Any]:
    return {
        **{
            name: getattr(settings, name)
            for name in ("negative", "image_weight", "size", "count", "tile")
        },
        "text": settings.prompt,
        "seed": settings.seed if settings.use_seed else None,
        "steps": int(settings.steps) or None,
        "guidance": round(settings.guidance, 3) if settings.use_guidance else None,
    }


def prompt_image(settings: Settings, context: Any) -> bpy.types.Image | None:
    if not settings.use_image:
        return None
    if image := settings.image or default_image(context):
        return image
    raise BadInput("No image is chosen.", "Choose one under Image Prompt, or switch that off.")


def register() -> None:
    bpy.utils.register_class(Settings)
    bpy.types.Scene.stablematerials = PointerProperty(type=Settings)


def unregister() -> None:
    del bpy.types.Scene.stablematerials
    bpy.utils.unregister_class(Settings)
