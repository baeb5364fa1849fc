"""Building shader node trees from expressions.

Sockets go by name, since their indexes differ between versions.
"""

from collections import defaultdict
from typing import Any

import bpy

Socket = Any  # A node's output, or a constant.
# By a node's name: its column, counted from the output, and its height.
Places = dict[str, tuple[int, int]]
COLUMN_WIDTH = 230


def socket(sockets: Any, name: str) -> Any:
    """A Mix node has one socket of each name per data type, and only one of them enabled."""
    return next(candidate for candidate in sockets if candidate.name == name and candidate.enabled)


class Graph:
    def __init__(self, tree: bpy.types.NodeTree) -> None:
        self.tree = tree
        self.pending: list[tuple[Any, Any]] = []

    @classmethod
    def group(
        cls, name: str, inputs: dict[str, str], outputs: dict[str, str]
    ) -> tuple["Graph", Any]:
        """A new node group, and the sockets of its inputs. The dicts map names to socket types."""
        graph = cls(bpy.data.node_groups.new(name, "ShaderNodeTree"))
        for direction, sockets in (("INPUT", inputs), ("OUTPUT", outputs)):
            for label, kind in sockets.items():
                graph.tree.interface.new_socket(
                    label, in_out=direction, socket_type=f"NodeSocket{kind}"
                )
        return graph, graph.tree.nodes.new("NodeGroupInput").outputs

    def add(
        self, kind: str, inputs: dict[Any, Socket] | None = None, name: str = "", **settings: Any
    ) -> Any:
        node = self.tree.nodes.new(kind if kind.startswith("Node") else f"ShaderNode{kind}")
        for setting, value in settings.items():
            setattr(node, setting, value)
        if name:
            node.name = node.label = name
        for key, value in (inputs or {}).items():
            target = node.inputs[key] if isinstance(key, int) else socket(node.inputs, key)
            if isinstance(value, bpy.types.NodeSocket):
                self.pending.append((value, target))
            else:
                target.default_value = value
        return node

    def math(self, operation: str, *operands: Socket, clamp: bool = False) -> Socket:
        return self.add(
            "Math", dict(enumerate(operands)), operation=operation, use_clamp=clamp, hide=True
        ).outputs[0]

    def vector(self, operation: str, *operands: Socket, scale: Socket = None) -> Socket:
        inputs: dict[Any, Socket] = dict(enumerate(operands))
        if scale is not None:
            inputs["Scale"] = scale
        node = self.add("VectorMath", inputs, operation=operation, hide=True)
        return node.outputs["Value" if operation in ("DOT_PRODUCT", "LENGTH") else "Vector"]

    def mix(
        self, kind: str, factor: Socket, a: Socket, b: Socket, name: str = "", **settings: Any
    ) -> Socket:
        node = self.add(
            "Mix",
            {"Factor": factor, "A": a, "B": b},
            name,
            data_type=kind,
            **{"hide": True, **settings},
        )
        return socket(node.outputs, "Result")

    def finish(
        self, outputs: dict[str, Socket] | None = None, places: Places | None = None
    ) -> bpy.types.NodeTree:
        """Link everything, and lay the nodes out."""
        if outputs:
            self.add("NodeGroupOutput", outputs)
        places = places or self._columns()
        for node in self.tree.nodes:
            column, height = places[node.name]
            node.location = (-COLUMN_WIDTH * column, height)
            node.width = COLUMN_WIDTH - 50
            node.select = False
        for source, target in self.pending:
            self.tree.links.new(source, target)
        for node in (
            node
            for node in self.tree.nodes
            if node.type in ("TEX_COORD", "NEW_GEOMETRY", "ATTRIBUTE")
        ):
            for output in node.outputs:
                output.hide = not output.is_linked
        return self.tree

    def _columns(self) -> Places:
        """Each node by its distance from the output.

        Heights are estimates: Blender measures nodes as it draws them.
        """
        depth: dict[Any, int] = defaultdict(int)
        for source, target in reversed(self.pending):  # A node's users were all added after it.
            depth[source.node] = max(depth[source.node], depth[target.node] + 1)
        tops: dict[int, int] = defaultdict(int)
        places = {}
        for node in self.tree.nodes:
            places[node.name] = depth[node], tops[depth[node]]
            tops[depth[node]] -= 60 if node.hide else 420
        return places
