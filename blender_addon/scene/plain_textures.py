"""A material as an exporter wants it: images straight into a Principled BSDF, on the mesh's UVs."""

from typing import Any

import bpy

from . import baking, controls, layers, legacy, nodes, surface
from .graph import NUMBER, Graph, Socket, first_of_type
from .images import Images, own_maps

# Blender's glTF exporter takes occlusion from a group of this name.
GLTF_OUTPUT = "glTF Material Output"


def can_be_plain(material: bpy.types.Material | None) -> bool:
    if material is None or not (controls.is_grouped(material) or legacy.is_as_built(material)):
        return False
    shown = first_of_type(material.node_tree, "OUTPUT_MATERIAL").inputs["Surface"].links
    return bool(shown) and shown[0].from_node.type == "BSDF_PRINCIPLED"


def repeats(material: bpy.types.Material) -> bool:
    """Whether one tile shows all of it, which layers or an artist's own nodes would prevent."""
    if not controls.is_grouped(material):
        return True
    base = nodes.base(material)
    shader = first_of_type(material.node_tree, "BSDF_PRINCIPLED")
    for kind in nodes.EXPORTED_MAPS:
        links = shader.inputs[surface.LABELS[kind]].links
        mix = links[0].from_node if links else None
        if mix is None or not mix.name.startswith("Shown"):
            return False
        if base not in [link.from_node for each in mix.inputs for link in each.links]:
            return False
    return not layers.of(material)


def kinds_to_bake(material: bpy.types.Material) -> list[str]:
    shader = first_of_type(material.node_tree, "BSDF_PRINCIPLED")
    kinds = ["basecolor", "packed", "normal"]
    return [*kinds, "emission"] if shader.inputs["Emission Color"].is_linked else kinds


def tiling(material: bpy.types.Material) -> bpy.types.Material:
    """With its own maps, and factors where glTF has them. Only the rest is baked."""
    values = controls.settings(material)
    maps = own_maps(material)
    tint = values["tint"]
    if controls.is_recoloured(material):
        maps |= baking.tile(material, ["basecolor"])
        tint = surface.WHITE
    if values["roughness"] > 1:
        maps |= baking.tile(material, ["packed"])

    plain, graph, shader = _emptied(material)
    found = {kind: _texture(graph, image) for kind, image in maps.items()}
    if "packed" in found:
        roughness = graph.add("SeparateColor", {0: found["packed"]}).outputs["Green"]
    else:
        roughness = graph.math("MULTIPLY", found["roughness"], values["roughness"])
    normal = {"Color": found["normal"], "Strength": values["normal_strength"]}
    inputs = {
        "Base Color": graph.mix("RGBA", 1, found["basecolor"], tint, blend_type="MULTIPLY"),
        "Roughness": roughness,
        "Metallic": values["metal"] if values["override_metal"] else found["metallic"],
        "Normal": graph.add("NormalMap", normal).outputs[0],
    }
    if "opacity" in found:
        inputs["Alpha"] = found["opacity"]
    if "emission" in found:
        inputs["Emission Color"] = found["emission"]
        inputs["Emission Strength"] = values["emission"]
    if "occlusion" in found:
        occlusion = graph.mix("RGBA", values["occlusion"], surface.WHITE, found["occlusion"])
        graph.use(_gltf_output(), {"Occlusion": occlusion})
    graph.feed(shader, inputs)
    graph.finish()
    return plain


def from_atlas(material: bpy.types.Material, baked: Images) -> bpy.types.Material:
    has_alpha = first_of_type(material.node_tree, "BSDF_PRINCIPLED").inputs["Alpha"].is_linked
    plain, graph, shader = _emptied(material)
    found = {kind: _texture(graph, image) for kind, image in baked.items()}
    channels = graph.add("SeparateColor", {0: found["packed"]}).outputs
    inputs = dict(zip(baking.PACKED, channels, strict=True))
    if not has_alpha:
        del inputs["Alpha"]
    inputs["Base Color"] = found["basecolor"]
    inputs["Normal"] = graph.add("NormalMap", {"Color": found["normal"]}).outputs[0]
    if "emission" in found:
        inputs["Emission Color"] = found["emission"]
    graph.feed(shader, inputs)
    graph.finish()
    return plain


def _emptied(material: bpy.types.Material) -> tuple[bpy.types.Material, Graph, Any]:
    """A copy with only its Principled BSDF, whose other settings stay."""
    plain = material.copy()
    tree = plain.node_tree
    output = first_of_type(tree, "OUTPUT_MATERIAL")
    shader = output.inputs["Surface"].links[0].from_node
    for node in [node for node in tree.nodes if node not in (output, shader)]:
        tree.nodes.remove(node)
    return plain, Graph(tree), shader


def _texture(graph: Graph, image: bpy.types.Image) -> Socket:
    return graph.add("TexImage", image=image).outputs["Color"]


def _gltf_output() -> bpy.types.NodeTree:
    if group := bpy.data.node_groups.get(GLTF_OUTPUT):
        return group
    graph, _ = Graph.group(GLTF_OUTPUT, {"Occlusion": NUMBER}, {})
    return graph.finish()
