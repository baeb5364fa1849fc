"""How large a picture may be, checked before it is decoded."""

from .errors import BadInput

MAX_IMAGE_PIXELS = 2**27
MAX_IMAGE_SIDE = 2**16 - 1
MAX_IMAGE_BYTES = 2**30


def check_image_size(name: object, width: int, height: int) -> None:
    if not width * height:
        raise BadInput(
            f"The image {name} has no pixels: its file is missing or damaged.",
            "Reload or replace it.",
        )
    if width * height > MAX_IMAGE_PIXELS or max(width, height) > MAX_IMAGE_SIDE:
        remedy = (
            f"Scale it down to at most {MAX_IMAGE_PIXELS:,} pixels, and {MAX_IMAGE_SIDE:,} a side."
        )
        raise BadInput(f"The image {name} is {width}x{height}.", remedy)


def check_image_bytes(name: object, size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        problem = f"The image {name} takes over {MAX_IMAGE_BYTES // 2**20:,} MiB."
        raise BadInput(problem, "Save a flat copy as PNG or JPEG, without its metadata.")
