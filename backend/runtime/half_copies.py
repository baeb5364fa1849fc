"""A copy of large weights in half precision, so that a start reads half as much."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from safetensors.torch import save_file
from torch import nn

from ..core import disk, home
from .devices import NAMES
from .placement import Placement

MIN_BYTES = 100_000_000
SPARE_BYTES = 10_000_000_000  # The disk's last space is the artist's.


class HalfCopy:
    """There is one for each part, of the model that was tuned last."""

    def __init__(self, source: Path, place: Placement) -> None:
        self.source = source
        self.place = place
        self.part = source.parent.name
        status = source.stat()
        self.size = status.st_size
        origin = source.resolve(), self.size, status.st_mtime_ns, status.st_ctime_ns
        digest = hashlib.sha256(ascii(origin).encode()).hexdigest()[:16]
        name = f"{self.part}.{NAMES[place.dtype]}.{digest}.safetensors"
        self.file = home.tuning_folder() / name

    @property
    def is_wanted(self) -> bool:
        return self.place.dtype.itemsize == 2 and self.size > MIN_BYTES and not self.file.exists()

    def write(self, network: nn.Module) -> None:
        """From the network as the source holds it."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        for stale in self.file.parent.glob(f"*{self.part}.*.safetensors*"):
            with suppress(OSError):  # Windows keeps a file that another process has open.
                stale.unlink()
        if shutil.disk_usage(self.file.parent).free < self.size + SPARE_BYTES:
            return
        tensors = {
            name: weight.to(self.place.dtype_of(network, name))
            for name, weight in network.state_dict().items()
        }
        with disk.replacing(self.file) as draft:
            save_file(tensors, draft)
