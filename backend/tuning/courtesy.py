"""Tuning that nobody asked for takes only what the machine has to spare."""

import time

import psutil

WATCH_SECONDS = 2
MAX_LOAD = 0.25  # The share of the processor that others may use. More would spoil the times, too.
SPARE_BYTES = 2_000_000_000


def lower_priority() -> None:
    """Before any thread starts, since on Linux each has its own."""
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 19))


def must_give_way(wanted_bytes: int = 0) -> bool:
    """It watches the machine for `WATCH_SECONDS`."""
    is_busy = _others_load() > MAX_LOAD
    is_full = psutil.virtual_memory().available < wanted_bytes + SPARE_BYTES
    return is_busy or is_full or _is_on_battery()


def _is_on_battery() -> bool:
    try:
        battery = psutil.sensors_battery()
    except OSError:  # A container may hide the power supplies.
        return False
    return battery is not None and battery.power_plugged is False


def _others_load() -> float:
    began = time.monotonic()
    spent = time.process_time()
    whole = psutil.cpu_percent(WATCH_SECONDS) / 100
    own_cores = (time.process_time() - spent) / (time.monotonic() - began)
    return whole - own_cores / (psutil.cpu_count() or 1)
