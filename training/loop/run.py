"""A run's folder: its settings, its prepared data, and what each stage has made."""

import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import torch
from stablematerials.core.disk import replacing
from stablematerials.core.errors import BadInput
from stablematerials.diffusion.sampling import Schedule
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.model import STARTER, Model
from stablematerials.runtime.runner import unused_value

from ..data.store import Store
from ..settings import DataSettings, LoopSettings, Recipe
from ..storage import write_json

FORMAT = 1
RECORD = "run.json"
LOCK = ".lock"
KEPT_STARTER = "starter"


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
        self.data: DataSettings = recipe["data"]
        self.stages = [name for name in recipe if isinstance(recipe[name], LoopSettings)]
        self.materials = Store(folder / "data/materials")
        self.textures = Store(folder / "data/textures")
        self.subjects = Store(folder / "data/subjects")
        self.latent_folder = folder / "data/latents"  # All that a new encoder puts out of date.

    def write(self) -> None:
        settings = {name: asdict(section) for name, section in self.recipe.items()}
        record = {"format": FORMAT, "inputs": asdict(self.inputs), "settings": settings}
        write_json(self.folder / RECORD, record)
        if self.materials.is_empty and "starter" in (self.inputs.start, self.data.towers):
            self._keep_starter()

    @property
    def examples(self) -> Store:
        """The materials that the UNets learn from."""
        return self.subjects if self.data.subjects else self.materials

    @property
    def has_new_latent(self) -> bool:
        return self.is_finished("multi-encoder") or self.is_finished("autoencoder")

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
        earlier = self.stages[: self.stages.index(before)] if before else self.stages
        makers = [stage for stage in earlier if (self.result(stage) / part).is_dir()]
        return makers[-1] if makers else None

    def source(self, part: str, before: str | None = None) -> Model | None:
        """Where the latest version of a part is: with a stage, or in the starting model."""
        if stage := self.maker(part, before):
            return Model(self.result(stage))
        if self.start:
            return self.start if self.start.has(part) else None
        if self.data.towers and part in ("text_encoder", "vision_encoder"):
            return self._model(self.data.towers)
        return None

    def needed(self, part: str, before: str | None = None) -> Model:
        if model := self.source(part, before):
            return model
        user = f"The stage {before}" if before else "A model"
        remedy = "Run the stages before it, or begin a run --from a model that has one."
        raise BadInput(f"{user} needs a trained {part}.", remedy)

    @cached_property
    def start(self) -> Model | None:
        return self._model(self.inputs.start) if self.inputs.start else None

    @cached_property
    def vae_config(self) -> AutoencoderConfig:
        return self.start.config("vae", AutoencoderConfig) if self.start else self.recipe["vae"]

    @cached_property
    def ninth(self) -> float:
        """What the unused channel holds: 1 if the encoder was trained here, else what it learnt."""
        if not self.start or self.has_new_latent:
            return 1.0
        cpu = torch.device("cpu")
        vae = LoadedNetwork(self.start, "vae", Autoencoder, AutoencoderConfig, cpu, [torch.float32])
        return unused_value(vae)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.start) if self.start else self.recipe["schedule"]

    def _keep_starter(self) -> None:
        """A later release may bundle other weights, which would not fit what this run has made."""
        copy = self.folder / KEPT_STARTER
        unused = [] if self.inputs.start else ["vae", "unet*"]
        shutil.rmtree(copy, ignore_errors=True)
        with replacing(copy) as draft:
            shutil.copytree(STARTER, draft, ignore=shutil.ignore_patterns(*unused))

    def _model(self, name: str) -> Model:
        copy = self.folder / KEPT_STARTER
        if name != "starter" or self.materials.is_empty:
            return Model(name)
        if not copy.is_dir():
            problem = f"The run {self.folder} builds on the starter of StableMaterials 0.2.0."
            raise BadInput(problem, f"Copy that release's folder backend/starter to {copy}.")
        return Model(copy)
