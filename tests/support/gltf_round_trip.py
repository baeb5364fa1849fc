"""A scene with an object for each thing that glTF lacks, rendered before and after an export.

It runs in a Blender of its own, since the exporter makes the bpy 4.2 module crash as Python exits.
"""

import math

import bpy
import numpy as np
from blender_helpers import add, add_nodes_cube, make_folder, move_uvs, probe_all
from mathutils import Matrix

CASES = [
    "small floor",
    "large floor",
    "own uvs",
    "no uvs",
    "mirrored wall",
    "tint and metal",
    "colour",
    "extras",
    "layers",
    "second slot",
    "linked duplicate",
    "geometry nodes",
    "text",
    "array",
]
CHANNELS = ["Base Color", "Roughness", "Metallic", "Normal", "Alpha", "Emission Color"]
COLUMNS = 4
CELL_WIDTH = 8
CELL_PIXELS = 32


def cell(picture, case):
    row, column = divmod(CASES.index(case), COLUMNS)
    return np.hsplit(np.vsplit(picture, COLUMNS)[row], COLUMNS)[column]


def wavy_folder(path, **maps):
    across = np.sin(np.arange(64) * math.tau / 64) / 3 + 0.5
    u, v = np.meshgrid(across, across[::2])
    defaults = {"basecolor": np.dstack([u, v, u * v]), "roughness": v, "height": u}
    return make_folder(path, (64, 32), path.name, **defaults | maps)


def build(api, scratch):
    objects = {}

    def dress(case, obj, folder=None, **controls):
        objects[case] = obj
        obj.name = case
        material = api.apply(folder or wavy_folder(scratch / case), [obj], tile_size=5)
        for control, value in controls.items():
            setattr(material.stablematerials, control, value)
        return material

    shared = wavy_folder(scratch / "shared")
    dress("small floor", add(size=3), shared, rotation=0.4)
    dress("large floor", add(), shared)
    objects["large floor"].scale = (3, 3, 1)
    unwrapped = add(size=3)
    move_uvs(unwrapped, lambda uvs: uvs[:, ::-1] * (-0.5, 0.5))
    dress("own uvs", unwrapped, shared)
    unwrapped.scale = (2, 1.5, 1)
    dress("no uvs", add("cube", uv=False, size=4, rotation=(0.5, 0.6, 0)), shared)
    dress("mirrored wall", add("cube", rotation=(math.pi / 2, 0, 0)), shared)
    objects["mirrored wall"].scale = (-3, 0.3, 2)
    tweaks = {"tint": (1, 0.5, 0.25, 1), "override_metal": True, "metal": 0.9, "roughness": 0.5}
    dress("tint and metal", add(size=6), **tweaks)
    dress("colour", add(size=6), color=(0.1, 0.3, 0.5, 1), saturation=0.7, roughness=1.3)
    extras = wavy_folder(scratch / "extras", opacity=0.6, emission=(1, 0.5, 0), occlusion=1)
    dress("extras", add(size=6), extras, emission=3)
    base = dress("layers", add("cube", size=4, rotation=(0.5, 0.6, 0)), rotation=0.3)
    moss = wavy_folder(scratch / "moss", basecolor=(0.1, 0.6, 0.1), normal=(0.3, 0.5, 0.95))
    api.layer(base, moss, amount=0.5, softness=0.5)

    halves = add("grid", size=6, x_subdivisions=2, y_subdivisions=2)
    dress("second slot", halves, shared)
    halves.data.materials.append(objects["colour"].active_material)
    halves.data.polygons[0].material_index = 1
    duplicate = objects["large floor"].copy()
    duplicate.scale = (2, 2, 2)
    bpy.context.scene.collection.objects.link(duplicate)
    dress("linked duplicate", duplicate, scratch / "tint and metal")
    dress("geometry nodes", add_nodes_cube(as_instance=True), shared)
    objects["geometry nodes"].scale = (3, 3, 3)
    bpy.ops.object.text_add()
    dress("text", bpy.context.object, shared)
    objects["text"].data.body = "M"
    objects["text"].data.size = 5
    dress("array", add(), shared)
    objects["array"].modifiers.new("Array", "ARRAY")

    # A render cannot judge this one: the nodes darken the colour, where glTF has a map for it.
    api.apply(wavy_folder(scratch / "occluded", occlusion=0.4), [add(location=(99, 0, 0))])

    for case, obj in objects.items():
        row, column = divmod(CASES.index(case), COLUMNS)
        obj.location = ((column - 1.5) * CELL_WIDTH, (row - 1.5) * CELL_WIDTH, 0)


def renders():
    view = {"width": COLUMNS * CELL_WIDTH, "side": COLUMNS * CELL_PIXELS}
    return np.array([probe_all(name, **view) for name in CHANNELS])


def contents():
    kinds = ["scenes", "objects", "meshes", "curves", "materials", "images", "node_groups"]
    names = [getattr(bpy.data, kind).keys() for kind in kinds]
    for obj in bpy.data.objects:
        slots = [(slot.link, slot.name) for slot in obj.material_slots]
        modifiers = [(modifier.name, modifier.show_viewport) for modifier in obj.modifiers]
        names.append([obj.data.name, obj.select_get(), slots, modifiers])
    return names


def run(addon, scratch):
    bpy.ops.wm.read_homefile(use_empty=True)
    build(addon.api, scratch)
    before = renders()
    present = contents()
    bpy.ops.export_scene.gltf(filepath=str(scratch / "scene.glb"), export_apply=True)
    assert contents() == present
    restored = renders()

    # An export that fails leaves nothing of its own in the file that is saved next.
    addon.glTF2_pre_export_callback({"gltf_selected": True, "gltf_apply": False})
    assert contents() != present
    bpy.ops.wm.save_as_mainfile(filepath=str(scratch / "scene.blend"))
    assert contents() == present

    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.import_scene.gltf(filepath=str(scratch / "scene.glb"))
    # Cycles skews a normal map by an uneven scale, where glTF's viewers do not.
    for obj in [obj for obj in bpy.data.objects if obj.type == "MESH"]:
        obj.data = obj.data.copy()
        obj.data.transform(Matrix.Diagonal([*np.abs(obj.scale), 1]))
        obj.scale = np.sign(obj.scale)
    assert "shared 5" in bpy.data.materials
    tree = bpy.data.materials["occluded 5"].node_tree
    (source,) = [node.inputs["Occlusion"] for node in tree.nodes if "Occlusion" in node.inputs]
    tree.links.new(source.links[0].from_socket, tree.nodes["Principled BSDF"].inputs["Metallic"])
    occlusion = probe_all("Metallic", location=(99, 0, 10), width=1)
    pictures = {"before": before, "restored": restored, "occlusion": occlusion}
    np.savez(scratch / "renders.npz", **pictures, after=renders())
