"""What a camera records beside the pixels, as far as it matters to a surface's shape."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

from PIL import ExifTags, Image

from ..core import checks, disk, home
from ..core.image_limits import MAX_IMAGE_SIDE
from ..core.request import Corners
from .pictures import read_exif, read_image

LENS = ExifTags.Base.FocalLengthIn35mmFilm
LENSES = range(8, 2001)  # A camera that does not know records 0.


def read_lens(path: str | Path) -> int | None:
    """The focal length, in millimetres on full frame."""
    lens = read_exif(path).get(LENS)
    return lens if isinstance(lens, int) and lens in LENSES else None


def upright_corners(path: str | Path, corners: Corners, stored_size: Sequence[int]) -> Corners:
    """From pixels of the picture as it is stored to those of the upright one."""
    width, height = checks.size("stored size", stored_size, 1, MAX_IMAGE_SIDE, 1)
    orientation = read_exif(path).get(ExifTags.Base.Orientation)
    if orientation not in range(2, 9):
        return corners
    if orientation in (5, 6, 7, 8):
        corners = tuple((y, x) for x, y in corners[::-1])
        width, height = height, width
    if orientation in (2, 3, 6, 7):
        corners = tuple((width - x, y) for x, y in corners[::-1])
    if orientation in (3, 4, 7, 8):
        corners = tuple((x, height - y) for x, y in corners[::-1])
    return max((corners[first:] + corners[:first] for first in range(4)), key=_rightwards)


def _rightwards(corners: Corners) -> float:
    """How far the top and the bottom side run to the right."""
    top_left, top_right, bottom_right, bottom_left = (x for x, _ in corners)
    return top_right - top_left + bottom_right - bottom_left


def write_copy(source: str | Path, out: str | Path) -> None:
    """As a JPEG that any program reads: upright, in sRGB, and without its place or time."""
    exif = Image.Exif()
    if lens := read_lens(source):
        exif[ExifTags.IFD.Exif] = {LENS: lens}
    image = read_image(source)
    encoded = BytesIO()
    image.save(encoded, "JPEG", quality=97, subsampling=0, exif=exif)
    try:
        home.absolute(out).parent.mkdir(parents=True, exist_ok=True)
        with home.absolute(out).open("xb") as file:
            file.write(encoded.getbuffer())
    except OSError as error:
        raise disk.failure(f"{out} could not be written", error, disk.MOVE_OUTPUT) from error
