"""Material folders with known contents, and ways to see what Cycles makes of them."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import bpy
import numpy as np
from PIL import Image

PACKAGE = "bl_ext.user_default.stablematerials"
TILT = np.array([0.48, 0.36, 0.8])  # The normal map of `make_folder`, everywhere.


def make_folder(path, size=(64, 64), text="Known test tiles of clay", **maps):
    """By default red rises to the right and green upwards, so that base colour shows the texture
    coordinates.
    """
    width, height = size
    v, u = np.meshgrid(
        1 - (np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width, indexing="ij"
    )
    ones = np.ones_like(u)
    defaults = {
        "basecolor": np.dstack([u, v, ones / 2]),
        "normal": ones[..., None] * (TILT / 2 + 0.5),
    }
    defaults |= {"height": ones * 0.75, "roughness": ones * 0.6, "metallic": ones * 0.2}
    path.mkdir(parents=True)
    for kind, values in (defaults | maps).items():
        dtype = np.uint16 if kind == "height" else np.uint8
        Image.fromarray((values * np.iinfo(dtype).max).round().astype(dtype)).save(
            path / f"known_{kind}.png"
        )
    Image.new("RGB", (32, 32), (200, 100, 50)).save(path / "preview.png")
    record = {
        "format": 1,
        "request": {"text": text, "seed": 5, "size": size},
        "model": {"name": "starter", "weights": {}},
        "maps": {kind: f"known_{kind}.png" for kind in defaults},
    }
    (path / "material.json").write_text(json.dumps(record))
    return path


def add(kind="plane", uv=True, **options):
    getattr(bpy.ops.mesh, f"primitive_{kind}_add")(calc_uvs=uv, **options)
    return bpy.context.object


def shader(material):
    return next(node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")


def images_of(material):
    nodes = [node for node in material.node_tree.nodes if node.type == "TEX_IMAGE"]
    return {node.image["stablematerials_map"]: node.image for node in nodes}


def render(width=2, side=32, location=(0, 0, 10), rotation=(0, 0, 0), engine="CYCLES"):
    """Linear RGB through an orthographic camera, bottom row first."""
    scene = bpy.context.scene
    scene.camera = camera = bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera"))
    scene.collection.objects.link(camera)
    camera.location, camera.rotation_euler = location, rotation
    camera.data.type, camera.data.ortho_scale = "ORTHO", width
    scene.render.engine, scene.render.resolution_x, scene.render.resolution_y = engine, side, side
    scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = 4, False, 0.01
    scene.eevee.taa_render_samples, scene.render.filter_size = 1, 0
    scene.render.image_settings.file_format = "OPEN_EXR"
    with tempfile.TemporaryDirectory() as scratch:
        scene.render.filepath = f"{scratch}/render.exr"
        bpy.ops.render.render(write_still=True)
        image = bpy.data.images.load(scene.render.filepath)
        pixels = np.array(image.pixels[:]).reshape(side, side, 4)[..., :3]
    bpy.data.images.remove(image)
    bpy.data.objects.remove(camera)
    return pixels


def probe(material, name, **camera):
    """What reaches one input of the Principled BSDF, at each pixel."""
    tree, source = material.node_tree, shader(material).inputs[name].links[0].from_socket
    surface = next(node for node in tree.nodes if node.type == "OUTPUT_MATERIAL").inputs["Surface"]
    lift, emission = tree.nodes.new("ShaderNodeVectorMath"), tree.nodes.new("ShaderNodeEmission")
    lift.inputs[1].default_value = (1, 1, 1)  # Light cannot be negative, and a normal can.
    for link in [
        (source, lift.inputs[0]),
        (lift.outputs[0], emission.inputs[0]),
        (emission.outputs[0], surface),
    ]:
        tree.links.new(*link)
    pixels = render(**camera) - 1
    tree.nodes.remove(lift)
    tree.nodes.remove(emission)
    tree.links.new(shader(material).outputs[0], surface)
    return pixels


def srgb(linear):
    return np.where(
        linear <= 0.0031308, 12.92 * linear, 1.055 * np.maximum(linear, 0) ** (1 / 2.4) - 0.055
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def other_blender(script, *arguments, seconds=120, **variables):
    """Run a script in another Blender, and wait `seconds` for it, or return it.

    A variable set to None is removed.
    """
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **variables}
    start = "import bpy, os, sys\nfrom blender_helpers import *\n"
    enable = (
        "def enable():\n    bpy.ops.preferences.addon_enable(module=PACKAGE)\n"
        "    return sys.modules[PACKAGE]\n"
    )
    code = f"{start}{enable}{textwrap.dedent(script)}"
    process = subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if not seconds:
        return process
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output[-1500:]
    return output
