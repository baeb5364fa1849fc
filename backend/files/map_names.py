"""What a picture's name says that it holds. `docs/texture-sets.md` shows these tables."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

# What a picture holds, and the words for it without their separators. A packed picture has a kind
# for each of red, green, blue and alpha. Where a set has a map twice, the earlier row wins.
NAMES: dict[tuple[str | None, ...], str] = {
    ("basecolor",): "basecolor basecolour albedo basemap colour color col alb bc base maintex "
    "albedotransparency basecoloropacity basecoloralpha colormap albedomap",
    ("diffuse",): "diffuse diff dif diffusecolor diffusemap d",
    ("colour_or_bump",): "b",  # Fab means the first, and a set that also has _D the second.
    ("normal_gl",): "normalgl normalopengl normalogl norgl nrmgl openglnormal",
    ("normal_dx",): "normaldx normaldirectx nordx nrmdx directxnormal",
    ("normal",): "normal normals normalmap nrm nrml norm nor n",
    ("height",): "height heightmap displacement displacementmap displace disp dsp h",
    ("roughness",): "roughness roughnessmap rough rgh r",
    ("metallic",): "metallic metallicmap metalness metal met mtl m",
    ("occlusion",): "ambientocclusion occlusion occlusionmap mixedao ao occ",
    ("opacity",): "opacity opacitymask alpha cutout",
    ("emission",): "emission emissive emit emissioncolor emissivecolor emissionmap e",
    ("gloss",): "glossiness gloss glossy smoothness",
    ("occlusion", "roughness", "metallic"): "orm arm aorm occlusionroughnessmetallic "
    "occlusionroughnessmetalness aoroughmetal",
    (None, "roughness", "metallic"): "metallicroughness metalroughness metalrough "
    "roughnessmetallic mr",
    ("roughness", "metallic", "occlusion"): "rma rmao roughnessmetallicao",
    ("metallic", "roughness", "occlusion"): "mra mrao",
    ("occlusion", "roughness", "height"): "ord ordp ard",
    ("height", "roughness", None): "dpr",
    ("metallic", "occlusion", None, "gloss"): "maskmap metallicocclusion",
    ("metallic", None, None, "gloss"): "metallicsmoothness metallicgloss metallicglossmap",
    (None, None, None, "gloss"): "specularsmoothness specularglossiness specgloss specglossmap",
    ("bump",): "bump bmp",
    ("cut_out_colour",): "alphamasked",
    # Known, so that Wood_Specular_Color is not taken for the colour of a second set.
    (): "specularcolor speccolor subsurfacecolor ssscolor scatteringcolor sheencolor coatcolor "
    "transmissioncolor translucencycolor idcolor vertexcolor coatnormal coatroughness "
    "sheenroughness bentnormal detailnormal worldnormal",
}
ROWS = {word: row for row, words in enumerate(NAMES.values()) for word in words.split()}
HOLDINGS = tuple(NAMES)
# Ordinary words too, so they count only in a picture that is named like the rest of its set.
EVERYDAY_WORDS = ("metal", "rough", "base", "glossy", "bump", "arm", "alpha")

# Words that tell copies of one map apart. The first kind may stand anywhere in a name.
SIZE_OR_FORMAT = re.compile(r"\d+k|png|jpe?g|exr|tiff?|tga")
AFTER_THE_MAP = re.compile(r"\d+|bits?|var|lod|copy|x|s|rgb|srgb|raw|linear|non|color|data")
WORD = re.compile(r"\d+[kK](?![a-z])|\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
UDIMS = range(1001, 1100)

# Whose names a set's are, by one of them, and whether that publisher's normals are DirectX.
HABITS = (
    ("Poliigon_*", "Poliigon", False),
    ("*_[0-9]*K_BaseColor*", "Megascans", False),
    ("*_MetallicSmoothness*", "Unity", False),
    ("*_MaskMap*", "Unity", False),
    ("T_*_N", "Unreal", True),
    ("*_OcclusionRoughnessMetallic*", "Unreal", True),
    ("*[0-9]_[0-9]*K_Color", "ambientCG's older sets", True),
    ("*[0-9]_nrm", "ambientCG's older sets", True),
    ("*_BaseColor*", "Substance Painter", True),
    ("*_Base_[Cc]olor*", "Substance Painter", True),
)


@dataclass(frozen=True)
class Reading:
    """One way to read a name. Painted_Metal_Roughness has several, and its neighbours decide."""

    set_words: tuple[str, ...]
    word: str
    is_last: bool  # The word ends the name, but for `variant`.
    variant: tuple[str, ...]

    @property
    def set_name(self) -> str:
        return "".join(self.set_words)

    @property
    def row(self) -> int:
        return ROWS[self.word]

    @property
    def holds(self) -> tuple[str | None, ...]:
        return HOLDINGS[self.row]

    @property
    def is_colour(self) -> bool:
        return self.holds in (("basecolor",), ("diffuse",), ("colour_or_bump",))

    @property
    def is_unmistakable(self) -> bool:
        return self.is_last and len(self.word) > 1 and self.word not in EVERYDAY_WORDS

    @property
    def udim(self) -> int | None:
        numbers = [int(word) for word in self.variant if word.isdecimal()]
        return next((each for each in numbers if each in UDIMS and each != 1024), None)


def readings(stem: str) -> list[Reading]:
    """Those with the longest word first."""
    words = [word.lower() for word in WORD.findall(stem)]
    words = [word for word in words if not SIZE_OR_FORMAT.fullmatch(word)]
    found = []
    for start in range(len(words)):
        for stop in range(start + 1, min(start + 4, len(words)) + 1):
            word = "".join(words[start:stop])
            if word not in ROWS:
                continue
            variant = tuple(each for each in words[stop:] if AFTER_THE_MAP.fullmatch(each))
            rest = [each for each in words[stop:] if each not in variant]
            if len(word) > 1 or not rest:
                found.append(Reading((*words[:start], *rest), word, not rest, variant))
    return sorted(found, key=lambda reading: (not reading.is_last, -len(reading.word)))


def habit(stems: list[str]) -> tuple[str, bool]:
    """Who names a set so, and whether a bare normal map of theirs is DirectX."""
    for pattern, publisher, is_directx in HABITS:
        if any(fnmatchcase(stem, pattern) for stem in stems):
            return publisher, is_directx
    return "Blender and most publishers", False
