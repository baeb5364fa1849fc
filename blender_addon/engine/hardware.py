"""Which build of torch suits this machine."""

import sys
from collections.abc import Mapping
from pathlib import Path
from platform import mac_ver

from ..core.errors import Failure
from .cards import Cards
from .windows import check_data_folder, check_runtime

# Every other name is a value of uv's --torch-backend, which fetches from PyTorch's own index.
PYPI = "pypi"
CUDA_13 = "cu132"
CUDA_12 = "cu126"
ROCM = "rocm7.2"
BUILDS = ("auto", "nvidia", "cpu")


def check_system(data_folder: Path) -> None:
    """What torch needs and uv cannot install. Finding out now saves a download of gigabytes."""
    if sys.platform == "darwin" and int(mac_ver()[0].split(".")[0]) < 14:
        raise Failure("PyTorch needs macOS 14 or later.", "Update macOS.")
    if sys.platform == "win32":
        check_runtime()
        check_data_folder(data_folder)


def torch_sources(platform: str, cards: Cards, build: str = "auto") -> list[str]:
    """Where to take torch from, best first. `platform` is `sys.platform`."""
    if platform == "darwin":
        return [PYPI]
    if build == "cpu":
        return [PYPI] if platform == "win32" else ["cpu", PYPI]
    cuda_13 = [CUDA_13] if platform == "win32" else [PYPI]
    card = cards.nvidia
    if card is None and build == "nvidia":
        return cuda_13
    if card is None or card.capability < 5:
        # PyPI's build at least runs on any CPU.
        if cards.radeon:
            return [ROCM, PYPI]
        return ["xpu", PYPI] if cards.arc else torch_sources(platform, cards, "cpu")
    # CUDA 13 needs Turing or later and driver 580.
    # CUDA 12.6 covers Maxwell to Hopper from driver 528.
    if card.capability >= 7.5 and card.driver >= 580:
        return cuda_13
    if card.capability >= 10 or card.driver < 528:
        problem = f"NVIDIA driver {card.driver} is too old to run PyTorch on this card."
        remedy = "Update the driver to 580 or later, or choose the CPU build in the preferences."
        raise Failure(problem, remedy)
    return [CUDA_12]


def python_for(source: str) -> str:
    """The engine's own Python. Triton for Windows and torch 2.14 have no wheels for 3.15."""
    return "3.14" if source in (CUDA_13, CUDA_12, ROCM) else "3.15"


def gigabytes_needed(platform: str, source: str) -> int:
    """Disk space for the environment, with room to unpack."""
    if source == ROCM:
        return 20
    small = source == "cpu" or (source == PYPI and platform != "linux")
    return 2 if small else 8


def device_name(record: Mapping[str, str]) -> str:
    """From what the self-test found."""
    if fault := record.get("fault"):
        remedy = "update its driver, and press Repair"
        return f"CPU, since the graphics card failed its test ({fault.rstrip('.')}): {remedy}"
    return "CPU" if record["device"] == "cpu" else f"graphics card ({record['device']})"
