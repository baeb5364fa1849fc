"""Build a courtyard of ten objects, texture it and render it.

blender --background --python-exit-code 1 --python examples/courtyard.py -- courtyard.jpg

The scene is saved beside the picture. No object is prepared for its material: some have no UVs,
some are scaled, one is made by geometry nodes, and one is an instance.
"""

import importlib
import math
import sys
from pathlib import Path

import bpy
from mathutils import Vector, noise

# The module's full name depends on the repository that the add-on was installed from.
enabled = bpy.context.preferences.addons.keys()
addon = next(name for name in enabled if name.endswith(".stablematerials"))
api = importlib.import_module(f"{addon}.api")


def material(prompt: str, *objects: bpy.types.Object, **options: object) -> bpy.types.Material:
    return api.generate(prompt, objects=objects, seed=1, **options)


def block(name: str, size: tuple, location: tuple, turn: float = 0) -> bpy.types.Object:
    bpy.ops.mesh.primitive_cube_add(size=1, location=location, rotation=(0, 0, math.radians(turn)))
    obj = bpy.context.object
    obj.name = name
    obj.scale = size
    bpy.ops.object.transform_apply(location=False, rotation=False)
    obj.modifiers.new("Worn Edges", "BEVEL").width = 0.012
    return obj


def lawn_with_a_path() -> None:
    bpy.ops.mesh.primitive_grid_add(size=16, x_subdivisions=96, y_subdivisions=96)
    ground = bpy.context.object
    ground.name = "Ground"
    grass = material("green grass #5A6B2E", ground, tile_size=1.6)
    grass.stablematerials.break_repetition = 1
    gravel = material("gravel #A39A8A", tile_size=1.2)
    api.layer(grass, gravel, by="paint", softness=0.08, height_blend=0.8, patches=0.25)

    paint = ground.data.color_attributes.active_color.data
    for vertex, dab in zip(ground.data.vertices, paint, strict=True):
        middle = 1.0 - 0.9 * math.sin((2 - vertex.co.y) * 0.6)
        nearness = min(max(1.3 - abs(vertex.co.x - middle) * 1.3, 0), 1)
        dab.color = (nearness, nearness, nearness, 1)


def mossy_walls() -> None:
    back = block("Back Wall", (11, 0.4, 3.6), (1.5, 3.2, 1.8))
    side = block("Side Wall", (7, 0.4, 1.9), (-4.3, -0.2, 0.95), turn=78)
    side.data.uv_layers.remove(side.data.uv_layers[0])
    bricks = material("red brick wall #96604C", back, side, tile_size=1.6)
    # Wet brick is the same brick, darker and glossier.
    api.layer(bricks, bricks, by="height", amount=0.22, softness=0.14, value=0.35, roughness=0.55)
    # Moss starts in the joints, and near the ground.
    moss = material("green moss #4A5A1E", tile_size=0.7)
    api.layer(bricks, moss, by="low", by_height=1, amount=0.26, patches=0.4, softness=0.08)


def porch() -> None:
    door = block("Door", (1.15, 0.1, 2.1), (1, 2.98, 1.23))
    material("wooden planks", door, color="#35565C", tile_size=1.3)
    door.active_material.stablematerials.rotation = math.pi / 2

    terrace = block("Terrace", (1, 1, 0.18), (1, 2.3, 0.09))
    material("paving stones", terrace, tile_size=1.5)
    terrace.scale = (2.8, 1.5, 1)  # The stones keep their size.

    roof = block("Roof", (3, 1.7, 0.08), (1, 2.3, 2.8))
    roof.rotation_euler.x = math.radians(27)
    material("roof tiles", roof, color="#55504F", tile_size=1.5)

    bpy.ops.mesh.primitive_cylinder_add(radius=0.15, depth=2.3, location=(-0.1, 1.8, 1.33))
    columns = bpy.context.object
    columns.name = "Columns"
    bpy.ops.object.shade_smooth_by_angle()
    pair = columns.modifiers.new("Pair", "ARRAY")
    pair.relative_offset_displace.x = 2.2 / 0.3
    material("sandstone", columns, color="#B8A68A")


def boulder() -> None:
    bpy.ops.mesh.primitive_ico_sphere_add(subdivisions=5, radius=0.6, location=(-2.3, 0.6, 0.2))
    rock = bpy.context.object
    rock.name = "Boulder"
    rock.scale = (1.3, 1, 0.85)
    for vertex in rock.data.vertices:
        vertex.co *= 1 + 0.22 * noise.fractal(vertex.co * 1.7, 1.1, 2, 4)
    bpy.ops.object.shade_smooth()
    stone = material("grey rock", rock, color="#706C64", tile_size=1.2)
    api.layer(stone, material("green moss #4A5A1E", tile_size=0.7), by="slope", amount=0.35)


def fence() -> None:
    """A row of boards, made by geometry nodes."""
    tree = bpy.data.node_groups.new("Fence", "GeometryNodeTree")
    tree.interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
    row = tree.nodes.new("GeometryNodeMeshLine")
    row.inputs["Count"].default_value = 22
    row.inputs["Offset"].default_value = (0, -0.16, 0)
    board = tree.nodes.new("GeometryNodeMeshCube")
    board.inputs["Size"].default_value = (0.03, 0.12, 1)
    boards = tree.nodes.new("GeometryNodeInstanceOnPoints")
    joined = tree.nodes.new("GeometryNodeRealizeInstances")
    tree.links.new(row.outputs[0], boards.inputs["Points"])
    tree.links.new(board.outputs[0], boards.inputs["Instance"])
    tree.links.new(boards.outputs[0], joined.inputs[0])
    tree.links.new(joined.outputs[0], tree.nodes.new("NodeGroupOutput").inputs[0])
    bpy.ops.mesh.primitive_plane_add(location=(3.9, 2.9, 0.5))
    obj = bpy.context.object
    obj.name = "Fence"
    obj.modifiers.new("Boards", "NODES").node_group = tree
    material("oak wood", obj, color="#8A6F4D").stablematerials.rotation = math.pi / 2


def crate() -> None:
    """An instance of a collection."""
    box = block("Box", (0.8, 0.6, 0.6), (0, 0, 0.3))
    kit = bpy.data.collections.new("Crate")
    box.users_collection[0].objects.unlink(box)
    kit.objects.link(box)
    bpy.ops.object.collection_instance_add(
        collection=kit.name, location=(-1.3, 2.4, 0), rotation=(0, 0, 0.25)
    )
    material("wooden planks", bpy.context.object, color="#8A6F4D")


def render(file: Path) -> None:
    scene = bpy.context.scene
    bpy.ops.object.light_add(type="SUN", rotation=(math.radians(50), 0, math.radians(48)))
    bpy.context.object.data.energy = 4.5
    bpy.context.object.data.color = (1, 0.93, 0.82)
    scene.world = bpy.data.worlds.new("Sky")
    scene.world.use_nodes = True
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.5, 0.62, 0.85, 1)

    eye = Vector((1.6, -5.2, 2.1))
    gaze = Vector((-0.1, 3, 0.95)) - eye
    bpy.ops.object.camera_add(location=eye, rotation=gaze.to_track_quat("-Z", "Y").to_euler())
    scene.camera = bpy.context.object
    scene.camera.data.lens = 32

    scene.view_settings.look = "AgX - Medium High Contrast"
    scene.render.engine = "CYCLES"
    scene.cycles.samples = 12
    scene.cycles.max_bounces = 2
    scene.cycles.use_denoising = False  # Not every build of Blender has a denoiser.
    scene.render.resolution_x = 1050
    scene.render.resolution_y = 560
    scene.render.image_settings.file_format = "PNG" if file.suffix == ".png" else "JPEG"
    scene.render.filepath = str(file)
    bpy.ops.render.render(write_still=True)


bpy.ops.wm.read_homefile(use_empty=True)
lawn_with_a_path()
mossy_walls()
porch()
boulder()
fence()
crate()
picture = Path(sys.argv[-1] if "--" in sys.argv else "courtyard.jpg").absolute()
render(picture)
bpy.ops.wm.save_as_mainfile(filepath=str(picture.with_suffix(".blend")))
