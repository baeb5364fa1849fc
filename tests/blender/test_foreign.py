"""Texture sets, and Principled materials that were not made here."""

import shutil

import bpy
import numpy as np
import pytest
from blender_helpers import add, coordinates, gradients, make_folder, near, probe, shader, srgb
from PIL import Image

QUICK = {"sample_size": 64, "steps": 1, "seed": 1}
ACROSS, UP = np.meshgrid((np.arange(64) + 0.5) / 64, 1 - (np.arange(64) + 0.5) / 64)
COLOUR = np.dstack([ACROSS, UP, np.full_like(UP, 0.5)])
PACKED = np.dstack([np.ones_like(UP), 0.2 + 0.5 * UP, np.full_like(UP, 0.25)])


def save(file, values):
    Image.fromarray((values * 255).round().astype(np.uint8)).save(file)
    return file


def read(folder, pattern):
    (file,) = folder.glob(pattern)
    return np.asarray(Image.open(file)) / 255


class Theirs:
    """As an artist builds one: twice across the UVs, with gloss and metal packed in one image."""

    def __init__(self, folder):
        self.plane = add(uv="own")
        self.material = bpy.data.materials.new("Their Tiles")
        if bpy.app.version < (5, 0):
            self.material.use_nodes = True
        self.plane.data.materials.append(self.material)
        self.tree = self.material.node_tree
        self.mapping = self.node("Mapping", self.node("TexCoord").outputs["UV"])
        self.mapping.inputs["Scale"].default_value = (2, 2, 1)
        self.colour = self.image(save(folder / "a.png", COLOUR), is_data=False)
        self.feed("Base Color", self.node("NodeReroute", self.colour).outputs[0])
        split = self.node("SeparateColor", self.image(save(folder / "b.png", PACKED)))
        self.feed("Roughness", self.node("Invert", None, split.outputs[1]).outputs[0])
        self.feed("Metallic", split.outputs[2])
        normal = self.image(save(folder / "c.png", np.full((64, 64, 3), (0.74, 0.68, 0.9))))
        self.normal_map = self.node("NormalMap", None, normal)
        self.feed("Normal", self.normal_map.outputs[0])

    def node(self, kind, *sources):
        node = self.tree.nodes.new(kind if kind.startswith("Node") else f"ShaderNode{kind}")
        for source, target in zip(sources, node.inputs, strict=False):
            if source:
                self.tree.links.new(source, target)
        return node

    def image(self, file, is_data=True):
        node = self.node("TexImage", self.mapping.outputs[0])
        node.image = bpy.data.images.load(str(file))
        if is_data:
            node.image.colorspace_settings.is_data = True
        return node.outputs["Color"]

    def feed(self, name, source):
        self.tree.links.new(source, shader(self.material).inputs[name])

    def invert_colour_in_a_group(self):
        group = bpy.data.node_groups.new("Theirs", "ShaderNodeTree")
        for side in ("INPUT", "OUTPUT"):
            group.interface.new_socket("Color", in_out=side, socket_type="NodeSocketColor")
        given, invert, result = map(
            group.nodes.new, ["NodeGroupInput", "ShaderNodeInvert", "NodeGroupOutput"]
        )
        group.links.new(given.outputs[0], invert.inputs["Color"])
        group.links.new(invert.outputs[0], result.inputs[0])
        node = self.node("Group")
        node.node_tree = group
        self.tree.links.new(self.colour, node.inputs[0])
        self.feed("Base Color", node.outputs[0])


@pytest.fixture
def theirs(tmp_path):
    return Theirs(tmp_path)


def test_an_export_has_the_maps_that_reach_the_shader(api, theirs, tmp_path):
    exported = api.export(theirs.material, "gltf", out=tmp_path)
    near(read(exported, "*[cC]olor.png"), COLOUR, 0.003)
    near(read(exported, "*orm.png")[..., 1], 1 - PACKED[..., 1], 0.005)
    near(read(exported, "*orm.png")[..., 2], 0.25, 0.005)
    near(read(exported, "*normal*"), (0.74, 0.68, 0.9), 0.01)


def test_what_nodes_do_to_an_image_is_baked_and_leaves_no_trace(api, theirs, tmp_path):
    theirs.invert_colour_in_a_group()
    theirs.normal_map.inputs["Strength"].default_value = 0
    theirs.feed("Emission Color", theirs.colour)
    shader(theirs.material).inputs["Emission Strength"].default_value = 1
    light = np.where(COLOUR <= 0.04045, COLOUR / 12.92, ((COLOUR + 0.055) / 1.055) ** 2.4)
    blocks = (bpy.data.materials, bpy.data.node_groups, bpy.data.images, bpy.data.scenes)
    before = [each[:] for each in blocks]

    exported = api.export(theirs.material, "gltf", out=tmp_path)
    near(read(exported, "*[cC]olor.png"), srgb(1 - light), 0.01)
    near(read(exported, "*normal*"), (0.5, 0.5, 1), 0.01)
    near(read(exported, "*emissi*"), COLOUR, 0.005)
    assert [each[:] for each in blocks] == before
    assert bpy.context.selected_objects == [theirs.plane]


def test_enlarging_keeps_the_artists_nodes_and_the_look(theirs):
    theirs.invert_colour_in_a_group()
    names = ("Base Color", "Roughness", "Metallic")
    before = [probe(theirs.material, name) for name in names]
    bpy.ops.stablematerials.enlarge(size="256")
    assert bpy.data.materials[:] == [theirs.plane.active_material] == [theirs.material]
    assert theirs.material.name == "Their Tiles"
    sizes = [node.image.size[0] for node in theirs.tree.nodes if node.type == "TEX_IMAGE"]
    assert sizes == [256] * 4
    for name, picture in zip(names, before, strict=True):
        assert np.abs(probe(theirs.material, name) - picture).mean() < 0.03, name


def test_a_variation_lies_as_its_source_did(api, theirs):
    before = coordinates(theirs.material)
    varied = api.vary(theirs.material, strength=0.02, **QUICK)
    assert theirs.plane.active_material == varied != theirs.material
    assert varied.name.startswith("Their Tiles")
    assert np.abs(coordinates(varied) - before).mean() < 0.1  # Any other tile size gives 0.25.


def test_a_material_without_images_or_with_a_missing_one_is_refused(api, theirs, tmp_path):
    with pytest.raises(api.BadInput, match="has no image textures"):
        api.export(bpy.data.materials.new("Bare"), out=tmp_path)
    (tmp_path / "a.png").unlink()
    with pytest.raises(api.BadInput, match=r"a\.png has no pixels"):
        api.vary(theirs.material)


@pytest.fixture
def texture_set(tmp_path):
    folder = tmp_path / "Tiles012_1K"
    folder.mkdir()
    save(folder / "Tiles012_1K_Color.png", COLOUR)
    save(folder / "Tiles012_1K_Gloss.png", np.full((64, 64), 0.8))
    return folder


def test_a_texture_set_is_applied_from_its_zip(api, texture_set):
    add()
    material = api.apply(shutil.make_archive(texture_set, "zip", texture_set), tile_size=2)
    near(gradients(material), [[0.5, 0], [0, 0.5]])
    near(probe(material, "Roughness"), 0.2)


def test_after_varying_a_set_another_objects_own_material_is_varied(api, texture_set, tmp_path):
    settings = bpy.context.scene.stablematerials
    settings.count = 1
    first = add()
    bpy.ops.stablematerials.open_texture_set(filepath=str(texture_set / "Tiles012_1K_Color.png"))
    bpy.ops.stablematerials.vary(strength="near")
    assert first.active_material.name.startswith("tiles_012")
    near(srgb(probe(first.active_material, "Base Color")).mean((0, 1)), 0.5, 0.05)

    other = add(location=(0, 0, 1))
    green = api.apply(make_folder(tmp_path / "green", text="lawn", basecolor=(0.1, 0.6, 0.1)))
    bpy.ops.stablematerials.vary(strength="near")
    assert other.active_material != green
    near(srgb(probe(other.active_material, "Base Color")).mean((0, 1)), (0.1, 0.6, 0.1), 0.05)
