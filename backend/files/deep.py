"""Through OpenImageIO: reading deep pictures and the formats that Pillow lacks, and writing EXR.

Pixels are (H, W, C) arrays of grey or RGB, perhaps with straight alpha.
"""

import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..core.environment import restoring
from ..core.request import Size

# Named, because the library would otherwise try every reader that it has.
FORMATS = (
    "openexr",
    "png",
    "tiff",
    "psd",
    "pnm",
    "jpeg2000",
    "jpegxl",
    "hdr",
    "dpx",
    "cineon",
    "sgi",
)
WHITE_IS_ZERO = 0  # A value of TIFF's PhotometricInterpretation.


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    bits: int
    profile: bytes | None


class Reader:
    def __init__(self, opened: Any) -> None:
        self.opened = opened
        self.spec = opened.spec()

    @property
    def header(self) -> Header:
        profile = self.spec.getattribute("ICCProfile")
        return Header(
            size=(self.spec.width, self.spec.height),
            bits=8 * self.spec.format.size(),
            profile=None if profile is None else bytes(profile),
        )

    def pixels(self) -> np.ndarray:
        """Upright, as uint8, uint16, or floats that hold linear light or data."""
        spec = self.spec
        if spec.deep or spec.depth > 1:
            raise ValueError("it has several samples for each pixel")
        colours = 3 if spec.nchannels >= 3 else 1
        # TIFF does not always say that a fourth channel is alpha. In an EXR it may be depth.
        has_alpha = spec.nchannels > colours
        if self.opened.format_name() == "openexr":
            has_alpha = spec.alpha_channel == colours
        values = self.opened.read_image(0, 0, 0, colours + has_alpha, spec.format)
        if values is None:
            raise ValueError(self.opened.geterror())
        values = self._in_usual_units(values)
        if has_alpha and self.opened.format_name() == "openexr":
            alpha = values[..., -1:]
            np.divide(values[..., :-1], alpha, out=values[..., :-1], where=alpha > 0)
        return _upright(values, spec.get_int_attribute("Orientation", 1))

    def _in_usual_units(self, values: np.ndarray) -> np.ndarray:
        format = self.opened.format_name()
        if values.dtype.kind == "f":
            values = values.astype(np.float32) if values.dtype == np.float64 else values
            return np.nan_to_num(values, copy=False, posinf=1, neginf=0)
        if format == "dpx":  # Blender writes and reads it as linear light.
            return values / np.float32(np.iinfo(values.dtype).max)
        if format == "cineon":
            return _from_cineon_log(values)
        if values.dtype == np.uint32:
            values = (values >> 16).astype(np.uint16)
        elif values.dtype.kind == "i":  # As Python programs save 16-bit values.
            values = values.clip(0, 65535).astype(np.uint16)
        is_reversed = self.spec.get("tiff:PhotometricInterpretation") == WHITE_IS_ZERO
        return ~values if is_reversed else values


@contextmanager
def opened(file: Path) -> Iterator[Reader | None]:
    """None if it is in none of `FORMATS`, whatever its name says."""
    oiio = _library()

    config = oiio.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1
    with _library_name(file, "rb") as name:
        readers = map(oiio.ImageInput.create, FORMATS)
        if not any(reader and reader.valid_file(name) for reader in readers):
            oiio.geterror()
            yield None
            return
        source = oiio.ImageInput.open(name, config)
        if source is None:
            oiio.geterror()
            raise ValueError("its header is wrong, or promises more than the file holds")
        try:
            yield Reader(source)
        finally:
            source.close()
            source.geterror()  # Or the library prints it.


@contextmanager
def exr_writer(file: Path, size: Size) -> Iterator[Callable[[np.ndarray], None]]:
    """Takes a picture in float32 bands, from the top."""
    output = _library().ImageOutput.create("openexr")
    # The library gives no error number, and overlooks a disk that fills during the last block.
    cut_short = OSError(errno.ENOSPC, "the file was cut short")
    top = 0

    def write(band: np.ndarray) -> None:
        nonlocal top
        is_open = top > 0 or output.open(name, _spec(size, band))
        if not is_open or not output.write_scanlines(top, top + len(band), 0, band):
            raise cut_short
        top += len(band)

    with _library_name(file, "wb") as name:
        try:
            yield write
        finally:
            output.close()
            output.geterror()
    if not _reads_back(file):
        raise cut_short


def _spec(size: Size, band: np.ndarray) -> Any:
    spec = _library().ImageSpec(*size, band.shape[2], "float")
    spec["oiio:UnassociatedAlpha"] = 1
    spec["compression"] = "zip:1"
    spec["DateTime"] = ""  # So that equal maps are equal files.
    return spec


@cache
def _library() -> Any:
    with restoring("OpenImageIO_ROOT"):  # It sets this to find its fonts.
        return import_module("OpenImageIO")


def _reads_back(file: Path) -> bool:
    try:
        with opened(file) as reader:
            return reader is not None and reader.pixels().size > 0
    except ValueError:
        return False


@contextmanager
def _library_name(file: Path, mode: str) -> Iterator[str]:
    """The library takes only names in Unicode, while Linux allows any bytes."""
    with file.open(mode) as stream:
        if sys.platform == "linux":
            yield f"/proc/self/fd/{stream.fileno()}"
            return
    yield str(file)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """`orientation` is EXIF's."""
    if orientation in (5, 6, 7, 8):
        values = values.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return np.ascontiguousarray(values)


def _from_cineon_log(values: np.ndarray) -> np.ndarray:
    """Kodak's curve, with black at code 95, white at 685, and 300 codes to a factor of ten."""
    codes = np.linspace(0, 1023, np.iinfo(values.dtype).max + 1)
    light = 10 ** ((codes - 685) / 300)
    black = 10 ** ((95 - 685) / 300)
    levels = ((light - black) / (1 - black)).clip(0, 1) * 65535
    return levels.round().astype(np.uint16)[values]
