"""Every plain material of a scene, from its name."""

import json

import bpy
import numpy as np
import pytest
from blender_helpers import add, images_of, near, probe, shader, srgb
from PIL import Image

QUICK = {"sample_size": 64, "steps": 1, "seed": 1}


def dress(name, obj=None, **inputs):
    obj = obj or add()
    material = bpy.data.materials.new(name)
    if bpy.app.version < (5, 0):
        material.use_nodes = True
    for label, value in inputs.items():
        shader(material).inputs[label.replace("_", " ").title()].default_value = value
    obj.data.materials.append(material)
    return material


def prompt_of(material):
    return json.loads(material.get("stablematerials_recipe", "{}")).get("request", {}).get("text")


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("Brick_Red.001", "brick red"),
        ("M_OldOakPlanks02_4K", "old oak planks"),
        ("mat-rusty steel #8A6F4D", "rusty steel #8A6F4D"),
        ("Béton brut", "béton brut"),
        ("苔.002", "苔"),
        ("Material.003", ""),
        ("lambert1", ""),
        ("initialShadingGroup", ""),
    ],
)
def test_a_name_becomes_a_prompt(addon, name, prompt):
    assert addon.scene.plain.prompt_from(name) == prompt


def test_each_plain_material_is_textured_once_and_in_place(api, folder, tmp_path):
    brick = dress("Brick_Red.001")
    twin = dress("Brick_Red")
    unnamed = dress("Material.004")
    bpy.context.object.name = "Gravel Path"
    hidden = dress("Slate")
    instanced = bpy.data.collections.new("Roof")
    instanced.objects.link(bpy.context.object)
    bpy.context.collection.objects.unlink(bpy.context.object)
    bpy.ops.object.collection_instance_add(collection="Roof")
    untouched = [
        dress("Material"),
        dress("Window", transmission_weight=1),
        dress("Bulb", emission_strength=5),
        dress("Skipped"),
        dress("Marble"),
        bpy.data.materials.new("Unused"),
    ]
    marble = untouched[-2].node_tree
    noise = marble.nodes.new("ShaderNodeTexNoise")
    marble.links.new(noise.outputs[0], shader(untouched[-2]).inputs["Roughness"])
    ours = api.apply(folder, [add()])
    wall = add(location=(0, 0, 1))
    wall.data.materials.append(brick)

    corrections = {"Slate": "grey slate roof", "Skipped": ""}
    textured = api.texture_scene(corrections, out=tmp_path / "out", **QUICK)
    assert {material.name: prompt_of(material) for material in textured} == {
        "Brick_Red": "brick red",
        "Brick_Red.001": "brick red",
        "Material.004": "gravel path",
        "Slate": "grey slate roof",
    }
    assert set(textured) == {brick, twin, unnamed, hidden}
    assert len(list((tmp_path / "out").iterdir())) == 3
    assert images_of(brick) == images_of(twin)
    assert not any(map(prompt_of, untouched))
    assert prompt_of(ours) == "Known test tiles of clay"
    assert wall.active_material == brick
    colours = probe(brick, "Base Color")
    (file,) = tmp_path.glob("out/brick_red*/*basecolor.png")
    near(srgb(colours).mean((0, 1)), np.asarray(Image.open(file)).mean((0, 1)) / 255, 0.04)
    assert colours.std((0, 1)).max() > 0
    assert api.texture_scene({"Skipped": ""}) == []
    with pytest.raises(api.BadInput, match="no plain material 'Window'"):
        api.texture_scene({"Window": "frosted glass"})


def test_the_panel_takes_corrected_prompts():
    with pytest.raises(RuntimeError, match="no plain materials"):
        bpy.ops.stablematerials.texture_scene()
    wall, floor = dress("Wall"), dress("Floor")
    settings = bpy.context.scene.stablematerials
    settings.size = "256"
    settings.use_sample_size = True
    settings.sample_size = (64, 64)
    prompts = [
        {"name": "Wall", "prompt": "white plaster", "is_wanted": True},
        {"name": "Floor", "prompt": "floor", "is_wanted": False},
    ]
    bpy.ops.stablematerials.texture_scene(prompts=prompts)
    assert (prompt_of(wall), prompt_of(floor)) == ("white plaster", None)


def test_the_command(addon, tmp_path, capsys):
    dress("Sand")
    dress("Material")
    dress("Wall")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "in.blend"))
    files = [f"--open={tmp_path / 'in.blend'}", f"--save={tmp_path / 'out.blend'}"]
    arguments = ["texture", *files, "--sample-size=64", "--prompt", "Wall", "red brick"]
    assert addon.command.main(arguments) == 0
    assert "Material: (no prompt" in capsys.readouterr().err
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "out.blend"))
    prompts = {material.name: prompt_of(material) for material in bpy.data.materials}
    assert prompts == {"Material": None, "Sand": "sand", "Wall": "red brick"}
    assert addon.command.main(arguments) == 2  # It overwrites nothing.
    assert addon.command.main(["texture", files[0]]) == 2
