"""Where things live in the user's data folder."""

import os
import re
import sys
from pathlib import Path

PUBLISHED_REPOSITORY = "gvecchio/StableMaterials"
POINTER = "moved_to.txt"  # In the usual data folder, once the user has moved it.
DOWNLOAD_RECORD = "download.json"  # Written last: a download without it is unfinished.


def absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib's raises on a name such as "~scan.png")


def data_folder() -> Path:
    if chosen := os.environ.get("STABLEMATERIALS_HOME"):
        return absolute(chosen)
    usual = usual_data_folder()
    try:
        return usual / (usual / POINTER).read_text(encoding="utf-8-sig").strip()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return usual


def usual_data_folder() -> Path:
    if sys.platform == "win32":
        local = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local"
        return Path(local) / "StableMaterials"
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support/StableMaterials"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "stablematerials"


def materials_folder() -> Path:
    return data_folder() / "materials"


def models_folder() -> Path:
    return data_folder() / "models"


def tuning_folder() -> Path:
    return data_folder() / "tuning"


def hub_repository(model: str) -> str | None:
    """The hub repository that a model name stands for, if it has the form of one."""
    if model == "published":
        return PUBLISHED_REPOSITORY
    return model if re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", model, re.ASCII) else None


def download_folder(repository: str) -> Path:
    return models_folder() / repository.replace("/", "--")


def is_downloaded(repository: str) -> bool:
    return (download_folder(repository) / DOWNLOAD_RECORD).is_file()


def default_model() -> str:
    return "published" if is_downloaded(PUBLISHED_REPOSITORY) else "starter"
