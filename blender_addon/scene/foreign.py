"""Anyone's Principled material with image textures, as maps for the engine's `import` command."""

from pathlib import Path
from typing import Any

import bpy

from ..core.errors import BadInput
from ..core.image_limits import check_image_size
from ..core.library import COLOUR_MAPS
from . import materials, nodes, principled, targets
from .principled import Place
from .prompt_image import saved_bytes
from .socket_baking import PLAIN, Vector, bake

Entry = dict[str, Any] | list[float] | float


def size(material: bpy.types.Material) -> tuple[int, int]:
    """That of its largest image."""
    images = {node.image for node in principled.all_image_nodes(material)}
    if not images:
        problem = f"{material.name} has no image textures that lead to a Principled BSDF."
        raise BadInput(problem, "Choose another material, or generate one.")
    for image in images:
        if image.source == "TILED":
            problem = f"The image {image.name} is a set of UDIM tiles."
            raise BadInput(problem, "Choose a material with single images.")
        check_image_size(image.name, *image.size)
    return max((image.size[:] for image in images), key=sum)


def placement(material: bpy.types.Material) -> dict[str, Any]:
    """The `tile_size` and `projection` that lay an edit of it as it lies. Empty if it is ours."""
    if materials.is_generated(material):
        return {}
    users = sorted(nodes.users(material), key=lambda obj: obj != bpy.context.object)
    for target in targets.snapshot(users[:1], "uv"):
        if target.uv_size:
            metres = target.uv_size.mean * bpy.context.scene.unit_settings.scale_length
            return {"tile_size": metres / _repeats(material), "projection": "uv"}
    return {}


def _repeats(material: bpy.types.Material) -> float:
    """How often its images repeat across one unit of UV."""
    for place in principled.map_inputs(material).values():
        for found in principled.upstream(place):
            if found.node.type == "MAPPING":
                scale = _constant(found.input("Scale"))
                across = abs(scale[0] if isinstance(scale, list) else scale) or 1
                return 1 / across if found.node.vector_type == "TEXTURE" else across
    return 1


def maps_as_shown(material: bpy.types.Material, scratch: Path) -> dict[str, Entry]:
    """What reaches the shader, with the ramps, tints and mixes on the way."""
    size(material)
    inputs = principled.map_inputs(material)
    maps: dict[str, Entry] = {}
    for kind, place in inputs.items():
        output = principled.source(place)
        if output.socket.is_output:
            gain = _normal_gain(place) if kind == "normal" else PLAIN
            maps[kind] = _entry(material, output, kind, scratch, gain)
        elif kind in principled.SHADER_INPUTS:
            maps[kind] = _constant(place)
    if maps["opacity"] == 1:
        del maps["opacity"]
    emission = maps.pop("emission")
    strength = _constant(inputs["emission"].input("Emission Strength"))
    if strength and isinstance(emission, dict):
        maps["emission"] = {**emission, "factor": strength}
    elif isinstance(strength, float) and strength and isinstance(emission, list) and any(emission):
        maps["emission"] = [strength * part for part in emission]
    return maps


def maps_as_stored(material: bpy.types.Material, scratch: Path) -> dict[str, Entry]:
    """What leaves its images, for `principled.replace_images` to put back."""
    size(material)
    outputs = principled.map_outputs(material)
    if not all(output.socket.id_data.is_editable for output in outputs.values()):
        problem = f"The images of {material.name} are in a node group that is linked."
        raise BadInput(problem, "Make the group local first.")
    maps = {kind: _entry(material, output, kind, scratch) for kind, output in outputs.items()}
    maps.setdefault("basecolor", _constant(principled.map_inputs(material)["basecolor"]))
    return maps


def _constant(place: Place) -> float | list[float]:
    """An input's own value, or that of the Value node or the group input that feeds it."""
    feeding = principled.source(place)
    is_value = not feeding.socket.is_output or feeding.node.type in ("VALUE", "RGB")
    value = (feeding if is_value else place).socket.default_value
    return float(value) if isinstance(value, int | float) else list(value[:3])


def _normal_gain(place: Place) -> Vector:
    strength = _constant(place.input("Strength"))
    across = strength[0] if isinstance(strength, list) else strength
    if getattr(place.node, "convention", "OPENGL") == "DIRECTX":
        return across, -across, min(across, 1)
    return across, across, min(across, 1)


def _entry(
    material: bpy.types.Material, output: Place, kind: str, scratch: Path, gain: Vector = PLAIN
) -> Entry:
    """The image's own file where that says it all. Otherwise Cycles bakes the nodes."""
    plain = principled.plain_map(output)
    if plain and gain == PLAIN and not (plain.invert and kind == "normal"):
        image = plain.node.image
        space = "linear" if plain.channel == "a" else _space(image)
        # Blender inverts light, which for an sRGB image is not the same as inverting its levels.
        is_exact = space == "linear" or (space and not plain.invert and kind in COLOUR_MAPS)
        if is_exact and (data := saved_bytes(image)):
            file = scratch / kind
            file.write_bytes(data)
            entry = {"file": file, "space": space, "invert": plain.invert}
            return {**entry, "channel": plain.channel} if plain.channel else entry
    file = scratch / f"{kind}.exr"
    bake(material, output, size(material), file, gain)
    return {"file": file, "space": "linear"}


def _space(image: bpy.types.Image) -> str | None:
    settings = image.colorspace_settings
    if settings.is_data or settings.name == "Linear Rec.709":
        return "linear"
    return "srgb" if settings.name == "sRGB" else None
