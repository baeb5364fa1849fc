"""The sidebar, the same in the 3D Viewport and the Shader Editor."""

import math
from typing import Any

import bpy

from ..core import home
from ..core.errors import BadInput
from ..engine.environment import State
from ..jobs import session
from ..jobs.maintenance import is_engine_usable
from ..preferences import model_guidance, model_in_use, preferences
from ..scene import controls, layers, materials
from ..scene.prompt_image import default_image
from . import photo_operators, widgets
from .base import active_material, generated_material, textured_material
from .material_operators import EnlargeMenu
from .settings import LAYER_PLACES, MAPPINGS, keeps_photograph

HISTORY_PAGE = 12
ELSEWHERE = "Its nodes have changed, so adjust it in the Shader Editor."
PAINTING = "Hold Ctrl to erase. Solid view shows only your strokes, on black."
LINKED = "This material is linked from a library, so it cannot be changed."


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
        prompt = layout.row()
        prompt.active = not keeps_photograph(settings)
        prompt.prop(settings, "prompt", text="", placeholder="Describe a material")
        button = layout.row()
        button.scale_y = 1.4
        icon = "IMAGE_DATA" if settings.use_image else "MATERIAL"
        text = "Make This Surface" if keeps_photograph(settings) else "Generate"
        button.operator("stablematerials.generate", text=text, icon=icon)
        row = layout.row(align=True)
        row.operator("stablematerials.texture_scene", text="Whole Scene...")
        row.operator("stablematerials.open_texture_set", text="Open Set...")
        widgets.status(layout, context)
        if current.candidates:
            header, body = layout.panel("stablematerials_candidates")
            header.label(text="Candidates: click to apply")
            if body:
                widgets.candidates(body, context, current.candidates)
        _draw_placement(layout.column(align=True), context)
        if active_material(context) and context.area.type == "VIEW_3D":
            shading = context.space_data.shading
            if shading.type in ("SOLID", "WIREFRAME"):
                layout.prop_enum(shading, "type", "MATERIAL", text="Show Textures")
        if model_in_use() == "starter":
            _draw_starter_notice(layout, context)


def _draw_placement(layout: Any, context: Any) -> None:
    """The tile size is the active material's, or else the one for a new material."""
    settings = context.scene.stablematerials
    material = generated_material(context)
    is_live = material is not None and controls.is_intact(material)
    layout.prop(material.stablematerials if material and is_live else settings, "tile_size")
    mapping = next(label for name, label, _ in MAPPINGS if name == settings.projection)
    text = f"Mapping: {mapping}"
    layout.operator_menu_enum("stablematerials.set_mapping", "projection", text=text)


def _draw_starter_notice(layout: Any, context: Any) -> None:
    current = session.current()
    has_been_seen = bool(current.history.entries)
    # Blender remembers a fold by its name. With a new one, it folds when the first material comes.
    name = f"stablematerials_starter_{has_been_seen}"
    header, body = layout.panel(name, default_closed=has_been_seen)
    header.label(text="Starter model in use", icon="INFO")
    if body and home.default_model() == "published":
        body.prop(preferences(), "model", text="")
    elif body and not current.setup.jobs:
        widgets.model_offer(body, context)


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
        layout.column().prop(settings, "image_use", expand=True)
        layout.template_ID(settings, "image", open="stablematerials.open_picture")
        if image := settings.image or default_image(context):
            if not settings.image:
                layout.label(text=f"In view: {image.name}", translate=False)
            layout.template_icon(layout.icon(image), scale=5)
        if settings.image_use == "surface":
            photo_operators.draw_settings(layout, settings, image)
        elif settings.prompt:
            layout.prop(settings, "image_weight")


class Options(Section):
    bl_label = "Options"

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        layout.prop(settings, "negative", text="", placeholder="What to avoid")
        layout.prop(settings, "count")
        widgets.optional(layout, settings, "use_color").prop(settings, "color")
        widgets.optional(layout, settings, "use_seed").prop(settings, "seed")
        _draw_guidance(layout, settings)
        column = layout.column()
        column.use_property_split = True
        column.use_property_decorate = False
        column.prop(settings, "tile")
        column.prop(settings, "size")
        if settings.size == "custom":
            column.prop(settings, "custom_size")
        if settings.size == "custom" or int(settings.size) > 512:
            column.prop(settings, "detail_amount")
        column.prop(settings, "detail")
        column.prop(settings, "steps")
        if settings.steps == "custom":
            column.prop(settings, "custom_steps")
        column.prop(settings, "sampler")
        column.prop(settings, "use_sample_size", text="Sample Size")
        if settings.use_sample_size:
            column.prop(settings, "sample_size", text="Pixels")


def _draw_guidance(layout: Any, settings: Any) -> None:
    row = layout.row(align=True)
    icon = "CHECKBOX_HLT" if settings.use_guidance else "CHECKBOX_DEHLT"
    row.operator("stablematerials.toggle_guidance", text="", icon=icon, emboss=False)
    if settings.use_guidance:
        row.prop(settings, "guidance")
    else:
        row.label(text=f"Guidance {model_guidance():g}, the model's own")


class Adjust(Section):
    bl_label = "Material"
    bl_options: set[str] = set()

    @classmethod
    def poll(cls, context: Any) -> bool:
        return textured_material(context) is not None

    def draw(self, context: Any) -> None:
        layout = self.layout
        material = active_material(context)
        layout.prop(material, "name", text="", icon="MATERIAL")
        if not material.is_editable:
            box = layout.box()
            widgets.paragraph(box, context, LINKED, "LINKED")
            box.operator("stablematerials.make_local")
        is_ours = materials.is_generated(material)
        if is_ours:
            _draw_controls(layout, context, material)
        column = layout.column(align=True)
        enlarging = column.row(align=True)
        enlarging.enabled = material.is_editable and is_engine_usable()
        enlarging.menu(EnlargeMenu.bl_idname, icon="FULLSCREEN_ENTER")
        enlarging.prop(context.scene.stablematerials, "detail_amount")
        if is_ours:
            column.operator("stablematerials.displace", icon="MOD_DISPLACE")
            column.operator("stablematerials.reuse_recipe", icon="COPYDOWN")
            column.operator("stablematerials.mark_asset", icon="ASSET_MANAGER")
        column.operator("stablematerials.export", text="Export Maps...", icon="EXPORT")
        if material.get(materials.PROMPT_IMAGE):
            layout.label(text="It holds its reference picture:")
            layout.prop(material, f'["{materials.PROMPT_IMAGE}"]', text="")


def _draw_controls(layout: Any, context: Any, material: bpy.types.Material) -> None:
    try:
        widgets.paragraph(layout, context, materials.recipe(material).facts)
    except BadInput as error:
        widgets.paragraph(layout, context, str(error), "ERROR")
    available = controls.available(material)
    if not available:
        widgets.paragraph(layout, context, ELSEWHERE, "INFO")
        return
    live = material.stablematerials
    column = layout.column(align=True)
    if "color" in available:
        row = column.split(factor=0.3, align=True)
        row.label(text="Color")
        field = row.row(align=True)
        field.prop(live, "color", text="")
        field.operator("stablematerials.reset_color", text="", icon="LOOP_BACK")
    for name in ("roughness", "normal_strength", "rotation", "break_repetition"):
        column.prop(live, name)
    if live.displacement:
        column.prop(live, "displacement")
    header, body = layout.panel("stablematerials_more", default_closed=True)
    header.label(text="Hue, Tint and Metal")
    if body:
        column = body.column(align=True)
        for name in ("hue", "saturation", "value", "occlusion", "emission"):
            if name in available:
                column.prop(live, name)
        body.row().prop(live, "tint")
        widgets.optional(body, live, "override_metal").prop(live, "metal")


class Layers(Section):
    bl_label = "Layers"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return generated_material(context) is not None

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        present = layers.of(active_material(context))
        for index, layer in enumerate(present):
            _draw_layer(layout, context, layer, index)
        if len(present) >= layers.MAX_LAYERS:
            layout.label(text=f"A material takes {layers.MAX_LAYERS} layers at most.")
            return
        column = layout.column(align=True)
        column.label(text="New layer:")
        column.prop(settings, "layer_prompt", text="", placeholder="Such as moss, or snow")
        column.prop(settings, "layer_by", text="")
        row = column.row(align=True)
        row.operator("stablematerials.add_layer")
        row.operator("stablematerials.add_wet_layer")
        layout.label(text="Or this icon, in the History", icon=widgets.LAYER)


def _draw_layer(layout: Any, context: Any, layer: layers.Layer, index: int) -> None:
    box = layout.box()
    row = box.row()
    row.label(text=layer.name, translate=False)
    row.operator("stablematerials.remove_layer", text="", icon="X", emboss=False).index = index
    column = box.column(align=True)
    place = next(label for by, label, _ in LAYER_PLACES if by == layer.by)
    column.operator_menu_enum("stablematerials.place_layer", "by", text=place).index = index
    if layer.by == "paint" and context.object.mode in ("TEXTURE_PAINT", "VERTEX_PAINT"):
        column.operator("object.mode_set", text="Done Painting", depress=True).mode = "OBJECT"
        widgets.paragraph(box, context, PAINTING)
        column = box.column(align=True)
    elif layer.by == "paint":
        column.operator("stablematerials.paint_layer", icon="BRUSH_DATA").index = index
    # The amount and the softness are the first two, and often all that is needed.
    sockets = layer.sockets() + layer.look_sockets()
    for label, socket in sockets[:2]:
        column.prop(socket, "default_value", text=label)
    header, body = layout.panel(f"stablematerials_layer_{index}", default_closed=True)
    header.label(text=f"More on {layer.name}", translate=False)
    if body:
        column = body.column(align=True)
        for label, socket in sockets[2:]:
            column.row(align=True).prop(socket, "default_value", text=label)


class Edit(Section):
    bl_label = "Vary and Repaint"

    def draw(self, context: Any) -> None:
        layout = self.layout
        settings = context.scene.stablematerials
        if not textured_material(context):
            widgets.paragraph(layout, context, "Select an object whose material has textures.")
            return
        layout.prop(settings, "edit_prompt", text="", placeholder="Towards what, such as moss")
        row = layout.row(align=True)
        row.operator("stablematerials.vary", text="Vary Near").strength = "near"
        row.operator("stablematerials.vary", text="Vary Far").strength = "far"
        layout.label(text="Or repaint only a part:")
        column = layout.column(align=True)
        column.row(align=True).prop(settings, "mask_from", expand=True)
        if settings.mask_from == "image":
            column.template_ID(settings, "mask", open="image.open")
            column.operator("stablematerials.new_mask", icon="BRUSH_DATA")
        else:
            column.prop(settings, "mask_amount")
        layout.operator("stablematerials.repaint")


class History(Section):
    bl_label = "History"

    @classmethod
    def poll(cls, context: Any) -> bool:
        return bool(session.current().history.entries)

    def draw(self, context: Any) -> None:
        layout = self.layout
        view = context.window_manager.stablematerials
        row = layout.row(align=True)
        row.prop(view, "search", text="", icon="VIEWZOOM")
        row.prop(view, "favourites", text="", icon="SOLO_ON" if view.favourites else "SOLO_OFF")
        found = session.current().history.search(view.search, view.favourites)
        pages = max(1, math.ceil(len(found) / HISTORY_PAGE))
        first = (min(view.page, pages) - 1) * HISTORY_PAGE
        widgets.history(layout, context, found[first : first + HISTORY_PAGE])
        if not found:
            layout.label(text="Nothing matches.")
        row = layout.row(align=True)
        if pages > 1:
            row.prop(view, "page", text=f"Page (of {pages})")
        button = row.operator("wm.path_open", text="Open Folder", icon="FILE_FOLDER")
        button.filepath = str(home.materials_folder())


def _panels(space: str) -> list[type]:
    where = {"bl_space_type": space, "bl_region_type": "UI", "bl_category": "StableMaterials"}

    def panel(mixin: type, **more: str) -> type:
        name = f"STABLEMATERIALS_PT_{space}_{mixin.__name__}"
        return type(name, (mixin, bpy.types.Panel), where | more)

    main = panel(Main)
    sections = (ImagePrompt, Options, Adjust, Layers, Edit, History)
    return [main, *(panel(section, bl_parent_id=main.__name__) for section in sections)]


CLASSES = (*_panels("VIEW_3D"), *_panels("NODE_EDITOR"))
