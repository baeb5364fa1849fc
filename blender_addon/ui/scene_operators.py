"""The operator that textures a whole scene, and its list of prompts to correct."""

from typing import Any

import bpy
from bpy.props import BoolProperty, CollectionProperty, IntProperty, StringProperty

from ..core.errors import BadInput
from ..core.messages import Material
from ..jobs import session
from ..jobs.texturing import texturing_job
from ..scene import plain
from .base import FORGOTTEN, Action, note_arrival, push_undo, start
from .settings import request_options

NONE_PLAIN = "This scene has no plain materials."
NAME_SOME = "Give objects materials with names such as Red Brick, and no textures."


class ScenePrompt(bpy.types.PropertyGroup):
    __annotations__ = {
        "is_wanted": BoolProperty(name="Texture It", default=True),
        "prompt": StringProperty(name="Prompt", description="Empty leaves the material as it is"),
    }


class ScenePromptList(bpy.types.UIList):
    bl_idname = "STABLEMATERIALS_UL_scene_prompts"

    def draw_item(
        self, context: Any, layout: Any, data: Any, item: Any, icon: int, owner: Any, name: str
    ) -> None:
        row = layout.split(factor=0.4)
        label = row.row()
        label.prop(item, "is_wanted", text="")
        label.label(text=item.name, translate=False)
        field = row.row()
        field.enabled = item.is_wanted
        field.prop(item, "prompt", text="", placeholder="Left as it is")


class TextureScene(Action, bpy.types.Operator):
    """Give every plain material of the scene textures, from its name. You see the prompts first"""

    bl_idname = "stablematerials.texture_scene"
    bl_label = "Texture the Whole Scene"
    __annotations__ = {
        "prompts": CollectionProperty(type=ScenePrompt, options=FORGOTTEN),
        "active": IntProperty(options={"HIDDEN", *FORGOTTEN}),
    }

    def invoke(self, context: Any, event: Any) -> set[str]:
        self.suggest(context)
        if not self.prompts:
            return self.execute(context)
        return context.window_manager.invoke_props_dialog(self, width=520, confirm_text="Texture")

    def suggest(self, context: Any) -> None:
        for material, prompt in plain.suggested_prompts(context.scene).items():
            item = self.prompts.add()
            item.name = material.name
            item.prompt = prompt

    def draw(self, context: Any) -> None:
        self.layout.label(text="Each material is changed in place. Correct its prompt first:")
        rows = min(len(self.prompts), 14)
        self.layout.template_list(
            ScenePromptList.bl_idname, "", self, "prompts", self, "active", rows=rows
        )

    def act(self, context: Any) -> None:
        if not self.prompts:
            self.suggest(context)
        if not self.prompts:
            raise BadInput(NONE_PLAIN, NAME_SOME)
        corrections = {item.name: item.prompt if item.is_wanted else "" for item in self.prompts}
        prompts = plain.prompts(context.scene, corrections)
        if not prompts:
            raise BadInput("None of the materials has a prompt.", "Type one beside each name.")
        settings = context.scene.stablematerials
        placement = (settings.tile_size, settings.projection)
        start(texturing_job(prompts, request_options(settings), placement, _done))


def _done(made: list[Material], filled: list[bpy.types.Material]) -> None:
    if filled:
        session.current().say(f"Textured {len(filled)} of the scene's materials.")
        push_undo()
    for material in made:
        note_arrival(material)


CLASSES = (ScenePrompt, ScenePromptList, TextureScene)
