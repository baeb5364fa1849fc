"""What the node tree computes, measured in renders of a material with known maps."""

import math

import bpy
import numpy as np
import pytest
from blender_helpers import (
    TILT,
    add,
    coordinates,
    gradients,
    make_folder,
    near,
    other_blender,
    probe,
    render,
)
from mathutils import Euler, Matrix

both_projections = pytest.mark.parametrize("uv", ["own", False], ids=["uv", "box"])


@both_projections
def test_each_map_reaches_its_input_in_its_colour_space(api, folder, uv):
    add(uv=uv)
    material = api.apply(folder)
    near(probe(material, "Base Color")[..., 2], 0.216, 0.005)
    near(probe(material, "Roughness"), 0.6, 0.005)
    near(probe(material, "Metallic"), 0.2, 0.005)
    near(probe(material, "Normal"), TILT)


@both_projections
def test_a_tile_has_its_size_in_metres_on_objects_of_any_size(api, folder, uv):
    small = add(uv=uv, size=2)
    large = add(uv=uv, size=2, location=(50, 0, 0))
    large.scale = (5, 5, 5)
    material = api.apply(folder, [small, large], tile_size=2)
    assert small.active_material == large.active_material == material
    for x in (0, 50):
        near(gradients(material, location=(x, 0, 10)), np.eye(2) / 2)
    material.stablematerials.tile_size = 4
    near(gradients(material, location=(50, 0, 10)), np.eye(2) / 4)


@both_projections
def test_metres_follow_the_scenes_unit_scale(api, folder, uv):
    bpy.context.scene.unit_settings.scale_length = 0.5
    add(uv=uv)
    near(gradients(api.apply(folder)), np.eye(2) / 2)


@both_projections
@pytest.mark.parametrize("size", [(64, 64), (128, 64)])
def test_rotation_turns_the_picture_and_its_normals_together(api, tmp_path, uv, size):
    add(uv=uv)
    material = api.apply(make_folder(tmp_path / "turned", size), tile_size=2)
    live = material.stablematerials
    live.rotation = 0.6
    turn = np.array(Euler((0, 0, 0.6)).to_matrix())
    near(gradients(material), turn[:2, :2] * [1, size[0] / size[1]] / 2, 0.03)
    near(probe(material, "Normal"), turn @ TILT)
    near([live.tile_size, live.rotation], [2, 0.6], 1e-6)


@pytest.mark.parametrize(
    "degrees", [(0, 0, 0), (90, 0, 0), (90, 0, 90), (90, 0, 180), (90, 0, 270), (180, 0, 180)]
)
def test_the_box_is_upright_and_lit_rightly_on_every_side_of_a_turned_cube(api, folder, degrees):
    cube = add("cube", uv=False, rotation=(0.3, 0.5, 0.7))
    cube.scale = (1, 1.5, -2)  # Stretched and mirrored.
    material = api.apply(folder, tile_size=2)
    mirror = np.diag([1, 1, -1])
    view = np.array(Euler(np.radians(degrees)).to_matrix())
    frame = np.array(cube.rotation_euler.to_matrix()) @ mirror @ view @ np.diag([-1, 1, 1])
    camera = {
        "location": frame[:, 2] * 10,
        "rotation": Matrix(frame.tolist()).to_euler(),
        "width": 1.8,
    }
    near(gradients(material, **camera), np.eye(2) / 2)
    near(probe(material, "Normal", **camera), frame @ TILT)


@both_projections
def test_tint_roughness_metal_and_normal_strength(api, folder, uv):
    add(uv=uv)
    material = api.apply(folder)
    live = material.stablematerials
    live.tint = (1, 1, 0.5, 1)
    live.roughness = 0.5
    live.normal_strength = 0
    near(probe(material, "Base Color")[..., 2], 0.108, 0.005)
    near(probe(material, "Roughness"), 0.3, 0.005)
    near(probe(material, "Normal"), (0, 0, 1))
    live.override_metal = True
    live.metal = 1
    near(probe(material, "Metallic"), 1, 0.005)
    live.override_metal = False
    near(probe(material, "Metallic"), 0.2, 0.005)


@both_projections
def test_breaking_repetition_makes_neighbouring_tiles_differ(api, folder, uv):
    add(uv=uv, size=8)
    material = api.apply(folder)

    def share_unlike_next_tile():
        picture = coordinates(material, width=8, side=64)
        return (np.abs(picture[:, 8:] - picture[:, :-8]).max(2) > 0.1).mean()

    assert share_unlike_next_tile() == 0
    material.stablematerials.break_repetition = 1
    assert 0.3 < share_unlike_next_tile() < 0.8


@both_projections
def test_displacement_moves_the_surface_and_replaces_the_normal_map(api, folder, uv):
    cube = add("cube", uv=uv, size=1)
    cube.scale = (2, 2, 2)
    material = api.apply(folder)

    def top():
        view = {"location": (0, -10, 1), "rotation": (math.pi / 2, 0, 0)}
        return probe(material, "Roughness", width=0.4, side=40, **view)

    assert (top()[:, 20, 0] > 0).sum() == 20
    bpy.ops.stablematerials.displace()
    assert material.stablematerials.displacement == pytest.approx(0.03)
    assert cube.modifiers[-1].render_levels == 8
    cube.modifiers[-1].render_levels = 3
    material.stablematerials.displacement = 0.4
    # Height 0.75 is a quarter of 0.4 m above the middle level.
    assert (top()[:, 20, 0] > 0).sum() == 30
    near(probe(material, "Normal", width=0.5), (0, 0, 1))
    material.stablematerials.displacement = 0
    near(probe(material, "Normal", width=0.5) @ (0, 0, 1), TILT[2])


@both_projections
def test_steep_displacement_does_not_move_the_colour(api, tmp_path, uv):
    add(uv=uv)
    ridges = np.sin(np.arange(64) * np.pi / 4) / 2 + 0.5
    material = api.apply(make_folder(tmp_path / "ridged", height=ridges))
    flat = coordinates(material, width=1.7)
    api.displace(material)
    bpy.context.object.modifiers[-1].render_levels = 7
    near(coordinates(material, width=1.7), flat)


@both_projections
def test_occlusion_opacity_and_emission(api, tmp_path, uv):
    add(uv=uv)
    extras = {"occlusion": 0.5, "opacity": 0.4, "emission": (1, 0.5, 0)}
    material = api.apply(make_folder(tmp_path / "lamp", basecolor=1, **extras))
    near(probe(material, "Base Color"), 0.5, 0.005)
    near(probe(material, "Alpha"), 0.4, 0.005)
    near(render().mean((0, 1)), np.array([1, 0.216, 0]) * 0.4)
    material.stablematerials.occlusion = 0
    material.stablematerials.emission = 2
    near(probe(material, "Base Color"), 1, 0.005)
    near(probe(material, "Emission Color"), (2, 0.432, 0), 0.005)


def test_an_aces_colour_configuration(folder, tmp_path):
    script = """
        api = enable().api
        bpy.ops.wm.read_homefile(use_empty=True)
        for uv in ("own", False):
            plane = add(uv=uv)
            material = api.apply(sys.argv[1])
            material.stablematerials.roughness = 0.5
            assert np.allclose(probe(material, "Roughness"), 0.3, atol=0.005)
            assert np.allclose(probe(material, "Normal"), TILT, atol=0.02)
            colour = probe(material, "Base Color").reshape(-1, 3)
            from mathutils import Color
            blue = [Color(pixel).from_scene_linear_to_rec709_linear()[2] for pixel in colour]
            assert np.allclose(blue, 0.216, atol=0.01) and np.ptp(colour[:, 2]) > 0.05
            bpy.data.objects.remove(plane)

        picture = bpy.data.images.new("Red", 8, 8, float_buffer=True)
        picture.pixels[:] = [*Color((1, 0.216, 0)).from_rec709_linear_to_scene_linear(), 1] * 64
        api.generate(image=picture, sample_size=64, out=sys.argv[2])
        seen = Image.open(next(Path(sys.argv[2]).glob("*/prompt.png"))).getpixel((0, 0))
        assert np.allclose(seen, (255, 128, 0), atol=2), seen
    """
    other_blender(
        script, folder, tmp_path / "out", OCIO="ocio://cg-config-v2.1.0_aces-v1.3_ocio-v2.3"
    )


def test_it_is_lit_like_a_surface(api, folder):
    """With the real shader: a sun that the normals lean towards lights it more."""
    add()
    api.apply(folder)
    bpy.ops.object.light_add(type="SUN", rotation=(0, 0.8, 0))
    towards = render().mean()
    bpy.context.object.rotation_euler = (0, -0.8, 0)
    assert towards > 2 * render().mean() > 0
