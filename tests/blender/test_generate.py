"""Through a real worker and the starter."""

import io
import json
import textwrap
from pathlib import Path

import bpy
import numpy as np
import pytest
from blender_helpers import add, images_of, other_blender, probe, srgb
from PIL import Image

ROOT = Path(__file__).parents[2]
QUICK = {"sample_size": 64, "seed": 1}


def recipe(material):
    return json.loads(material["stablematerials_recipe"])


def assert_shows_its_base_colour(plane):
    """From one repeat, with a pixel of the render for each of the map's."""
    packed = images_of(plane.active_material)["basecolor"].packed_file.data
    levels = np.asarray(Image.open(io.BytesIO(packed)))[::-1]
    view = {"location": (0.5, 0.5, 10), "width": 1, "side": len(levels)}
    shown = srgb(probe(plane.active_material, "Base Color", **view)) * 255
    assert np.abs(shown - levels).mean() < levels.std((0, 1)).mean() / 10


def test_the_operator_textures_from_text_and_from_an_image_and_cycles_renders_it():
    plane = add()
    assert bpy.ops.stablematerials.generate(prompt="green grass", seed=3, size=256) == {"FINISHED"}
    assert {image.size[:] for image in images_of(plane.active_material).values()} == {(256, 256)}
    assert_shows_its_base_colour(plane)
    picture = ROOT / "tests/standin/prompt.png"
    bpy.ops.stablematerials.generate(image=str(picture), seed=3, size=128)
    request = recipe(plane.active_material)["request"]
    assert (request["text"], request["image"]) == ("", "prompt.png")
    assert_shows_its_base_colour(plane)
    assert len(plane.material_slots) == 1


def test_the_operator_without_arguments_reads_the_panel():
    plane, settings = add(), bpy.context.scene.stablematerials
    settings.prompt = "sand"
    settings.count = 1
    settings.use_seed = True
    settings.seed = 9
    settings.tile_size = 3
    bpy.ops.stablematerials.generate(size=64)
    request = recipe(plane.active_material)["request"]
    assert (request["text"], request["seed"], request["size"]) == ("sand", 9, [64, 64])
    assert plane.active_material.stablematerials.tile_size == pytest.approx(3)


def test_the_api_returns_the_material_and_names_the_model(api, capsys):
    chosen, selected = add(), add()
    material = api.generate("sand", objects=[chosen], **QUICK)
    assert chosen.active_material == material and selected.active_material is None
    assert (
        "model starter" in (said := capsys.readouterr().out) and "stablematerials download" in said
    )


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"prompt": " "}, "prompt is empty"),
        ({"image": "nowhere.png"}, "no image named"),
        ({"image": __file__}, "not an image"),
        ({"prompt": "a", "size": 7}, "size cannot be"),
    ],
)
def test_bad_input_raises_and_changes_nothing(api, options, phrase):
    plane = add()
    with pytest.raises(RuntimeError, match=phrase):
        bpy.ops.stablematerials.generate(**options)
    with pytest.raises(api.BadInput, match=phrase):
        api.generate(**options)
    assert not plane.material_slots and not bpy.data.materials and not bpy.data.images


def test_regenerating_keeps_tweaks_and_finds_the_picture_in_the_folder(api, tmp_path):
    plane, picture = add(), bpy.data.images.new("Picture", 64, 64)
    picture.generated_type = "COLOR_GRID"
    material = api.generate("tiles", image=picture, out=tmp_path / "out", **QUICK)
    material.stablematerials.rotation, twin = 0.5, material.copy()
    before = images_of(material)["basecolor"].packed_file.data
    bpy.data.images.remove(picture)
    assert images_of(api.regenerate(material))["basecolor"].packed_file.data == before
    api.regenerate(material, 256)
    assert plane.active_material == material and material.stablematerials.rotation == pytest.approx(
        0.5
    )

    def sizes(tree):
        own = {node.image.size[0] for node in tree.nodes if node.type == "TEX_IMAGE"}
        return own.union(*(sizes(node.node_tree) for node in tree.nodes if node.type == "GROUP"))

    assert (sizes(material.node_tree), sizes(twin.node_tree)) == ({256}, {64})
    bpy.ops.stablematerials.reuse_recipe()
    settings = bpy.context.scene.stablematerials
    assert (settings.prompt, settings.seed, settings.use_image) == ("tiles", 1, True)


def test_a_recipe_is_refused_by_other_weights_and_names_no_path(api):
    material = api.generate("sand", **QUICK)
    stored = recipe(material)
    stored["model"] = {"name": "/some/folder", "weights": {"vae": "other"}}
    material["stablematerials_recipe"] = json.dumps(stored)
    with pytest.raises(api.BadInput, match="other weights than those of the model starter"):
        api.regenerate(material)


def test_the_command_textures_a_scene_and_sets_the_exit_status(addon, tmp_path, capsys):
    add().name = "Wall"
    add().name = "Other"
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "in.blend"))
    scene = [
        "--open",
        str(tmp_path / "in.blend"),
        "--objects",
        "Wall",
        "--save",
        str(tmp_path / "out.blend"),
    ]
    arguments = ["generate", "sand", "--count", "2", "--sample-size", "64", "--json", *scene]
    assert addon.command.main(arguments) == 0
    assert (
        len(
            [
                json.loads(line)
                for line in capsys.readouterr().out.splitlines()
                if line.startswith("{")
            ]
        )
        == 2
    )
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "out.blend"))
    assert (
        bpy.data.objects["Wall"].active_material and not bpy.data.objects["Other"].active_material
    )
    assert len([material for material in bpy.data.materials if material.asset_data]) == 2
    for refused in (arguments, ["generate"], ["generate", "a", "--objects", "Wall"], ["dance"]):
        assert addon.command.main(refused) == 2
    assert addon.command.main(["download"]) == 1
    assert "online access is off" in capsys.readouterr().err


def run_example(name, picture, then=""):
    script = """
        import runpy
        enable()
        shrink = lambda scene: setattr(scene.render, "resolution_percentage", 10)
        bpy.app.handlers.render_init.append(bpy.app.handlers.persistent(shrink))
        runpy.run_path(sys.argv[1])
        bpy.app.handlers.render_init.remove(shrink)  # Or the bpy module would hang at exit.
    """
    code = textwrap.dedent(script) + textwrap.dedent(then)
    other_blender(code, ROOT / "examples" / name, "--", picture, seconds=900)
    assert np.asarray(Image.open(picture).convert("L")).std() > 10


def test_the_example(tmp_path):
    run_example("texture_scene.py", tmp_path / "render.png")


@pytest.mark.large
def test_the_courtyard_has_a_path_and_a_wall_that_is_mossy_and_damp_at_its_foot(tmp_path):
    checks = """
        bpy.context.scene.render.resolution_percentage = 100
        assert sum(obj.type in ("MESH", "EMPTY") for obj in bpy.context.scene.objects) == 10

        def seen(location, rotation=(0, 0, 0), width=0.3):
            view = {"location": location, "rotation": rotation, "width": width}
            return srgb(probe_all("Base Color", **view)).reshape(-1, 3)

        near(seen((0.15, 0, 1)).mean(0) * 255, (0xA3, 0x9A, 0x8A), 25)
        near(seen((3, -3, 1), width=1.6).mean(0) * 255, (0x5A, 0x6B, 0x2E), 15)
        front = FROM_THE_FRONT["rotation"]
        foot, top = (
            np.vstack([seen((x, 2.5, z), front, 0.5) for x in (-3.2, -2.6, 2.8, 3.4, 5, 6)])
            for z in (0.3, 3.2)
        )
        is_moss = foot[:, 1] > foot[:, 0]
        assert 0.1 < is_moss.mean() < 0.9
        assert (top[:, 1] > top[:, 0]).mean() < is_moss.mean() / 2
        assert foot[~is_moss].mean() < 0.8 * top.mean()
    """
    run_example("courtyard.py", tmp_path / "courtyard.png", checks)


def test_enabled_without_preferences_as_on_a_render_farm():
    script = """
        import addon_utils
        api = addon_utils.enable(PACKAGE, persistent=True).api
        assert PACKAGE not in bpy.context.preferences.addons
        print(api.generate("sand", seed=1, sample_size=64).name)
    """
    assert "sand 1" in other_blender(script)
