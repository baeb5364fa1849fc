"""The corners of a surface in a photograph. They are kept with its image, so each has its own.

A corner is a share of the width and of the height, from the bottom left as in the Image Editor.
"""

import bpy

from ..core.checks import corners as checked
from ..core.errors import BadInput
from ..core.request import Corners

KEY = "stablematerials_corners"
INSET = ((0.1, 0.9), (0.9, 0.9), (0.9, 0.1), (0.1, 0.1))


def of(image: bpy.types.Image) -> Corners | None:
    values = list(image.get(KEY, ()))
    return tuple(zip(values[::2], values[1::2], strict=True)) if len(values) == 8 else None


def put(image: bpy.types.Image, corners: Corners | None) -> None:
    if corners:
        image[KEY] = [min(max(float(share), 0.0), 1.0) for corner in corners for share in corner]
    elif KEY in image:
        del image[KEY]


def in_pixels(image: bpy.types.Image) -> Corners | None:
    """From the top left of the picture as Blender shows it."""
    width, height = image.size
    corners = of(image)
    return corners and tuple((round(x * width, 2), round((1 - y) * height, 2)) for x, y in corners)


def are_sound(image: bpy.types.Image) -> bool:
    try:
        return bool(checked("corners", in_pixels(image)))
    except BadInput:
        return False
