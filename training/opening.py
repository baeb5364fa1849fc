"""Beginning a run, or taking one up again, from what the user asked for."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stablematerials.commands.training_options import STAGES
from stablematerials.core.errors import BadInput
from stablematerials.core.text import quote
from stablematerials.networks.unet import UNetConfig
from stablematerials.runtime.model import Model

from .data.reading import located
from .presets import PRESETS, Recipe, fine_tuning
from .run import LOCK, RECORD, Inputs, Run

ARCHITECTURE = ("vae", "unet", "schedule")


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
        preset or "",
        list(map(located, materials)),
        list(map(located, textures)),
        start and _model(start),
    )
    earlier = Run.read(folder) if (folder / RECORD).exists() else None
    if not earlier or (materials and not any(earlier.materials.folder.glob("*.safetensors"))):
        return _new_run(folder, asked, changes, earlier)
    inputs = earlier.inputs
    # They may come weeks into stage 1.
    if asked.textures and not any(earlier.textures.folder.glob("*.safetensors")):
        inputs = replace(inputs, textures=asked.textures)
    for name, value in asdict(asked).items():
        if value and value != getattr(inputs, name):
            problem = f"The run {folder} began with another --{name.replace('start', 'from')}."
            raise BadInput(problem, "Give its folder alone to continue it, or use a new folder.")
    run = Run(
        folder,
        inputs,
        _with(earlier.recipe, changes, [each for each in STAGES if not earlier.is_finished(each)]),
    )
    for section in _differing(earlier.recipe, run.recipe):
        if section in ("data", *ARCHITECTURE) or (section in STAGES and run.is_finished(section)):
            remedy = f"Leave it as it is, or train further in a new run: --from {folder / 'model'}."
            raise BadInput(f"It is too late to change this run's {section} settings.", remedy)
    return run


def _model(name: str) -> str:
    model = Model(name)
    return str(model.folder) if model.name.endswith("/") else name


def _new_run(folder: Path, inputs: Inputs, changes: Sequence[str], earlier: Run | None) -> Run:
    if (
        not earlier
        and folder.exists()
        and (not folder.is_dir() or any(each.name != LOCK for each in folder.iterdir()))
    ):
        raise BadInput(f"{folder} is neither empty nor a run.", "Choose a new folder.")
    if not inputs.materials:
        raise BadInput(
            "A new run needs materials.",
            "Add --materials with a folder of texture sets, or matsynth.",
        )
    start = Model(inputs.start) if inputs.start else None
    inputs = replace(
        inputs,
        preset=inputs.preset or ("starter" if start and _is_starter_sized(start) else "paper"),
    )
    recipe = fine_tuning(PRESETS[inputs.preset](), start) if start else PRESETS[inputs.preset]()
    run = Run(folder, inputs, _with(recipe, changes, STAGES))
    if start and set(ARCHITECTURE) & set(_differing(recipe, run.recipe)):
        raise BadInput(
            "The networks and the schedule are those of the model --from.", "Leave out their --set."
        )
    if run.recipe["data"].samples and (inputs.textures or len(inputs.materials) > 1):
        raise BadInput(
            "The starter is made from its own sets alone.",
            "To add others, fine-tune it: --from starter.",
        )
    if start and start.name == "published":
        start.require_ddim()
    # If it is yet to be downloaded, say so now and not after the first stages.
    run.source("text_encoder")
    return run


def _is_starter_sized(model: Model) -> bool:
    widths = model.config(
        "unet_lcm" if model.has("unet_lcm") else "unet", UNetConfig
    ).block_out_channels
    return widths == PRESETS["starter"]()["unet"].block_out_channels


def _differing(old: Recipe, new: Recipe) -> list[str]:
    return [section for section in old if old[section] != new[section]]


def _with(recipe: Recipe, changes: Sequence[str], stages: Sequence[str]) -> Recipe:
    """Each is `section.name=value`, or `name=value` for those of `stages` that have steps and that
    setting.
    """
    options: dict[str, dict[str, Any]] = {
        section: asdict(settings) for section, settings in recipe.items()
    }
    for target, equals, text in (change.partition("=") for change in changes):
        section, _, name = target.rpartition(".")
        wanted = [section] if section else [stage for stage in stages if recipe[stage].steps]
        if not equals or not any(
            name in options.get(each, ()) for each in ([section] if section else STAGES)
        ):
            raise BadInput(
                f"There is no setting {quote(target)}.",
                "Write it as in --set diffusion.steps=2000.",
            )
        for each in (each for each in wanted if name in options[each]):
            try:
                options[each][name] = (
                    text if isinstance(options[each][name], str) else json.loads(text)
                )
            except json.JSONDecodeError as error:
                raise BadInput(
                    f"{quote(text)} is no value for {name}.", "Write 2, 1e-5, true or [1, 2]."
                ) from error
    changed = {}
    for section, settings in recipe.items():
        try:
            changed[section] = type(settings).from_json(options[section])
        except ValueError as error:
            raise BadInput(f"The section {section} {error}.", "Correct its --set.") from error
    return changed
