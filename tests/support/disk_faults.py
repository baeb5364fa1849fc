"""Faults that the operating system itself reports, and a record of what has been
flushed to disk.
"""

import ctypes
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

OVERRIDE_PERMISSIONS = 1 << 1  # CAP_DAC_OVERRIDE


@contextmanager
def full_disk(size):
    """No file of this process, or of a child, grows beyond `size`.

    As on a full disk, the last write is short.
    """
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder):
    """Even for root, whose thread gives up its right to ignore permissions for the while."""
    if sys.platform != "linux":
        pytest.skip("uses Linux's capabilities")
    libc = ctypes.CDLL(None)
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    sets = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective, sets[0] = sets[0], sets[0] & ~OVERRIDE_PERMISSIONS
    folder.mkdir(exist_ok=True)
    folder.chmod(0o555)
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        libc.capset(header, sets)
        folder.chmod(0o755)


@contextmanager
def flushed_before_renaming():
    """By each new name, the inodes that a power cut at that moment would have spared."""
    if sys.platform == "win32":
        pytest.skip("Windows cannot flush a folder")
    flushed, before, fsync = set(), {}, os.fsync

    def flush(descriptor):
        fsync(descriptor)
        flushed.add(os.fstat(descriptor).st_ino)

    def watched(rename):
        return lambda source, target: (
            before.update({Path(target): set(flushed)}),
            rename(source, target),
        )[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", flush)
        patch.setattr(os, "rename", watched(os.rename))
        patch.setattr(os, "replace", watched(os.replace))
        yield before
