"""A run's folder: its settings, its prepared data, and what each stage has made."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from stablematerials.commands.training_options import STAGES
from stablematerials.core.errors import BadInput
from stablematerials.diffusion.sampling import Schedule
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.model import Model
from stablematerials.runtime.runner import unused_value

from .data.store import Store
from .presets import PRESETS, Recipe
from .storage import write_json

FORMAT = 1
RECORD = "run.json"
LOCK = ".lock"


@dataclass(frozen=True)
class Inputs:
    """What a run began from. Folders are absolute."""

    preset: str
    materials: list[str]
    textures: list[str]
    start: str | None


class Run:
    def __init__(self, folder: Path, inputs: Inputs, recipe: Recipe) -> None:
        self.folder = folder
        self.inputs = inputs
        self.recipe = recipe
        self.materials = Store(folder / "data/materials")
        self.textures = Store(folder / "data/textures")

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            record = json.loads((folder / RECORD).read_bytes())
            if record["format"] > FORMAT:
                raise BadInput(
                    f"The run {folder} is from a newer StableMaterials.", "Upgrade it to continue."
                )
            kinds = {name: type(section) for name, section in PRESETS["paper"]().items()}
            recipe = {
                name: kind.from_json(record["settings"][name]) for name, kind in kinds.items()
            }
            return cls(folder, Inputs(**record["inputs"]), recipe)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise BadInput(
                f"{folder / RECORD} cannot be read ({error}).", "Mend it, or use a new folder."
            ) from error

    def write(self) -> None:
        settings = {name: asdict(section) for name, section in self.recipe.items()}
        write_json(
            self.folder / RECORD,
            {"format": FORMAT, "inputs": asdict(self.inputs), "settings": settings},
        )

    def stage_folder(self, stage: str) -> Path:
        return self.folder / "stages" / stage

    def result(self, stage: str) -> Path:
        """Parts in the published layout. It appears when the stage has finished."""
        return self.stage_folder(stage) / "result"

    def is_finished(self, stage: str) -> bool:
        return self.result(stage).is_dir()

    def has_begun(self, stage: str) -> bool:
        return any(self.stage_folder(stage).glob("[!.]*.safetensors")) or self.is_finished(stage)

    def maker(self, part: str, before: str | None = None) -> str | None:
        """The last stage that made this part."""
        earlier = STAGES[: STAGES.index(before)] if before else STAGES
        return next(
            (stage for stage in reversed(earlier) if (self.result(stage) / part).is_dir()), None
        )

    def source(self, part: str, before: str | None = None) -> Model | None:
        """Where the latest version of a part is: with a stage, or in the model that the run began
        from.
        """
        if stage := self.maker(part, before):
            return Model(self.result(stage))
        if self.start:
            return self.start if self.start.has(part) else None
        towers = self.recipe["data"].towers
        return Model(towers) if towers and part in ("text_encoder", "vision_encoder") else None

    def needed(self, part: str, before: str | None = None) -> Model:
        if not (model := self.source(part, before)):
            remedy = "Run the stages before it, or begin a run --from a model that has one."
            raise BadInput(
                f"{f'The stage {before}' if before else 'A model'} needs a trained {part}.", remedy
            )
        return model

    @cached_property
    def start(self) -> Model | None:
        return Model(self.inputs.start) if self.inputs.start else None

    @cached_property
    def vae_config(self) -> AutoencoderConfig:
        return self.start.config("vae", AutoencoderConfig) if self.start else self.recipe["vae"]

    @cached_property
    def ninth(self) -> float:
        """What the unused channel holds: 1 in an autoencoder trained here, and in another whatever
        it learnt.
        """
        if not self.start or self.is_finished("multi-encoder"):
            return 1.0
        return unused_value(
            LoadedNetwork(
                self.start,
                "vae",
                Autoencoder,
                AutoencoderConfig,
                torch.device("cpu"),
                [torch.float32],
            )
        )

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.start) if self.start else self.recipe["schedule"]
