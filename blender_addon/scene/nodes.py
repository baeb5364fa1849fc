"""A material's node tree.

The images, the Mapping node and the factors sit where the glTF and USD exporters look for them.
"""

from collections.abc import Callable, Iterator, Mapping

import bpy

from .graph import Graph, Socket

Images = Mapping[str, bpy.types.Image]
LABELS = {
    "basecolor": "Base Color",
    "metallic": "Metallic",
    "roughness": "Roughness",
    "normal": "Normal",
    "height": "Height",
}
COLOURS = dict.fromkeys(LABELS.values(), "Color")
REST_NORMAL = "stablematerials_normal"  # A mesh attribute: the normal before displacement.
UNCLAIMED = "stablematerials_unclaimed"
CENTRE = (0.5, 0.5, 0.5)
FLAT = (0.0, 0.0, 1.0)

# The nodes that `controls` adjusts.
MAPPING = "Mapping"
VARIATION = "Variation"
TURN_NORMAL = "Turn Normal"
NORMAL_MAP = "Normal Map"
TINT = "Tint"
ROUGHNESS = "Roughness Scale"
METAL = "Metal Source"
RELIEF = "Relief Source"
DISPLACEMENT = "Displacement"

# A row for each map.
ROWS = {"Base Color": 300, "Metallic": 40, "Roughness": -40, "Normal": -300, "Height": -600}
PLACES = {
    **{
        "UV": (10, 120),
        "Object's UV Size": (11, -40),
        "Is Unset": (10, -80),
        "Or One": (10, -20),
        "Sized UV": (9, 40),
    },
    **{
        MAPPING: (8, 100),
        VARIATION: (7, -700),
        TURN_NORMAL: (4, -300),
        NORMAL_MAP: (3, -260),
        "Surface": (3, -450),
    },
    **{label: (6, height) for label, height in ROWS.items()},
    **{f"Vary {label}": (5, height) for label, height in ROWS.items()},
    **{
        TINT: (2, 400),
        METAL: (2, 30),
        ROUGHNESS: (2, -20),
        RELIEF: (2, -300),
        DISPLACEMENT: (1, -520),
    },
    **{"Principled BSDF": (1, 180), "Material Output": (0, 180)},
}
TRIPLANAR_PLACES = {
    **{"UV": (7, 0), MAPPING: (6, -700), NORMAL_MAP: (5, -260)},
    **{f"Project {label}": (4, height) for label, height in ROWS.items()},
}


def groups(name: str, images: Images, triplanar: bool) -> Iterator[bpy.types.NodeTree]:
    """A material's node groups, innermost first.

    A timer can build them ahead, one per tick, for `build` to claim.
    """

    def obtain(make: Callable[..., bpy.types.NodeTree], *arguments: object) -> bpy.types.NodeTree:
        mark = f"{make.__name__} {[image.session_uid for image in images.values()]}"
        group = next(
            (group for group in bpy.data.node_groups if group.get(UNCLAIMED) == mark), None
        )
        group = group or make(name, *arguments)
        group[UNCLAIMED] = mark
        return group

    yield (variation := obtain(_variation_group, images))
    if triplanar:
        yield (plane := obtain(_plane_group, images, variation))
        yield obtain(_triplanar_group, plane)


def build(material: bpy.types.Material, images: Images, uv_factor_property: str | None) -> None:
    """Triplanar if `uv_factor_property` is None.

    Otherwise objects may scale their UVs by a property of that name.
    """
    if bpy.app.version < (5, 0):
        material.use_nodes = True
    material.node_tree.nodes.clear()
    graph = Graph(material.node_tree)
    built = list(groups(material.name, images, uv_factor_property is None))
    for group in built:
        del group[UNCLAIMED]
    if uv_factor_property is None:
        projected = graph.add("Group", {"Strength": 1}, MAPPING, node_tree=built[-1]).outputs
        # Exporters know no triplanar mapping. They find these images instead, which the factor of 1
        # hides from renders.
        maps = _textures(graph, images, graph.add("TexCoord", name="UV").outputs["UV"])
        maps["Normal"] = graph.add("NormalMap", {"Color": maps["Normal"]}, NORMAL_MAP).outputs[0]
        for label in maps:
            kind = "VECTOR" if label == "Normal" else "RGBA"
            maps[label] = graph.mix(kind, 1, maps[label], projected[label], f"Project {label}")
    else:
        uv = graph.add("TexCoord", name="UV").outputs["UV"]
        factor = graph.add(
            "Attribute",
            name="Object's UV Size",
            attribute_type="OBJECT",
            attribute_name=uv_factor_property,
            hide=True,
        )
        # The float output, which Blender 5 renamed. It is 0 where the property is absent.
        size = factor.outputs[2]
        absent = graph.add(
            "Math", {0: size, 1: 0, 2: 0}, "Is Unset", operation="COMPARE", hide=True
        ).outputs[0]
        size = graph.add(
            "Math", {0: size, 1: absent}, "Or One", operation="ADD", hide=True
        ).outputs[0]
        uv = graph.add(
            "VectorMath", {0: uv, "Scale": size}, "Sized UV", operation="SCALE", hide=True
        ).outputs[0]
        maps = _sample(
            graph, images, built[0], graph.add("Mapping", {"Vector": uv}, MAPPING).outputs[0], 0, 0
        )
        maps["Normal"] = graph.add("NormalMap", {"Color": maps["Normal"]}, NORMAL_MAP).outputs[0]

    # Displacement already tilts the surface as the normal map would, so only one of them is used at
    # a time.
    surface_normal = graph.add("NewGeometry", name="Surface").outputs["Normal"]
    tint = graph.mix(
        "RGBA", 1, maps["Base Color"], (1, 1, 1, 1), TINT, blend_type="MULTIPLY", hide=False
    )
    metal = graph.add("NodeReroute", {0: maps["Metallic"]}, METAL).outputs[0]
    roughness = graph.add(
        "Math", {0: maps["Roughness"], 1: 1}, ROUGHNESS, operation="MULTIPLY", use_clamp=True
    )
    normal = graph.mix("VECTOR", 0, maps["Normal"], surface_normal, RELIEF)
    inputs = {
        "Base Color": tint,
        "Metallic": metal,
        "Roughness": roughness.outputs[0],
        "Normal": normal,
    }
    shader = graph.add("BsdfPrincipled", inputs, "Principled BSDF")
    displacement = graph.add(
        "Displacement", {"Height": maps["Height"], "Scale": 0}, DISPLACEMENT, space="WORLD"
    )
    graph.add(
        "OutputMaterial",
        {"Surface": shader.outputs[0], "Displacement": displacement.outputs[0]},
        "Material Output",
    )
    graph.finish(places=PLACES | (TRIPLANAR_PLACES if uv_factor_property is None else {}))
    graph.tree.links.remove(displacement.outputs[0].links[0])
    graph.tree.nodes.active = graph.tree.nodes["Base Color"]  # Solid view shows the active image.


def _textures(graph: Graph, images: Images, vector: Socket) -> dict[str, Socket]:
    return {
        label: graph.add(
            "TexImage", {"Vector": vector}, label, image=images[kind], hide=True
        ).outputs["Color"]
        for kind, label in LABELS.items()
    }


def _sample(
    graph: Graph,
    images: Images,
    variation: bpy.types.NodeTree,
    vector: Socket,
    amount: Socket,
    angle: Socket,
) -> dict[str, Socket]:
    """The five maps at `vector`.

    Turning a texture by `angle` has to turn the normals stored in it too.
    """
    first = _textures(graph, images, vector)
    second = graph.add(
        "Group", {"Vector": vector, "Break Repetition": amount}, VARIATION, node_tree=variation
    ).outputs
    maps = {
        label: graph.mix("RGBA", second["Mask"], first[label], second[label], f"Vary {label}")
        for label in first
    }
    inputs = {"Vector": maps["Normal"], "Center": CENTRE, "Angle": angle}
    maps["Normal"] = graph.add(
        "VectorRotate", inputs, TURN_NORMAL, rotation_type="Z_AXIS", hide=True
    ).outputs[0]
    return maps


def _variation_group(name: str, images: Images) -> bpy.types.NodeTree:
    """The maps again, half a tile away, and a mask of irregular patches in which to show them."""
    inputs = {"Vector": "Vector", "Break Repetition": "Float"}
    graph, given = Graph.group(f"{name} Variation", inputs, {"Mask": "Float", **COLOURS})
    amount = given["Break Repetition"]
    noise = graph.add(
        "TexNoise", {"Vector": given["Vector"], "Scale": 0.9, "Detail": 3}, noise_dimensions="2D"
    )
    level = graph.math("MULTIPLY_ADD", amount, 0.2, noise.outputs[0])
    patches = graph.math("MULTIPLY_ADD", level, 40, -27.5, clamp=True)
    # At amount 0 this is a constant, so Cycles drops the second set of lookups.
    mask = graph.math("MULTIPLY", patches, graph.math("MULTIPLY", amount, 20, clamp=True))
    shifted = graph.vector("ADD", given["Vector"], (0.5, 0.5, 0))
    return graph.finish({"Mask": mask, **_textures(graph, images, shifted)})


def _plane_group(name: str, images: Images, variation: bpy.types.NodeTree) -> bpy.types.NodeTree:
    """The maps projected along one axis.

    `Normal` is the tilt that they add, as a world-space surface gradient.
    """
    inputs = dict.fromkeys(["Position", "Surface", "Axis", "Up", "Scale", "Rotation"], "Vector")
    outputs = {**COLOURS, "Normal": "Vector", "Weight": "Float"}
    graph, given = Graph.group(f"{name} Plane", {**inputs, "Break Repetition": "Float"}, outputs)
    facing = graph.vector("DOT_PRODUCT", given["Surface"], given["Axis"])
    outward = graph.vector("SCALE", given["Axis"], scale=graph.math("SIGN", facing))
    up = given["Up"]
    right = graph.vector("CROSS_PRODUCT", given["Up"], outward)
    u, v = (graph.vector("DOT_PRODUCT", given["Position"], direction) for direction in (right, up))
    placement = {"Vector": graph.add("CombineXYZ", {"X": u, "Y": v}).outputs[0]}
    placement |= {"Scale": given["Scale"], "Rotation": given["Rotation"]}
    vector = graph.add("Mapping", placement, vector_type="TEXTURE").outputs[0]
    angle = graph.vector("DOT_PRODUCT", given["Rotation"], FLAT)
    maps = _sample(graph, images, variation, vector, given["Break Repetition"], angle)
    x, y, z = graph.add(
        "SeparateXYZ", {0: graph.vector("SUBTRACT", maps["Normal"], CENTRE)}
    ).outputs
    tilt = graph.vector("MULTIPLY_ADD", right, x, graph.vector("SCALE", up, scale=y))
    maps["Normal"] = graph.vector("DIVIDE", tilt, graph.math("MAXIMUM", z, 0.05))
    return graph.finish({**maps, "Weight": graph.math("POWER", graph.math("ABSOLUTE", facing), 16)})


def _triplanar_group(name: str, plane: bpy.types.NodeTree) -> bpy.types.NodeTree:
    """Three planes that follow the object's axes, at world scale.

    A Normal Map node would need UV tangents.
    """
    controls = {"Scale": "Vector", "Rotation": "Vector", "Break Repetition": "Float"}
    graph, given = Graph.group(
        f"{name} Triplanar", {**controls, "Strength": "Float"}, {**COLOURS, "Normal": "Vector"}
    )

    def to_world(vector: Socket) -> Socket:
        return graph.add(
            "VectorTransform", {0: vector}, convert_from="OBJECT", convert_to="WORLD", hide=True
        ).outputs[0]

    surface = graph.add("NewGeometry", hide=True).outputs["Normal"]
    rest = graph.add("Attribute", attribute_name=REST_NORMAL).outputs["Vector"]
    coordinates = graph.add("TexCoord").outputs
    local = graph.mix(
        "VECTOR",
        graph.math("GREATER_THAN", graph.vector("LENGTH", rest), 0),
        coordinates["Normal"],
        rest,
    )
    facing = graph.add(
        "VectorTransform",
        {0: local},
        vector_type="NORMAL",
        convert_from="OBJECT",
        convert_to="WORLD",
    )
    shared = {"Position": to_world(coordinates["Object"]), "Surface": facing.outputs[0]}
    shared |= {control: given[control] for control in controls}
    x, y, z = (graph.vector("NORMALIZE", to_world(axis)) for axis in ((1, 0, 0), (0, 1, 0), FLAT))
    first, *others = (
        graph.add("Group", {**shared, "Axis": axis, "Up": up}, node_tree=plane).outputs
        for axis, up in ((x, z), (y, z), (z, y))
    )
    maps = {label: first[label] for label in COLOURS}
    total = first["Weight"]
    for other in others:
        total = graph.math("ADD", total, other["Weight"])
        share = graph.math("DIVIDE", other["Weight"], total)
        maps = {label: graph.mix("VECTOR", share, maps[label], other[label]) for label in maps}
    along_surface = graph.vector(
        "SUBTRACT", maps["Normal"], graph.vector("PROJECT", maps["Normal"], surface)
    )
    maps["Normal"] = graph.vector(
        "NORMALIZE", graph.vector("MULTIPLY_ADD", along_surface, given["Strength"], surface)
    )
    return graph.finish(maps)
