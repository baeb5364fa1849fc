"""Beginning a run, or taking one up again, from what the user asked for."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stablematerials.core.errors import BadInput
from stablematerials.core.text import quote
from stablematerials.diffusion.sampling import Schedule
from stablematerials.runtime.model import Model

from .data.reading import located
from .loop.run import FORMAT, LOCK, RECORD, Inputs, Run
from .presets import PRESETS, SECTIONS, STARTER_SCHEDULE, fine_tuning, with_every_stage
from .settings import Recipe
from .stages import STAGES

ARCHITECTURE = ("vae", "unet", "schedule")
CONTINUED = "starter-continued"


def read_run(folder: Path) -> Run:
    """A stage that is newer than the run has 0 steps in it."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        stored = record["settings"]
        kinds = SECTIONS | {
            name: stage.SETTINGS for name, stage in STAGES.items() if name in stored
        }
        if record["format"] > FORMAT or set(stored) - set(kinds):
            problem = f"The run {folder} is from a newer StableMaterials."
            raise BadInput(problem, "Upgrade it to continue.")
        recipe = {name: kind.from_json(stored[name]) for name, kind in kinds.items()}
        return Run(folder, Inputs(**record["inputs"]), with_every_stage(recipe))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"{folder / RECORD} cannot be read ({error})."
        raise BadInput(problem, "Mend it, or use a new folder.") from error


def open_run(
    folder: Path,
    preset: str | None = None,
    materials: Sequence[str] = (),
    textures: Sequence[str] = (),
    start: str | None = None,
    changes: Sequence[str] = (),
) -> Run:
    """Nothing is written. To continue a run, give its folder alone or the same arguments again."""
    asked = Inputs(
        preset=preset or "",
        materials=[located(source) for source in materials],
        textures=[located(source) for source in textures],
        start=start and _recorded_name(start),
    )
    if not (folder / RECORD).exists():
        _check_free(folder)
        return _new_run(folder, asked, changes)
    earlier = read_run(folder)
    if materials and earlier.materials.is_empty:
        return _new_run(folder, asked, changes)
    return _continued_run(earlier, asked, changes)


def _recorded_name(name: str) -> str:
    model = Model(name)
    return str(model.folder) if model.name.endswith("/") else name


def _check_free(folder: Path) -> None:
    if folder.is_file() or any(each.name != LOCK for each in folder.glob("*")):
        raise BadInput(f"{folder} is neither empty nor a run.", "Choose a new folder.")


def _new_run(folder: Path, inputs: Inputs, changes: Sequence[str]) -> Run:
    if not inputs.materials:
        remedy = "Add --materials with a folder of texture sets, or matsynth."
        raise BadInput("A new run needs materials.", remedy)
    if inputs.preset == CONTINUED and not inputs.start:
        inputs = replace(inputs, start="starter")
    start = Model(inputs.start) if inputs.start else None
    if not inputs.preset:
        is_a_starter = start and Schedule.of(start) == STARTER_SCHEDULE
        inputs = replace(inputs, preset="starter" if is_a_starter else "paper")
    recipe = with_every_stage(PRESETS[inputs.preset]())
    if start and recipe["data"].native:
        remedy = f"To go on from an earlier network, use --set {inputs.preset}.start=FOLDER."
        raise BadInput(f"The {inputs.preset} network belongs to no model.", remedy)
    if start and inputs.preset != CONTINUED:
        recipe = fine_tuning(recipe, start)

    run = Run(folder, inputs, _changed(recipe, changes, list(STAGES)))
    if start and set(ARCHITECTURE) & set(_differing(recipe, run.recipe)):
        problem = "The networks and the schedule are those of the model --from."
        raise BadInput(problem, "Leave out their --set.")
    if run.data.subjects and inputs.textures:
        remedy = "To add others, fine-tune it: --from starter."
        raise BadInput("The starter is made from its own sets alone.", remedy)
    if start and start.name == "published":
        start.require_ddim()
    run.source("text_encoder")  # If it is yet to be downloaded, say so now and not after days.
    return run


def _continued_run(earlier: Run, asked: Inputs, changes: Sequence[str]) -> Run:
    folder = earlier.folder
    inputs = earlier.inputs
    if asked.textures and earlier.textures.is_empty:  # They may come weeks into stage 1.
        inputs = replace(inputs, textures=asked.textures)
    for name, value in asdict(asked).items():
        if value and value != getattr(inputs, name):
            problem = f"The run {folder} began with another --{name.replace('start', 'from')}."
            raise BadInput(problem, "Give its folder alone to continue it, or use a new folder.")

    unfinished = [stage for stage in STAGES if not earlier.is_finished(stage)]
    run = Run(folder, inputs, _changed(earlier.recipe, changes, unfinished))
    for section in _differing(earlier.recipe, run.recipe):
        if section in ("data", *ARCHITECTURE) or run.is_finished(section):
            remedy = f"Leave it as it is, or train further in a new run: --from {folder / 'model'}."
            raise BadInput(f"It is too late to change this run's {section} settings.", remedy)
    return run


def _differing(old: Recipe, new: Recipe) -> list[str]:
    return [section for section in old if old[section] != new[section]]


def _changed(recipe: Recipe, changes: Sequence[str], stages: Sequence[str]) -> Recipe:
    """Each is `section.name=value`, or `name=value` for those of `stages` that have steps."""
    options = {section: asdict(settings) for section, settings in recipe.items()}
    with_steps = [stage for stage in stages if recipe[stage].steps]
    for change in changes:
        target, equals, text = change.partition("=")
        section, _, name = target.rpartition(".")
        candidates = [section] if section else list(STAGES)
        having = [each for each in candidates if name in options.get(each, ())]
        if not equals or not having:
            remedy = "Write it as in --set diffusion.steps=2000."
            raise BadInput(f"There is no setting {quote(target)}.", remedy)
        for each in having:
            if section or each in with_steps:
                options[each][name] = _parsed(name, text, like=options[each][name])

    changed = {}
    for section, settings in recipe.items():
        try:
            changed[section] = type(settings).from_json(options[section])
        except ValueError as error:
            raise BadInput(f"The section {section} {error}.", "Correct its --set.") from error
    return changed


def _parsed(name: str, text: str, like: object) -> Any:
    try:
        return text if isinstance(like, str) else json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"{quote(text)} is no value for {name}."
        raise BadInput(problem, "Write 2, 1e-5, true or [1, 2].") from error
