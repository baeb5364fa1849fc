"""The sidebar, the same in the 3D Viewport and the Shader Editor, and the preferences page."""

import math
from typing import Any

import bpy

from ..core import home
from ..core.errors import BadInput
from ..engine.environment import State
from ..jobs import session
from ..jobs.maintenance import is_engine_usable
from ..preferences import preferences
from ..scene import controls, materials
from ..scene.prompt_image import default_image
from . import widgets
from .operators import active_material

HISTORY_PAGE = 12


class Main:
    bl_label = "StableMaterials"
    layout: Any

    @classmethod
    def poll(cls, context: Any) -> bool:
        return getattr(context.space_data, "tree_type", "ShaderNodeTree") == "ShaderNodeTree"

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        current = session.current()
        state = current.environment.state()
        if state is not State.READY and not current.jobs:
            widgets.set_up(layout.box(), context, state)
        if not is_engine_usable():
            widgets.status(layout, context)
            return
        layout.prop(settings, "prompt", text="", placeholder="Describe a material")
        row = layout.split(factor=0.38, align=True)
        row.scale_y = 1.4
        row.prop(settings, "size", text="")
        row.operator(
            "stablematerials.generate", icon="IMAGE_DATA" if settings.use_image else "MATERIAL"
        )
        widgets.status(layout, context)
        if current.candidates:
            layout.label(text="Click one to apply it:")
            widgets.gallery(layout, context, current.candidates)
        if active_material(context) and context.area.type == "VIEW_3D":
            shading = context.space_data.shading
            # Otherwise nothing would seem to have happened.
            if shading.type in ("SOLID", "WIREFRAME"):
                layout.prop_enum(shading, "type", "MATERIAL", text="Show in Viewport")
        if (
            home.default_model() if preferences().model == "auto" else preferences().model
        ) == "starter":
            box = layout.box()
            box.label(text="Using the small starter model", icon="INFO")
            if home.default_model() == "published":
                box.prop(preferences(), "model", text="")
            elif not current.setup.jobs:
                widgets.model_offer(box, context)


class Section:
    bl_options = {"DEFAULT_CLOSED"}
    layout: Any

    @classmethod
    def poll(cls, context: Any) -> bool:
        return is_engine_usable()


class ImagePrompt(Section):
    bl_label = "Image Prompt"

    def draw_header(self, context: Any) -> None:
        self.layout.prop(context.scene.stablematerials, "use_image", text="")

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        layout.enabled = settings.use_image
        layout.template_ID(settings, "image", open="image.open")
        if image := settings.image or default_image(context):
            if not settings.image:
                layout.label(text=f"In view: {image.name}", translate=False)
            layout.template_icon(layout.icon(image), scale=5)
        if settings.prompt:
            layout.prop(settings, "image_weight")


class Options(Section):
    bl_label = "Options"

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        layout.prop(settings, "negative", text="", placeholder="What to avoid")
        layout.prop(settings, "count")
        _optional(layout, settings, "use_seed", "seed")
        _optional(layout, settings, "use_guidance", "guidance")
        layout.prop(settings, "tile_size")
        layout.use_property_split = True
        layout.use_property_decorate = False
        for name in ("projection", "steps", "tile"):
            layout.prop(settings, name)


class Adjust(Section):
    bl_label = "Adjust Material"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return active_material(context) is not None

    def draw(self, context: Any) -> None:
        layout = self.layout
        material = context.object.active_material
        try:
            recipe = materials.recipe(material)
            made = (
                f"Seed {recipe.request.seed}, {max(recipe.request.size or [0])} px, "
                f"model {recipe.model}"
            )
            widgets.paragraph(layout, context, f"{recipe.title[:80]}. {made}.")
        except BadInput as error:
            widgets.paragraph(layout, context, str(error), "ERROR")
        if controls.is_intact(material):
            live = material.stablematerials
            column = layout.column(align=True)
            for name in (
                "tile_size",
                "rotation",
                "roughness",
                "normal_strength",
                "break_repetition",
            ):
                column.prop(live, name)
            if live.displacement:
                column.prop(live, "displacement")
            layout.row().prop(live, "tint")
            _optional(layout, live, "override_metal", "metal")
        else:
            widgets.paragraph(
                layout,
                context,
                "Its nodes have changed, so adjust it in the Shader Editor.",
                "INFO",
            )
        column = layout.column(align=True)
        column.operator("stablematerials.displace", icon="MOD_DISPLACE")
        column.operator_menu_enum("stablematerials.regenerate", "size", icon="FILE_REFRESH")
        column.operator("stablematerials.reuse_recipe", icon="COPYDOWN")
        column.operator("stablematerials.mark_asset", icon="ASSET_MANAGER")


class Edit(Section):
    bl_label = "Edit and Export"

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        active = active_material(context)
        layout.prop(
            settings,
            "texture_set",
            text="",
            placeholder=active.name if active else "Folder of a texture set",
        )
        layout.prop(settings, "edit_prompt", text="", placeholder="What to change it towards")
        row = layout.row(align=True)
        for strength in ("near", "far"):
            row.operator(
                "stablematerials.vary", text=f"Vary {strength.title()}"
            ).strength = strength
        layout.label(text="Mask, white where to repaint:")
        column = layout.column(align=True)
        column.template_ID(settings, "mask", new="image.new", open="image.open")
        column.operator("stablematerials.repaint", icon="BRUSH_DATA")
        layout.operator_menu_enum("stablematerials.refine", "size", icon="FULLSCREEN_ENTER")
        layout.operator("stablematerials.export", text="Export Maps...", icon="EXPORT")


class History(Section):
    bl_label = "History"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return bool(session.current().history)

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        history = session.current().history
        pages = math.ceil(len(history) / HISTORY_PAGE)
        first = (min(settings.history_page, pages) - 1) * HISTORY_PAGE
        widgets.gallery(layout, context, history[first : first + HISTORY_PAGE])
        row = layout.row(align=True)
        if pages > 1:
            row.prop(settings, "history_page", text=f"Page (of {pages})")
        row.operator("wm.path_open", text="Folder", icon="FILE_FOLDER").filepath = str(
            home.materials_folder()
        )


def _optional(layout: Any, owner: Any, switch: str, value: str) -> None:
    row = layout.row(align=True)
    row.prop(owner, switch, text="")
    field = row.row(align=True)
    field.enabled = getattr(owner, switch)
    field.prop(owner, value)


def _panels(space: str) -> list[type]:
    def panel(mixin: type, **more: str) -> type:
        where = {"bl_space_type": space, "bl_region_type": "UI", "bl_category": "StableMaterials"}
        return type(
            f"STABLEMATERIALS_PT_{space}_{mixin.__name__}", (mixin, bpy.types.Panel), where | more
        )

    main = panel(Main)
    return [
        main,
        *(
            panel(section, bl_parent_id=main.__name__)
            for section in (ImagePrompt, Options, Adjust, Edit, History)
        ),
    ]


CLASSES = (*_panels("VIEW_3D"), *_panels("NODE_EDITOR"))
