"""A mask to paint on, which shows the material under it.

Blender cannot show one image through another. So the mask is the red channel, and the material's
picture is in the other two.
"""

import bpy
import numpy as np

from ..core.errors import BadInput
from ..core.image_limits import check_image_size
from . import images, materials, principled

IS_MASK = "stablematerials_repaint_mask"
LONG_SIDE = 1024
BRIGHTEST = 0.7  # So that white paint stands out.


def new_mask(material: bpy.types.Material) -> bpy.types.Image:
    picture = _colour_map(material)
    scale = LONG_SIDE / max(*picture.size, 1)
    width, height = (max(1, round(side * scale)) for side in picture.size)
    pixels = np.zeros((height, width, 4), np.float32)
    pixels[..., 1:3] = _brightness(picture, width, height)[..., None]
    pixels[..., 3] = 1
    mask = bpy.data.images.new(f"{material.name} Mask", width, height)
    mask.pixels.foreach_set(pixels.ravel())
    mask.pack()
    mask[IS_MASK] = True
    return mask


def _colour_map(material: bpy.types.Material) -> bpy.types.Image:
    own = images.own_maps(material) if materials.is_generated(material) else {}
    if "basecolor" in own:
        return own["basecolor"]
    if nodes := principled.all_image_nodes(material):
        return nodes[0].image
    raise BadInput(f"{material.name} no longer has its maps.", "Apply it again from the History.")


def _brightness(picture: bpy.types.Image, width: int, height: int) -> np.ndarray:
    """With its contrast stretched, so that even a dark or even material can be made out."""
    check_image_size(picture.name, *picture.size)
    pixels = images.read_pixels(picture).reshape(picture.size[1], picture.size[0], -1)
    rows = np.arange(height) * picture.size[1] // height
    columns = np.arange(width) * picture.size[0] // width
    grey = pixels[np.ix_(rows, columns)][..., :3].mean(2)
    low, high = np.percentile(grey, [1, 99])
    stretched = ((grey - low) / max(high - low, 1e-3)).clip(0, 1)
    return BRIGHTEST * (0.15 + 0.85 * stretched)
