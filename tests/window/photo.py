"""Drag a photograph's corners in a real window, and make its material.

blender --enable-event-simulate --python tests/window/photo.py -- SCREENSHOTS PHOTO X,Y X,Y X,Y X,Y

The points are where the corners go, in pixels. It needs what `drive.py` needs.
"""

import math
import sys
from pathlib import Path

import bpy

sys.path.append(str(Path(__file__).parent))
from hands import (
    ARGUMENTS,
    HEADER,
    addon,
    click,
    click_at,
    editor,
    find,
    play,
    press,
    screenshot,
    show_sidebar,
    wait_for_jobs,
    window,
)

PHOTO, *POINTS = ARGUMENTS
corners = addon.scene.corners


def in_window(share):
    area = next(area for area in window().screen.areas if area.type == "IMAGE_EDITOR")
    region = next(region for region in area.regions if region.type == "WINDOW")
    x, y = region.view2d.view_to_region(*share, clip=False)
    return {"x": region.x + x, "y": region.y + y}


def drag(start, end):
    for kind, value, share in (
        ("MOUSEMOVE", "NOTHING", start),
        ("LEFTMOUSE", "PRESS", start),
        ("MOUSEMOVE", "NOTHING", end),
        ("LEFTMOUSE", "RELEASE", end),
    ):
        window().event_simulate(kind, value, **in_window(share))
        yield 0.2


def story():
    settings = bpy.context.scene.stablematerials
    bpy.ops.stablematerials.open_picture(filepath=PHOTO)
    width, height = settings.image.size
    wanted = [tuple(map(float, point.split(","))) for point in POINTS]
    yield from press("ESC")  # The splash screen.
    yield from show_sidebar()
    x, y = yield from find("use_image", across=0.17)
    yield from click_at(x, y)
    yield from click_at(x + 80, y)
    yield from click_at(x + 80, y - 2 * HEADER)
    assert settings.use_image and settings.image_use == "surface"

    yield from click("set_corners")
    yield 1
    for start, (x, y) in zip(corners.INSET, wanted, strict=True):
        yield from drag(start, (x / width, 1 - y / height))
    yield from screenshot("1-corners", move_away=False)
    assert max(map(math.dist, corners.in_pixels(settings.image), wanted)) < width / 150
    yield from press("RET", **in_window((0.5, 0.5)))
    kept = corners.of(settings.image)

    yield from click("set_corners")
    yield from drag(kept[0], (0.95, 0.5))
    yield from screenshot("2-crossed", move_away=False)
    assert not corners.are_sound(settings.image)
    yield from press("ESC", **in_window((0.5, 0.5)))
    assert corners.of(settings.image) == kept

    yield from click("set_corners")
    yield from click("stablematerials.generate")  # The panel works while the corners show.
    yield from wait_for_jobs()
    assert bpy.data.objects["Cube"].active_material.name.startswith(Path(PHOTO).stem)
    editor().spaces.active.shading.type = "MATERIAL"
    yield 20
    yield from screenshot("3-made")


play(story())
