"""Settings, operators and panels."""

import bpy

from . import (
    edit_operators,
    engine_operators,
    history_operators,
    layer_operators,
    material_operators,
    operators,
    panels,
    photo_operators,
    preferences_page,
    scene_operators,
    settings,
    thumbnails,
)

CLASSES = (
    preferences_page.Preferences,
    *operators.CLASSES,
    *material_operators.CLASSES,
    *edit_operators.CLASSES,
    *layer_operators.CLASSES,
    *photo_operators.CLASSES,
    *scene_operators.CLASSES,
    *history_operators.CLASSES,
    *engine_operators.CLASSES,
    *panels.CLASSES,
)


def register() -> None:
    settings.register()
    thumbnails.register()
    for cls in CLASSES:
        bpy.utils.register_class(cls)


def unregister() -> None:
    if dragging := photo_operators.SetCorners.running:
        dragging.stop(bpy.context)
    for cls in reversed(CLASSES):
        bpy.utils.unregister_class(cls)
    thumbnails.unregister()
    settings.unregister()
