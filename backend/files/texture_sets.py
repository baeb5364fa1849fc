"""Which picture in a folder or a zip holds which map."""

import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from ..core.errors import BadInput
from ..core.image_limits import check_image_bytes
from ..core.library import MAP_SUFFIXES, is_picture, pictures_in
from . import map_names
from .map_names import Reading
from .packings import packing_of
from .pictures import pixels_and_bits

ALPHA = 3
MAX_PICTURES = 1000
MAX_UNPACKED_BYTES = 2**32
# Kinds in the table of names that stand in for a map, and the channel that they give.
STAND_INS = {
    "diffuse": ("basecolor", None),
    "colour_or_bump": ("basecolor", None),
    "bump": ("height", None),
    "cut_out_colour": ("opacity", ALPHA),
}
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@dataclass(frozen=True)
class MapFile:
    """Where a map's values are."""

    path: Path
    channel: int | None = None  # Red, green, blue or alpha. None is the picture as a whole.
    # Gloss for roughness, or DirectX normals. None where a normal map's name does not say.
    inverted: bool | None = False
    space: str | None = None  # "srgb" or "linear", if not what its format and kind imply.
    factor: tuple[float, ...] | None = None  # For its linear values.
    if_painted: bool = False  # An alpha channel, which may be absent or unused.


@dataclass(frozen=True)
class TextureSet:
    maps: dict[str, MapFile]
    constants: dict[str, tuple[float, ...]] = field(default_factory=dict)  # As a map holds them.
    members: list[Path] = field(default_factory=list)  # Those named like it, used or not.
    unused: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_our_export: bool = False
    name: str = ""  # As its pictures have it.


def find_set(folder: Path, chosen: Path | None = None, depth: int = 2) -> TextureSet:
    """The one set in `folder` or just below it, or the one that the picture `chosen` is part of."""
    pictures = pictures_in(folder, depth=0 if chosen else depth)
    if len(pictures) > MAX_PICTURES and not chosen:
        problem = f"{folder} holds more than {MAX_PICTURES:,} pictures."
        raise BadInput(problem, "Give the folder of one texture set.")
    readings = {file: map_names.readings(file.stem) for file in pictures}
    members = _members(folder, readings, chosen)
    adopted = {} if chosen else _adopted(readings, members)
    members |= adopted
    maps = _best_files(members, chosen)

    stems = [file.stem for file in members]
    packing = packing_of(maps["basecolor"].path.parent.name, stems)
    if packing and "normal" in maps:
        is_directx = ("normal_dx",) in packing.textures.values()
        maps["normal"] = MapFile(maps["normal"].path, inverted=is_directx)
    used = {each.path for each in maps.values()}
    notes = [
        f"{file.name} is named unlike the other maps. That it belongs with them is a guess."
        for file in adopted
        if file in used
    ]
    # Beside a chosen picture there may be any number of other sets.
    unused = [file for file in (members if chosen else pictures) if file not in used]
    if chosen:
        unused += [file for file in pictures if _is_stray(file, readings[file], members)]
    name = "_".join(members[maps["basecolor"].path].set_words) or folder.name
    return TextureSet(maps, {}, list(members), unused, notes, bool(packing), name)


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """A zip's pictures, in a temporary folder. A refusal inside names the zip, not that folder."""
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve() / archive.stem
        folder.mkdir()
        try:
            _unpack(archive, folder)
            yield folder
        except BadInput as error:
            problem = error.problem.replace(str(folder), str(archive))
            raise BadInput(problem, error.remedy) from error


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            entries = [
                entry for entry in opened.infolist() if is_picture(PurePosixPath(entry.filename))
            ]
            size = sum(entry.file_size for entry in entries)
            if len(entries) > MAX_PICTURES or size > MAX_UNPACKED_BYTES:
                raise BadInput(f"{archive} is too large to read.", "Unpack the set that you want.")
            if size > shutil.disk_usage(folder).free:
                problem = f"There is no room to unpack {archive} in {folder.parents[1]}."
                raise BadInput(problem, "Free some space, or unpack it on another disk.")
            for entry in entries:
                check_image_bytes(entry.filename, entry.file_size)
                opened.extract(entry, folder)
    except BadInput:
        raise
    except ZIP_DAMAGE as error:
        problem = f"{archive} cannot be unpacked ({str(error)[:200]})."
        raise BadInput(problem, "Download it again, or unpack it yourself.") from error


def _members(
    folder: Path, readings: dict[Path, list[Reading]], chosen: Path | None
) -> dict[Path, Reading]:
    """The pictures of the set, each read as the others suggest.

    They are named as its base colour is, so a preview called rusty_metal.png is no metallic map.
    """
    by_name: dict[str, dict[Path, Reading]] = defaultdict(dict)
    for file, possible in readings.items():
        for reading in possible:
            by_name[reading.set_name].setdefault(file, reading)
    sets = [members for members in by_name.values() if _is_a_set(members)]
    if chosen:
        sets = [members for members in sets if chosen in members]
    if not sets:
        raise _no_colour(chosen or folder, list(readings))
    sets.sort(key=_plausibility, reverse=True)
    best = sets[0]
    if not chosen:
        _check_alone(folder, best, sets[1:])
    return best


def _colours(members: dict[Path, Reading]) -> list[Path]:
    return [file for file, reading in members.items() if reading.is_colour]


def _is_a_set(members: dict[Path, Reading]) -> bool:
    colours = [members[file] for file in _colours(members)]
    if len(members) > len(colours):
        return bool(colours)
    return any(reading.is_unmistakable for reading in colours)


def _depth(members: dict[Path, Reading]) -> int:
    return min(len(file.parts) for file in _colours(members))


def _plausibility(members: dict[Path, Reading]) -> tuple[int, ...]:
    """A set further down may be a backup, and a colour map on its own a preview."""
    letters = sum(len(reading.word) for reading in members.values())
    return len(members) > 1, -_depth(members), len(members), letters


def _check_alone(
    folder: Path, best: dict[Path, Reading], others: list[dict[Path, Reading]]
) -> None:
    depth = _depth(best)
    colours = [file for file in _colours(best) if len(file.parts) == depth]
    rivals = []
    for members in others:
        is_a_whole_set = len(members.keys() - best.keys()) > 1
        if _depth(members) <= depth and (is_a_whole_set or len(best) == 1):
            rivals += [file for file in _colours(members) if file not in best]
    # Oak/color.png and Pine/color.png are two sets, while 1K/color.png and 2K/color.png are one.
    place = _place(colours[0], folder)
    rivals += [file for file in colours if _place(file, folder) != place]
    if rivals:
        first = colours[0].relative_to(folder)
        problem = f"{folder} holds both {first} and {rivals[0].relative_to(folder)}."
        raise BadInput(problem, "Give each texture set its own folder, or give one of its maps.")
    tiles = sorted({udim for file in colours if (udim := best[file].udim)})
    if len(tiles) > 1:
        problem = f"{folder} holds the UDIM tiles {tiles[0]} and {tiles[1]}."
        raise BadInput(problem, "A material is one tile: give one of that tile's maps.")


def _place(file: Path, folder: Path) -> list[str]:
    """The words of its folders, but for those of sizes and formats. A named set needs none."""
    if any(reading.set_name for reading in map_names.readings(file.stem)[:1]):
        return []
    words = map_names.WORD.findall(str(file.parent.relative_to(folder)))
    return [word for word in words if not map_names.SIZE_OR_FORMAT.fullmatch(word.lower())]


def _adopted(
    readings: dict[Path, list[Reading]], members: dict[Path, Reading]
) -> dict[Path, Reading]:
    """Pictures named unlike the set, such as brick_normal.png beside bricks_color.png.

    Each is the only one that claims a map which the set lacks.
    """
    present = {kind for file in members for kind, _, _ in _offers(file, members[file])}
    claims = defaultdict(list)
    for file, possible in readings.items():
        if file in members or not possible or not possible[0].is_unmistakable:
            continue
        if possible[0].is_colour:  # The others may be this one's.
            return {}
        for kind, _, _ in _offers(file, possible[0])[:1]:
            claims[kind].append(file)
    return {
        files[0]: readings[files[0]][0]
        for kind, files in claims.items()
        if kind not in present and len(files) == 1
    }


def _is_stray(file: Path, possible: list[Reading], members: dict[Path, Reading]) -> bool:
    """Named like the set, but for a word that is not in the table, as Wood_Cavity is."""
    name = next(iter(members.values())).set_name
    letters = "".join(map_names.WORD.findall(file.stem)).lower()
    return file not in members and not possible and bool(name) and letters.startswith(name)


def _offers(file: Path, reading: Reading) -> list[tuple[str, MapFile, bool]]:
    """The maps that a picture can give, and whether it only stands in for each."""
    offers = []
    is_packed = len(reading.holds) > 1
    for index, held in enumerate(reading.holds):
        channel = index if is_packed else None
        if held in STAND_INS:
            kind, channel = STAND_INS[held]
            offers.append((kind, MapFile(file, channel), True))
        elif held == "gloss":
            offers.append(("roughness", MapFile(file, channel, inverted=True), False))
        elif held in ("normal", "normal_gl", "normal_dx"):
            inverted = None if held == "normal" else held == "normal_dx"
            offers.append(("normal", MapFile(file, inverted=inverted), False))
        elif held:
            offers.append((held, MapFile(file, channel), False))
    return offers


def _best_files(members: dict[Path, Reading], chosen: Path | None) -> dict[str, MapFile]:
    candidates = defaultdict(list)
    for file, reading in members.items():
        for kind, offer, stands_in in _offers(file, reading):
            candidates[kind].append((offer, stands_in))

    def preference(candidate: tuple[MapFile, bool]) -> tuple[object, ...]:
        offer, stands_in = candidate
        file = offer.path
        reading = members[file]
        is_other_tile = chosen is not None and reading.udim != members[chosen].udim
        # Among the sizes of a map the largest still wins, but VAR2 is a choice.
        is_other_variant = chosen is not None and reading.variant != members[chosen].variant
        pixels, bits = pixels_and_bits(file)
        suffix = MAP_SUFFIXES.index(file.suffix.lower())
        first = (is_other_tile, len(file.parts), stands_in, -pixels, -bits, is_other_variant)
        return (*first, reading.row, suffix, len(file.name), file)

    maps = {}
    for kind, offers in candidates.items():
        best, _ = min(offers, key=preference) if len(offers) > 1 else offers[0]
        maps[kind] = best
    colour = maps["basecolor"].path
    if colour.name.startswith("Poliigon_"):  # Their EXR holds sRGB, where others' holds light.
        maps["basecolor"] = MapFile(colour, space="srgb")
    maps.setdefault("opacity", MapFile(colour, ALPHA, if_painted=True))
    if "metallic" in maps and maps["metallic"].channel is None:  # As Unity keeps smoothness.
        metallic = maps["metallic"].path
        maps.setdefault("roughness", MapFile(metallic, ALPHA, inverted=True, if_painted=True))
    return maps


def _no_colour(place: Path, pictures: list[Path]) -> BadInput:
    if place.is_file():
        problem = f"No base colour map is named like {place}."
    elif pictures:
        problem = f"No base colour map was recognised in {place}, among {listed(pictures)}."
    else:
        problem = f"There are no pictures in {place}."
    remedy = "Name the maps like Bricks_Color.jpg and Bricks_Normal.jpg, or give a material folder."
    return BadInput(problem, remedy)


def listed(files: list[Path], limit: int = 20) -> str:
    names = ", ".join(file.name for file in files[:limit])
    return names if len(files) <= limit else f"{names} and {len(files) - limit:,} more"
