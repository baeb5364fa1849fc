"""The UVs with which a plain texture lies on a mesh as `projection` lays it there."""

import math

import bpy
import numpy as np
from mathutils import Vector

from . import controls, legacy, nodes, uv_size
from .images import own_maps
from .projection import TOP_SLOPE

Span = tuple[float, float]  # How long a unit of U and of V is. Zero for box mapping.


def span(obj: bpy.types.Object, material: bpy.types.Material) -> Span:
    stem = material.get(nodes.UV_PROPERTY, "")
    scale = obj.matrix_world.to_scale()
    if not controls.is_grouped(material):
        metres = 0 if legacy.is_box(material) else material[legacy.METRES_PER_UNIT]
        length = metres * obj.get(stem, 1) / bpy.context.scene.unit_settings.scale_length
        return length, length
    assumed = nodes.base(material).inputs["UV Size"].default_value
    return uv_size.stored(obj, stem, scale) or (assumed * abs(scale.x), assumed * abs(scale.y))


def tiled(obj: bpy.types.Object, mesh: bpy.types.Mesh, material: bpy.types.Material) -> np.ndarray:
    """For every corner of `mesh`, which stands in the place of `obj`."""
    lengths = span(obj, material)
    layer = uv_size.render_uvs(mesh)
    if layer and lengths[0]:
        points = uv_size.read_uvs(layer) * lengths
    else:
        handedness = -1 if obj.matrix_world.is_negative else 1
        points = _on_box(mesh, obj.matrix_world.to_scale(), handedness)
    angle = controls.read(material, "rotation")
    turn = np.array([(math.cos(angle), -math.sin(angle)), (math.sin(angle), math.cos(angle))])
    tile = controls.read(material, "tile_size") / bpy.context.scene.unit_settings.scale_length
    width, height = own_maps(material)["basecolor"].size
    return points @ turn / (tile, tile * height / width)


def per_corner(mesh: bpy.types.Mesh, per_face: np.ndarray) -> np.ndarray:
    counts = np.empty(len(mesh.polygons), np.int32)
    mesh.polygons.foreach_get("loop_total", counts)
    return np.repeat(per_face, counts, axis=0)


def _on_box(mesh: bpy.types.Mesh, scale: Vector, handedness: int) -> np.ndarray:
    """Each face goes on one side of the box, where the nodes would blend two."""
    stretch = np.abs(scale).clip(min=1e-9)
    positions = np.empty((len(mesh.vertices), 3), np.float32)
    mesh.vertices.foreach_get("co", positions.ravel())
    vertices = np.empty(len(mesh.loops), np.int32)
    mesh.loops.foreach_get("vertex_index", vertices)
    x, y, z = (positions[vertices] * stretch).T

    normals = np.empty((len(mesh.polygons), 3), np.float32)
    mesh.polygons.foreach_get("normal", normals.ravel())
    normals = per_corner(mesh, normals / stretch)
    is_top = np.abs(normals[:, 2]) > math.cos(TOP_SLOPE) * np.linalg.norm(normals, axis=1)
    eighth = math.pi / 4
    bearing = (np.arctan2(normals[:, 1], normals[:, 0]) / eighth).round() * eighth
    along_side = y * np.cos(bearing) - x * np.sin(bearing)
    right = np.where(is_top, x * np.sign(normals[:, 2]), along_side)
    return np.column_stack([right * handedness, np.where(is_top, y, z)])
