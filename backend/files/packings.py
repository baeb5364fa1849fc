"""How game engines want a material's maps packed and named."""

from dataclasses import dataclass

# What a texture holds, channel after channel. None is a black channel.
Holds = tuple[str | None, ...]
ORM = ("occlusion", "roughness", "metallic")
UNITY_MASK = ("metallic", "occlusion", None, "gloss")
COLOUR = ("basecolor", "opacity")


@dataclass(frozen=True)
class Packing:
    textures: dict[str, Holds]  # By file name, with {} for the material's.
    reads_webp: bool


def _unity(mask_name: str) -> Packing:
    textures: dict[str, Holds] = {
        "{}_BaseMap": COLOUR,
        "{}_Normal": ("normal",),
        mask_name: UNITY_MASK,
        "{}_Height": ("height",),
        "{}_Emission": ("emission",),
    }
    return Packing(textures, reads_webp=False)


PACKINGS = {
    "gltf": Packing(
        {
            "{}_baseColor": COLOUR,
            "{}_normal": ("normal",),
            "{}_orm": ORM,
            "{}_height": ("height",),
            "{}_emissive": ("emission",),
        },
        reads_webp=True,
    ),
    "unreal": Packing(
        {
            "T_{}_BC": COLOUR,
            "T_{}_N": ("normal_dx",),
            "T_{}_ORM": ORM,
            "T_{}_H": ("height",),
            "T_{}_E": ("emission",),
        },
        reads_webp=False,
    ),
    "unity-urp": _unity("{}_MetallicOcclusion"),
    "unity-hdrp": _unity("{}_MaskMap"),
    "godot": Packing(
        {
            "{}_albedo": COLOUR,
            "{}_normal": ("normal",),
            "{}_orm": ORM,
            "{}_height": ("height",),
            "{}_emission": ("emission",),
        },
        reads_webp=True,
    ),
}


def packing_of(folder_name: str, stems: list[str]) -> Packing | None:
    """If the folder and its pictures are named just as `export` names them."""
    name, _, ending = folder_name.rpartition("_")
    for preset, packing in PACKINGS.items():
        names = {file.format(name) for file in packing.textures}
        if ending.startswith(preset) and names.issuperset(stems):
            return packing
    return None
