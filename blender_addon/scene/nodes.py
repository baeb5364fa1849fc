"""A material's node tree: its surface group, any layers, and a Principled BSDF."""

import uuid
from typing import Any

import bpy

from . import surface, uv_size
from .graph import Graph, Socket, first_of_type
from .images import Images

# A custom property: the stem of the names under which objects hold the size of their UVs.
UV_PROPERTY = "stablematerials_uv_property"
# Another: what the UVs of its first object span, which is all that USD can be told.
EXPORT_UV_SIZE = "stablematerials_export_uv_size"
# The names of nodes.
BASE = "StableMaterials"
UV_SIZES = {"U Size": "_u", "V Size": "_v"}
DISPLACEMENT = "Displacement"
EXPORT_FRAME = "For exporters"
EXPORT_MAPPING = "Export Mapping"

EXPORTED_MAPS = ("basecolor", "metallic", "roughness", "normal")
GROUP_WIDTH = 240


def base(material: bpy.types.Material) -> Any:
    """The node of the material's own group. None if it has none."""
    node = material.node_tree.nodes.get(BASE) if material.node_tree else None
    return node if node and surface.is_surface(node) else None


def build(material: bpy.types.Material, group: bpy.types.NodeTree, images: Images) -> None:
    if bpy.app.version < (5, 0):
        material.use_nodes = True
    tree = material.node_tree
    tree.nodes.clear()
    graph = Graph(tree)
    sizes = {
        name: graph.add("Attribute", name=name, attribute_type="OBJECT", hide=True).outputs[1]
        for name in UV_SIZES
    }
    channels = graph.use(group, sizes, BASE)
    shown = _with_exporters_images(graph, channels, images)
    shader = graph.add("BsdfPrincipled", shown)
    relief = {"Height": channels["Displacement"], "Midlevel": 0, "Scale": 1}
    graph.add("Displacement", relief, DISPLACEMENT, space="WORLD", hide=True)
    graph.add("OutputMaterial", {"Surface": shader.outputs[0]})
    graph.finish()

    node = base(material)
    node.label = ""
    node.width = GROUP_WIDTH
    node.inputs["Color"].default_value = surface.average_colour(group)
    connect_extras(material, channels, images)
    name_uv_property(material)
    _lay_out(tree)
    tree.nodes.active = tree.nodes["Base Color"]  # Solid view can show the active image.


def name_uv_property(material: bpy.types.Material) -> None:
    """Each material has its own, since one object may show several, each mapped its own way."""
    material[UV_PROPERTY] = uv_size.PROPERTY_PREFIX + uuid.uuid4().hex[:8]
    for name, suffix in UV_SIZES.items():
        if node := material.node_tree.nodes.get(name):
            node.attribute_name = material[UV_PROPERTY] + suffix


def users(material: bpy.types.Material) -> list[bpy.types.Object]:
    return [
        obj
        for obj in bpy.data.objects
        if any(slot.material == material for slot in obj.material_slots)
    ]


def map_object(
    obj: bpy.types.Object, material: bpy.types.Material, size: uv_size.UvSize | None, follow: bool
) -> None:
    """Tell the material's nodes whether to follow this object's UVs, and how large they are."""
    shown = [slot.material for slot in obj.material_slots if slot.material]
    needed = tuple(each[UV_PROPERTY] for each in shown if UV_PROPERTY in each)
    for key in list(obj.keys()):
        if key.startswith(uv_size.PROPERTY_PREFIX) and not key.startswith(needed):
            del obj[key]
    uv_size.store(obj, material[UV_PROPERTY], size if follow else None)
    if size and EXPORT_UV_SIZE not in material:
        material[EXPORT_UV_SIZE] = size.mean
        place_for_exporters(material)


def connect_extras(material: bpy.types.Material, channels: Any, images: Images) -> None:
    """Only when there is such a map: a linked Alpha or Emission slows every render."""
    tree = material.node_tree
    inputs = first_of_type(tree, "BSDF_PRINCIPLED").inputs
    if "opacity" in images and not inputs["Alpha"].is_linked:
        tree.links.new(channels["Alpha"], inputs["Alpha"])
    if "emission" in images and not inputs["Emission Color"].is_linked:
        tree.links.new(channels["Emission Color"], inputs["Emission Color"])
        inputs["Emission Strength"].default_value = 1


def connect(source: Socket, target: Socket, connected: bool) -> None:
    links = target.id_data.links
    if connected and not target.is_linked:
        links.new(source, target)
    elif not connected and target.is_linked:
        links.remove(target.links[0])


def switch_displacement(material: bpy.types.Material, depth: float) -> None:
    tree = material.node_tree
    output = first_of_type(tree, "OUTPUT_MATERIAL")
    if DISPLACEMENT in tree.nodes:
        connect(tree.nodes[DISPLACEMENT].outputs[0], output.inputs["Displacement"], depth > 0)
    material.displacement_method = "BOTH" if depth > 0 else "BUMP"
    material.max_vertex_displacement = depth  # EEVEE culls beyond this.


def place(mapping: Any, width: float, height: float, angle: float) -> None:
    """Set a Mapping node to a tile of that size, in UV units."""
    # USD exports only the Point type, but that type would shear an oblong tile as it turns.
    if angle and width != height:
        mapping.vector_type = "TEXTURE"
        mapping.inputs["Scale"].default_value = (width, height, 1)
        mapping.inputs["Rotation"].default_value = (0, 0, angle)
    else:
        mapping.vector_type = "POINT"
        mapping.inputs["Scale"].default_value = (1 / width, 1 / height, 1)
        mapping.inputs["Rotation"].default_value = (0, 0, -angle)


def place_for_exporters(material: bpy.types.Material) -> None:
    if mapping := material.node_tree.nodes.get(EXPORT_MAPPING):
        node = base(material)
        width = node.inputs["Tile Size"].default_value / material.get(EXPORT_UV_SIZE, 1)
        height = width * surface.aspect(node.node_tree)
        place(mapping, width, height, node.inputs["Rotation"].default_value)


def _with_exporters_images(graph: Graph, channels: Any, images: Images) -> dict[str, Socket]:
    """Blender's USD exporter does not look into groups.

    It finds these images instead, which a mix with a factor of 1 hides from renders.
    """
    first = len(graph.added)
    uv = graph.add("TexCoord", hide=True).outputs["UV"]
    placed = graph.add("Mapping", {"Vector": uv}, EXPORT_MAPPING, hide=True).outputs[0]
    shown = {}
    for kind in EXPORTED_MAPS:
        label = surface.LABELS[kind]
        node = graph.add("TexImage", {"Vector": placed}, label, image=images[kind], hide=True)
        if kind == "normal":
            # In world space, since EEVEE would otherwise compute tangents for it.
            node = graph.add("NormalMap", {"Color": node.outputs[0]}, space="WORLD", hide=True)
        mix_kind = "VECTOR" if kind == "normal" else "RGBA"
        # Without UVs some drivers read NaN here, which no mix hides. Dividing by 0 gives 0.
        nothing = graph.vector("DIVIDE", node.outputs[0], (0, 0, 0))
        shown[label] = graph.mix(mix_kind, 1, nothing, channels[label], f"Shown {label}")
    frame = graph.tree.nodes.new("NodeFrame")
    frame.name = EXPORT_FRAME
    frame.label = EXPORT_FRAME
    frame.select = False
    for node in graph.added[first:]:
        node.parent = frame
    return shown


def _lay_out(tree: bpy.types.NodeTree) -> None:
    """The exporters' images go above, which leaves a clear row for the group and its layers."""
    for node in tree.nodes:
        if node.parent:
            node.location.y += 420
    tree.nodes[BASE].location = (-780, 0)
    tree.nodes["U Size"].location = (-1040, -560)
    tree.nodes["V Size"].location = (-1040, -600)
    tree.nodes[DISPLACEMENT].location = (-230, -420)
