"""Texture a courtyard by clicking, as an artist would, and take screenshots on the way.

blender --enable-event-simulate --python tests/window/courtyard.py -- SCREENSHOTS

Needs X11, scrot, a screen 1,250 pixels high, and an engine that is set up. The objects are made and
selected by script. All else goes through the panel.
"""

import sys
from pathlib import Path

import bpy
import numpy as np
from bpy_extras.view3d_utils import location_3d_to_region_2d
from mathutils import Euler

sys.path.append(str(Path(__file__).parent))
from hands import (
    HEADER,
    OUT,
    addon,
    choose,
    click,
    click_at,
    editor,
    enter,
    find,
    over_the_viewport,
    play,
    press,
    screenshot,
    session,
    show_sidebar,
    sidebar,
    until,
    wait_for_jobs,
    wait_for_shaders,
    window,
)

# The object, its material, its middle and its size.
BLOCKS = [
    ("Back Wall", "M_RedBrickWall", (0, 3, 1.25), (6, 0.3, 2.5)),
    ("Side Wall", "M_RedBrickWall", (-3.15, 0.15, 1.25), (0.3, 6, 2.5)),
    ("Door", "Wood_Planks.001", (0.8, 2.83, 1.1), (1, 0.1, 1.9)),
    ("Step", "Concrete", (0.8, 2.55, 0.08), (1.5, 0.6, 0.16)),
    ("Bench", "Wood_Planks.002", (-2.6, 0.6, 0.42), (0.5, 1.8, 0.08)),
    ("Bench Leg", "Concrete", (-2.6, 0, 0.19), (0.4, 0.15, 0.38)),
    ("Bench Leg", "Concrete", (-2.6, 1.2, 0.19), (0.4, 0.15, 0.38)),
]
SECTIONS = ["Image Prompt", "Options", "Material", "Layers", "Vary and Repaint", "History"]
PATH = [(0.8, 2.2), (0.8, 1.4), (0.5, 0.6), (0, -0.2), (0, -1), (0.5, -2), (0.7, -2.8)]


def block_out():
    bpy.data.batch_remove([*bpy.data.objects, *bpy.data.materials])
    with bpy.context.temp_override(window=window(), area=editor()):
        for name, material, middle, size in BLOCKS:
            bpy.ops.mesh.primitive_cube_add(size=1, location=middle, scale=size)
            active().name = name
            if name == "Side Wall":
                active().data.uv_layers.remove(active().data.uv_layers[0])
            known = bpy.data.materials.get(material)
            active().active_material = known or bpy.data.materials.new(material)
        bpy.ops.mesh.primitive_plane_add(size=6)
        bpy.ops.ed.undo_push()
    active().name = "Ground"
    space = editor().spaces.active
    space.overlay.show_floor = False
    space.overlay.show_cursor = False
    space.overlay.show_axis_x = False
    space.overlay.show_axis_y = False
    space.region_3d.view_location = (0.6, 1.2, 0.5)
    space.region_3d.view_rotation = Euler((1.2, 0, 0.55)).to_quaternion()
    space.region_3d.view_distance = 12


def active():
    return window().view_layer.objects.active


def select(name):
    for obj in bpy.data.objects:
        obj.select_set(obj.name == name)
    window().view_layer.objects.active = bpy.data.objects[name]
    editor().tag_redraw()
    yield 0.5


def fold_or_unfold(*sections):
    """Those above each have to be folded. Returns the height of the last one's header."""
    _, first = yield from find("use_image", across=0.17)
    for section in sections:
        y = first - 4 - HEADER * SECTIONS.index(section)
        yield from click_at(sidebar().x + 150, y)
        yield 0.5
    return y


def take_a_brush(area):
    """Debian's Blender comes without any."""
    if bpy.context.scene.tool_settings.image_paint.brush is None:
        brush = bpy.data.brushes.new("Plain", mode="TEXTURE_PAINT")
        brush.asset_mark()
        with bpy.context.temp_override(window=window(), area=area):
            bpy.ops.brush.asset_activate(
                asset_library_type="LOCAL", relative_asset_identifier="Brush/Plain"
            )
    bpy.context.scene.tool_settings.unified_paint_settings.size = 28


def textured():
    return [each.name for each in bpy.data.materials if "stablematerials_recipe" in each]


def stroke(points):
    (x, y), *rest = points
    window().event_simulate("MOUSEMOVE", "NOTHING", x=x, y=y)
    yield 0.3
    window().event_simulate("LEFTMOUSE", "PRESS", x=x, y=y)
    for x, y in rest:
        yield 0.15
        window().event_simulate("MOUSEMOVE", "NOTHING", x=x, y=y)
    yield 0.15
    window().event_simulate("LEFTMOUSE", "RELEASE", x=x, y=y)
    yield 0.5


def on_screen(x, y, z=0):
    region = next(region for region in editor().regions if region.type == "WINDOW")
    point = location_3d_to_region_2d(region, editor().spaces.active.region_3d, (x, y, z))
    return region.x + round(point.x), region.y + round(point.y)


def whole_scene():
    yield from screenshot("1-blocked-out")
    x, y = yield from click("texture_scene", across=0.25)
    yield from screenshot("2-prompts", move_away=False)
    yield from press("RET", x=x, y=y)
    yield from until(lambda: session.jobs, 5)
    yield from wait_for_jobs()
    assert len(textured()) == 4, textured()
    yield from press("Z", ctrl=True, **over_the_viewport())
    yield 1
    assert not textured(), textured()
    yield from press("Z", ctrl=True, shift=True, **over_the_viewport())
    yield 1
    assert len(textured()) == 4, textured()


def lawn_with_a_path():
    yield from select("Ground")
    yield from enter("stablematerials.prompt", "green grass")
    yield from click("stablematerials.generate")
    yield from wait_for_jobs()
    yield from screenshot("3-solid-view")
    top = yield from fold_or_unfold("Material", "Layers")
    yield from enter("layer_prompt", "gravel", top)
    yield from choose((yield from click("layer_by", top=top)), "W")
    yield from click("add_layer", 0.25, top)
    yield from wait_for_jobs()
    yield from click("paint_layer", top=top)
    yield from until(lambda: active().mode == "TEXTURE_PAINT", 30)
    yield 2
    take_a_brush(editor())
    yield from stroke([on_screen(x, y) for x, y in PATH])
    yield from screenshot("4-painting-a-path")
    yield from click("object.mode_set", top=top)
    (layer,) = addon.api.layers(active().active_material)
    assert max(layer.node.inputs["Paint"].links[0].from_node.image.pixels[:][::4]) > 0.9
    return top


def mossy_wall_with_a_damp_foot(top):
    yield from select("Back Wall")
    yield from enter("layer_prompt", "green moss", top)
    yield from choose((yield from click("layer_by", top=top)), "I")
    yield from click("add_layer", 0.25, top)
    yield from wait_for_jobs()
    yield from choose((yield from click("layer_by", top=top)), "A")
    yield from click("add_wet_layer", top=top)
    places = [layer.by for layer in addon.api.layers(active().active_material)]
    assert places == ["height", "low"], places
    yield from screenshot("5-layers")


def history_and_mask():
    yield from select("Step")
    top = yield from fold_or_unfold("Layers", "History")
    yield from enter("stablematerials.search", "gra", top)
    yield from click("stablematerials.favourite(", 0.12, top)
    assert sum(entry.is_favourite for entry in session.history.entries) == 1
    yield from screenshot("6-history")
    top = yield from fold_or_unfold("History", "Vary and Repaint")
    yield from click("new_mask", top=top)
    (area,) = [area for area in window().screen.areas if area.type == "IMAGE_EDITOR"]
    yield 2
    middle = area.y + area.height // 2
    yield from stroke([(area.x + area.width * step // 8, middle) for step in range(3, 7)])
    yield from screenshot("7-mask")
    assert max(bpy.context.scene.stablematerials.mask.pixels[:][::4]) > 0.9
    with bpy.context.temp_override(window=window(), area=area):
        bpy.ops.screen.area_close()
    yield 1
    yield from fold_or_unfold("Vary and Repaint", "Options")
    yield from screenshot("8-options")
    yield from fold_or_unfold("Options", "Material")


def story():
    yield from press("ESC", **over_the_viewport())  # The splash screen.
    block_out()
    bpy.context.scene.stablematerials.use_seed = True
    yield from show_sidebar()
    yield from whole_scene()
    top = yield from lawn_with_a_path()
    yield from mossy_wall_with_a_damp_foot(top)
    bpy.ops.wm.save_as_mainfile(filepath=str(Path(OUT, "courtyard.blend")))
    yield from history_and_mask()
    yield from select("Ground")
    yield from click("shading.type")
    yield from wait_for_shaders()
    yield from screenshot("9-courtyard")
    picture = bpy.data.images.load(str(Path(OUT, "9-courtyard.png")))
    x, y = on_screen(-3, 1, 2)
    pixels = np.reshape(picture.pixels[:], (picture.size[1], picture.size[0], 4))
    brightest = pixels[y - 10 : y + 10, x - 10 : x + 10, :3].max(2)
    assert brightest.mean() > 0.15, "EEVEE shows the wall without UVs as black"


play(story())
