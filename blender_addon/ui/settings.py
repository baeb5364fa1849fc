"""The panel's fields. They are saved with the scene."""

from typing import Any

import bpy
from bpy.props import (
    BoolProperty,
    EnumProperty,
    FloatProperty,
    FloatVectorProperty,
    IntProperty,
    IntVectorProperty,
    PointerProperty,
    StringProperty,
)

from ..core.colours import from_hex, to_hex
from ..core.errors import BadInput
from ..core.request import (
    MAX_COUNT,
    MAX_DETAIL_AMOUNT,
    MAX_GUIDANCE,
    MAX_SEED,
    MAX_STEPS,
    SAMPLE_SIZE_RANGE,
    SIZE_RANGE,
    STEP_PRESETS,
    Request,
)
from ..preferences import model_guidance
from ..scene.prompt_image import default_image
from .base import generated_material

# A .blend file stores an item's number.
SIZES = [(str(side), f"{side} px", "", side) for side in (256, 512, 1024, 2048, 4096, 8192)]
CUSTOM = ("custom", "Custom", "", 1)
STEPS = [("0", "Model's Own", "", 0), *((str(n), f"{n} Steps", "", n) for n in STEP_PRESETS)]
SAMPLERS = [
    ("lcm", "Fast (LCM)", "A few steps"),
    ("ddim", "Slow (DDIM)", "About 50 steps. The published model needs another download for it"),
]
DETAILS = [
    ("auto", "Automatic", "The model's own refiner if it has one, and otherwise the network"),
    ("network", "Network", "Quick. It adds the grain of real scans"),
    ("diffusion", "Diffusion", "Slow. The model draws the detail from the prompt"),
]
IMAGE_USES = [
    ("like", "Something Like It", "The picture is a prompt for new materials", 0),
    ("surface", "This Surface", "Keep the photograph: straighten it, unlight it and tile it", 1),
]
PHOTO_SIZES = [("own", "The Photograph's Resolution", "Up to 8192 px", 0), *SIZES[1:]]
TILINGS = [
    ("xy", "Both Ways", ""),
    ("x", "Across", ""),
    ("y", "Up and Down", ""),
    ("none", "None", ""),
]
MAPPINGS = [
    ("auto", "Automatic", "UVs where they are fit for it, and otherwise from three sides"),
    ("uv", "UV", "The object's UV map"),
    ("triplanar", "Triplanar", "Project from three sides, ignoring UVs"),
]
LAYER_PLACES = [
    ("low", "In the Low Parts", "Joints and cracks, as for moss or dirt"),
    ("high", "On the High Parts", "What stands out, as for wear"),
    ("slope", "On Top", "What faces up, as for snow or dust"),
    ("height", "At the Foot", "From the ground up, as for damp"),
    ("paint", "Where Painted", "As for a path"),
]
MASKS = [
    ("low", "Low", "The material's low parts, such as joints and cracks", 1),
    ("high", "High", "The material's high parts", 2),
    ("image", "Mask", "Where an image is white", 0),
]


def _fraction(name: str, description: str, default: float, margin: float = 0) -> Any:
    limits = {"min": margin, "max": 1 - margin}
    return FloatProperty(
        name=name, description=description, subtype="FACTOR", default=default, **limits
    )


def _sides(name: str, description: str, limits: tuple[int, int]) -> Any:
    return IntVectorProperty(
        name=name, description=description, size=2, default=(512, 512), min=limits[0], max=limits[1]
    )


class Settings(bpy.types.PropertyGroup):
    # No methods and no update callbacks: with either, the bpy 4.2 module crashes as Python exits.
    __annotations__ = {
        "prompt": StringProperty(
            name="Prompt",
            description="The material in a few words. A code such as #8A6F4D sets its colour",
            options={"TEXTEDIT_UPDATE"},
        ),
        "use_image": BoolProperty(name="Use Image", description="Make a material like a picture"),
        "image": PointerProperty(name="Image", type=bpy.types.Image),
        "image_use": EnumProperty(name="Make", items=IMAGE_USES),
        "photo_size": EnumProperty(name="Resolution", items=PHOTO_SIZES),
        "image_weight": _fraction("Image Weight", "The picture's share beside the prompt", 0.5),
        "negative": StringProperty(name="Avoid", description="What it should not look like"),
        "use_color": BoolProperty(name="Exact Color", description="Choose the average colour"),
        "color": FloatVectorProperty(
            name="Color",
            description="The average colour of new candidates",
            subtype="COLOR_GAMMA",  # So that it is sRGB, whatever the scene's colour management.
            default=(0.5, 0.5, 0.5),
            min=0,
            max=1,
        ),
        "count": IntProperty(
            name="Candidates",
            description="How many materials to make and choose from",
            default=4,
            min=1,
            max=MAX_COUNT,
            soft_max=12,
        ),
        "use_seed": BoolProperty(name="Fixed Seed", description="Get the same ones every time"),
        "seed": IntProperty(name="Seed", description="The first candidate's", min=0, max=MAX_SEED),
        "use_guidance": BoolProperty(name="Custom Guidance"),
        "guidance": FloatProperty(
            name="Guidance",
            description="How closely to follow the prompt",
            default=4,
            min=1,
            max=MAX_GUIDANCE,
        ),
        "size": EnumProperty(
            name="Resolution",
            description="Of new candidates. It is quicker to choose first, and then Enlarge",
            items=[*SIZES, CUSTOM],
            default="512",
        ),
        "custom_size": _sides("Pixels", "Width and height of the maps", SIZE_RANGE),
        "detail": EnumProperty(
            name="Detail",
            description="What draws the new detail of a large size",
            items=DETAILS,
        ),
        "detail_amount": FloatProperty(
            name="Grain",
            description="How much new detail a larger size gets. At 0 it is only smoother",
            subtype="FACTOR",
            default=1,
            min=0,
            max=MAX_DETAIL_AMOUNT,
            precision=2,
        ),
        "steps": EnumProperty(
            name="Steps",
            description="More steps take longer, and often give stronger relief",
            items=[*STEPS, CUSTOM],
        ),
        "custom_steps": IntProperty(name="Number", default=4, min=1, max=max(MAX_STEPS.values())),
        "sampler": EnumProperty(name="Sampler", items=SAMPLERS),
        "use_sample_size": BoolProperty(
            name="Custom Sample Size",
            description="Have the model draw at another size than its own",
        ),
        "sample_size": _sides("Sample Size", "In multiples of 64", SAMPLE_SIZE_RANGE),
        "tile": EnumProperty(
            name="Tiling",
            description="The directions in which the material repeats without a seam",
            items=TILINGS,
        ),
        "tile_size": FloatProperty(
            name="Tile Size (m)",
            description="Width of one repeat",
            default=1,
            min=0.001,
            soft_max=20,
        ),
        "projection": EnumProperty(name="Mapping", items=MAPPINGS),
        "edit_prompt": StringProperty(
            name="Edit Prompt",
            description="What to vary towards, or to repaint with",
            options={"TEXTEDIT_UPDATE"},
        ),
        "mask_from": EnumProperty(name="Repaint Where", items=MASKS, default="image"),
        "mask_amount": _fraction("Amount", "The share of the surface to repaint", 0.25, 0.01),
        "mask": PointerProperty(name="Mask", description="White: repaint", type=bpy.types.Image),
        "layer_prompt": StringProperty(
            name="Layer Prompt",
            description="The material to put over this one",
            options={"TEXTEDIT_UPDATE"},
        ),
        "layer_by": EnumProperty(name="Where", items=LAYER_PLACES),
    }


class HistoryView(bpy.types.PropertyGroup):
    """Not saved, since the History belongs to this machine."""

    __annotations__ = {
        "search": StringProperty(name="Search", options={"TEXTEDIT_UPDATE"}),
        "favourites": BoolProperty(name="Favourites", description="Show only your favourites"),
        "page": IntProperty(name="Page", default=1, min=1),
    }


def sampling_options(settings: Settings) -> dict[str, Any]:
    """Those that edits follow too."""
    steps = settings.custom_steps if settings.steps == "custom" else int(settings.steps)
    return {
        "seed": settings.seed if settings.use_seed else None,
        "steps": steps or None,
        "guidance": round(settings.guidance, 4) if settings.use_guidance else None,
        "sampler": settings.sampler,
    }


def detail_options(settings: Settings) -> dict[str, Any]:
    return {"detail": settings.detail, "detail_amount": round(settings.detail_amount, 4)}


def prompt_options(settings: Settings) -> dict[str, Any]:
    """What describes one material, and so would not suit a layer or a whole scene."""
    return {
        "text": settings.prompt,
        "color": to_hex(settings.color) if settings.use_color else None,
    }


def request_options(settings: Settings) -> dict[str, Any]:
    return {
        "negative": settings.negative,
        "image_weight": round(settings.image_weight, 4),
        "count": settings.count,
        "tile": settings.tile,
        "size": settings.custom_size[:] if settings.size == "custom" else settings.size,
        "sample_size": settings.sample_size[:] if settings.use_sample_size else None,
        **sampling_options(settings),
        **detail_options(settings),
    }


def keeps_photograph(settings: Settings) -> bool:
    return settings.use_image and settings.image_use == "surface"


def photo_options(settings: Settings) -> dict[str, Any]:
    size = None if settings.photo_size == "own" else settings.photo_size
    return {"color": prompt_options(settings)["color"], "tile": settings.tile, "size": size}


def restore(settings: Settings, request: Request, picture: bpy.types.Image | None) -> None:
    """The reverse of `prompt_options` and `request_options`, but for the number of candidates."""
    settings.prompt = request.text
    settings.negative = request.negative
    settings.use_color = request.color is not None
    settings.color = from_hex(request.color) if request.color else settings.color
    settings.use_image = picture is not None
    settings.image_use = "like"
    settings.image = picture or settings.image
    settings.image_weight = request.image_weight
    settings.tile = request.tile or "xy"
    settings.sampler = request.chosen_sampler
    settings.detail = request.detail
    settings.detail_amount = request.detail_amount
    settings.use_seed = request.seed is not None
    settings.seed = request.seed or 0
    settings.use_guidance = request.guidance not in (None, model_guidance())
    settings.guidance = request.guidance or settings.guidance

    steps = request.steps or 0
    settings.steps = str(steps) if steps in (0, *STEP_PRESETS) else "custom"
    settings.custom_steps = steps or settings.custom_steps

    width, height = request.size or (512, 512)
    is_preset = width == height and any(width == side for *_, side in SIZES)
    settings.size = str(width) if is_preset else "custom"
    settings.custom_size = width, height
    settings.sample_size = request.sample_size or (512, 512)
    settings.use_sample_size = not is_preset or settings.sample_size[:] != (512, 512)


def prompt_image(settings: Settings, context: Any) -> bpy.types.Image | None:
    if not settings.use_image:
        return None
    if image := settings.image or default_image(context):
        return image
    raise BadInput("No image is chosen.", "Choose one under Image Prompt, or switch that off.")


def tile_size_for_new(context: Any) -> float | None:
    """None while the panel shows the active material's, which its next candidate takes over."""
    return None if generated_material(context) else context.scene.stablematerials.tile_size


def register() -> None:
    bpy.utils.register_class(Settings)
    bpy.utils.register_class(HistoryView)
    bpy.types.Scene.stablematerials = PointerProperty(type=Settings)
    bpy.types.WindowManager.stablematerials = PointerProperty(type=HistoryView)


def unregister() -> None:
    del bpy.types.WindowManager.stablematerials
    del bpy.types.Scene.stablematerials
    bpy.utils.unregister_class(HistoryView)
    bpy.utils.unregister_class(Settings)
