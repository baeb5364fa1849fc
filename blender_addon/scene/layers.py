"""Further materials over a material's own, blended by where they lie and by their heights.

A layer is two nodes in the material's tree: the other material's group, and a Layer group that
takes what is below and what is above.
"""

import math
import uuid
from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import bpy
from mathutils import Vector

from ..core.checks import choice, number
from ..core.errors import BadInput
from ..core.library import MAPS, Folder
from ..core.text import quote
from . import controls, images, nodes, surface
from .graph import NUMBER, SHARED, Graph, Port, Socket, factor, shared

BY = ("low", "high", "slope", "height", "paint")
MAX_LAYERS = 4
MAX_IMAGES = 28  # In one material. EEVEE has 32 texture slots, and needs a few for itself.
DEFAULT_AMOUNTS = {"low": 0.3, "high": 0.3, "slope": 0.5, "height": 0.3, "paint": 0.5}
# Displacement is not among them: layers lie on the relief of the base.
BLENDED = {name: port for name, port in surface.CHANNELS.items() if name != "Displacement"}
INPUTS = {
    "Amount": factor(0.3, "How much the layer covers"),
    "Softness": factor(0.1, "How gradually it ends"),
    "Height Blend": factor(0.5, "How far the two height maps shape its edge"),
    "Patches": factor(0.15, "How much it comes and goes over large areas"),
    "Invert": factor(0, "Start from the other end: steep, high up, or unpainted"),
    "By Low": factor(0, "Cover the low parts of the base first"),
    "By High": factor(0, "Cover the high parts of the base first"),
    "By Slope": factor(0, "Cover what faces up first"),
    "By Height": factor(0, "Rise from Bottom to Top, in the world"),
    "By Paint": factor(0, "Cover what is painted white"),
    "Bottom": Port("Float", 0, None, "DISTANCE", "The height in the world where it starts"),
    "Top": Port("Float", 1, None, "DISTANCE", "The height in the world that it reaches at most"),
    "Paint": NUMBER,
}
LOOK = ("Tile Size", "Rotation", "Color", "Value", "Roughness", "Break Repetition")
SPACING = 560


@dataclass
class Layer:
    """Like any reference to Blender's data, it is valid until the next undo."""

    material: bpy.types.Material
    node: Any

    @property
    def top(self) -> Any:
        """The node of the material that it shows."""
        return self.node.inputs["Above Level"].links[0].from_node

    @property
    def name(self) -> str:
        return self.top.label or self.top.node_tree.name

    @property
    def by(self) -> str:
        return max(BY, key=lambda by: self.node.inputs[f"By {by.title()}"].default_value)

    @by.setter
    def by(self, by: str) -> None:
        self.adjust(by=by)

    @property
    def amount(self) -> float:
        return self.node.inputs["Amount"].default_value

    @amount.setter
    def amount(self, amount: float) -> None:
        self.adjust(amount=amount)

    @property
    def softness(self) -> float:
        return self.node.inputs["Softness"].default_value

    @softness.setter
    def softness(self, softness: float) -> None:
        self.adjust(softness=softness)

    def adjust(self, **values: Any) -> None:
        """Set `by`, the layer's inputs and its material's controls, named in lower case."""
        _check(values)
        if "by" in values:
            by = values.pop("by")
            values = {f"by_{each}": float(each == by) for each in BY} | values
        for name, value in values.items():
            if name in controls.INPUTS:
                controls.write_input(self.top, name, value)
            else:
                self.node.inputs[_label(name)].default_value = value

    def sockets(self) -> list[tuple[str, Any]]:
        """Those that say where it lies, with their labels."""
        labels = ["Amount", "Softness", "Height Blend", "Patches", "Invert"]
        if self.node.inputs["By Height"].default_value:
            labels += ["Bottom", "Top"]
        return [(label, self.node.inputs[label]) for label in labels]

    def look_sockets(self) -> list[tuple[str, Any]]:
        return [(label, self.top.inputs[label]) for label in LOOK]

    def remove(self) -> None:
        tree = self.material.node_tree
        below = self.node.inputs["Below Level"].links[0].from_node
        _move_links(self.node, below)
        own = [self.node, self.top, *_upstream(self.node.inputs["Paint"])]
        for node in own:
            tree.nodes.remove(node)


def of(material: bpy.types.Material) -> list[Layer]:
    """From the lowest up."""
    found: list[Layer] = []
    node = nodes.base(material)
    while node := _layer_over(node):
        found.append(Layer(material, node))
    return found


def add(
    material: bpy.types.Material,
    top: Folder | bpy.types.Material,
    by: str = "low",
    amount: float | None = None,
    lowest: bool = False,
    **values: Any,
) -> Layer:
    """Put `top` over `material`, on every object that shows it. `values` are those of `adjust`.

    With `lowest` it goes under the other layers.
    """
    _check({"by": by})
    values = {"by": by, "amount": DEFAULT_AMOUNTS[by] if amount is None else amount, **values}
    _check(values)
    if not material.is_editable:
        raise BadInput(f"{material.name} is linked from a library.", "Make it local first.")
    if len(of(material)) >= MAX_LAYERS:
        raise BadInput(f"{material.name} has {MAX_LAYERS} layers already.", "Remove one first.")
    maps = _maps_of(top)
    check_room(material, set(maps.values()))
    controls.require_group(material)

    below = of(material)[-1].node if of(material) and not lowest else nodes.base(material)
    layer = _insert(material, _group_for(material, top, maps), below)
    nodes.connect_extras(material, layer.node.outputs, maps)
    if layer.top.node_tree == nodes.base(material).node_tree:
        # The same maps again, as for a wet patch, have to line up with those below.
        layer.adjust(**controls.settings(material))
    elif isinstance(top, bpy.types.Material):
        layer.adjust(**controls.settings(top) | {"displacement": 0})
    layer.top.inputs["UV Size"].default_value = nodes.base(material).inputs["UV Size"].default_value
    bottom, summit = _world_heights(material)
    defaults = {"bottom": bottom, "top": summit, "height_blend": 0.25 if by == "height" else 0.5}
    layer.adjust(**defaults | values)
    return layer


def check_room(material: bpy.types.Material, more: set[bpy.types.Image | None]) -> None:
    if len(images.images_in(material.node_tree) | more) > MAX_IMAGES:
        raise BadInput(
            f"{material.name} would use more than {MAX_IMAGES} images, which EEVEE cannot show.",
            "Remove a layer first.",
        )


def _label(name: str) -> str:
    return name.replace("_", " ").title()


def _check(values: dict[str, Any]) -> None:
    ports = controls.PORTS | {label.lower().replace(" ", "_"): INPUTS[label] for label in INPUTS}
    for name, value in values.items():
        if name == "by":
            choice("way of layering", value, BY)
        elif name not in ports:
            raise BadInput(f"A layer has no setting {quote(name)}.", "Check its spelling.")
        elif ports[name].kind == "Float":
            low, high = ports[name].limits or (-surface.FAR, surface.FAR)
            number(name, int(value) if isinstance(value, bool) else value, low, high)
        elif not isinstance(value, Sized) or isinstance(value, str) or len(value) != 4:
            raise BadInput(f"The {name} cannot be {quote(value)}.", "Give four numbers, RGBA.")


def _maps_of(top: Folder | bpy.types.Material) -> images.Images:
    if isinstance(top, Folder):
        return {kind: image for kind, image in images.packing(top) if kind in surface.LABELS}
    maps = images.own_maps(top)
    if not maps.keys() >= set(MAPS) or not controls.is_intact(top):
        raise BadInput(
            f"{top.name} was not made here, or its nodes have been changed.",
            "Choose a material from the history.",
        )
    return maps


def _group_for(
    material: bpy.types.Material, top: Folder | bpy.types.Material, maps: images.Images
) -> bpy.types.NodeTree:
    if maps == images.own_maps(material):
        return nodes.base(material).node_tree
    if isinstance(top, Folder):
        return surface.build(images.shorten(top.recipe.title, 36), maps)
    node = nodes.base(top)
    return node.node_tree if node else surface.build(top.name, maps)


def _insert(material: bpy.types.Material, group: bpy.types.NodeTree, below: Any) -> Layer:
    tree = material.node_tree
    base = nodes.base(material)
    for earlier in _upstream(below.outputs["Level"]):
        earlier.location.x -= SPACING

    graph = Graph(tree)
    sizes = {name: link.from_socket for name in nodes.UV_SIZES for link in base.inputs[name].links}
    above = graph.add("Group", sizes, node_tree=group)
    above.inputs["Color"].default_value = surface.average_colour(group)
    paint = graph.add("Attribute", attribute_name=f"Layer {uuid.uuid4().hex[:4]}", hide=True)
    inputs = {"Paint": paint.outputs[0]}
    for name in BLENDED:
        inputs[f"Below {name}"] = below.outputs[name]
        inputs[f"Above {name}"] = above.outputs[name]
    node = graph.add("Group", inputs, node_tree=layer_group())
    _move_links(below, node)
    graph.finish()

    right = below.location.x + SPACING
    node.location = (right, 0)
    above.location = (right - SPACING / 2, -320)
    paint.location = (right - SPACING / 2, -280)
    return Layer(material, node)


def _layer_over(node: Any) -> Any:
    for link in node.outputs["Level"].links if node else ():
        above = link.to_node
        if link.to_socket.name == "Below Level" and above.inputs["Above Level"].is_linked:
            top = above.inputs["Above Level"].links[0].from_node
            if above.node_tree.get(SHARED) == layer_group.__name__ and surface.is_surface(top):
                return above
    return None


def _move_links(old: Any, new: Any) -> None:
    for name in BLENDED:
        for target in [link.to_socket for link in old.outputs[name].links]:
            old.id_data.links.new(new.outputs[name], target)


def _upstream(start: Socket) -> set[Any]:
    """The nodes that feed an input, or an output's own node and all that feed it."""
    waiting = [start.node] if start.is_output else [link.from_node for link in start.links]
    found = set()
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [link.from_node for each in node.inputs for link in each.links]
    return found


def _world_heights(material: bpy.types.Material) -> tuple[float, float]:
    """The lowest and the highest point of the objects that show it."""
    bpy.context.view_layer.update()
    heights = [
        (obj.matrix_world @ Vector(corner)).z
        for obj in nodes.users(material)
        for corner in obj.bound_box
    ]
    bottom = min(heights, default=0)
    top = max(heights, default=0)
    return (bottom, top) if top - bottom > 1e-4 else (bottom, bottom + 1)


@shared
def layer_group() -> bpy.types.NodeTree:
    inputs = dict(INPUTS)
    for side in ("Below", "Above"):
        inputs |= {f"{side} {name}": port for name, port in BLENDED.items()}
    graph, given = Graph.group("StableMaterials Layer", inputs, BLENDED | {"Mask": NUMBER})
    order = _covering_order(graph, given)
    lead = graph.math("SUBTRACT", given["Amount"], order)
    softness = graph.math("MAXIMUM", given["Softness"], 1e-4)
    # Adding the amount makes the mask 0 everywhere at amount 0, and 1 everywhere at amount 1.
    mask = graph.math("ADD", graph.math("DIVIDE", lead, softness), given["Amount"], clamp=True)
    results = {"Mask": mask}
    for name in [name for name in BLENDED if name != "Level"]:
        kind = "FLOAT" if BLENDED[name].kind == "Float" else "VECTOR"
        results[name] = graph.mix(kind, mask, given[f"Below {name}"], given[f"Above {name}"])
    results["Normal"] = graph.vector("NORMALIZE", results["Normal"])
    results["Level"] = given["Below Level"]  # Every layer goes by the relief of the base.
    return graph.finish(results)


def _covering_order(graph: Graph, given: Any) -> Socket:
    """The amount, from 0 to 1, at which each point gets covered."""
    geometry = graph.add("NewGeometry").outputs
    tilt = graph.math("ARCCOSINE", graph.separate(geometry["Normal"])[2])
    orders = {
        "By Low": given["Below Level"],
        "By High": graph.math("SUBTRACT", 1, given["Below Level"]),
        "By Slope": graph.ramp(tilt, 0, math.pi / 2),
        "By Height": graph.ramp(
            graph.separate(geometry["Position"])[2], given["Bottom"], given["Top"]
        ),
        "By Paint": graph.math("SUBTRACT", 1, given["Paint"], clamp=True),
    }
    weighted: Socket = 0
    weights: Socket = 0
    for name, order in orders.items():
        weighted = graph.math("MULTIPLY_ADD", order, given[name], weighted)
        weights = graph.math("ADD", given[name], weights)
    order = graph.math("DIVIDE", weighted, weights)
    order = graph.mix("FLOAT", given["Invert"], order, graph.math("SUBTRACT", 1, order))

    # Hollows below fill sooner, unless that is the rule already. The layer's own peaks come first.
    by_level = graph.math("ADD", given["By Low"], given["By High"], clamp=True)
    below = graph.math("MULTIPLY_ADD", given["Below Level"], 0.6, -0.3)
    above = graph.math("MULTIPLY_ADD", given["Above Level"], -0.4, 0.2)
    relief = graph.math("ADD", graph.mix("FLOAT", by_level, below, 0), above)
    order = graph.math("MULTIPLY_ADD", relief, given["Height Blend"], order)

    inputs = {"Vector": geometry["Position"], "Scale": 1.1, "Detail": 3, "Roughness": 0.6}
    patches = graph.math("MULTIPLY_ADD", graph.add("TexNoise", inputs).outputs[0], 2.5, -1.25)
    return graph.math("MULTIPLY_ADD", patches, given["Patches"], order, clamp=True)
