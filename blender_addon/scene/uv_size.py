"""Whether an object's UVs are deliberate and how large they are, from a sample of its faces.

The answer is left on the object, in custom properties that the material's nodes read.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix, Vector

PROPERTY_PREFIX = "stablematerials_uv_"
BOX = (-1.0, -1.0, -1.0)  # In place of a size: do not follow this object's UVs.
# Per object, and over all objects.
MOST_FACES = 200
FEWEST_FACES = 12
TOTAL_FACES = 10_000
# UVs that are out of shape or out of size by more than this, on average, count as stretched.
MOST_STRETCH = math.log(1.3)
# Left, bottom, right and top of the UVs that Blender gives a cylinder, a cone and an icosphere.
PRIMITIVE_BOUNDS = np.array([(0, 0.01, 1, 1), (0.01, 0.01, 0.99, 0.49), (0, 0, 1, 0.472)])


@dataclass(frozen=True)
class UvSize:
    """A unit of U is `sqrt(dot(u, scale * scale))` long, for the object's scale of the moment.

    So the nodes keep a tile's size true when the object is scaled, even along one axis.
    """

    u: Vector
    v: Vector
    mean: float  # The side of a UV unit's area, as measured, in the scene's units.
    is_deliberate: bool


@dataclass(frozen=True)
class _Triangle:
    area: float
    uv_area: float
    along_u: Vector  # In object space, per UV unit. Zero if the UVs have no area.
    along_v: Vector


class UvMeasure:
    def __init__(self, depsgraph: bpy.types.Depsgraph, object_count: int = 1) -> None:
        self.depsgraph = depsgraph
        self.sample_size = max(FEWEST_FACES, min(MOST_FACES, TOTAL_FACES // max(1, object_count)))

    def size(
        self, obj: bpy.types.Object, faces: np.ndarray | None = None, keep_stretch: bool = False
    ) -> UvSize | None:
        """Over the faces that the mask `faces` marks, or else the object as rendered.

        None without usable UVs.
        """
        if obj.type != "MESH":
            return None
        # Without modifiers the original serves, and it knows of a script's latest changes.
        is_modified = faces is None and bool(obj.modifiers)
        source = obj.evaluated_get(self.depsgraph) if is_modified else obj
        scale = self.to_world(obj).to_scale()
        mesh = source.to_mesh()
        try:
            if not (layer := render_uvs(mesh)):
                return None
            among = np.arange(len(mesh.polygons)) if faces is None else np.flatnonzero(faces)
            if len(among) > self.sample_size:
                among = np.random.default_rng(0).choice(among, self.sample_size, replace=False)
            triangles = list(_triangles(mesh, layer, among.tolist(), scale))
            if not any(triangle.uv_area for triangle in triangles):
                return None
            is_deliberate = _stretch(triangles, scale) <= MOST_STRETCH
            if is_deliberate:
                is_deliberate = not _is_a_primitives(mesh if obj.data.is_editmode else obj.data)
        finally:
            source.to_mesh_clear()
        return _size(triangles, scale, is_deliberate, keep_stretch)

    def to_world(self, obj: bpy.types.Object) -> Matrix:
        if (evaluated := obj.evaluated_get(self.depsgraph)).is_evaluated:
            return evaluated.matrix_world
        # Blender keeps no world matrix for an object that is disabled in viewports.
        if obj.parent:
            return self.to_world(obj.parent) @ obj.matrix_parent_inverse @ obj.matrix_basis
        return obj.matrix_basis


def render_uvs(mesh: bpy.types.Mesh) -> Any:
    return next((layer for layer in mesh.uv_layers if layer.active_render), None)


def read_uvs(layer: Any) -> np.ndarray:
    uvs = np.empty((len(layer.uv), 2), np.float32)
    layer.uv.foreach_get("vector", uvs.ravel())
    return uvs


def store(obj: bpy.types.Object, stem: str, size: UvSize | None) -> None:
    """None asks for box mapping."""
    obj[f"{stem}_u"] = size.u[:] if size else BOX
    obj[f"{stem}_v"] = size.v[:] if size else BOX
    if size:
        obj[f"{stem}_face"] = _first_face_area(obj)
    else:
        obj.pop(f"{stem}_face", None)
    obj.update_tag()


def stored(obj: bpy.types.Object, stem: str, scale: Vector) -> tuple[float, float] | None:
    """How long a unit of U and of V is at that scale. Zero for box mapping, None if unmeasured."""
    if f"{stem}_u" not in obj or f"{stem}_v" not in obj:
        return None
    width, height = (Vector(obj[f"{stem}_{axis}"]).dot(scale * scale) for axis in "uv")
    return math.sqrt(max(width, 0)), math.sqrt(max(height, 0))


def is_outdated(obj: bpy.types.Object, stem: str) -> bool:
    """Whether the mesh itself has been resized since its UVs were measured."""
    then = obj.get(f"{stem}_face")
    return isinstance(then, float) and not math.isclose(then, _first_face_area(obj), rel_tol=0.01)


def material_indexes(mesh: bpy.types.Mesh) -> np.ndarray:
    indexes = np.empty(len(mesh.polygons), np.int32)
    mesh.polygons.foreach_get("material_index", indexes)
    return indexes


def _first_face_area(obj: bpy.types.Object) -> float:
    return obj.data.polygons[0].area if obj.data.polygons else 0.0


def _triangles(
    mesh: bpy.types.Mesh, layer: Any, faces: list[int], scale: Vector
) -> Iterator[_Triangle]:
    for face in map(mesh.polygons.__getitem__, faces):
        points = [mesh.vertices[index].co for index in face.vertices]
        uvs = [layer.uv[index].vector for index in face.loop_indices]
        for corner in range(1, len(points) - 1):
            first, second = (point - points[0] for point in points[corner : corner + 2])
            first_uv, second_uv = (uv - uvs[0] for uv in uvs[corner : corner + 2])
            area = (first * scale).cross(second * scale).length
            uv_area = first_uv.cross(second_uv)
            if not area > 0:
                continue
            if not abs(uv_area) > 1e-14:
                yield _Triangle(area, 0, Vector(), Vector())
                continue
            along_u = (first * second_uv.y - second * first_uv.y) / uv_area
            along_v = (second * first_uv.x - first * second_uv.x) / uv_area
            yield _Triangle(area, abs(uv_area), along_u, along_v)


def _stretch(triangles: list[_Triangle], scale: Vector) -> float:
    """The mean logarithm of how far a triangle is out of shape, or else out of size."""
    area = sum(triangle.area for triangle in triangles)
    density = area / sum(triangle.uv_area for triangle in triangles)
    total = 0.0
    for triangle in triangles:
        if not triangle.uv_area:
            total += 2 * triangle.area
            continue
        own_density = triangle.area / triangle.uv_area
        squares = (triangle.along_u * scale).length_squared
        squares += (triangle.along_v * scale).length_squared
        out_of_shape = math.acosh(max(1, squares / own_density / 2))
        out_of_size = abs(math.log(own_density / density)) / 2
        total += triangle.area * min(2, max(out_of_shape, out_of_size))
    return total / area


def _size(
    triangles: list[_Triangle], scale: Vector, is_deliberate: bool, keep_stretch: bool
) -> UvSize:
    mapped = [triangle for triangle in triangles if triangle.uv_area]
    area = sum(triangle.area for triangle in mapped)
    mean = math.sqrt(area / sum(triangle.uv_area for triangle in mapped))
    u = Vector()
    v = Vector()
    log_ratio = 0.0
    for triangle in mapped:
        share = triangle.area / area
        u_length = (triangle.along_u * scale).length or mean
        v_length = (triangle.along_v * scale).length or mean
        u += triangle.along_u * triangle.along_u * (share / u_length**2)
        v += triangle.along_v * triangle.along_v * (share / v_length**2)
        log_ratio += share * math.log(u_length / v_length)
    ratio = 1 if keep_stretch else math.exp(log_ratio)
    return UvSize(u * (mean**2 * ratio), v * (mean**2 / ratio), mean, is_deliberate)


def _is_a_primitives(mesh: bpy.types.Mesh) -> bool:
    """Whether its UVs are still those that Add > Mesh gave it."""
    layer = render_uvs(mesh)
    if not layer or not len(layer.uv):
        return False
    uvs = read_uvs(layer)
    left, bottom = uvs.min(0)
    right, top = uvs.max(0)
    bounds = np.array([left, bottom, right, top])
    if np.abs(bounds - (0, 0, 1, 1)).max() < 0.002:
        # A plane or a grid, unless the artist has turned or flipped its UVs.
        vertices = np.empty(len(uvs), np.int32)
        mesh.loops.foreach_get("vertex_index", vertices)
        return bool(np.abs(uvs[vertices.argmin()]).max() < 0.002)
    # A cube's cross, or what is left of it, is made of squares on this grid.
    on_grid = (bounds - (0.125, 0, 0.125, 0)) * 4
    is_cube = np.abs(on_grid - on_grid.round()).max() < 0.002 and 0 <= bounds.min() <= top <= 1
    return bool(is_cube or np.abs(PRIMITIVE_BOUNDS - bounds).max(1).min() < 0.005)
