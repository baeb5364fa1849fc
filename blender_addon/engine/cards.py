"""The graphics cards that some build of torch can use, found before torch is installed."""

import ctypes
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..core.client import spawn

SYSFS = Path("/sys")
# What the ROCm 7.2 build has kernels for, as the driver numbers it: 110001 is gfx1101.
RADEON_TARGETS = {
    *(90000, 90006, 90008, 90010, 90402, 90500),
    *(100300, 110000, 110001, 110002, 110500, 110501, 120000, 120001),
}
# The PCI ids of Arc A and B, of Max, and of the Arc graphics in Meteor, Arrow, Lunar and Panther
# Lake. UHD and Iris graphics are not supported.
ARC_IDS = "56..|e2..|0bd.|7d[5d][15]|64[2ab]0|b0[89ab]."


@dataclass(frozen=True, order=True)
class Nvidia:
    capability: float
    driver: int


@dataclass(frozen=True)
class Cards:
    nvidia: Nvidia | None = None
    radeon: bool = False
    arc: bool = False


def find_cards(variables: Mapping[str, str]) -> Cards:
    has_arc = any(re.fullmatch(f"8086:({ARC_IDS})", adapter) for adapter in _display_adapters())
    return Cards(_newest_nvidia(variables), _has_radeon(), has_arc)


def _newest_nvidia(variables: Mapping[str, str]) -> Nvidia | None:
    # Given a bare name, Windows looks in the current folder, which may be that of a stranger's
    # .blend file.
    name = "nvidia-smi.exe" if sys.platform == "win32" else "nvidia-smi"
    places = [Path(folder, name) for folder in os.get_exec_path(variables)]
    programs = [place for place in places if place.is_absolute() and os.access(place, os.X_OK)]
    query = ["--query-gpu=compute_cap,driver_version", "--format=csv,noheader"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        answer, _ = spawn([programs[0], *query], variables, **streams).communicate(timeout=20)
    except (OSError, IndexError, subprocess.TimeoutExpired):
        return None
    rows = re.findall(rb"^(\d+\.\d+), (\d+)", answer, re.MULTILINE)
    return max(
        (Nvidia(float(capability), int(driver)) for capability, driver in rows), default=None
    )


def _has_radeon() -> bool:
    """On Linux. The build brings all of ROCm but the kernel's driver, so that is what to ask."""
    nodes = SYSFS.glob("class/kfd/kfd/topology/nodes/*/properties")
    properties = "".join(map(_read, nodes))
    targets = re.findall(r"gfx_target_version (\d+)", properties)
    return any(int(target) in RADEON_TARGETS for target in targets)


def _display_adapters() -> list[str]:
    """As `vendor:device`, in lower-case hex."""
    if sys.platform == "win32":
        display_class = "{4d36e968-e325-11ce-bfc1-08002be10318}"
        present_in_class = 0x300
        names = ctypes.create_unicode_buffer(2**15)
        list_devices = ctypes.WinDLL("cfgmgr32").CM_Get_Device_ID_ListW
        list_devices(display_class, names, len(names), present_in_class)
        ids = re.findall(r"ven_(\w{4})&dev_(\w{4})", "".join(names).lower())
    else:
        devices = "".join(map(_read, SYSFS.glob("bus/pci/devices/*/uevent")))
        ids = re.findall(r"pci_class=3\w{4}\npci_id=(\w{4}):(\w{4})", devices.lower())
    return [":".join(pair) for pair in ids]


def _read(file: Path) -> str:
    """A container may list a device that it keeps us from."""
    try:
        return file.read_text()
    except OSError:
        return ""
