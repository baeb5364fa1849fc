"""Finds the maps in anyone's Principled material, through reroutes and node groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import bpy

SHADER_INPUTS = {
    "basecolor": "Base Color",
    "roughness": "Roughness",
    "metallic": "Metallic",
    "opacity": "Alpha",
    "emission": "Emission Color",
}


@dataclass(frozen=True)
class Place:
    socket: bpy.types.NodeSocket
    groups: tuple[bpy.types.Node, ...] = ()  # The group nodes that it is in, outermost first.

    @property
    def node(self) -> bpy.types.Node:
        return self.socket.node

    def input(self, name: str | int) -> "Place":
        return Place(self.node.inputs[name], self.groups)


@dataclass(frozen=True)
class PlainMap:
    """An Image Texture node's output, changed by no more than a split and an inversion."""

    node: bpy.types.Node
    channel: str | None = None
    invert: bool = False


def source(place: Place) -> Place:
    """The output that feeds an input, or else the unlinked input whose value does."""
    if not place.socket.is_linked:  # Far quicker than asking for its links.
        return place
    links = [link for link in place.socket.links if link.is_valid and not link.is_muted]
    if not links:
        return place
    socket = links[0].from_socket
    node = socket.node
    if node.mute or node.type == "REROUTE":
        passed = [link.from_socket for link in node.internal_links if link.to_socket == socket]
        return source(Place(passed[0], place.groups)) if passed else place
    index = node.outputs[:].index(socket)
    if node.type == "GROUP_INPUT" and place.groups:
        *outer, group = place.groups
        return source(Place(group.inputs[index], tuple(outer)))
    if node.type == "GROUP" and (inner := group_output(node.node_tree)):
        return source(Place(inner.inputs[index], (*place.groups, node)))
    return Place(socket, place.groups)


def group_output(tree: bpy.types.NodeTree | None) -> bpy.types.Node | None:
    outputs = [node for node in tree.nodes if node.type == "GROUP_OUTPUT"] if tree else []
    return next((node for node in outputs if node.is_active_output), None)


def upstream(place: Place) -> Iterator[Place]:
    """The outputs that an input depends on, nearest first."""
    waiting = [place]
    seen = set()
    while waiting:
        found = source(waiting.pop(0))
        if found.socket.is_output and found not in seen:
            seen.add(found)
            yield found
            waiting += [Place(each, found.groups) for each in found.node.inputs if each.enabled]


def _nearest(place: Place, kind: str) -> Place | None:
    return next((found for found in upstream(place) if found.node.type == kind), None)


def output_node(material: bpy.types.Material) -> bpy.types.Node | None:
    return material.node_tree.get_output_node("CYCLES") if material.node_tree else None


def shader(material: bpy.types.Material) -> Place | None:
    output = output_node(material)
    return _nearest(Place(output.inputs["Surface"]), "BSDF_PRINCIPLED") if output else None


def map_inputs(material: bpy.types.Material) -> dict[str, Place]:
    """By kind, the input where each map takes effect. Empty without a Principled BSDF."""
    output = output_node(material)
    principled = shader(material)
    if not output or not principled:
        return {}
    inputs = {kind: principled.input(name) for kind, name in SHADER_INPUTS.items()}
    if normal_map := _nearest(principled.input("Normal"), "NORMAL_MAP"):
        inputs["normal"] = normal_map.input("Color")
    displacement = _nearest(Place(output.inputs["Displacement"]), "DISPLACEMENT")
    if relief := displacement or _nearest(principled.input("Normal"), "BUMP"):
        inputs["height"] = relief.input("Height")
    for node in material.node_tree.nodes:
        if node.type == "GROUP" and node.node_tree and node.node_tree.name.startswith("glTF"):
            occlusion = node.inputs.get("Occlusion")
            if occlusion and occlusion.is_linked:
                inputs["occlusion"] = Place(occlusion)
    return inputs


def image_nodes(place: Place) -> list[bpy.types.Node]:
    """The Image Texture nodes that an input depends on."""
    nodes = (found.node for found in upstream(place))
    return [node for node in nodes if node.type == "TEX_IMAGE" and node.image]


def has_images(material: bpy.types.Material) -> bool:
    """It stops at the first, since the panel asks on every redraw."""
    found = (each.node for place in map_inputs(material).values() for each in upstream(place))
    return any(node.type == "TEX_IMAGE" and node.image for node in found)


def all_image_nodes(material: bpy.types.Material) -> list[bpy.types.Node]:
    return [node for place in map_inputs(material).values() for node in image_nodes(place)]


def plain_map(output: Place) -> PlainMap | None:
    node = output.node
    if not output.socket.is_output:
        return None
    if node.type == "TEX_IMAGE" and node.image:
        return PlainMap(node, "a" if output.socket.type == "VALUE" else None)
    if node.type not in ("SEPARATE_COLOR", "INVERT"):
        return None
    feeding = source(output.input("Color"))
    inner = plain_map(feeding) if feeding.groups == output.groups else None
    if inner is None:
        return None
    if node.type == "INVERT":
        amount = node.inputs[0]
        is_full = not amount.is_linked and amount.default_value == 1
        return replace(inner, invert=not inner.invert) if is_full else None
    if node.mode != "RGB":
        return None
    return replace(inner, channel=inner.channel or "rgb"[node.outputs[:].index(output.socket)])


def map_outputs(material: bpy.types.Material) -> dict[str, Place]:
    """By kind, the output where each map leaves its image, before any ramp, tint or mix.

    An image that serves twice, such as a base colour that also makes the bump, counts once.
    """
    outputs: dict[str, Place] = {}
    for kind, place in map_inputs(material).items():
        if kind == "normal" and image_nodes(place):  # What comes between may flip its green.
            outputs[kind] = source(place)
            continue
        found = [output for output in upstream(place) if plain_map(output)]
        if kind == "basecolor":
            pictures = [output for output in found if _is_colour(output)]
            found = pictures or found
        if found and found[0] not in outputs.values():
            outputs[kind] = found[0]
    return outputs


def _is_colour(output: Place) -> bool:
    """Not a mask or an occlusion map that is mixed in."""
    plain = plain_map(output)
    return bool(plain and not plain.channel and not plain.node.image.colorspace_settings.is_data)


def replace_images(material: bpy.types.Material, images: dict[str, bpy.types.Image]) -> None:
    """Put an image at each of `map_outputs`. The mapping and all that follows it stay."""
    replaced = []
    for kind, output in map_outputs(material).items():
        if kind not in images:
            continue
        tree = output.socket.id_data
        links = list(output.socket.links)
        old = image_nodes(Place(links[0].to_socket, output.groups))[0]
        new = _image_node_like(old, tree)
        new.image = images[kind]
        for target in [link.to_socket for link in links]:
            tree.links.new(new.outputs["Color"], target)
        replaced += [output.node, old]
    _remove_unused(set(replaced))


def _image_node_like(old: bpy.types.Node, tree: bpy.types.NodeTree) -> bpy.types.Node:
    new = tree.nodes.new("ShaderNodeTexImage")
    for name in ("interpolation", "projection", "projection_blend", "extension", "label"):
        setattr(new, name, getattr(old, name))
    if old.id_data == tree:
        new.parent = old.parent
        new.location = old.location
        for link in old.inputs["Vector"].links:
            tree.links.new(link.from_socket, new.inputs["Vector"])
    return new


def _remove_unused(nodes: set[bpy.types.Node]) -> None:
    while unused := [node for node in nodes if not any(out.is_linked for out in node.outputs)]:
        for node in unused:
            nodes.remove(node)
            image = node.image if node.type == "TEX_IMAGE" else None
            if image and (image.packed_file or image.is_dirty):
                image.use_fake_user = True  # This file may hold its only copy.
            node.id_data.nodes.remove(node)
