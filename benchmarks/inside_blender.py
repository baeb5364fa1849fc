"""The benchmarks' side within Blender, started by `blender.py`."""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import bpy

BUILT, PART, ARGUMENT, ANSWER = json.loads(sys.argv[-1])
SCENES = [
    ("One object, UV", 1, 0, "uv"),
    ("One object, triplanar", 1, 0, "triplanar"),
    ("4,000 objects", 4000, 0, "uv"),
    ("250,000 faces in Edit Mode", 1, 250_000, "uv"),
]
install = bpy.ops.extensions.package_install_files
install(filepath=BUILT, repo="user_default", enable_on_install=True)
api, library, materials, targets = (
    importlib.import_module(f"bl_ext.user_default.stablematerials.{name}")
    for name in ("api", "core.library", "scene.materials", "scene.targets")
)


def milliseconds(steps: Iterable[object]) -> list[float]:
    times = []
    started = time.perf_counter()
    for _ in chain(steps, [None]):
        times.append(1000 * (time.perf_counter() - started))
        started = time.perf_counter()
    return times


def scene(count: int, faces: int) -> list[bpy.types.Object]:
    """With `faces`, one grid in Edit Mode."""
    bpy.ops.wm.read_homefile(use_empty=True)
    side = int(faces**0.5) or 4
    add_grid = bpy.ops.mesh.primitive_grid_add
    add_grid(x_subdivisions=side, y_subdivisions=side, enter_editmode=bool(faces))
    objects = [bpy.context.object]
    for index in range(count - 1):
        objects.append(bpy.data.objects.new(str(index), objects[0].data.copy()))
        bpy.context.scene.collection.objects.link(objects[-1])
    return objects


def applying(sizes: list[int]) -> Iterator[tuple[int, str, list[float]]]:
    for size in sizes:
        with tempfile.TemporaryDirectory() as out:
            api.generate("mossy stone wall", size=size, seed=1, objects=[], out=out)
            folder = library.Folder.read(next(Path(out).iterdir()))
            for name, count, faces, projection in SCENES:
                chosen = targets.snapshot(scene(count, faces), projection)
                preparing = materials.preparing(folder)
                ticks = milliseconds(chain(preparing, targets.applying(folder, chosen, 1.0)))
                yield size, name, ticks
            base = api.apply(folder.path, objects=scene(1, 0))
            started = time.perf_counter()
            api.layer(base, folder.path)
            yield size, "A layer over it", [1000 * (time.perf_counter() - started)]


def features(calls: list[tuple[str, dict[str, Any]]]) -> Iterator[float]:
    for command, options in calls:
        scene(1, 0)
        options = {"prompt" if name == "text" else name: value for name, value in options.items()}
        started = time.perf_counter()
        getattr(api, command)(**options)
        yield time.perf_counter() - started


Path(ANSWER).write_text(json.dumps(list(globals()[PART](ARGUMENT))))
