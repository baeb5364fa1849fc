"""Writing that outlasts a power cut and other processes."""

import errno
import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from .errors import BadInput, Failure

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FORBIDDEN = (errno.EROFS, errno.EACCES, errno.EPERM)
MOVE_DATA = "move the data folder, in the add-on's preferences or with STABLEMATERIALS_HOME"
MOVE_OUTPUT = "choose another output folder"


def publish(draft: Path, wanted: Path) -> Path:
    """Rename a finished folder to `wanted`, or with -2 and so on where that is taken."""
    flush_tree(draft)  # Or a power cut could leave the final name on empty files.
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    folder = wanted
    deadline = time.monotonic() + 2
    while True:
        while folder.exists() or folder.is_symlink():
            folder = next(numbered)
        try:
            draft.rename(folder)
        except OSError:
            # Another process took the name just now, or a virus scanner holds one of the files.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        else:
            flush(folder.parent)
            return folder


@contextmanager
def drafted(draft: Path) -> Iterator[Path]:
    """A free path to write a file or a folder at. What is still there afterwards is removed."""
    draft.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
    finally:
        _remove(draft)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that then becomes `path`, whole or not at all. It is for one writer at a time."""
    with drafted(path.with_name(f".{path.name}.partial")) as draft:
        yield draft
        flush_tree(draft)
        draft.replace(path)
    flush(path.parent)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def of_any_length(path: Path) -> Path:
    """The form in which Windows lets a path grow past 260 characters, as some of torch's do."""
    text = os.path.abspath(path)  # noqa: PTH100 (this form knows no "..", and links must stay)
    if sys.platform != "win32" or text.startswith("\\\\?\\"):
        return path
    is_share = text.startswith("\\\\")
    return Path(f"\\\\?\\UNC{text[1:]}" if is_share else f"\\\\?\\{text}")


def remove_whole(folder: Path) -> None:
    """Windows refuses the renaming while a file in it is in use, and then nothing is lost."""
    if folder.exists():
        with drafted(of_any_length(folder.with_name(f".{folder.name}.old"))) as doomed:
            folder.rename(doomed)


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's names, are on the disk.

    Network drives report a full disk only now.
    """
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    except (PermissionError, FileNotFoundError):
        # Windows opens neither a folder nor a program that is running.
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
    # Those that wait together share one commit of the disk's journal.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(flush, paths))


@contextmanager
def locked(path: Path, while_taken: Callable[[], None], shared: bool = False) -> Iterator[None]:
    """Hold a lock that the system releases if this process is killed.

    `while_taken` is called for as long as another process holds it. Raise from it to give up.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        while not _try_lock(file, shared):
            while_taken()
            time.sleep(0.05)
        yield


@contextmanager
def locked_output(folder: Path, name: str) -> Iterator[None]:
    """Creates the folder, and waits for any other batch that is writing to it."""

    @cache  # Said once.
    def announce() -> None:
        print(f"Waiting for another batch, which is writing to {folder}.", file=sys.stderr)

    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / name, announce))
        except OSError as error:
            raise unwritable(folder, error) from error
        yield


def _try_lock(file: IO[bytes], shared: bool) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            # It has no shared locks, so each sharer takes a byte of its own.
            file.seek(os.getpid() if shared else 0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1 if shared else 2**31 - 1)
        else:
            import fcntl

            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def remedy(error: OSError, alternative: str) -> str:
    """`alternative` continues a sentence after "or"."""
    if error.errno in FULL:
        return f"Free some space, or {alternative}."
    if error.errno in FORBIDDEN:
        return f"Make the folder writable, or {alternative}."
    return f"Check the path and the disk, or {alternative}."


def unwritable(output: Path, error: OSError) -> BadInput:
    """For an output folder that is refused before any work is done."""
    return BadInput(f"Cannot write to {output} ({error.strerror}).", remedy(error, MOVE_OUTPUT))


def failure(problem: str, error: OSError, alternative: str = MOVE_DATA) -> Failure:
    return Failure(f"{problem} ({error.strerror or error}).", remedy(error, alternative))
