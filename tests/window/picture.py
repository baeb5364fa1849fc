"""The manual's picture of the panel, over the scene that `examples/courtyard.py` has saved.

blender --enable-event-simulate courtyard.blend --python tests/window/picture.py -- FOLDER
"""

import sys
from pathlib import Path

import bpy

sys.path.append(str(Path(__file__).parent))
from hands import editor, play, screenshot, show_sidebar, wait_for_jobs, wait_for_shaders, window


def story():
    for obj in window().view_layer.objects:
        obj.select_set(obj.name == "Terrace")
    window().view_layer.objects.active = bpy.data.objects["Terrace"]
    settings = bpy.context.scene.stablematerials
    settings.prompt = "paving stones"
    settings.use_seed = True
    settings.seed = 1
    with bpy.context.temp_override(window=window(), area=editor()):
        bpy.ops.stablematerials.generate()
    yield from wait_for_jobs()
    yield from show_sidebar()

    space = editor().spaces.active
    space.overlay.show_floor = False
    space.overlay.show_extras = False
    space.overlay.show_cursor = False
    space.overlay.show_axis_x = False
    space.overlay.show_axis_y = False
    view = space.region_3d
    view.view_location = (0.9, 2, 1.1)
    view.view_rotation = bpy.context.scene.camera.rotation_euler.to_quaternion()
    view.view_distance = 8
    bpy.context.scene.eevee.taa_samples = 4
    space.shading.type = "MATERIAL"
    yield from wait_for_shaders()
    yield from screenshot("panel")


play(story())
