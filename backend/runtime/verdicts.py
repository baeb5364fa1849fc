"""What became of each speed-up that was tried on this machine."""

import ctypes
import hashlib
import json
import platform
import sys
from dataclasses import asdict, dataclass
from typing import Literal

import torch

from ..core import disk, home
from ..core.version import VERSION
from .devices import NAMES, describe
from .placement import Placement

Outcome = Literal["kept", "wrong", "no faster", "needless", "failed", "crashed"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str = ""


class Verdicts:
    """Those for one network on one device. Anything that could change them starts a new file."""

    def __init__(self, fingerprint: str, place: Placement) -> None:
        software = _driver(place.device), torch.__version__, VERSION
        key = json.dumps([describe(place.device), *software, fingerprint, NAMES[place.dtype]])
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        self.file = home.tuning_folder() / f"{digest}.json"

    def read(self) -> dict[str, Verdict]:
        try:
            stored = json.loads(self.file.read_bytes())
            return {name: Verdict(**fields) for name, fields in stored.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}  # Without them a job is only slower.

    def kept(self) -> set[str]:
        return {name for name, verdict in self.read().items() if verdict.outcome == "kept"}

    def record(self, name: str, verdict: Verdict | None) -> None:
        """None leaves the variant untried."""
        verdicts = self.read() | {name: verdict}
        stored = {name: asdict(each) for name, each in verdicts.items() if each}
        disk.write_whole(self.file, json.dumps(stored, indent=2))

    def forget(self) -> None:
        self.file.unlink(missing_ok=True)


def _driver(device: torch.device) -> str:
    if device.type == "xpu":
        return torch.xpu.get_device_properties(device).driver_version
    if device.type == "cuda" and not torch.version.hip:
        return _cuda_driver()
    return platform.release()  # The others come with the system.


def _cuda_driver() -> str:
    version = ctypes.c_int()
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    library.cuDriverGetVersion(ctypes.byref(version))
    return str(version.value)
