"""Writing that outlasts a power cut and other processes. Standard library only: the add-on carries a copy."""

import errno
import itertools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from .protocol import BadInput, Failure

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FORBIDDEN = (errno.EROFS, errno.EACCES, errno.EPERM)
MOVE_DATA = "set STABLEMATERIALS_HOME to a folder on another disk"
MOVE_OUTPUT = "choose another output folder"


def publish(draft: Path, wanted: Path) -> Path:
    """Rename a finished folder to `wanted`, or with -2 and so on where that is taken."""
    flush_tree(draft)  # Or a power cut could leave the final name on empty files.
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    folder, deadline = wanted, time.monotonic() + 2
    while True:
        while folder.exists() or folder.is_symlink():
            folder = next(numbered)
        try:
            draft.rename(folder)
        except OSError:  # Another process took the name just now, or a virus scanner holds one of the files.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        else:
            flush(folder.parent)
            return folder


def write_whole(path: Path, text: str) -> None:
    """Whatever happens, `path` holds either what it did or `text`. It is for one writer at a time."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        draft.write_text(text, encoding="utf-8")
        flush(draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
    flush(path.parent)


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk. Network drives report a full disk only now."""
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    except (PermissionError, FileNotFoundError):  # Windows opens neither a folder nor a program that is running.
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every file system can.
            raise
    finally:
        os.close(descriptor)


def flush_tree(folder: Path) -> None:
    paths = [folder, *(path for path in folder.rglob("*") if not path.is_symlink())]
    with ThreadPoolExecutor(16) as pool:  # Those that wait together share one commit of the disk's journal.
        list(pool.map(flush, paths))


def try_lock(file: IO[bytes]) -> bool:
    """False if another process holds the lock. It lasts until the file is closed or this process ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def remedy(error: OSError, alternative: str) -> str:
    """`alternative` continues a sentence after "or"."""
    if error.errno in FULL:
        return f"Free some space, or {alternative}."
    first = "Make the folder writable" if error.errno in FORBIDDEN else "Check the path and the disk"
    return f"{first}, or {alternative}."


def unwritable(output: Path, error: OSError) -> BadInput:
    """For an output folder that is refused before any work is done."""
    return BadInput(f"Cannot write to {output} ({error.strerror}).", remedy(error, MOVE_OUTPUT))


def failure(problem: str, error: OSError, alternative: str = MOVE_DATA) -> Failure:
    return Failure(f"{problem} ({error.strerror or error}).", remedy(error, alternative))
