"""Makes a linked material editable. Blender 5 links and packs each asset that it brings in."""

import bpy

from ..core.errors import BadInput


def make_local(material: bpy.types.Material) -> bpy.types.Material:
    """With its node groups and images. The file's own objects get the local one."""
    for obj in bpy.data.objects:
        if obj.is_editable and material in [slot.material for slot in obj.material_slots]:
            break
    else:
        problem = f"{material.name} is only on objects that are linked from a library."
        raise BadInput(problem, "Make one local, with Object > Relations > Make Local.")
    local = _local(material)
    _localise_nodes(local.node_tree)
    for obj in bpy.data.objects:
        for slot in obj.material_slots if obj.is_editable else ():
            if slot.material == material and slot.material != local:  # Through a library's mesh.
                slot.link = "OBJECT"
                slot.material = local
    return local


def _localise_nodes(tree: bpy.types.NodeTree | None) -> None:
    for node in tree.nodes if tree else ():
        if node.type == "GROUP" and node.node_tree:
            node.node_tree = _local(node.node_tree)
            _localise_nodes(node.node_tree)
        elif node.type == "TEX_IMAGE" and node.image:
            node.image = _local(node.image)


def _local(block: bpy.types.ID) -> bpy.types.ID:
    return block.make_local() if block.library else block
