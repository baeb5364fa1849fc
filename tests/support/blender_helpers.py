"""Material folders with known contents, and ways to see what Cycles makes of them."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import bpy
import numpy as np
from PIL import Image

PACKAGE = "bl_ext.user_default.stablematerials"
EEVEE = "BLENDER_EEVEE" if bpy.app.version >= (5, 0) else "BLENDER_EEVEE_NEXT"
FROM_THE_FRONT = {"location": (0, -10, 0), "rotation": (np.pi / 2, 0, 0)}
TILT = np.array([0.48, 0.36, 0.8])  # The normal map of `make_folder`, everywhere.


def make_folder(path, size=(64, 64), text="Known test tiles of clay", seed=5, **maps):
    """By default red rises to the right and green upwards, so base colour shows the coordinates.

    A map may be given as a constant.
    """
    width, height = size
    u, v = np.meshgrid((np.arange(width) + 0.5) / width, 1 - (np.arange(height) + 0.5) / height)
    defaults = {
        "basecolor": np.dstack([u, v, np.full_like(u, 0.5)]),
        "normal": TILT / 2 + 0.5,
        "height": 0.75,
        "roughness": 0.6,
        "metallic": 0.2,
    }
    maps = defaults | maps
    path.mkdir(parents=True)
    for kind, values in maps.items():
        is_rgb = kind in ("basecolor", "normal", "emission")
        values = np.broadcast_to(values, (height, width, 3) if is_rgb else (height, width))
        dtype = np.uint16 if kind == "height" else np.uint8
        levels = (values * np.iinfo(dtype).max).round().astype(dtype)
        Image.fromarray(levels).save(path / f"known_{kind}.png")
    Image.new("RGB", (32, 32), (200, 100, 50)).save(path / "preview.png")
    record = {
        "format": 1,
        "request": {"text": text, "seed": seed, "size": size},
        "model": {"name": "starter", "weights": {}},
        "maps": {kind: f"known_{kind}.png" for kind in maps},
    }
    (path / "material.json").write_text(json.dumps(record))
    return path


def add(kind="plane", uv=True, **options):
    """`uv` is True for the primitive's UVs, False for none, and "own" for deliberate ones."""
    getattr(bpy.ops.mesh, f"primitive_{kind}_add")(calc_uvs=bool(uv), **options)
    if uv == "own":
        move_uvs(bpy.context.object, lambda uvs: uvs + 2)
    return bpy.context.object


def add_nodes_cube(as_instance=False, material=None):
    """An object whose 2 m cube is made by geometry nodes."""
    tree = bpy.data.node_groups.new("Cube", "GeometryNodeTree")
    for direction in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    chain = [tree.nodes.new("GeometryNodeMeshCube")]
    chain[0].inputs["Size"].default_value = (2, 2, 2)
    if material:
        chain.append(tree.nodes.new("GeometryNodeSetMaterial"))
        chain[-1].inputs["Material"].default_value = material
    if as_instance:
        chain.append(tree.nodes.new("GeometryNodeGeometryToInstance"))
    chain.append(tree.nodes.new("NodeGroupOutput"))
    chain[-1].name = "Result"
    for source, target in itertools.pairwise(chain):
        tree.links.new(source.outputs[0], target.inputs[0])
    obj = add()
    obj.modifiers.new("Cube", "NODES").node_group = tree
    return obj


def move_uvs(obj, change):
    layer = obj.data.uv_layers[0]
    uvs = np.array([corner.vector for corner in layer.uv])
    layer.uv.foreach_set("vector", change(uvs).astype(np.float32).ravel())
    obj.data.update()


def shader(material):
    return next(node for node in material.node_tree.nodes if node.type == "BSDF_PRINCIPLED")


def images_of(material):
    """The maps of its first material, where it has layers."""
    key = material["stablematerials_key"]
    trees = [material.node_tree]
    found = {}
    for tree in trees:
        trees += [node.node_tree for node in tree.nodes if node.type == "GROUP"]
        for image in (node.image for node in tree.nodes if node.type == "TEX_IMAGE"):
            if image.get("stablematerials_key") == key:
                found[image["stablematerials_map"]] = image
    return found


def render(width=2, side=32, location=(0, 0, 10), rotation=(0, 0, 0), engine="CYCLES"):
    """Linear RGB through an orthographic camera, bottom row first."""
    scene = bpy.context.scene
    camera = bpy.data.objects.new("Camera", bpy.data.cameras.new("Camera"))
    camera.location = location
    camera.rotation_euler = rotation
    camera.data.type = "ORTHO"
    camera.data.ortho_scale = width
    scene.collection.objects.link(camera)
    scene.camera = camera
    scene.render.engine = engine
    scene.render.resolution_x = side
    scene.render.resolution_y = side
    scene.render.filter_size = 0
    scene.cycles.samples = 4
    scene.cycles.use_denoising = False
    scene.cycles.filter_width = 0.01
    scene.eevee.taa_render_samples = 1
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
    with _shown_as_light(material, name):
        return render(**camera) - 1


def probe_all(name, **camera):
    """The same for every material."""
    with ExitStack() as stack:
        for material in bpy.data.materials:
            if material.node_tree:
                stack.enter_context(_shown_as_light(material, name))
        return render(**camera) - 1


@contextmanager
def _shown_as_light(material, name):
    tree = material.node_tree
    inputs = shader(material).inputs
    output = next(node for node in tree.nodes if node.type == "OUTPUT_MATERIAL")
    lift = tree.nodes.new("ShaderNodeVectorMath")
    lift.operation = "MULTIPLY_ADD"
    if inputs[name].is_linked:
        tree.links.new(inputs[name].links[0].from_socket, lift.inputs[0])
    else:
        lift.inputs[0].default_value = np.resize(inputs[name].default_value, 3)
    strength = inputs["Emission Strength"].default_value if name == "Emission Color" else 1
    lift.inputs[1].default_value = [strength] * 3
    lift.inputs[2].default_value = (1, 1, 1)  # Light cannot be negative, and a normal can.
    emission = tree.nodes.new("ShaderNodeEmission")
    tree.links.new(lift.outputs[0], emission.inputs[0])
    tree.links.new(emission.outputs[0], output.inputs["Surface"])
    yield
    tree.nodes.remove(lift)
    tree.nodes.remove(emission)
    tree.links.new(shader(material).outputs[0], output.inputs["Surface"])


def coordinates(material, **camera):
    """Where in its tile each pixel is, for the default maps of `make_folder`."""
    return srgb(probe(material, "Base Color", **camera))[..., :2]


def gradients(material, width=2, **camera):
    """Change of (u, v) per metre: first to the right in the picture, then upwards."""
    uv = coordinates(material, width=width, **camera)
    steps = [np.diff(uv, axis=axis).reshape(-1, 2) for axis in (1, 0)]
    # Not across a tile's edge.
    steps = [step[(np.abs(step - np.median(step, 0)) < 0.012).all(1)] for step in steps]
    return np.array([step.mean(0) for step in steps]) * len(uv) / width


def near(actual, expected, tolerance=0.02):
    np.testing.assert_allclose(actual, np.broadcast_to(expected, np.shape(actual)), atol=tolerance)


def srgb(linear):
    curve = 1.055 * np.maximum(linear, 0) ** (1 / 2.4) - 0.055
    return np.where(linear <= 0.0031308, 12.92 * linear, curve)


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
