"""What the engine needs of Windows, and uv cannot install."""

import os
import struct
from pathlib import Path

from ..core.errors import Failure

VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
# All of it that torch's own libraries import.
RUNTIME = (
    "msvcp140.dll",
    "msvcp140_atomic_wait.dll",
    "vcruntime140.dll",
    "vcruntime140_1.dll",
    "vcruntime140_threads.dll",
)
OLDEST_RUNTIME = (14, 40)  # With an older msvcp140.dll, torch crashes on its first mutex.
VERSION_SIGNATURE = struct.pack("<2I", 0xFEEF04BD, 0x10000)  # Of a DLL's VS_FIXEDFILEINFO.
# Python's paths end at 260 characters, and the engine's modules and the maps need up to 135.
LONGEST_DATA_FOLDER = 120


def check_runtime() -> None:
    files = [Path(os.environ["SYSTEMROOT"], "System32", name) for name in RUNTIME]
    if not all(file.exists() for file in files) or _version(files[0]) < OLDEST_RUNTIME:
        problem = "PyTorch needs a recent Microsoft Visual C++ Redistributable."
        raise Failure(problem, f"Install it from {VISUAL_CPP}, and run set-up again.")


def check_data_folder(folder: Path) -> None:
    if len(str(folder).encode("utf-16-le")) > 2 * LONGEST_DATA_FOLDER:
        problem = f"The path {folder} is too long for Windows to hold the engine."
        remedy = f"Move the data folder to one of at most {LONGEST_DATA_FOLDER} characters."
        raise Failure(problem, remedy)


def _version(library: Path) -> tuple[int, int]:
    fields = library.read_bytes().rpartition(VERSION_SIGNATURE)[2][:4]
    major, minor = divmod(int.from_bytes(fields, "little"), 2**16)
    return major, minor
