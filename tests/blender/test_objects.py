"""A material is right on every kind of object with no tweaking, as judged by renders."""

import math

import bpy
import numpy as np
import pytest
from blender_helpers import (
    FROM_THE_FRONT,
    TILT,
    add,
    add_nodes_cube,
    gradients,
    make_folder,
    move_uvs,
    near,
    other_blender,
    probe,
)
from mathutils import Euler

UPRIGHT = np.eye(2) / 2  # The gradients of an unturned tile that is 2 m wide.
QUARTER_TURN = np.array([[0, 1], [-1, 0]])


def turned_plane(**options):
    """Its UVs are deliberate: they fill the square as a new plane's do, but on their side."""
    plane = add(**options)
    move_uvs(plane, lambda uvs: (uvs - 0.5) @ QUARTER_TURN + 0.5)
    return plane


def add_wall(uv=True):
    wall = add("cube", uv=uv, size=1)
    wall.scale = (3, 0.3, 2)
    bpy.ops.object.transform_apply()
    return wall


def test_eevee_shows_a_mesh_without_uvs_as_cycles_does(folder):
    script = """
        api = enable().api
        bpy.ops.wm.read_homefile(use_empty=True)
        bpy.context.scene.eevee.use_shadows = False  # Fewer shaders to compile.
        bpy.ops.object.light_add(type="SUN", rotation=(0, 0.5, 0))
        add(uv=False)
        nodes = api.apply(sys.argv[1], tile_size=2).node_tree.nodes
        # Without UVs, some drivers read NaN from the exporters' images. Have every driver do so.
        nodes["Base Color"].image = bpy.data.images.new("NaN", 4, 4, float_buffer=True)
        nodes["Base Color"].image.pixels[:] = [np.nan] * 64
        in_cycles = render(width=1.9)
        difference = np.abs(render(width=1.9, engine=EEVEE) - in_cycles)
        assert difference.mean() < in_cycles.mean() / 10, difference.mean()
    """
    other_blender(script, folder, seconds=900)


@pytest.mark.parametrize("uv", [True, "own", False], ids=["default", "stretched", "none"])
def test_a_wall_made_from_a_cube_has_level_courses_at_true_size(api, folder, uv):
    add_wall(uv)
    near(gradients(api.apply(folder, tile_size=2), **FROM_THE_FRONT), UPRIGHT)


@pytest.mark.parametrize(
    "kind", ["plane", "grid", "cube", "cylinder", "cone", "ico_sphere", "uv_sphere"]
)
def test_a_primitives_own_uvs_are_not_followed(api, folder, kind):
    options = {"depth": math.pi} if kind == "cylinder" else {}  # At which they are not stretched.
    obj = add(kind, **options)
    material = api.apply(folder)
    views = [{}, FROM_THE_FRONT]
    shown = [probe(material, "Base Color", **view) for view in views]
    obj.data.uv_layers.remove(obj.data.uv_layers[0])
    api.apply(folder)
    near([probe(material, "Base Color", **view) for view in views], shown)


def test_deliberate_uvs_are_followed_with_their_normals(api, folder):
    turned_plane()
    material = api.apply(folder, tile_size=2)
    near(gradients(material), QUARTER_TURN / 2)
    near(probe(material, "Normal"), (TILT[1], -TILT[0], TILT[2]))


def test_mirrored_uvs_mirror_the_normals(api, folder):
    move_uvs(add(), lambda uvs: uvs * (-1, 1))
    near(probe(api.apply(folder), "Normal"), TILT * (-1, 1, 1))


@pytest.mark.parametrize("degrees", [45, 135, 10])
def test_a_diagonal_wall_is_not_stretched(api, folder, degrees):
    rotation = (math.pi / 2, 0, math.radians(degrees))
    add(rotation=rotation)
    bpy.ops.object.transform_apply()
    frame = np.array(Euler(rotation).to_matrix())
    view = {"location": frame[:, 2] * 5, "rotation": rotation}
    material = api.apply(folder, tile_size=2)
    near(gradients(material, **view), UPRIGHT)
    near(probe(material, "Normal", **view), frame @ TILT)


@pytest.mark.parametrize("scale", [(3, 3, 3), (3, 3, 1), (4, 1.5, 1)])
@pytest.mark.parametrize("has_own_uvs", [True, False])
def test_tile_size_stays_true_when_the_object_is_scaled(api, folder, scale, has_own_uvs):
    floor = turned_plane() if has_own_uvs else add()
    material = api.apply(folder, tile_size=2)
    expected = QUARTER_TURN / 2 if has_own_uvs else UPRIGHT
    floor.scale = scale
    near(gradients(material), expected)
    bpy.ops.object.transform_apply()
    near(gradients(material), expected)


def test_tile_size_is_true_in_a_blender_without_the_add_on(api, folder, tmp_path):
    """After scaling, through a slot, and for an asset brought into another file."""
    turned_plane().name = "Floor"
    material = api.apply(folder, tile_size=2)
    material.name = "Clay"
    api.mark_as_asset(material)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "library.blend"))
    script = """
        bpy.ops.wm.open_mainfile(filepath=sys.argv[1])
        assert PACKAGE not in sys.modules
        clay = bpy.data.materials["Clay"]
        bpy.data.objects["Floor"].scale = (3, 3, 1)
        near(gradients(clay), [[0, 0.5], [-0.5, 0]])
        add(size=6, location=(0, 0, 1)).data.materials.append(clay)
        near(gradients(clay), np.eye(2) / 2)

        bpy.ops.wm.read_homefile(use_empty=True)
        with bpy.data.libraries.load(sys.argv[1], assets_only=True) as (assets, appended):
            appended.materials = assets.materials
        add(size=6).data.materials.append(appended.materials[0])
        near(gradients(appended.materials[0]), np.eye(2) / 2)
    """
    (tmp_path / "fresh").mkdir()
    other_blender(script, tmp_path / "library.blend", BLENDER_USER_RESOURCES=tmp_path / "fresh")


def test_one_set_of_controls_serves_objects_with_and_without_uvs(api, folder):
    unwrapped = turned_plane(location=(5, 0, 0))
    material = api.apply(folder, [unwrapped, add(uv=False)])
    assert api.apply(folder, [add(location=(-5, 0, 0))]) == material
    material.stablematerials.tile_size = 2
    near(gradients(material, location=(5, 0, 10)), QUARTER_TURN / 2)
    near(gradients(material), UPRIGHT)
    near(gradients(material, location=(-5, 0, 10)), UPRIGHT)


@pytest.mark.parametrize("when", ["before", "after", "emptied"])
@pytest.mark.parametrize("projection", ["auto", "uv"])
def test_a_mesh_that_loses_its_uvs_is_as_one_without(api, folder, when, projection):
    plane = turned_plane()
    bpy.context.view_layer.update()
    if when == "after":
        material = api.apply(folder, tile_size=2, projection=projection)
    if when == "emptied":
        move_uvs(plane, np.zeros_like)
    else:
        plane.data.uv_layers.remove(plane.data.uv_layers[0])
    if when != "after":
        material = api.apply(folder, tile_size=2, projection=projection)
    near(gradients(material), UPRIGHT)


@pytest.mark.parametrize("made", ["mesh", "instances", "with material"])
def test_geometry_nodes(api, folder, tmp_path, made):
    old = bpy.data.materials.new("Old") if made == "with material" else None
    obj = add_nodes_cube(as_instance=made == "instances", material=old)
    near(gradients(api.apply(folder, tile_size=2)), UPRIGHT)
    second = api.apply(make_folder(tmp_path / "second", text="Second", roughness=0.2))
    near(probe(second, "Roughness"), 0.2)
    assert len(obj.modifiers) == 2


def test_geometry_nodes_that_pass_the_slots_on_get_no_modifier(api, folder):
    obj = add_nodes_cube()
    tree = obj.modifiers[0].node_group
    tree.links.new(tree.nodes.new("NodeGroupInput").outputs[0], tree.nodes["Result"].inputs[0])
    near(gradients(api.apply(folder, tile_size=2)), UPRIGHT)
    assert len(obj.modifiers) == 1


def test_a_part_that_geometry_nodes_gave_a_material_keeps_it(api, folder, tmp_path):
    glass = api.apply(make_folder(tmp_path / "glass", text="Glass", roughness=0.1), [])
    tree = add_nodes_cube(material=glass).modifiers[0].node_group
    bare = tree.nodes.new("GeometryNodeMeshGrid")
    bare.inputs["Size X"].default_value = 8
    join = tree.nodes.new("GeometryNodeJoinGeometry")
    result = tree.nodes["Result"].inputs[0]
    tree.links.new(result.links[0].from_socket, join.inputs[0])
    tree.links.new(bare.outputs[0], join.inputs[0])
    tree.links.new(join.outputs[0], result)
    near(probe(api.apply(folder), "Roughness", location=(3, 0, 10), width=0.5), 0.6)
    near(probe(glass, "Roughness"), 0.1)


def instance_of(collection):
    instance = bpy.data.objects.new("Instance", None)
    instance.instance_type = "COLLECTION"
    instance.instance_collection = collection
    bpy.context.scene.collection.objects.link(instance)
    return instance


def collected(obj):
    collection = bpy.data.collections.new("Kit")
    bpy.context.scene.collection.objects.unlink(obj)
    collection.objects.link(obj)
    return collection


def test_a_collection_instance_within_another(api, folder):
    instance = instance_of(collected(instance_of(collected(add("cube")))))
    instance.scale = (2, 2, 2)
    near(gradients(api.apply(folder, [instance], tile_size=2)), UPRIGHT)


def test_the_panel_adjusts_an_instances_material(api, folder):
    plane = turned_plane()
    instance = instance_of(collected(plane))
    instance.select_set(True)
    bpy.context.view_layer.objects.active = instance
    material = api.apply(folder, tile_size=2)
    near(gradients(material), QUARTER_TURN / 2)
    bpy.ops.stablematerials.set_mapping(projection="triplanar")
    near(gradients(material), UPRIGHT)
    bpy.ops.stablematerials.displace()
    assert plane.modifiers[-1].type == "SUBSURF"


def test_an_instance_of_a_linked_collection_is_skipped_with_the_reason(api, folder, tmp_path):
    bpy.data.libraries.write(str(tmp_path / "kit.blend"), {collected(add("cube"))})
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(str(tmp_path / "kit.blend"), link=True) as (_, linked):
        linked.collections = ["Kit"]
    with pytest.raises(api.BadInput, match="Cube is linked from a library"):
        api.apply(folder, [instance_of(linked.collections[0])])


def test_an_overrides_own_uvs_are_still_followed_after_reopening(api, folder, tmp_path):
    plane = turned_plane()
    plane.data.materials.append(None)
    bpy.data.libraries.write(str(tmp_path / "kit.blend"), {plane})
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(str(tmp_path / "kit.blend"), link=True) as (_, linked):
        linked.objects = ["Plane"]
    bpy.context.scene.collection.objects.link(linked.objects[0])
    override = linked.objects[0].override_create(remap_local_usages=True)
    override.override_library.is_system_override = False
    name = api.apply(folder, [override], tile_size=2).name
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    near(gradients(bpy.data.materials[name]), QUARTER_TURN / 2)


@pytest.fixture
def adjusted(api, folder):
    turned_plane()
    material = api.apply(folder)
    live = material.stablematerials
    live.tile_size = 2
    live.roughness = 0.5
    api.displace(material)
    bpy.context.object.modifiers[-1].render_levels = 1
    return material


def test_another_candidate_takes_over_the_adjustments(api, adjusted, folder, tmp_path):
    floor = bpy.context.object
    candidate = api.apply(make_folder(tmp_path / "candidate", seed=6, roughness=0.8))
    near(probe(candidate, "Roughness"), 0.4)
    near(gradients(candidate), QUARTER_TURN / 2)
    assert candidate.stablematerials.displacement == adjusted.stablematerials.displacement > 0
    assert len(floor.modifiers) == 2

    assert api.apply(folder) == adjusted
    adjusted.stablematerials.roughness = 0.25
    near(probe(api.apply(tmp_path / "candidate"), "Roughness"), 0.2)


def test_another_candidate_takes_them_over_after_enlarging_too(api, adjusted, tmp_path):
    api.enlarge(adjusted, 128, sample_size=64, steps=1)
    candidate = api.apply(make_folder(tmp_path / "candidate", seed=6, roughness=0.8))
    near(probe(candidate, "Roughness"), 0.4)


def test_another_mapping_keeps_the_material(api, adjusted, folder):
    assert api.apply(folder, projection="triplanar") == adjusted
    near(gradients(adjusted), UPRIGHT)
    near(probe(adjusted, "Roughness"), 0.3)
    bpy.ops.stablematerials.set_mapping(projection="auto")
    assert bpy.context.object.active_material == adjusted
    near(gradients(adjusted), QUARTER_TURN / 2)
    near(probe(adjusted, "Roughness"), 0.3)


def test_an_unrelated_material_starts_afresh_and_leaves_no_subdivision(api, adjusted, tmp_path):
    grass = api.apply(make_folder(tmp_path / "grass", text="Grass"))
    near(probe(grass, "Roughness"), 0.6)
    assert not bpy.context.object.modifiers
