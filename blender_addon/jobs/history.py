"""The materials in the data folder, as the History shows them. No `bpy`."""

import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core import disk, library
from ..core.client import spawn
from ..core.errors import BadInput, Failure

FAVOURITE = ".favourite"  # An empty file in the material's folder, so it moves with that.


@dataclass
class Entry:
    folder: Path
    title: str
    words: str  # What a search looks through.
    is_favourite: bool

    @classmethod
    def read(cls, folder: Path) -> "Entry":
        title = folder.name
        words = folder.name
        with suppress(BadInput):  # A damaged one is listed too, so that it can be removed.
            recipe = library.Folder.read(folder).recipe
            title = recipe.title
            words = f"{title} {recipe.request.text} {folder.name}"
        return cls(folder, title, words.casefold(), (folder / FAVOURITE).exists())


class History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []  # Newest first.

    def load(self, parent: Path) -> threading.Thread:
        """On a thread, since there may be thousands."""

        def scan() -> None:
            found = [Entry.read(folder) for folder in library.history(parent)]
            added = {entry.folder for entry in self.entries}
            self.entries.extend([entry for entry in found if entry.folder not in added])

        thread = threading.Thread(target=scan, daemon=True)
        thread.start()
        return thread

    def add(self, folder: Path) -> None:
        self._forget(folder)
        self.entries.insert(0, Entry.read(folder))

    def search(self, text: str, favourites_only: bool = False) -> list[Entry]:
        words = text.casefold().split()
        entries = [entry for entry in self.entries if entry.is_favourite or not favourites_only]
        return [entry for entry in entries if all(word in entry.words for word in words)]

    def entry(self, folder: Path) -> Entry:
        for entry in self.entries:
            if entry.folder == folder:
                return entry
        raise BadInput(f"{folder} is not in the History.", "Choose a material that is.")

    def toggle_favourite(self, folder: Path) -> None:
        entry = self.entry(folder)
        try:
            if entry.is_favourite:
                (folder / FAVOURITE).unlink(missing_ok=True)
            else:
                (folder / FAVOURITE).touch()
        except OSError as error:
            raise disk.failure(f"Cannot write to {folder}", error) from error
        entry.is_favourite = not entry.is_favourite

    def trash(self, folder: Path, python: Path, variables: Mapping[str, str]) -> None:
        """Into the system's trash. Blender's Python has no way to, so the engine's does it."""
        self.entry(folder)
        if folder.exists():
            remedy = "Press Open Folder, and delete it there."
            streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with suppress(OSError):
                spawn([python, "-I", "-m", "send2trash", folder], variables, **streams).wait()
            if folder.exists():
                raise Failure(f"{folder.name} could not be moved to the trash.", remedy)
        self._forget(folder)

    def _forget(self, folder: Path) -> None:
        self.entries[:] = [entry for entry in self.entries if entry.folder != folder]
