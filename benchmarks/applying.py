"""The longest stretch for which applying a material holds Blender's main thread: what one timer tick would take.

Run it in a Blender that has the add-on: blender --background --python benchmarks/applying.py -- FOLDER...
"""

import importlib
import sys
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import bpy

PACKAGE = "bl_ext.user_default.stablematerials"
bpy.ops.preferences.addon_enable(module=PACKAGE)
library, materials, targets = (
    importlib.import_module(f"{PACKAGE}.{name}") for name in ("library", "scene.materials", "scene.targets")
)


def milliseconds(steps: Iterable[object]) -> list[float]:
    times, started = [], time.perf_counter()
    for _ in steps:
        times.append(1000 * (time.perf_counter() - started))
        started = time.perf_counter()
    return times


def scene(count: int, faces: int) -> list[bpy.types.Object]:
    """With `faces`, one grid in Edit Mode."""
    bpy.ops.wm.read_homefile(use_empty=True)
    side = int(faces**0.5) or 4
    bpy.ops.mesh.primitive_grid_add(x_subdivisions=side, y_subdivisions=side, enter_editmode=bool(faces))
    objects = [bpy.context.object]
    for index in range(count - 1):
        objects.append(bpy.data.objects.new(str(index), objects[0].data.copy()))
        bpy.context.scene.collection.objects.link(objects[-1])
    return objects


print("| Maps | Onto | Longest tick, ms | All ticks, ms |\n|---|---|---|---|")
for path in sys.argv[sys.argv.index("--") + 1 :]:
    folder = library.Folder.read(Path(path))
    cases = [("one object, UV", 1, 0, "uv"), ("one object, triplanar", 1, 0, "triplanar")]
    for name, count, faces, projection in [
        *cases,
        ("4,000 objects", 4000, 0, "uv"),
        ("250,000 faces", 1, 250_000, "uv"),
    ]:
        chosen = targets.snapshot(scene(count, faces), projection)
        ticks = milliseconds(
            chain(materials.preparing(folder, projection == "triplanar"), targets.applying(folder, chosen, 1.0))
        )
        print(f"| {folder.recipe.request.size[0]} px | {name} | {max(ticks):.0f} | {sum(ticks):.0f} |")
