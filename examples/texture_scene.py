"""Texture a small scene and render it.

blender --background --python-exit-code 1 --python examples/texture_scene.py -- render.png
"""

import importlib
import math
import sys
from pathlib import Path

import bpy

# The module's full name depends on the repository that the add-on was installed from.
enabled = bpy.context.preferences.addons.keys()
addon = next(name for name in enabled if name.endswith(".stablematerials"))
api = importlib.import_module(f"{addon}.api")

bpy.ops.wm.read_homefile(use_empty=True)
scene = bpy.context.scene

bpy.ops.mesh.primitive_plane_add(size=30)
floor = api.generate("cobblestone walkway", seed=1, tile_size=1.5)
floor.stablematerials.break_repetition = 1

bpy.ops.mesh.primitive_cube_add(size=1.4, location=(-1.75, 0.3, 0.7), rotation=(0, 0, 0.5))
api.generate("red brick wall", seed=1, tile_size=1.4, projection="triplanar")

bpy.ops.mesh.primitive_uv_sphere_add(
    segments=64, ring_count=32, radius=0.75, location=(0.1, -0.2, 0.75)
)
bpy.ops.object.shade_smooth()
api.generate("crocodile skin", seed=1, tile_size=1.5, projection="triplanar")

bpy.ops.mesh.primitive_cylinder_add(vertices=96, radius=0.6, depth=1.5, location=(1.8, 0.3, 0.75))
api.generate("mossy rock", seed=1, tile_size=1.2)

bpy.ops.object.light_add(type="SUN", rotation=(math.radians(52), 0, math.radians(-50)))
bpy.context.object.data.energy = 3.5
scene.world = bpy.data.worlds.new("Sky")
scene.world.color = (0.35, 0.4, 0.5)
bpy.ops.object.camera_add(location=(0, -7.6, 3.7), rotation=(math.radians(68), 0, 0))
scene.camera = bpy.context.object

scene.render.engine = "CYCLES"
scene.cycles.samples = 32
scene.cycles.use_denoising = False
scene.render.resolution_x = 1000
scene.render.resolution_y = 440
scene.render.filepath = str(Path(sys.argv[-1] if "--" in sys.argv else "render.png").absolute())
bpy.ops.render.render(write_still=True)
