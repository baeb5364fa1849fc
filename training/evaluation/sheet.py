"""A grid of labelled pictures."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

SIDE, LABEL, GAP = 256, 22, 4


def contact_sheet(cells: Sequence[tuple[Image.Image, str]], columns: int = 8) -> Image.Image:
    columns, width, height = min(columns, len(cells)), SIDE + GAP, SIDE + LABEL
    sheet = Image.new("RGB", (columns * width - GAP, -(-len(cells) // columns) * height), "white")
    for number, (picture, label) in enumerate(cells):
        cell = Image.new("RGB", (SIDE, height), "white")
        cell.paste(picture)
        ImageDraw.Draw(cell).text((2, SIDE + 1), label, "black", font_size=16)
        sheet.paste(cell, (number % columns * width, number // columns * height))
    return sheet
