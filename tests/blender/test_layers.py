"""Layers, measured by the roughness that they render: 0.2 below, and 1 on top."""

import bpy
import numpy as np
import pytest
from blender_helpers import (
    FROM_THE_FRONT,
    add,
    gradients,
    make_folder,
    near,
    other_blender,
    probe,
    render,
    shader,
)

RAMP = (np.arange(64) + 0.5) / 64
CLEAN = {"patches": 0, "softness": 0.01}


@pytest.fixture
def base_folder(tmp_path):
    """It rises to the right, within a narrow range and not evenly."""
    return make_folder(tmp_path / "base", height=0.4 + RAMP**2 / 10, roughness=0.2)


@pytest.fixture
def top(tmp_path):
    return make_folder(tmp_path / "top", text="Moss", basecolor=(0, 1, 0), roughness=1)


@pytest.fixture
def base(api, base_folder):
    """One tile, seen whole by the camera."""
    plane = add("grid", x_subdivisions=32, y_subdivisions=32)
    for vertex in plane.data.vertices:
        vertex.co.xy = (vertex.co.x + 1, vertex.co.y + 1)
    plane.location = (-1, -1, 0)
    return api.apply(base_folder, tile_size=2)


def cover(material, **camera):
    return (probe(material, "Roughness", **camera)[..., 0] - 0.2) / 0.8


@pytest.mark.parametrize(("by", "side"), [("low", 1), ("high", -1)])
def test_the_amount_is_the_share_that_is_covered_from_the_low_or_high_parts(
    api, base, top, by, side
):
    assert api.layer(base, top, by=by, amount=0.25, **CLEAN) == base
    (layer,) = api.layers(base)
    for amount in (0.25, 0.75, 0, 1):
        layer.amount = amount
        shown = cover(base)[:, ::side]
        near(shown.mean(), amount, 0.04)
        assert (np.diff(shown.mean(0)) < 0.01).all()
    near(probe(base, "Base Color"), (0, 1, 0))


def test_softness_widens_the_edge(api, base, top):
    api.layer(base, top, amount=0.5, **CLEAN)
    assert (np.abs(cover(base) - 0.5) < 0.45).mean() < 0.1
    api.layers(base)[0].softness = 0.5
    near((np.abs(cover(base) - 0.5) < 0.45).mean(), 0.45, 0.06)


def test_the_layers_own_peaks_come_through_first(api, base, tmp_path):
    ridge = make_folder(tmp_path / "ridge", text="Ridge", height=RAMP[::-1, None], roughness=1)
    api.layer(base, ridge, amount=0.5, tile_size=2, **CLEAN)
    shown = cover(base)
    assert shown[-8:].mean() > shown[:8].mean() + 0.1


def test_by_slope(api, base_folder, top):
    add("cube", rotation=(np.pi, 0, 0))  # It is the world's up that counts.
    base = api.layer(api.apply(base_folder), top, by="slope")
    near(cover(base), 1)
    near(cover(base, **FROM_THE_FRONT), 0)
    api.layers(base)[0].adjust(invert=1)
    near(cover(base), 0)
    near(cover(base, **FROM_THE_FRONT), 1)


def test_by_height_in_the_world(api, base_folder, top):
    add("cube", location=(0, 0, 5))
    base = api.layer(api.apply(base_folder), top, by="height", amount=0.25)
    shown = cover(base, location=(0, -10, 5), rotation=FROM_THE_FRONT["rotation"])
    near(shown[:3], 1)
    near(shown[14:], 0)
    near(shown.mean(), 0.25, 0.06)


def test_by_paint_on_vertices(api, base, top):
    api.layer(base, top, by="paint")
    near(cover(base), 0)
    mesh = bpy.context.object.data
    for vertex, paint in zip(mesh.vertices, mesh.color_attributes.active_color.data, strict=True):
        paint.color = [float(vertex.co.y > 1)] * 4
    mesh.update()
    shown = cover(base)
    near(shown[:15], 0)
    near(shown[17:], 1)


def test_a_coarse_mesh_is_painted_on_an_image_that_is_saved(api, addon, base_folder, top, tmp_path):
    floor = add()
    base = api.layer(api.apply(base_folder), top, by="paint")
    addon.scene.painting.start(floor, api.layers(base)[0])
    assert floor.mode == "TEXTURE_PAINT"
    canvas = bpy.context.scene.tool_settings.image_paint.canvas
    strokes = np.ones((canvas.size[1], canvas.size[0], 4), np.float32)
    strokes[: canvas.size[1] // 2, :, :3] = 0
    canvas.pixels.foreach_set(strokes.ravel())
    bpy.ops.object.mode_set(mode="OBJECT")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    shown = cover(bpy.data.objects["Plane"].active_material)
    near(shown[:15], 0)
    near(shown[17:], 1)


def test_a_layer_of_the_same_material_stays_in_line_with_it(api, base):
    base.stablematerials.rotation = 0.4
    api.layer(base, base, amount=1, roughness=0.5)
    base.stablematerials.tile_size = 3
    base.stablematerials.roughness = 2
    near(probe(base, "Roughness"), 0.1, 0.005)
    wet = probe(base, "Base Color")
    api.layers(base)[0].remove()
    near(probe(base, "Roughness"), 0.4, 0.005)
    near(probe(base, "Base Color"), wet)


def test_a_material_as_a_layer_brings_its_adjustments_and_its_glow(api, base, tmp_path):
    lava = api.apply(make_folder(tmp_path / "lava", text="Lava", emission=(1, 0, 0)), [])
    lava.stablematerials.tile_size = 4
    api.layer(base, lava, amount=1)
    near(gradients(base), np.eye(2) / 4)
    assert render()[..., 0].min() > 0.99


def test_another_materials_group_can_be_mixed_in_by_hand(api, base, folder):
    other = api.apply(folder, [])
    tree = base.node_tree
    node = tree.nodes.new("ShaderNodeGroup")
    node.node_tree = other.node_tree.nodes["StableMaterials"].node_tree
    node.inputs["Tile Size"].default_value = 4
    tree.links.new(node.outputs["Base Color"], shader(base).inputs["Base Color"])
    near(gradients(base), np.eye(2) / 4)


def test_four_layers_render_in_order_and_a_fifth_is_refused(api, base, tmp_path, top):
    """With every option on, which is when Cycles' stack for a shader could run out."""
    busy = {"break_repetition": 1, "color": (0.2, 0.3, 0.1, 1), "hue": 0.4}
    for step in range(4):
        folder = make_folder(tmp_path / str(step), text=str(step), roughness=0.4 + step / 5)
        api.layer(base, folder, amount=0.8 - step / 5, **CLEAN, **busy)
    with pytest.raises(api.BadInput, match="4 layers already"):
        api.layer(base, top)
    near(probe(base, "Roughness")[16, [3, 9, 16, 22, 28], 0], [1, 0.8, 0.6, 0.4, 0.2])
    bpy.ops.object.light_add(type="SUN")
    assert render().max(2).min() > 0.005

    api.layers(base)[1].remove()
    near(probe(base, "Roughness")[16, [3, 9, 16, 22, 28], 0], [1, 0.8, 0.4, 0.4, 0.2])


def test_layers_stay_when_another_candidate_is_chosen(api, base, base_folder, top, tmp_path):
    api.layer(base, top, amount=0.25, **CLEAN)
    falling = make_folder(tmp_path / "candidate", seed=6, height=RAMP[::-1], roughness=0.2)
    shown = cover(api.apply(falling, tile_size=2))
    near(shown[:, -7:-1], 1)
    near(shown[:, 1:22], 0)
    assert not api.layers(api.apply(base_folder, [add()], tile_size=2))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"by": "wind"}, "Choose from low, high"),
        ({"amount": 2}, "from 0 to 1"),
        ({"softnes": 1}, "no setting"),
        ({"softness": "very"}, "softness cannot be"),
        ({"mask": "path.png"}, "A mask is an image"),
    ],
)
def test_a_refused_layer_changes_nothing(api, base, top, options, phrase):
    count = len(base.node_tree.nodes)
    with pytest.raises(api.BadInput, match=phrase):
        api.layer(base, top, **options)
    assert len(base.node_tree.nodes) == count


@pytest.mark.large
def test_eevee_agrees_with_cycles_on_all_that_a_material_can_hold(base_folder, tmp_path):
    """With and without UVs, and under four layers with as many images as are allowed."""
    script = """
        api = enable().api
        bpy.ops.wm.read_homefile(use_empty=True)
        halves = [add(uv=uv, location=(x, 0, 0)) for uv, x in (("own", -1), (False, 1))]
        material = api.apply(sys.argv[1], halves, tile_size=2)
        material.stablematerials.rotation = 0.5
        material.stablematerials.break_repetition = 1
        material.stablematerials.color = (0.5, 0.3, 0.1, 1)
        for step, by in enumerate(["low", "high", "slope", "paint"]):
            extras = {"occlusion": 0.9} if step < 3 else {}
            top = make_folder(Path(sys.argv[2], by), text=by, basecolor=step / 4, **extras)
            api.layer(material, top, by, amount=0.05 if by == "slope" else 0.3)
        for name in ("Base Color", "Normal"):
            view = {"side": 64, "width": 1.9}
            shown = probe(material, name, engine=EEVEE, **view)
            difference = np.abs(shown - probe(material, name, **view))
            for half in np.hsplit(difference, 2):
                assert np.median(half) < 0.01 and half.mean() < 0.02, (name, half.mean())
        bpy.ops.object.light_add(type="SUN")
        lit = render(engine=EEVEE, width=1.9)
        for in_eevee, in_cycles in zip(np.hsplit(lit, 2), np.hsplit(render(width=1.9), 2)):
            assert np.allclose(in_eevee.mean((0, 1)), in_cycles.mean((0, 1)), rtol=0.2)
    """
    other_blender(script, base_folder, tmp_path, seconds=1800)
