"""Which build of torch suits this machine."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from platform import mac_ver

from ..core.client import spawn
from ..core.errors import Failure

# Every other name is a value of uv's --torch-backend, which fetches from PyTorch's own index.
PYPI = "pypi"
CURRENT_CUDA_ON_WINDOWS = "cu130"
VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
BUILDS = ("auto", "nvidia", "cpu")


@dataclass(frozen=True)
class Nvidia:
    capability: float
    driver: int


def check_system() -> None:
    """What torch needs and uv cannot install. Finding out now saves a download of gigabytes."""
    if sys.platform == "darwin" and int(mac_ver()[0].split(".")[0]) < 14:
        raise Failure("PyTorch needs macOS 14 or later.", "Update macOS.")
    if sys.platform == "win32":
        library = Path(os.environ["SYSTEMROOT"], "System32/msvcp140.dll")
        if not library.exists():
            problem = "PyTorch needs the Microsoft Visual C++ Redistributable."
            raise Failure(problem, f"Install it from {VISUAL_CPP}, and run set-up again.")


def find_nvidia(variables: Mapping[str, str]) -> Nvidia | None:
    """The first card, as its driver reports it."""
    # Given a bare name, Windows looks in the current folder, which may be that of a stranger's
    # .blend file.
    name = "nvidia-smi.exe" if sys.platform == "win32" else "nvidia-smi"
    places = [Path(folder, name) for folder in os.get_exec_path(variables)]
    programs = [place for place in places if place.is_absolute() and os.access(place, os.X_OK)]
    query = ["--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        answer, _ = spawn([programs[0], *query], variables, **streams).communicate(timeout=20)
        capability, driver = answer.decode().splitlines()[0].split(",")
        return Nvidia(float(capability), int(driver.split(".")[0]))
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return None


def torch_sources(platform: str, card: Nvidia | None, build: str = "auto") -> list[str]:
    """Where to take torch from, best first. `platform` is `sys.platform`."""
    if platform == "darwin":
        return [PYPI]
    if build == "cpu":
        return [PYPI] if platform == "win32" else ["cpu", PYPI]
    if card is None and build == "auto":
        # uv looks for AMD and Intel cards. PyPI's build at least runs on any CPU.
        return ["auto", PYPI]
    # CUDA 13 needs Turing or later and driver 580.
    # CUDA 12.6 covers Maxwell to Hopper from driver 528.
    if card is None or (card.capability >= 7.5 and card.driver >= 580):
        return [CURRENT_CUDA_ON_WINDOWS] if platform == "win32" else [PYPI]
    if card.capability < 5:
        return torch_sources(platform, card, "cpu")
    if card.capability >= 10 or card.driver < 528:
        problem = f"NVIDIA driver {card.driver} is too old to run PyTorch on this card."
        remedy = "Update the driver to 580 or later, or choose the CPU build in the preferences."
        raise Failure(problem, remedy)
    return ["cu126"]


def gigabytes_needed(platform: str, source: str) -> int:
    """Disk space for the environment, with room to unpack."""
    small = source == "cpu" or (source == PYPI and platform != "linux")
    return 2 if small else 8


def device_name(device: str) -> str:
    return "CPU" if device == "cpu" else f"graphics card ({device})"
