"""A contact sheet: a grid of pictures with captions."""

import math
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ..core import disk
from ..core.errors import BadInput
from ..core.text import one_line
from .pictures import read_image

SIDE = 256
LINE = 20
GAP = 4
MAX_CELLS = 256
# Pillow's own font has little beyond ASCII. The first of these that the system has is used for
# other captions.
WIDER_FONTS = (
    "msyh.ttc",
    "Arial Unicode.ttf",
    "NotoSansCJK-Regular.ttc",
    "DejaVuSans.ttf",
    "arial.ttf",
)
FONT_SIZE = 15


def contact_sheet(cells: Sequence[tuple[Image.Image, str]], columns: int = 8) -> Image.Image:
    """A caption may have several lines. One that is too wide ends in dots."""
    lines = max(caption.count("\n") + 1 for _, caption in cells)
    columns = min(columns, len(cells))
    width = SIDE + GAP
    height = SIDE + lines * LINE + GAP
    rows = math.ceil(len(cells) / columns)
    sheet = Image.new("RGB", (columns * width - GAP, rows * height), "white")
    draw = ImageDraw.Draw(sheet)
    for number, (picture, caption) in enumerate(cells):
        left = number % columns * width
        top = number // columns * height
        corner = picture.crop((0, 0, min(picture.width, SIDE), min(picture.height, SIDE)))
        sheet.paste(corner, (left, top))
        for index, line in enumerate(caption.split("\n")):
            font = _font(line.isascii())
            baseline = (left + 2, top + SIDE + 16 + index * LINE)
            draw.text(baseline, _fitted(line, font), "black", font, anchor="ls")
    return sheet


def write_sheet(cells: list[list[str | None]], out: str) -> None:
    """Each cell is a picture's path, or None for a grey square, and a caption."""
    try:
        read = [(_picture(path), _two_lines(caption)) for path, caption in cells[:MAX_CELLS]]
        sheet = contact_sheet(read)
    except (TypeError, ValueError) as error:
        remedy = "Give a list of [path or null, caption]."
        raise BadInput("A sheet's cells cannot be read.", remedy) from error
    try:
        if Path(out).exists():
            raise BadInput(f"{out} exists already.", "Give the name of a new file.")
        sheet.save(out, "JPEG", quality=90)
    except OSError as error:
        raise disk.failure(f"Cannot write {out}", error, disk.MOVE_OUTPUT) from error


def _two_lines(caption: object) -> str:
    return "\n".join(str(caption).split("\n")[:2])


def _picture(path: str | None) -> Image.Image:
    with suppress(BadInput):
        if path:
            picture = read_image(path)
            picture.thumbnail((SIDE, SIDE))
            return picture
    return Image.new("RGB", (SIDE, SIDE), "lightgrey")


@cache
def _font(is_ascii: bool) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in () if is_ascii else WIDER_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, FONT_SIZE)
    return ImageFont.load_default(FONT_SIZE)


def _fitted(line: str, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    line = one_line(line[:100])
    room = SIDE - 4.0
    if font.getlength(line) <= room:
        return line
    ends = range(1, len(line))
    end = bisect(ends, room, key=lambda end: font.getlength(f"{line[:end]}..."))
    return f"{line[:end]}..."
