"""The node group that lays a texture on a surface at its true size, by UVs or as a box.

The box has a top and eight sides, so that diagonal walls and columns are not stretched. A point
lies on at most three of these: a straight side, a diagonal side, and the top. Where an object's
UVs are followed, they take the place of the top.
"""

import math
from dataclasses import dataclass

import bpy

from .graph import NUMBER, VECTOR, Graph, Socket, shared

REST_NORMAL = "stablematerials_normal"  # A mesh attribute: the normal before displacement.
PLANES = ("Top", "Straight", "Diagonal")
# The top reaches to slopes of this angle, which few roofs have exactly.
TOP_SLOPE = math.radians(40)
HALF_BLEND = math.radians(3)
X = (1.0, 0.0, 0.0)
Y = (0.0, 1.0, 0.0)
Z = (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Plane:
    point: Socket  # In the plane, in world units.
    right: Socket  # The plane's axes, in world space.
    up: Socket


@shared
def projection_group() -> bpy.types.NodeTree:
    """`U Size` and `V Size` are the two halves of a `uv_size.UvSize`.

    Without them, UVs are followed only if `UV Size` is set.
    """
    inputs = {"U Size": VECTOR, "V Size": VECTOR, "UV Size": NUMBER}
    outputs = {f"{plane} {part}": VECTOR for plane in PLANES for part in ("point", "right", "up")}
    outputs |= {"Diagonal share": NUMBER, "Top share": NUMBER}
    graph, given = Graph.group("StableMaterials Projection", inputs, outputs)

    coordinates = graph.add("TexCoord").outputs
    scaled_axes = [_to_world(graph, axis) for axis in (X, Y, Z)]
    scale = graph.combine(*(graph.vector("LENGTH", axis) for axis in scaled_axes))
    position = graph.vector("MULTIPLY", coordinates["Object"], scale)
    normal = graph.vector("DIVIDE", _rest_normal(graph, coordinates["Normal"]), scale)
    x, y, z = graph.separate(graph.vector("NORMALIZE", normal))
    # Or a texture on a mirrored object would read backwards.
    crossed = graph.vector("CROSS_PRODUCT", scaled_axes[0], scaled_axes[1])
    handedness = graph.math("SIGN", graph.dot(crossed, scaled_axes[2]))

    def plane(right: Socket, up: Socket) -> Plane:
        right = graph.scale(right, handedness)
        point = graph.combine(graph.dot(position, right), graph.dot(position, up))
        world_right = _to_world(graph, graph.vector("DIVIDE", right, scale))
        world_up = _to_world(graph, graph.vector("DIVIDE", up, scale))
        return Plane(point, world_right, world_up)

    def side(bearing: Socket) -> Plane:
        minus_sine = graph.math("MULTIPLY", graph.math("SINE", bearing), -1)
        return plane(graph.combine(minus_sine, graph.math("COSINE", bearing)), Z)

    bearing = graph.math("ARCTAN2", y, x)
    straight = graph.math("SNAP", graph.math("ADD", bearing, math.pi / 4), math.pi / 2)
    diagonal = graph.math("ADD", graph.math("SNAP", bearing, math.pi / 2), math.pi / 4)
    off_straight = graph.math("ABSOLUTE", graph.math("SUBTRACT", bearing, straight))
    diagonal_share = graph.ramp(off_straight, math.pi / 8 - HALF_BLEND, math.pi / 8 + HALF_BLEND)
    top_share = graph.ramp(
        graph.math("ABSOLUTE", z),
        math.cos(TOP_SLOPE + HALF_BLEND),
        math.cos(TOP_SLOPE - HALF_BLEND),
    )

    follows, along_uvs = _uv_plane(graph, given, coordinates["UV"], scale)
    box_top = plane(graph.combine(graph.math("SIGN", z)), Y)
    top = Plane(
        graph.mix("VECTOR", follows, box_top.point, along_uvs.point),
        graph.mix("VECTOR", follows, box_top.right, along_uvs.right),
        graph.mix("VECTOR", follows, box_top.up, along_uvs.up),
    )
    results = {
        "Diagonal share": diagonal_share,
        "Top share": graph.math("MAXIMUM", top_share, follows),
    }
    for name, made in zip(PLANES, (top, side(straight), side(diagonal)), strict=True):
        results |= {f"{name} {part}": value for part, value in vars(made).items()}
    return graph.finish(results)


def _to_world(graph: Graph, vector: Socket) -> Socket:
    spaces = {"convert_from": "OBJECT", "convert_to": "WORLD"}
    return graph.add("VectorTransform", {0: vector}, hide=True, **spaces).outputs[0]


def _rest_normal(graph: Graph, shading_normal: Socket) -> Socket:
    stored = graph.add("Attribute", attribute_name=REST_NORMAL).outputs["Vector"]
    is_stored = graph.math("GREATER_THAN", graph.vector("LENGTH", stored), 0)
    return graph.mix("VECTOR", is_stored, shading_normal, stored)


def _uv_plane(graph: Graph, given: Socket, uv: Socket, scale: Socket) -> tuple[Socket, Plane]:
    """1 where UVs are followed, and the plane that they make."""
    is_measured = graph.math("GREATER_THAN", graph.vector("LENGTH", given["U Size"]), 0)
    assumed = graph.math("MULTIPLY", given["UV Size"], given["UV Size"])
    u_size = graph.mix("VECTOR", is_measured, graph.scale(X, assumed), given["U Size"])
    v_size = graph.mix("VECTOR", is_measured, graph.scale(Y, assumed), given["V Size"])
    squared_scale = graph.vector("MULTIPLY", scale, scale)
    width = graph.math("SQRT", graph.dot(u_size, squared_scale))  # 0 for a negative size.
    height = graph.math("SQRT", graph.dot(v_size, squared_scale))
    # A mesh that has lost its UVs has them all at 0.
    follows = graph.math("GREATER_THAN", graph.math("MULTIPLY", width, graph.dot(uv, uv)), 0)

    def tangent(colour: tuple[float, ...]) -> Socket:
        # Without UVs EEVEE's tangents are NaN, which no mix hides. Dividing by 0 gives 0.
        mapped = graph.add("NormalMap", {"Color": colour}, hide=True).outputs[0]
        return graph.vector("DIVIDE", mapped, follows)

    point = graph.vector("MULTIPLY", uv, graph.combine(width, height))
    return follows, Plane(point, tangent((1, 0.5, 0.5, 1)), tangent((0.5, 1, 0.5, 1)))
