"""The node group behind the Color control.

It computes what the backend's `imaging/adjusting.py` does, where the method is explained.
"""

import bpy

from .graph import COLOUR, Graph, Socket, shared

ONES = (1.0, 1.0, 1.0)
FAINT_CHROMA = 0.0025  # Squared. A map whose average is this close to grey has no hue to turn.
LINEAR_KNEE = 0.0031308
SRGB_KNEE = 0.04045


@shared
def colour_group() -> bpy.types.NodeTree:
    """Moves the `Average` of `Map` to `Color`. `Darkest` and `Lightest` are its range."""
    inputs = dict.fromkeys(["Map", "Color", "Average", "Darkest", "Lightest"], COLOUR)
    graph, given = Graph.group("StableMaterials Color", inputs, {"Color": COLOUR})
    pixel, target, average, darkest, lightest = (_to_srgb(graph, given[name]) for name in inputs)
    weights = _hue_weights(graph, average, target)

    def turned_offset(a: Socket, b: Socket) -> Socket:
        rolled = _rolls(graph, graph.vector("SUBTRACT", a, b))
        total = graph.scale(rolled[0], weights[0])
        for colour, weight in zip(rolled[1:], weights[1:], strict=True):
            total = graph.vector("MULTIPLY_ADD", colour, weight, total)
        return total

    def fit(room: Socket, reach: Socket) -> Socket:
        return graph.vector("DIVIDE", room, graph.vector("MAXIMUM", reach, room))

    below = fit(target, turned_offset(average, darkest))
    above = fit(graph.vector("SUBTRACT", ONES, target), turned_offset(lightest, average))
    gain = graph.vector("MINIMUM", below, above)
    moved = graph.vector("MULTIPLY_ADD", turned_offset(pixel, average), gain, target)
    moved = graph.vector("MINIMUM", graph.vector("MAXIMUM", moved, (0, 0, 0)), ONES)
    # Until a colour is chosen the map is left exactly as it is, and Cycles drops all the above.
    distance = graph.vector("LENGTH", graph.vector("SUBTRACT", given["Color"], given["Average"]))
    is_chosen = graph.math("GREATER_THAN", distance, 1e-5)
    result = graph.mix("RGBA", is_chosen, given["Map"], _to_linear(graph, moved))
    return graph.finish({"Color": result})


def _rolls(graph: Graph, colour: Socket) -> list[Socket]:
    red, green, blue = graph.separate(colour)
    return [colour, graph.combine(blue, red, green), graph.combine(green, blue, red)]


def _hue_weights(graph: Graph, average: Socket, target: Socket) -> list[Socket]:
    def chroma(colour: Socket) -> Socket:
        return graph.vector("SUBTRACT", colour, graph.dot(colour, (1 / 3, 1 / 3, 1 / 3)))

    present = chroma(average)
    wanted = chroma(target)
    present_length = graph.vector("LENGTH", present)
    longest = graph.math("MAXIMUM", present_length, graph.vector("LENGTH", wanted))
    divisor = graph.math("MULTIPLY_ADD", present_length, longest, FAINT_CHROMA)
    likeness = graph.combine(*(graph.dot(wanted, rolled) for rolled in _rolls(graph, present)))
    likeness = graph.vector("ADD", likeness, (FAINT_CHROMA, -FAINT_CHROMA / 2, -FAINT_CHROMA / 2))
    weights = graph.vector("MULTIPLY_ADD", likeness, graph.math("DIVIDE", 2, divisor), ONES)
    weights = graph.vector("MAXIMUM", weights, (0, 0, 0))
    return graph.separate(graph.vector("DIVIDE", weights, graph.dot(weights, ONES)))


def _power(graph: Graph, colour: Socket, exponent: float) -> Socket:
    return graph.add("Gamma", {0: colour, 1: exponent}, hide=True).outputs[0]


def _to_srgb(graph: Graph, linear: Socket) -> Socket:
    curve = _power(graph, graph.vector("MAXIMUM", linear, [LINEAR_KNEE] * 3), 1 / 2.4)
    curve = graph.vector("MULTIPLY_ADD", curve, [1.055] * 3, [-0.055] * 3)
    return graph.vector("MINIMUM", graph.scale(linear, 12.92), curve)


def _to_linear(graph: Graph, srgb: Socket) -> Socket:
    above_knee = graph.vector("MAXIMUM", srgb, [SRGB_KNEE] * 3)
    base = graph.vector("MULTIPLY_ADD", above_knee, [1 / 1.055] * 3, [0.055 / 1.055] * 3)
    below_knee = graph.vector("SUBTRACT", srgb, above_knee)
    return graph.vector("MULTIPLY_ADD", below_knee, [1 / 12.92] * 3, _power(graph, base, 2.4))
