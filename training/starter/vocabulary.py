"""What the starter knows: its subjects, colours and coats, and the words for them.

All captions are model-labelled.
"""

from dataclasses import dataclass

Colour = tuple[float, float, float]  # sRGB

COLOURS: dict[str, Colour] = {
    "red": (0.62, 0.17, 0.13),
    "crimson": (0.6, 0.08, 0.14),
    "maroon": (0.36, 0.09, 0.11),
    "terracotta": (0.66, 0.35, 0.24),
    "orange": (0.85, 0.45, 0.14),
    "ochre": (0.74, 0.56, 0.2),
    "yellow": (0.9, 0.78, 0.18),
    "lime": (0.56, 0.76, 0.2),
    "green": (0.2, 0.48, 0.2),
    "olive": (0.4, 0.42, 0.18),
    "mint": (0.6, 0.84, 0.7),
    "teal": (0.1, 0.46, 0.47),
    "turquoise": (0.22, 0.72, 0.72),
    "blue": (0.17, 0.33, 0.68),
    "navy": (0.08, 0.13, 0.33),
    "purple": (0.42, 0.2, 0.56),
    "lavender": (0.68, 0.6, 0.82),
    "pink": (0.9, 0.58, 0.66),
    "brown": (0.38, 0.25, 0.15),
    "tan": (0.7, 0.55, 0.38),
    "beige": (0.79, 0.72, 0.58),
    "cream": (0.91, 0.87, 0.75),
    "white": (0.9, 0.9, 0.89),
    "grey": (0.5, 0.5, 0.5),
    "gray": (0.5, 0.5, 0.5),
    "charcoal": (0.2, 0.2, 0.21),
    "black": (0.08, 0.08, 0.08),
}


@dataclass(frozen=True)
class Masonry:
    """Units laid out with joints between them. Lengths are in pixels."""

    layout: str
    joint: float
    bevel: float
    relief: float
    mortar: float | None  # Its grey. None: the surface runs on through the joint, darker.
    variety: float = 0.15  # Of brightness, from unit to unit.
    ragged: float = 0.0


@dataclass(frozen=True)
class Subject:
    names: str  # Separated by commas, as are the next two.
    sets: str  # Each may follow the word that tells it from the others, as in "walnut:Wood007".
    colours: str = ""  # What it is tinted when no colour is asked for. Empty: it keeps the set's.
    roughness: float | None = None
    masonry: Masonry | None = None


WOODS = "oak:Wood005, walnut:Wood007, pine:Wood048, weathered:Wood062"
ROCKS = "lichen:Rock001, slate:Rock002"
MARBLES = "cream:Marble001, black:Marble006, brown:Marble008, white:Marble012, veined:Marble017"
GLAZE = "Porcelain002"

SUBJECTS = [
    Subject("marble, polished stone, marble slab", MARBLES),
    Subject("wood, timber, wood grain, wooden table top, veneer", WOODS),
    Subject("rock, stone, cliff, boulder, rock face", ROCKS + ", layered:Rock051"),
    Subject("granite, terrazzo, speckled stone", "Gravel005", roughness=0.3),
    Subject("gravel, crushed stone, rubble, grit", "coarse:Gravel020, fine:Gravel035"),
    Subject("dirt, soil, earth, mud, ground, forest floor", "stony:Ground008, rich:Ground067"),
    Subject("grass, lawn, meadow, field of grass", "lush:Grass001, fresh:Grass004"),
    Subject("moss, mossy ground, algae", "Moss002"),
    Subject("bark, tree bark, tree trunk", "Bark004"),
    Subject("asphalt, tarmac, road surface", "Asphalt003, Asphalt010"),
    Subject(
        "concrete, cement, concrete floor, concrete wall", "Asphalt003, Plaster002", "grey", 0.8
    ),
    Subject("plaster, stucco, painted wall, plaster wall, paint", "Plaster002"),
    Subject(
        "fabric, cloth, textile, linen, canvas, woven cotton", "Fabric026", "beige, grey, blue"
    ),
    Subject("denim, jeans", "Fabric069"),
    Subject("carpet, rug, felt, wool", "Grass002", "beige, grey, red", 0.95),
    Subject("plastic, rubber, vinyl", "Plastic005"),
    Subject("paper, cardboard", "Paper005"),
    Subject("porcelain, glazed ceramic, enamel", GLAZE),
    Subject("metal, steel, sheet metal, aluminium, silver, iron", "Metal032, Metal030"),
    Subject("gold, gold metal, golden foil", "Metal034"),
    Subject("copper, bronze, copper metal", "Metal035"),
    Subject("brass, brass metal", "Metal007"),
    Subject("rust, rusty metal, rusted iron, corroded steel", "rusty_metal_05"),
    Subject("snow, snowfield, frost", "Snow004, Snow006"),
    Subject("ice, frozen lake, crystal", "Ice003"),
    Subject("lava, magma, molten rock, volcanic lava", "Lava004"),
    Subject(
        "sand, beach sand, desert sand, sand dunes",
        "Asphalt003",
        "tan, beige",
        0.9,
        Masonry("ripples", 0, 14, 3, None, 0),
    ),
    Subject(
        "leather, hide, grained leather",
        "Paper005",
        "brown",
        0.45,
        Masonry("grain", 0, 3, 0.8, None, 0.04),
    ),
    Subject(
        "crocodile skin, reptile scales, snake skin, dragon scales",
        "Paper005",
        "olive, green",
        0.35,
        Masonry("pebbles", 0, 7, 4, None),
    ),
    Subject(
        "cracked earth, dry cracked mud, cracked clay",
        "Ground008",
        "tan",
        0.95,
        Masonry("cobbles", 1.5, 4, 3, 0.12, 0.08, 0.8),
    ),
    Subject(
        "cobblestones, cobblestone street, cobbled path, stone pavement",
        ROCKS,
        "",
        0.75,
        Masonry("cobbles", 2.5, 14, 9, 0.16, 0.35, 0.6),
    ),
    Subject(
        "pebbles, river pebbles, round stones",
        "Rock002, Marble012",
        "",
        0.6,
        Masonry("pebbles", 1.5, 11, 8, 0.13, 0.5),
    ),
    Subject(
        "bricks, brick wall, brick, brick facade",
        "Ground008, Rock001",
        "red, terracotta",
        0.85,
        Masonry("bond", 2.2, 3, 2.5, 0.7, 0.3, 0.5),
    ),
    Subject(
        "subway tiles, metro tiles, wall tiles",
        GLAZE,
        "white",
        0.12,
        Masonry("bond", 1.3, 4, 2, 0.55, 0.05),
    ),
    Subject(
        "tiles, ceramic tiles, square tiles, bathroom tiles, kitchen tiles, floor tiles",
        GLAZE,
        "white, blue",
        0.18,
        Masonry("squares", 1.5, 3, 2, 0.62, 0.08),
    ),
    Subject("marble tiles, marble floor", MARBLES, "", 0.12, Masonry("squares", 1, 2, 1, 0.4, 0.1)),
    Subject(
        "paving slabs, stone tiles, concrete slabs, sidewalk",
        "Asphalt003, Rock002",
        "grey, beige",
        0.8,
        Masonry("squares", 1.8, 3, 2.5, 0.2, 0.2, 0.4),
    ),
    Subject(
        "metal plates, metal panels, steel panels, spaceship hull",
        "Metal032, rusty:Metal021",
        "",
        None,
        Masonry("squares", 1.2, 3, 2, 0.1),
    ),
    Subject(
        "mosaic, mosaic tiles, pool tiles",
        GLAZE,
        "blue, turquoise",
        0.15,
        Masonry("mosaic", 1.3, 2, 1.5, 0.78, 0.4),
    ),
    Subject(
        "hexagonal tiles, hexagon tiles, honeycomb",
        GLAZE,
        "white, teal",
        0.2,
        Masonry("hexagons", 1.4, 2, 1.5, 0.35, 0.12),
    ),
    Subject(
        "stone wall, castle wall, stone blocks, stone masonry",
        ROCKS,
        "",
        0.85,
        Masonry("blocks", 2.5, 7, 5, 0.2, 0.3, 0.9),
    ),
    Subject(
        "planks, wooden planks, wood floor, wooden boards, wooden deck, hardwood floor",
        WOODS,
        "",
        0.5,
        Masonry("planks", 1.2, 2, 1.5, 0.08, 0.25),
    ),
    Subject(
        "parquet, parquet floor, wooden parquet",
        WOODS,
        "",
        0.4,
        Masonry("basket", 0.7, 1.5, 1, 0.12, 0.3),
    ),
    Subject(
        "roof tiles, shingles, roof, roofing",
        "Asphalt003",
        "terracotta, charcoal",
        0.7,
        Masonry("shingles", 1.2, 22, 9, 0.07, 0.25),
    ),
    Subject(
        "corrugated metal, corrugated iron, ribbed steel",
        "Metal032, rusty:Metal021",
        "",
        None,
        Masonry("ribs", 0, 16, 7, None, 0),
    ),
]

# A set to lay over a subject, and the ways to say so.
COATS = {
    "Moss002": "mossy {}, {} with moss, {} overgrown with moss",
    "Snow004": "snowy {}, {} covered in snow, {} with snow",
    "Ground067": "dirty {}, muddy {}, {} covered in dirt",
    "rusty_metal_05": "rusty {}, {} with rust, corroded {}",
}
FINISHES = {
    "glossy": "wet {}, shiny {}, glossy {}, polished {}",
    "worn": "old {}, worn {}, aged {}, stained {}",
}
FRAMES = (
    "{} texture, a seamless {} material, {} surface, a photo of {}, "
    "realistic {}, detailed {} 4k, {} pattern, {}."
)

# These are the unannotated textures of stage 5: only their base colours are used.
WITHHELD = (
    "Bark006",
    "Carpet006",
    "Chip001",
    "Chip002",
    "Chip004",
    "Chip005",
    "Facade005",
    "Gravel025",
)
