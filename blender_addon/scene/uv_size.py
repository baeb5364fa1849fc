"""How many metres one UV unit spans on an object, from the areas of a sample of its faces."""

import math
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

# Per object, and over all objects.
MOST_FACES = 200
FEWEST_FACES = 12
TOTAL_FACES = 10_000


class UvMeasure:
    def __init__(self, depsgraph: bpy.types.Depsgraph, object_count: int) -> None:
        self.depsgraph = depsgraph
        self.sample_size = max(FEWEST_FACES, min(MOST_FACES, TOTAL_FACES // max(1, object_count)))

    def metres_per_uv(self, obj: bpy.types.Object, faces: np.ndarray | None = None) -> float | None:
        """Over the faces that the mask `faces` marks, or else the object as rendered.

        None without usable UVs.
        """
        if obj.type != "MESH":
            return None
        source = obj.evaluated_get(self.depsgraph) if faces is None else obj
        mesh = source.to_mesh()
        try:
            layer = next((layer for layer in mesh.uv_layers if layer.active_render), None)
            among = np.arange(len(mesh.polygons)) if faces is None else np.flatnonzero(faces)
            if len(among) > self.sample_size:
                among = np.random.default_rng(0).choice(among, self.sample_size, replace=False)
            area, uv_area = (
                _areas(mesh, layer, among.tolist(), self._to_world(obj)) if layer else (0, 0)
            )
        finally:
            source.to_mesh_clear()
        return (
            math.sqrt(area / uv_area) * bpy.context.scene.unit_settings.scale_length
            if area and uv_area
            else None
        )

    def _to_world(self, obj: bpy.types.Object) -> Matrix:
        if (evaluated := obj.evaluated_get(self.depsgraph)).is_evaluated:
            return evaluated.matrix_world
        # Blender keeps no world matrix for an object that is disabled in viewports.
        return (
            self._to_world(obj.parent) @ obj.matrix_parent_inverse @ obj.matrix_basis
            if obj.parent
            else obj.matrix_basis
        )


def _areas(
    mesh: bpy.types.Mesh, layer: Any, faces: list[int], to_world: Matrix
) -> tuple[float, float]:
    area = uv_area = 0.0
    for face in map(mesh.polygons.__getitem__, faces):
        points = [to_world @ mesh.vertices[index].co for index in face.vertices]
        uvs = [layer.uv[index].vector for index in face.loop_indices]
        for corner in range(1, len(points) - 1):
            area += (points[corner] - points[0]).cross(points[corner + 1] - points[0]).length
            uv_area += abs((uvs[corner] - uvs[0]).cross(uvs[corner + 1] - uvs[0]))
    return area, uv_area
