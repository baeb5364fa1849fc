"""Moving the data folder. The old one stays whole and in use until the new one is on the disk."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..core import disk, engine_lock, home
from ..core.errors import BadInput, Failure
from ..core.progress import Progress
from .installer import SETUP_LOCK
from .windows import check_data_folder

STAYING = {home.POINTER, SETUP_LOCK, engine_lock.LOCK}
# It holds absolute paths, and links to the cache's files, from which it is soon built again.
REBUILT = "engine/environment"
ELSEWHERE = "choose another folder"


def destination(chosen: Path) -> Path:
    """The chosen folder itself if it is empty, and else a new one in it."""
    target = chosen if _is_free(chosen) else chosen / "StableMaterials"
    source = home.data_folder()
    if target.resolve().is_relative_to(source.resolve()):
        raise BadInput(f"{target} is within the data folder.", "Choose a folder outside it.")
    if not _is_free(target):
        raise BadInput(f"{target} is not empty.", "Choose another folder.")
    if sys.platform == "win32":
        check_data_folder(target)
    return target


def move_data(target: Path, progress: Progress) -> None:
    """`progress` may raise, to cancel."""
    source = disk.of_any_length(home.data_folder())
    copy = disk.of_any_length(target)
    try:
        paths = list(_contents(source, source)) if source.exists() else []
        try:
            _copy(paths, source, copy, progress)
            disk.flush_tree(copy)
        except BaseException:
            _remove(paths, copy)
            raise
        disk.write_whole(home.usual_data_folder() / home.POINTER, str(target))
    except OSError as error:
        raise disk.failure(f"The data folder could not go to {target}", error, ELSEWHERE) from error
    # Of the rest only what was copied, since a script may have written a material meanwhile.
    shutil.rmtree(source / "engine", ignore_errors=True)
    _remove(paths, source)


def _is_free(folder: Path) -> bool:
    return all(path.name in STAYING for path in folder.glob("*"))


def _contents(folder: Path, root: Path) -> Iterator[Path]:
    """Relative to `root`, and each folder before what it holds."""
    for path in folder.iterdir():
        relative = path.relative_to(root)
        is_linked_folder = path.is_dir() and path.resolve() != folder.resolve() / path.name
        # uv's links lead to the old place, and it makes them anew.
        is_uvs = is_linked_folder and relative.parts[0] == "engine"
        if is_uvs or relative.as_posix() in (*STAYING, REBUILT):
            continue
        if is_linked_folder:
            problem = f"{relative} in the data folder is a link to another folder."
            raise BadInput(problem, "Replace the link with what it leads to, and try again.")
        yield relative
        if path.is_dir():
            yield from _contents(path, root)


def _copy(paths: list[Path], source: Path, target: Path, progress: Progress) -> None:
    total = sum((source / path).lstat().st_size for path in paths)
    target.mkdir(parents=True, exist_ok=True)
    if total > (free := shutil.disk_usage(target).free):
        problem = f"The data folder takes {total / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free."
        raise Failure(problem, f"Free some space there, or {ELSEWHERE}.")
    done = 0
    for path in paths:
        progress("Moving", done / max(1, total))
        original = source / path
        if original.is_dir():
            (target / path).mkdir()
        else:
            shutil.copy2(original, target / path, follow_symlinks=False)
        done += original.lstat().st_size


def _remove(paths: list[Path], root: Path) -> None:
    for path in reversed(paths):
        with suppress(OSError):
            (root / path).unlink()
        with suppress(OSError):
            (root / path).rmdir()
