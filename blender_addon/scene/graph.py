"""Building shader node trees from expressions.

Sockets go by name, since their indexes differ between versions.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import bpy

Socket = Any  # A node's output, or a constant.
COLUMN_WIDTH = 230
SHARED = "stablematerials_shared"  # Marks a node group that all materials use.


@dataclass(frozen=True)
class Port:
    """An input or an output of a node group."""

    kind: str
    default: Any = None
    limits: tuple[float, float] | None = None
    subtype: str = ""
    description: str = ""


NUMBER = Port("Float")
VECTOR = Port("Vector")
COLOUR = Port("Color")


def factor(default: float, description: str, most: float = 1) -> Port:
    return Port("Float", default, (0, most), "FACTOR", description)


def socket(sockets: Any, name: str) -> Any:
    """A Mix node has one socket of each name per data type, and only one of them enabled."""
    return next(candidate for candidate in sockets if candidate.name == name and candidate.enabled)


def first_of_type(tree: bpy.types.NodeTree, kind: str) -> Any:
    return next((node for node in tree.nodes if node.type == kind), None)


def shared(build: Callable[[], bpy.types.NodeTree]) -> Callable[[], bpy.types.NodeTree]:
    """Build a node group once per file. Give `build` a new name when its sockets change."""

    @functools.wraps(build)
    def obtain() -> bpy.types.NodeTree:
        for group in bpy.data.node_groups:
            if group.get(SHARED) == build.__name__ and not group.library:
                return group
        group = build()
        group[SHARED] = build.__name__
        return group

    return obtain


class Graph:
    def __init__(self, tree: bpy.types.NodeTree) -> None:
        self.tree = tree
        self.added: list[Any] = []
        self.pending: list[tuple[Any, Any]] = []

    @classmethod
    def group(
        cls, name: str, inputs: Mapping[str, Port], outputs: Mapping[str, Port]
    ) -> tuple["Graph", Any]:
        """A new node group, and the sockets of its inputs."""
        graph = cls(bpy.data.node_groups.new(name, "ShaderNodeTree"))
        for label, port in outputs.items():
            graph._declare(label, port, "OUTPUT")
        for label, port in inputs.items():
            graph._declare(label, port, "INPUT")
        return graph, graph.add("NodeGroupInput").outputs

    def _declare(self, label: str, port: Port, direction: str) -> None:
        interface = self.tree.interface
        item = interface.new_socket(label, in_out=direction, socket_type=f"NodeSocket{port.kind}")
        item.description = port.description
        if port.default is None:
            item.hide_value = True
        else:
            item.default_value = port.default
        if port.limits:
            item.min_value, item.max_value = port.limits
        if port.subtype:
            item.subtype = port.subtype

    def add(
        self, kind: str, inputs: Mapping[Any, Socket] | None = None, name: str = "", **settings: Any
    ) -> Any:
        node = self.tree.nodes.new(kind if kind.startswith("Node") else f"ShaderNode{kind}")
        self.added.append(node)
        for setting, value in settings.items():
            setattr(node, setting, value)
        if name:
            node.name = name
            node.label = name
        self.feed(node, inputs or {})
        return node

    def feed(self, node: Any, inputs: Mapping[Any, Socket]) -> None:
        for key, value in inputs.items():
            target = node.inputs[key] if isinstance(key, int) else socket(node.inputs, key)
            if isinstance(value, bpy.types.NodeSocket):
                self.pending.append((value, target))
            else:
                target.default_value = value

    def use(self, group: bpy.types.NodeTree, inputs: Mapping[str, Socket], name: str = "") -> Any:
        return self.add("Group", inputs, name, node_tree=group).outputs

    def math(self, operation: str, *operands: Socket, clamp: bool = False) -> Socket:
        inputs = dict(enumerate(operands))
        return self.add("Math", inputs, operation=operation, use_clamp=clamp, hide=True).outputs[0]

    def vector(self, operation: str, *operands: Socket) -> Socket:
        inputs = dict(enumerate(operands))
        node = self.add("VectorMath", inputs, operation=operation, hide=True)
        return node.outputs["Value" if operation in ("DOT_PRODUCT", "LENGTH") else "Vector"]

    def dot(self, a: Socket, b: Socket) -> Socket:
        return self.vector("DOT_PRODUCT", a, b)

    def scale(self, vector: Socket, by: Socket) -> Socket:
        inputs = {0: vector, "Scale": by}
        return self.add("VectorMath", inputs, operation="SCALE", hide=True).outputs[0]

    def combine(self, *parts: Socket) -> Socket:
        return self.add("CombineXYZ", dict(enumerate(parts)), hide=True).outputs[0]

    def separate(self, vector: Socket) -> list[Socket]:
        return list(self.add("SeparateXYZ", {0: vector}, hide=True).outputs)

    def ramp(self, value: Socket, start: Socket, end: Socket) -> Socket:
        """0 up to `start`, and 1 from `end`."""
        inputs = {0: value, 1: start, 2: end}
        return self.add("MapRange", inputs, hide=True).outputs[0]

    def mix(
        self, kind: str, share: Socket, a: Socket, b: Socket, name: str = "", **settings: Any
    ) -> Socket:
        inputs = {"Factor": share, "A": a, "B": b}
        node = self.add("Mix", inputs, name, data_type=kind, hide=True, **settings)
        return socket(node.outputs, "Result")

    def finish(self, outputs: Mapping[str, Socket] | None = None) -> bpy.types.NodeTree:
        """Link the new nodes, and lay them out."""
        if outputs:
            self.add("NodeGroupOutput", outputs)
        self._lay_out()
        for source, target in self.pending:
            self.tree.links.new(source, target)
        return self.tree

    def _lay_out(self) -> None:
        """In columns, by distance from the output.

        Heights are estimates: Blender measures nodes only as it draws them.
        """
        columns: dict[Any, int] = defaultdict(int)
        for source, target in reversed(self.pending):  # A node's users were all added after it.
            columns[source.node] = max(columns[source.node], columns[target.node] + 1)
        tops: dict[int, int] = defaultdict(int)
        for node in self.added:
            column = columns[node]
            node.location = (-COLUMN_WIDTH * column, tops[column])
            node.width = COLUMN_WIDTH - 50
            node.select = False
            tops[column] -= 60 if node.hide else 120 + 22 * (len(node.inputs) + len(node.outputs))
