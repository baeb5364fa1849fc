"""A model folder in the published layout: finding it, and reading its configs and weights."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..core import home
from ..core.errors import BadInput
from ..core.faults import is_out_of_memory
from ..core.request import MAX_GUIDANCE, MAX_STEPS, PUBLISHED_GUIDANCE, STEP_PRESETS
from ..core.text import quote
from ..networks.config import Config, Unsupported
from .layout import CONFIG, PARTS, PIXEL_NETWORKS, SAMPLING, STARTER, model_folder, weights_file
from .placement import Placement
from .variants import Network
from .vetting import vet
from .weights import WithoutInitialValues, assign, converted

Settings = TypeVar("Settings", bound=Config)
UNREADABLE = (OSError, SafetensorError, json.JSONDecodeError, UnicodeError)


@dataclass(frozen=True)
class SamplingDefaults(Config):
    """`sampling.json`. Without one, the published model's."""

    steps: int = STEP_PRESETS[0]
    guidance: float = PUBLISHED_GUIDANCE

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS["lcm"]:
            raise Unsupported("steps", self.steps)
        if not 1 <= self.guidance <= MAX_GUIDANCE:
            raise Unsupported("guidance", self.guidance)


class Model:
    def __init__(self, name: str | PathLike[str] | None = None) -> None:
        """`name` is "starter", "published", a folder or a downloaded hub id.

        This never downloads.
        """
        text = fspath(name) if name else home.default_model()
        folder = model_folder(text)
        repository = home.hub_repository(text)
        is_included = text == "starter" or name is PIXEL_NETWORKS
        if folder and is_included:
            self.name = folder.name
            self.folder = folder
            self.repair = "Install StableMaterials again."
        elif folder and folder == home.absolute(text):
            self.folder = folder.resolve()
            self.repair = "Copy or export the model again, or choose another."
            # The name goes into materials that get shared, so it holds no path. The slash tells it
            # from a hub id.
            self.name = f"{self.folder.name}/"
        elif folder and repository:
            self.name = "published" if repository == home.PUBLISHED_REPOSITORY else repository
            self.folder = folder
            self.repair = f"Run `{self._download}` to repair it."
        elif repository:
            self.name = text
            problem = "is neither a folder nor a download"
            if text == "published":
                problem = "has not been downloaded"
            remedy = f"Run `{self._download}`, or choose the model starter."
            raise BadInput(f"The model {text} {problem}.", remedy)
        else:
            remedy = "Choose starter, published, a folder or a hub id."
            raise BadInput(f"There is no model {quote(text)}.", remedy)
        if not is_included and self.folder != STARTER:  # An installer may have used links.
            vet(self.folder, self.name, self.repair)
        self._fingerprints: dict[str, str] = {}

    @property
    def _download(self) -> str:
        return "stablematerials download" + ("" if self.name == "published" else f" {self.name}")

    @cached_property
    def defaults(self) -> SamplingDefaults:
        if (self.folder / SAMPLING).exists():
            return self.read(SAMPLING, SamplingDefaults)
        return SamplingDefaults()

    def has(self, part: str) -> bool:
        return (self.folder / weights_file(part)).is_file()

    def require_ddim(self) -> None:
        if not self.has("unet"):
            remedy = "Use the lcm sampler."
            if (self.folder / home.DOWNLOAD_RECORD).exists():
                remedy = f"Run `{self._download} --ddim`, or use the lcm sampler."
            raise BadInput(f"The model {self.name} has no network for DDIM.", remedy)

    def require_weights(self, fingerprints: Mapping[str, str]) -> None:
        for part in (part for part in PARTS if part in fingerprints):
            if not self.has(part) or self.fingerprint(part) != fingerprints[part]:
                others = f"other weights than those of the model {self.name}"
                remedy = "Refine it instead, choose the model that made it, or generate it anew."
                raise BadInput(f"This recipe was made with {others}.", remedy)

    def modification_times(self) -> dict[Path, int]:
        patterns = ("*.json", "*/*.json", "*/*.safetensors")
        files = [file for pattern in patterns for file in self.folder.glob(pattern)]
        return {file: file.stat().st_mtime_ns for file in files if file.is_file()}

    def read(self, file: str, kind: type[Settings]) -> Settings:
        with self._blaming(file, RecursionError):
            return kind.from_json(self._options(file))

    def config(self, part: str, kind: type[Settings]) -> Settings:
        return self.read(f"{part}/{CONFIG}", kind)

    def load(
        self,
        part: str,
        build: Callable[[Settings], Network],
        kind: type[Settings],
        place: Placement | None = None,
        copy: Path | None = None,
    ) -> Network:
        """A network whose weights are mapped from its file, unless `place` converts them.

        `copy` is read in place of that file.
        """
        config = self.config(part, kind)
        file = copy or self.folder / weights_file(part)
        blaming_config = self._blaming(f"{part}/{CONFIG}", RuntimeError, ArithmeticError, TypeError)
        with blaming_config, torch.device("meta"), WithoutInitialValues():
            network = build(config)
        with self._blaming(weights_file(part)):
            assign(network, load_file(file))
            if place and not place.holds_as_stored(network):
                convert = partial(place.convert, network, copy=True)
                assign(network, converted(file, list(network.state_dict()), convert))
        return network

    def fingerprint(self, part: str) -> str:
        """A hash of a sample of every tensor: hashing gigabytes would take seconds."""
        if part not in self._fingerprints:
            digest = hashlib.sha256()
            with self._blaming(weights_file(part)):
                for name, tensor in sorted(load_file(self.folder / weights_file(part)).items()):
                    values = tensor.flatten()
                    sample = torch.cat([values[:256], values[-256:]]).float()
                    digest.update(f"{name}{list(tensor.shape)}".encode() + sample.numpy().tobytes())
            self._fingerprints[part] = digest.hexdigest()[:16]
        return self._fingerprints[part]

    def damaged(self, problem: str) -> BadInput:
        return BadInput(f"The model {self.name} is damaged: {problem}.", self.repair)

    def _options(self, file: str) -> dict[str, Any]:
        options = json.loads((self.folder / file).read_bytes())
        if not isinstance(options, dict):
            raise ValueError("is not a JSON object")
        return options

    @contextmanager
    def _blaming(self, file: str, *more: type[Exception]) -> Iterator[None]:
        unreadable: tuple[type[Exception], ...] = (*UNREADABLE, *more)
        try:
            yield
        except Unsupported as error:
            remedy = "Use a model in the published layout, or a newer StableMaterials."
            problem = f"The model {self.name} cannot be used: {file} {error}."
            raise BadInput(problem, remedy) from error
        except FileNotFoundError as error:
            problem = f"The model {self.name} is incomplete: {file} is missing."
            raise BadInput(problem, self.repair) from error
        except unreadable as error:
            if is_out_of_memory(error):
                raise
            raise self.damaged(f"{file} cannot be read ({error})") from error
        except ValueError as error:
            raise self.damaged(f"{file} {error}") from error
