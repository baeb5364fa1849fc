"""Beginning a run, or taking one up again, from what the user asked for."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stablematerials import home
from stablematerials.model import Model
from stablematerials.protocol import BadInput, quote
from stablematerials.training_arguments import STAGES

from .data.reading import located
from .presets import PRESETS, Recipe
from .run import LOCK, RECORD, Inputs, Run

FIXED_ONCE_BEGUN = ("data", "vae", "unet", "schedule")


def open_run(
    folder: Path,
    preset: str | None = None,
    materials: Sequence[str] = (),
    textures: Sequence[str] = (),
    start: str | None = None,
    changes: Sequence[str] = (),
) -> Run:
    """Nothing is written. To continue a run, give its folder alone or the same arguments again."""
    asked = Inputs(preset or "", list(map(located, materials)), list(map(located, textures)), start and _model(start))
    earlier = Run.read(folder) if (folder / RECORD).exists() else None
    if earlier and (any(earlier.materials.folder.glob("*.safetensors")) or not materials):
        for name, value in asdict(asked).items():
            if value and value != getattr(earlier.inputs, name):
                problem = f"The run {folder} began with another {name.replace('start', 'model')} setting."
                raise BadInput(problem, "Give its folder alone to continue it, or use a new folder.")
        run = Run(folder, earlier.inputs, _with(earlier.recipe, changes))
        _check_changes(earlier, run)
        return run
    return _new_run(folder, replace(asked, preset=preset or "paper"), changes, earlier)


def _model(name: str) -> str:
    model = Model(name)
    return str(model.folder) if model.name.endswith("/") else name


def _new_run(folder: Path, inputs: Inputs, changes: Sequence[str], earlier: Run | None) -> Run:
    if not earlier and folder.exists() and (not folder.is_dir() or any(each.name != LOCK for each in folder.iterdir())):
        raise BadInput(f"{folder} is neither empty nor a run.", "Choose a new folder.")
    if not inputs.materials:
        raise BadInput("A new run needs materials.", "Add --materials with a folder of texture sets, or matsynth.")
    recipe = PRESETS[inputs.preset]()
    if inputs.start:
        recipe["data"] = replace(recipe["data"], samples=0, towers=inputs.start)
        recipe["towers"] = replace(recipe["towers"], steps=0)
    run = Run(folder, inputs, _with(recipe, changes))
    if run.recipe["data"].samples and (inputs.textures or len(inputs.materials) > 1):
        raise BadInput("The starter is made from its own sets alone.", "To add others, fine-tune it: --from starter.")
    if run.start and (run.start.folder / home.DOWNLOAD_RECORD).exists() and run.start.name == "published":
        run.start.require_ddim()
    run.source("text_encoder")  # If it is yet to be downloaded, say so now and not after the first stages.
    return run


def _check_changes(earlier: Run, run: Run) -> None:
    for section in (name for name, settings in run.recipe.items() if settings != earlier.recipe[name]):
        if section in FIXED_ONCE_BEGUN or (section in STAGES and run.is_finished(section)):
            remedy = f"Leave it as it is, or train further in a new run: --from {run.folder / 'model'}."
            raise BadInput(f"It is too late to change this run's {section} settings.", remedy)


def _with(recipe: Recipe, changes: Sequence[str]) -> Recipe:
    """Each is `section.name=value`, or `name=value` for all the stages that have steps and that setting."""
    options: dict[str, dict[str, Any]] = {section: asdict(settings) for section, settings in recipe.items()}
    for target, equals, text in (change.partition("=") for change in changes):
        section, _, name = target.rpartition(".")
        wanted = [section] if section else [stage for stage in STAGES if recipe[stage].steps]
        if not equals or not any(name in options.get(each, ()) for each in ([section] if section else STAGES)):
            raise BadInput(f"There is no setting {quote(target)}.", "Write it as in --set diffusion.steps=2000.")
        for each in (each for each in wanted if name in options[each]):
            try:
                options[each][name] = text if isinstance(options[each][name], str) else json.loads(text)
            except json.JSONDecodeError as error:
                raise BadInput(f"{quote(text)} is no value for {name}.", "Write 2, 1e-5, true or [1, 2].") from error
    changed = {}
    for section, settings in recipe.items():
        try:
            changed[section] = type(settings).from_json(options[section])
        except ValueError as error:
            raise BadInput(f"The section {section} {error}.", "Correct its --set.") from error
    return changed
