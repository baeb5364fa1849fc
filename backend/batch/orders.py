"""What a material was made for, as a key that changes whenever the result might."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..core import home
from ..core.errors import BadInput
from ..core.library import RECORD, Recipe, is_picture, pictures_in
from ..core.request import HEIGHT_MASKS, Request, Sampler
from ..runtime.layout import PIXEL_NETWORKS, REFINERS, UNETS, model_folder

if TYPE_CHECKING:
    from ..runtime.model import Model

MODEL_FILES = ("*/*.safetensors", "*/*.json", "sampling.json")


class Orders:
    """Equal keys for requests that differ only in seed and count, wherever their files now are.

    A key is the request's hash and the weights' hash, with a dash between them.
    """

    def __init__(self, model: str) -> None:
        self.model = model
        self.folder = model_folder(model)
        self._digests: dict[Path, str] = {}
        self._sources: dict[str, str] = {}
        self._weights: dict[Sampler, str] = {}

    def key(self, request: Request) -> str:
        # Only what is not the default, so that a field added later changes no key.
        given = {
            field.name: getattr(request, field.name)
            for field in fields(request)
            if getattr(request, field.name) != field.default
        }
        if request.sampler == "lcm" and request.edit != "refine":  # There it asks for diffusion.
            del given["sampler"]
        if request.image:
            given["image"] = self._digest(Path(request.image))
        if request.mask and request.mask not in HEIGHT_MASKS:
            given["mask"] = self._digest(Path(request.mask))
        if request.source:
            given["source"] = self._source(request.source)
        for name in given.keys() & {"text", "negative"}:
            given[name] = given[name].lower()  # As the model reads.
        # A folder is known by its weights alone, so that it can be moved.
        is_folder = self.folder == home.absolute(self.model)
        given |= {"model": "" if is_folder else self.model, "seed": None, "count": None}
        return f"{_hashed(given)}-{self._weights_for(request.chosen_sampler)}"

    def completed(self, key: str, recipe: Recipe) -> str:
        """A key of format 1 lacks the weights, but the fingerprints in the recipe tell."""
        if "-" not in key and recipe.model == self.model:
            with suppress(BadInput):
                self._opened_model.require_weights(recipe.weights)
                return f"{key}-{self._weights_for(recipe.request.chosen_sampler)}"
        return key

    @cached_property
    def _opened_model(self) -> "Model":
        from ..runtime.model import Model  # It needs torch, which takes seconds to import.

        return Model(self.model)

    def _weights_for(self, sampler: Sampler) -> str:
        """Without the other sampler's networks, which may be downloaded at any time."""
        if sampler not in self._weights and self.folder:
            unused = {*UNETS.values(), *REFINERS.values()} - {UNETS[sampler], REFINERS[sampler]}
            hashes = []
            for folder in (self.folder, PIXEL_NETWORKS):
                found = [file for pattern in MODEL_FILES for file in folder.glob(pattern)]
                used = [file for file in found if file.parent.name not in unused and file.is_file()]
                hashes.append(self._of_files(used, folder))
            self._weights[sampler] = _hashed(hashes)
        return self._weights.get(sampler, "")

    def _source(self, source: str) -> str:
        if source not in self._sources:
            path = Path(source)
            try:
                self._sources[source] = self._of_source(path)
            except OSError as error:
                raise _unreadable(path, error) from error
        return self._sources[source]

    def _of_source(self, path: Path) -> str:
        if path.is_dir():
            folder = path
            files = pictures_in(folder)
        elif is_picture(path) or path.name == RECORD:
            folder = path.parent
            files = pictures_in(folder, depth=0)
        else:
            return self._digest(path)
        if (folder / RECORD).is_file():
            files.append(folder / RECORD)
        return _hashed([self._of_files(files, folder), str(path.relative_to(folder))])

    def _of_files(self, files: list[Path], folder: Path) -> str:
        """Their names count too: a map's name says what it is."""
        names = [file.relative_to(folder).as_posix() for file in files]
        with ThreadPoolExecutor(4) as pool:
            return _hashed(dict(zip(names, pool.map(self._digest, files), strict=True)))

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            try:
                started = hashlib.sha256(str(path.stat().st_size).encode())
                with path.open("rb") as file:
                    self._digests[path] = hashlib.file_digest(file, lambda: started).hexdigest()
            except OSError as error:
                raise _unreadable(path, error) from error
        return self._digests[path]


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def _unreadable(path: Path, error: OSError) -> BadInput:
    return BadInput(f"{path} cannot be read ({error.strerror}).", "Check its permissions.")
