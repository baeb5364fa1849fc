"""What comes out of any node, over one repeat of the material's images, as an OpenEXR file."""

from contextlib import ExitStack
from pathlib import Path

import bpy

from ..core.errors import Failure
from . import principled
from .graph import Graph
from .principled import Place

SQUARE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
Vector = tuple[float, float, float]
PLAIN: Vector = (1, 1, 1)


def bake(
    material: bpy.types.Material,
    output: Place,
    size: tuple[int, int],
    file: Path,
    gain: Vector = PLAIN,
) -> None:
    """`gain` is for a normal map: how much of its departure from flat each axis keeps."""
    made: list[bpy.types.ID] = []
    with ExitStack() as stack:
        stack.callback(lambda: bpy.data.batch_remove(made))
        copy = material.copy()
        made.append(copy)
        _remove_mapping(copy.node_tree, size, made)
        socket = _brought_out(copy, output)
        _emit(copy, socket if gain == PLAIN else _strengthened(socket, gain))
        image = bpy.data.images.new("Baked", *size, float_buffer=True, is_data=True)
        made.append(image)
        target = copy.node_tree.nodes.new("ShaderNodeTexImage")
        target.image = image
        copy.node_tree.nodes.active = target
        try:
            _bake_square(copy, made)
            image.file_format = "OPEN_EXR"
            image.save(filepath=str(file))
        except RuntimeError as error:
            problem = f"The nodes of {material.name} could not be baked ({error})."
            raise Failure(problem, "Enable Cycles, and check the temporary folder.") from error


def _remove_mapping(
    tree: bpy.types.NodeTree, size: tuple[int, int], made: list[bpy.types.ID]
) -> None:
    """Each group is copied on the way, since other materials may use it."""
    for node in tree.nodes:
        if node.type == "GROUP" and node.node_tree:
            node.node_tree = node.node_tree.copy()
            made.append(node.node_tree)
            _remove_mapping(node.node_tree, size, made)
        elif node.type == "TEX_IMAGE":
            node.projection = "FLAT"
            if node.image and node.image.size[:] == size:
                node.interpolation = "Closest"  # Cycles bakes slightly beside a pixel's centre.
            for link in node.inputs["Vector"].links:
                tree.links.remove(link)


def _brought_out(copy: bpy.types.Material, output: Place) -> bpy.types.NodeSocket:
    """The copy's counterpart of `output`, led out of the groups that it is in."""
    tree = copy.node_tree
    groups = []
    for group in output.groups:
        groups.append(tree.nodes[group.name])
        tree = groups[-1].node_tree
    socket = tree.nodes[output.node.name].outputs[output.node.outputs[:].index(output.socket)]
    for group in reversed(groups):
        tree = group.node_tree
        tree.interface.new_socket("Baked", in_out="OUTPUT", socket_type="NodeSocketColor")
        way_out = principled.group_output(tree) or tree.nodes.new("NodeGroupOutput")
        tree.links.new(socket, way_out.inputs["Baked"])
        socket = group.outputs["Baked"]
    return socket


def _strengthened(normal_map: bpy.types.NodeSocket, gain: Vector) -> bpy.types.NodeSocket:
    graph = Graph(normal_map.id_data)
    normal = graph.vector("MULTIPLY_ADD", normal_map, (2, 2, 2), (-1, -1, -1))
    normal = graph.vector("MULTIPLY_ADD", normal, gain, (0, 0, 1 - gain[2]))
    normal = graph.vector("NORMALIZE", normal)
    encoded = graph.vector("MULTIPLY_ADD", normal, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
    graph.finish()
    return encoded


def _emit(material: bpy.types.Material, socket: bpy.types.NodeSocket) -> None:
    tree = material.node_tree
    emission = tree.nodes.new("ShaderNodeEmission")
    for node in [node for node in tree.nodes if node.type == "OUTPUT_MATERIAL"]:
        tree.nodes.remove(node)
    output = tree.nodes.new("ShaderNodeOutputMaterial")
    tree.links.new(socket, emission.inputs["Color"])
    tree.links.new(emission.outputs[0], output.inputs["Surface"])


def _bake_square(material: bpy.types.Material, made: list[bpy.types.ID]) -> None:
    """In a scene of its own, so that the artist's settings and selection stay."""
    mesh = bpy.data.meshes.new("Square")
    mesh.from_pydata(SQUARE, [], [range(4)])
    mesh.uv_layers.new()
    mesh.materials.append(material)
    square = bpy.data.objects.new("Square", mesh)
    scene = bpy.data.scenes.new("Baking")
    made += [mesh, square, scene]
    scene.collection.objects.link(square)
    scene.render.engine = "CYCLES"
    scene.cycles.samples = 1
    scene.cycles.use_denoising = False
    layer = scene.view_layers[0]
    square.select_set(True, view_layer=layer)
    layer.objects.active = square
    chosen = {"active_object": square, "object": square, "selected_objects": [square]}
    with bpy.context.temp_override(scene=scene, view_layer=layer, **chosen):
        bpy.ops.object.bake(type="EMIT", margin=0)
