"""Use the installed add-on in a real window, with simulated clicks and keys, and take screenshots.

blender --enable-event-simulate --python tests/window/drive.py -- SCREENSHOTS [LANGUAGE]

Needs X11 and scrot. With an empty STABLEMATERIALS_HOME it begins with a real set-up. Exits with 0
if all went well.
"""

import sys
from pathlib import Path

import bpy

sys.path.append(str(Path(__file__).parent))
from hands import (
    ARGUMENTS,
    addon,
    click,
    editor,
    enter,
    over_the_viewport,
    play,
    press,
    screenshot,
    session,
    show_sidebar,
    sidebar,
    until,
    wait_for_shaders,
    window,
)


def cube():
    return next(obj for obj in bpy.data.objects if obj.type == "MESH")


def set_up():
    yield from screenshot("1-first-sight")
    bpy.context.preferences.system.use_online_access = True
    yield from click("stablematerials.setup")
    yield from until(lambda: not session.jobs or session.jobs[0].fraction > 0.2, 1800)
    yield from screenshot("2-setting-up")
    yield from until(lambda: not session.jobs, 1800)
    assert session.environment.state().name == "READY", session.message
    yield from screenshot("3-ready")


def generate_pick_undo_cancel():
    original = cube().active_material.name
    yield from click("stablematerials.generate")
    yield from screenshot("4-empty-prompt")
    assert "prompt is empty" in session.message
    yield from enter("stablematerials.prompt", "red brick wall")
    bpy.context.scene.stablematerials.use_seed = True
    yield from click("stablematerials.generate")
    with bpy.context.temp_override(window=window(), area=editor()):
        bpy.ops.object.shade_flat("EXEC_DEFAULT", True)
    yield from until(lambda: len(session.candidates) == 2)
    # Adjusting the earlier operator cannot discard it.
    assert "arrived" in bpy.context.active_operator.bl_idname
    yield from screenshot("5-arriving")
    yield from until(lambda: not session.jobs)
    assert len(session.candidates) == 4 and cube().active_material.name == "red brick wall 0"

    yield from click(session.candidates[3].name)
    yield from until(lambda: cube().active_material.name == "red brick wall 3", 10)
    for key, expected in [
        ({}, "red brick wall 0"),
        ({}, original),
        ({"shift": True}, "red brick wall 0"),
    ]:
        yield from press("Z", ctrl=True, **key, **over_the_viewport())
        yield 0.5
        assert cube().active_material.name == expected, cube().active_material.name

    bpy.context.scene.stablematerials.steps = "16"
    bpy.context.scene.stablematerials.count = 64
    for _ in range(2):
        yield from click("stablematerials.generate")
        yield 0.5
    yield from screenshot("6-queued")
    assert len(session.jobs) == 2
    for left in (1, 0):
        yield from click("stablematerials.cancel", across=0.83)
        yield from until(lambda left=left: len(session.jobs) == left, 2)
    assert not session.failed, session.message


def undo_in_edit_mode():
    with bpy.context.temp_override(window=window(), area=editor()):
        bpy.ops.object.mode_set("EXEC_DEFAULT", True, mode="EDIT")
        bpy.ops.mesh.select_all("EXEC_DEFAULT", True, action="SELECT")

    def used():
        cube().update_from_editmode()
        return {cube().material_slots[face.material_index].name for face in cube().data.polygons}

    before = used()
    settings = bpy.context.scene.stablematerials
    settings.prompt = "green grass"
    settings.steps = "0"
    settings.count = 1
    yield from click("stablematerials.generate")
    yield from until(lambda: not session.jobs)
    assert used() == {"green grass 0"}
    yield from press("Z", ctrl=True, **over_the_viewport())
    yield 0.5
    assert used() == before and cube().mode == "EDIT"
    yield from press("TAB", **over_the_viewport())


def look_around():
    settings = bpy.context.scene.stablematerials
    settings.prompt = "crocodile skin"
    settings.count = 4
    settings.steps = "0"
    settings.projection = "triplanar"
    yield from click("stablematerials.generate")
    yield from until(lambda: not session.jobs)
    yield from click("shading.type")
    editor().spaces.active.region_3d.view_distance = 7
    yield from wait_for_shaders()
    yield from screenshot("7-material-preview")

    settings.projection = "auto"
    yield from click(session.candidates[1].name)
    for panel in addon.ui.panels.CLASSES[-6:]:  # The Shader Editor's sections, unfolded.
        bpy.utils.unregister_class(panel)
        panel.bl_options = set()
        bpy.utils.register_class(panel)
    session.candidates = []
    editor().ui_type = "ShaderNodeTree"
    yield from show_sidebar()
    yield from press("HOME", **over_the_viewport())
    yield from screenshot("8-shader-editor")
    for _ in range(8):
        yield from press("WHEELDOWNMOUSE", x=sidebar().x + 10, y=sidebar().y + 300)
    yield from screenshot("9-editing")
    editor().ui_type = "PREFERENCES"
    bpy.context.preferences.active_section = "ADDONS"
    bpy.context.window_manager.addon_search = "StableMaterials"
    with bpy.context.temp_override(window=window(), area=editor()):
        bpy.ops.preferences.addon_expand(module=addon.__name__)
    yield from screenshot("10-preferences")


def story():
    yield from press("ESC", **over_the_viewport())  # The splash screen.
    if ARGUMENTS:
        view = bpy.context.preferences.view
        view.language = ARGUMENTS[0]
        view.use_translate_interface = True
        view.use_translate_new_dataname = True
    yield from show_sidebar()
    if session.environment.state().name in ("MISSING", "UNFINISHED"):
        yield from set_up()
    yield from generate_pick_undo_cancel()
    yield from undo_in_edit_mode()
    yield from look_around()


play(story())
