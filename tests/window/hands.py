"""Simulated clicks and keys in a real window. Each action is a generator of pauses, in seconds."""

import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

import bpy

OUT, *ARGUMENTS = sys.argv[sys.argv.index("--") + 1 :]
HEADER = 26  # The height of a folded section, in pixels.
addon = sys.modules["bl_ext.user_default.stablematerials"]
session = addon.jobs.session.current()
ticks = []


def timed_tick(tick=addon.jobs.session.tick):
    started = time.perf_counter()
    result = tick()
    ticks.append(time.perf_counter() - started)
    return result


def window():
    return bpy.context.window_manager.windows[0]


def editor():
    return max(window().screen.areas, key=lambda area: area.width * area.height)


def sidebar():
    return next(region for region in editor().regions if region.type == "UI")


def press(key, **options):
    for value in ("PRESS", "RELEASE"):
        window().event_simulate(key, value, **options)
        options.pop("unicode", None)
        yield 0.02


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, session.message
        yield 0.1


def under_the_pointer():
    with bpy.context.temp_override(window=window(), area=editor(), region=sidebar()):
        for copy in (bpy.ops.ui.copy_python_command_button, bpy.ops.ui.copy_data_path_button):
            if copy.poll():
                copy()
                return bpy.context.window_manager.clipboard
    return ""


def find(what, across=0.6, top=None):
    """Move down the sidebar to the first button whose command or path holds `what`."""
    region = sidebar()
    x = region.x + int(region.width * across)
    for y in range(top or region.y + region.height - 30, region.y, -15):
        window().event_simulate("MOUSEMOVE", "NOTHING", x=x, y=y)
        # Blender leaves one button in one pass over its events, and enters another in the next.
        yield from [0.001] * 3
        if what in under_the_pointer():
            return x, y
    raise AssertionError(f"no button for {what}")


def click_at(x, y):
    window().event_simulate("MOUSEMOVE", "NOTHING", x=x, y=y)
    yield 0.2
    yield from press("LEFTMOUSE", x=x, y=y)
    yield 0.4


def click(what, across=0.6, top=None):
    x, y = yield from find(what, across, top)
    yield from click_at(x, y)
    return x, y


def write(text, **position):
    """Into the field that is being edited."""
    for letter in text:
        key = letter.upper() if letter.isalpha() else "SPACE"
        yield from press(key, unicode=letter, **position)
    yield from press("RET", **position)
    yield 0.3


def enter(what, text, top=None):
    x, y = yield from click(what, top=top)
    yield from write(text, x=x, y=y)


def choose(position, letter):
    """From the menu that a click at `position` has opened, by an item's underlined letter."""
    yield from press(letter, x=position[0], y=position[1])
    yield 0.4


def wait_for_jobs(seconds=600):
    yield from until(lambda: not session.jobs, seconds)
    yield 0.3
    assert not session.failed, session.message


def wait_for_shaders():
    """EEVEE compiles them, perhaps on the CPU, and then draws a sample in each pass."""
    for _ in range(3):
        yield from [0.1] * 8
        yield from until(lambda: not bpy.app.is_job_running("SHADER_COMPILATION"), 900)


def over_the_viewport():
    position = {"x": editor().x + 200, "y": editor().y + 200}
    window().event_simulate("MOUSEMOVE", "NOTHING", **position)
    return position


def screenshot(name, move_away=True):
    if move_away:
        over_the_viewport()
    yield 1.5
    subprocess.run(["scrot", "--overwrite", Path(OUT, f"{name}.png")], check=True)


def show_sidebar():
    editor().spaces.active.show_region_ui = True
    yield 1
    sidebar().active_panel_category = "StableMaterials"
    sidebar().tag_redraw()
    yield 0.5


def play(story):
    """Blender exits with 0 if all goes well."""

    def advance():
        try:
            return next(story)
        except StopIteration:
            slowest = [round(1000 * tick) for tick in sorted(ticks)[-8:]]
            print(f"{len(ticks)} timer ticks; the slowest took (ms): {slowest}")
            bpy.ops.wm.quit_blender()
        except Exception:
            traceback.print_exc()
            subprocess.run(["scrot", "--overwrite", Path(OUT, "failure.png")])
            os._exit(1)

    addon.jobs.session.tick = timed_tick
    bpy.context.preferences.view.use_save_prompt = False
    bpy.app.timers.register(advance, first_interval=2, persistent=True)
