"""Which device to run on, and in which precisions."""

import gc
import logging
import math
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import get_args

import torch
from torch import Tensor

from ..core.checks import choice
from ..core.errors import BadInput
from ..core.request import Precision
from ..core.text import quote

log = logging.getLogger(__name__)
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def available_devices() -> list[str]:
    """Fastest first."""
    devices = []
    if torch.cuda.is_available():
        cards = range(torch.cuda.device_count())
        devices += [f"cuda:{index}" for index in cards if _has_kernels(index)]
    if torch.xpu.is_available():
        devices += [f"xpu:{index}" for index in range(torch.xpu.device_count())]
    if torch.backends.mps.is_available():
        devices.append("mps")
    return [*devices, "cpu"]


def _has_kernels(index: int) -> bool:
    """A build of torch sees cards that are too old for it, and fails only when it uses them."""
    built = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability(index)
    if 10 * major + minor >= min(map(int, built), default=0):
        return True
    remedy = "torch 2.14 with CUDA 12.6 supports older cards."
    log.warning("cuda:%d is too old for this build of torch. %s", index, remedy)
    return False


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    available = available_devices()
    for candidate in available:
        if name in ("auto", candidate, candidate.partition(":")[0]):
            return torch.device(candidate)
    remedy = f"Choose from auto, {', '.join(available)}."
    raise BadInput(f"The device {quote(name)} is not available.", remedy)


def fast_halves(device: torch.device) -> list[torch.dtype]:
    """The half precisions that the device has hardware for, the more exact first.

    Emulated ones lose to fp32.
    """
    if device.type == "cpu":
        return [torch.bfloat16] if torch.cpu._is_avx512_bf16_supported() else []
    if device.type == "cuda" and not torch.version.hip:
        capability = torch.cuda.get_device_capability(device)
        return [torch.float16, torch.bfloat16] if capability >= (8, 0) else [torch.float16]
    return [torch.float16]


def precisions(device: torch.device, precision: Precision) -> list[torch.dtype]:
    """The precision to start in, followed by those of wider range to fall back on."""
    choice("precision", precision, get_args(Precision))
    ladder = [*fast_halves(device), torch.float32]
    if precision == "auto":
        return ladder
    asked = DTYPES[precision]
    by_range = list(DTYPES.values())
    wider = by_range[by_range.index(asked) + 1 :]
    return [asked, *(dtype for dtype in ladder if dtype in wider)]


def describe(device: torch.device) -> str:
    if device.type in ("cuda", "xpu"):
        card = getattr(torch, device.type).get_device_properties(device)
        return f"{device}, {card.name}, {card.total_memory / 2**30:.0f} GiB"
    if device.type == "cpu":
        kind = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        return f"cpu, {kind}, {torch.get_num_threads()} threads"
    return str(device)


def free_memory(device: torch.device) -> float:
    """In bytes, where the device has memory of its own."""
    if allocator := _allocator(device):
        with suppress(RuntimeError):  # Some of Intel's drivers cannot tell.
            return allocator.mem_get_info(device)[0]
    return math.inf


def room_on(device: torch.device) -> float:
    """What this process holds there, and what is free."""
    allocator = _allocator(device)
    return free_memory(device) + (allocator.memory_reserved(device) if allocator else 0)


@contextmanager
def holding_at_most(size: float, device: torch.device) -> Iterator[None]:
    """Have torch raise beyond `size` bytes. Windows would spill into RAM instead, and crawl."""
    allocator = _allocator(device)
    if not allocator or size == math.inf:
        yield
        return
    before = allocator.get_per_process_memory_fraction(device)
    fraction = size / allocator.get_device_properties(device).total_memory
    allocator.set_per_process_memory_fraction(min(fraction, before), device)
    try:
        yield
    finally:
        allocator.set_per_process_memory_fraction(before, device)


def _allocator(device: torch.device) -> ModuleType | None:
    return getattr(torch, device.type) if device.type in ("cuda", "xpu") else None


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """An ordinary copy to a CUDA card would first wait for all that the card has yet to do."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def release_memory(device: torch.device) -> None:
    """Hand what torch has cached back to the driver, and so to Blender."""
    gc.collect()
    if device.type != "cpu":
        with suppress(RuntimeError):  # After a fault the device may refuse everything.
            getattr(torch, device.type).empty_cache()
