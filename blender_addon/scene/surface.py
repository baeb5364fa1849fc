"""A material's own node group: its maps, laid on the surface and adjusted by named inputs."""

from typing import Any

import bpy

from .graph import COLOUR, NUMBER, VECTOR, Graph, Port, Socket, factor
from .images import LEVELS, Images, colour_range, height_levels
from .projection import PLANES, projection_group
from .recolouring import colour_group

# A custom property, which marks such a group.
ASPECT = "stablematerials_aspect"
WHITE = (1.0, 1.0, 1.0, 1.0)
CENTRE = (0.5, 0.5, 0.5)
FAR = 1e6

LABELS = {
    "basecolor": "Base Color",
    "metallic": "Metallic",
    "roughness": "Roughness",
    "normal": "Normal",
    "height": "Height",
    "occlusion": "Occlusion",
    "opacity": "Alpha",
    "emission": "Emission Color",
}
# What a material gives, and a layer blends. `Level` is the share of the surface that lies lower.
CHANNELS = {
    "Base Color": COLOUR,
    "Metallic": NUMBER,
    "Roughness": NUMBER,
    "Alpha": NUMBER,
    "Normal": VECTOR,
    "Emission Color": COLOUR,
    "Displacement": NUMBER,
    "Level": NUMBER,
}
INPUTS = {
    "Tile Size": Port("Float", 1, (1e-6, FAR), "DISTANCE", "Width of one repeat of the texture"),
    "Rotation": Port("Float", 0, None, "ANGLE", "Turn the texture, and its normals with it"),
    "Color": Port("Color", WHITE, description="The average colour. The variation around it stays"),
    "Hue": factor(0.5, "Turn all colours around the colour wheel"),
    "Saturation": factor(1, "Lower is greyer", 2),
    "Value": factor(1, "Lower is darker", 2),
    "Tint": Port("Color", WHITE, description="Multiplies the base colour"),
    "Roughness": factor(1, "Multiplies the roughness map: lower is glossier", 4),
    "Override Metal": factor(0, "Use one metallic value instead of the map"),
    "Metal": factor(0, "The metallic value, when it is overridden"),
    "Normal Strength": factor(1, "How strongly the normal map shades the surface", 10),
    "Break Repetition": factor(
        0, "Shift the texture in irregular patches, which hides the grid on large natural surfaces"
    ),
    "Displacement": Port(
        "Float",
        0,
        (0, FAR),
        "DISTANCE",
        "Move the surface by the height map, in place of the normal map. It needs a dense mesh",
    ),
}
EXTRA_INPUTS = {
    "occlusion": {"Occlusion": factor(1, "How much the occlusion map darkens the crevices")},
    "emission": {"Emission": Port("Float", 1, (0, FAR), description="How brightly it glows")},
}
ALL_INPUTS = INPUTS | EXTRA_INPUTS["occlusion"] | EXTRA_INPUTS["emission"]
MAPPING_INPUTS = {
    "UV Size": Port(
        "Float",
        0,
        (0, FAR),
        "DISTANCE",
        "Follow the UVs of objects that the add-on has not measured, taking them to span this "
        "much. At 0 they get box mapping",
    ),
    "U Size": VECTOR,
    "V Size": VECTOR,
}


def is_surface(node: bpy.types.Node) -> bool:
    return node.type == "GROUP" and bool(node.node_tree) and ASPECT in node.node_tree


def average_colour(group: bpy.types.NodeTree) -> tuple[float, ...]:
    return group.interface.items_tree["Color"].default_value[:]


def aspect(group: bpy.types.NodeTree) -> float:
    """The height of its maps over their width."""
    return group[ASPECT]


def build(name: str, images: Images) -> bpy.types.NodeTree:
    maps = {LABELS[kind]: image for kind, image in images.items() if kind in LABELS}
    inputs = dict(INPUTS)
    for kind, ports in EXTRA_INPUTS.items():
        if kind in images:
            inputs |= ports
    outputs = CHANNELS | {"Height": NUMBER}
    graph, given = Graph.group(name, inputs | MAPPING_INPUTS, outputs)
    found = _projected(graph, given, _plane_group(name, maps), list(maps))
    roughness = graph.math("MULTIPLY", found["Roughness"], given["Roughness"], clamp=True)
    relief = graph.math("SUBTRACT", found["Height"], 0.5)
    results = {
        "Base Color": _base_colour(graph, given, found),
        "Metallic": graph.mix("FLOAT", given["Override Metal"], found["Metallic"], given["Metal"]),
        "Roughness": roughness,
        "Alpha": found.get("Alpha", 1),
        "Normal": _normal(graph, given, found["Normal"]),
        "Emission Color": (0, 0, 0, 1),
        "Displacement": graph.math("MULTIPLY", relief, given["Displacement"]),
        "Level": _level(graph, found["Height"]),
        "Height": found["Height"],
    }
    if "emission" in images:
        results["Emission Color"] = graph.scale(found["Emission Color"], given["Emission"])
    group = graph.finish(results)
    describe(group, images)
    return group


def describe(group: bpy.types.NodeTree, images: Images) -> None:
    """Tell the group the shape, the colours and the heights of its maps."""
    nodes = group.nodes
    colours = colour_range(images["basecolor"])
    group.interface.items_tree["Color"].default_value = colours["Average"]
    width, height = images["basecolor"].size
    group[ASPECT] = height / width if width else 1.0
    nodes["Tile Shape"].inputs[0].default_value = (1, group[ASPECT], 1)
    for name, colour in colours.items():
        nodes["Recolor"].inputs[name].default_value = colour
    lowest, highest, shares = height_levels(images["height"])
    nodes["Height Range"].inputs[1].default_value = lowest
    nodes["Height Range"].inputs[2].default_value = highest + 1e-6
    for stop, share in zip(nodes["Level"].color_ramp.elements, shares, strict=True):
        stop.color = (share, share, share, 1)


def _projected(
    graph: Graph, given: Any, plane: bpy.types.NodeTree, labels: list[str]
) -> dict[str, Socket]:
    """Each map, blended over the planes of the projection."""
    projection = graph.use(projection_group(), {name: given[name] for name in MAPPING_INPUTS})
    inputs = {0: (1, 1, 1), "Scale": given["Tile Size"]}
    tile = graph.add("VectorMath", inputs, "Tile Shape", operation="SCALE").outputs[0]
    placement = {
        "Tile": tile,
        "Rotation": given["Rotation"],
        "Break Repetition": given["Break Repetition"],
    }

    def sample(name: str) -> Any:
        frame = {part: projection[f"{name} {part.lower()}"] for part in ("Point", "Right", "Up")}
        return graph.use(plane, frame | placement, name)

    top, straight, diagonal = map(sample, PLANES)
    found = {}
    for label in labels:
        kind = _mix_kind(label)
        side = graph.mix(kind, projection["Diagonal share"], straight[label], diagonal[label])
        found[label] = graph.mix(kind, projection["Top share"], side, top[label])
    return found


def _mix_kind(label: str) -> str:
    return "VECTOR" if label in ("Base Color", "Normal", "Emission Color") else "FLOAT"


def _plane_group(name: str, maps: Images) -> bpy.types.NodeTree:
    """The maps on one plane. `Normal` is the tilt that they add, in world space."""
    inputs = dict.fromkeys(["Point", "Right", "Up", "Tile"], VECTOR)
    inputs |= {"Rotation": NUMBER, "Break Repetition": NUMBER}
    outputs = {label: VECTOR if _mix_kind(label) == "VECTOR" else NUMBER for label in maps}
    graph, given = Graph.group(f"{name} Maps", inputs, outputs)
    placement = {
        "Vector": given["Point"],
        "Scale": given["Tile"],
        "Rotation": graph.combine(0, 0, given["Rotation"]),
    }
    point = graph.add("Mapping", placement, vector_type="TEXTURE").outputs[0]
    shifted = graph.vector("ADD", point, (0.5, 0.5, 0))
    patches = _patches(graph, point, given["Break Repetition"])
    found = {}
    for label, image in maps.items():
        here, there = (
            graph.add("TexImage", {"Vector": where}, label, image=image, hide=True).outputs[0]
            for where in (point, shifted)
        )
        found[label] = graph.mix(_mix_kind(label), patches, here, there)

    # Turning a texture has to turn the normals stored in it too.
    turn = {"Vector": graph.vector("SUBTRACT", found["Normal"], CENTRE), "Angle": given["Rotation"]}
    x, y, z = graph.separate(graph.add("VectorRotate", turn, rotation_type="Z_AXIS").outputs[0])
    tilt = graph.vector("MULTIPLY_ADD", given["Right"], x, graph.scale(given["Up"], y))
    found["Normal"] = graph.vector("DIVIDE", tilt, graph.math("MAXIMUM", z, 0.05))
    return graph.finish(found)


def _patches(graph: Graph, point: Socket, amount: Socket) -> Socket:
    """Where to show the maps half a tile away."""
    inputs = {"Vector": point, "Scale": 0.9, "Detail": 3}
    noise = graph.add("TexNoise", inputs, noise_dimensions="2D").outputs[0]
    level = graph.math("MULTIPLY_ADD", amount, 0.2, noise)
    patches = graph.math("MULTIPLY_ADD", level, 40, -27.5, clamp=True)
    # At amount 0 this is a constant, so Cycles drops the second set of lookups.
    return graph.math("MULTIPLY", patches, graph.math("MULTIPLY", amount, 20, clamp=True))


def _base_colour(graph: Graph, given: Any, found: dict[str, Socket]) -> Socket:
    wanted = {"Map": found["Base Color"], "Color": given["Color"]}
    colour = graph.use(colour_group(), wanted, "Recolor")["Color"]
    shifts = {name: given[name] for name in ("Hue", "Saturation", "Value")}
    colour = graph.add("HueSaturation", shifts | {"Color": colour}).outputs[0]
    colour = graph.mix("RGBA", 1, colour, given["Tint"], blend_type="MULTIPLY", clamp_result=True)
    if "Occlusion" not in found:
        return colour
    return graph.mix("RGBA", given["Occlusion"], colour, found["Occlusion"], blend_type="MULTIPLY")


def _normal(graph: Graph, given: Any, tilt: Socket) -> Socket:
    # Displacement already tilts the surface as the normal map would.
    is_flat = graph.math("LESS_THAN", given["Displacement"], 1e-9)
    strength = graph.math("MULTIPLY", given["Normal Strength"], is_flat)
    normal = graph.add("NewGeometry", hide=True).outputs["Normal"]
    along_surface = graph.vector("SUBTRACT", tilt, graph.vector("PROJECT", tilt, normal))
    return graph.vector("NORMALIZE", graph.vector("MULTIPLY_ADD", along_surface, strength, normal))


def _level(graph: Graph, height: Socket) -> Socket:
    in_range = graph.add("MapRange", {0: height}, "Height Range").outputs[0]
    ramp = graph.add("ValToRGB", {0: in_range}, "Level")
    for step in range(1, LEVELS - 1):
        ramp.color_ramp.elements.new(step / (LEVELS - 1))
    return ramp.outputs[0]
