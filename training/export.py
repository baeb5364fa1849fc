"""Gathering a run's latest parts into a model folder in the published layout."""

import json
import logging
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from safetensors.torch import load_file
from stablematerials.core.disk import replacing
from stablematerials.core.request import MAX_GUIDANCE
from stablematerials.runtime.layout import (
    CONFIG,
    PARTS,
    PROCESSOR,
    SAMPLING,
    SCHEDULER,
    weights_file,
)
from stablematerials.runtime.model import Model, SamplingDefaults

from .parts import write_config
from .run import STAGES, Run
from .storage import write_json, write_tensors

log = logging.getLogger(__name__)
INDEX = "model_index.json"
# A part is out of date once a stage has changed what it was made for. Stage 2 keeps the latent as
# it is.
MADE_FOR = {
    "unet": ("towers", "multi-encoder"),
    "unet_lcm": ("towers", "multi-encoder", "diffusion", "semi-supervised"),
    "refiner": ("towers", "multi-encoder"),
    "refiner_lcm": ("towers", "multi-encoder", "refiner"),
}
CLASSES = {
    "text_encoder": ["transformers", "CLIPTextModelWithProjection"],
    "vision_encoder": ["transformers", "CLIPVisionModelWithProjection"],
    "vae": ["diffusers", "AutoencoderKL"],
    "unet": ["diffusers", "UNet2DConditionModel"],
    "scheduler": ["diffusers", "DDIMScheduler"],
}


def current_parts(run: Run) -> dict[str, Model]:
    def is_current(part: str) -> bool:
        later = STAGES[STAGES.index(maker) + 1 :] if (maker := run.maker(part)) else STAGES
        return not any(run.is_finished(stage) for stage in MADE_FOR.get(part, ()) if stage in later)

    return {part: source for part in PARTS if (source := run.source(part)) and is_current(part)}


def export(run: Run) -> Path | None:
    """None if there is nothing yet to sample with."""
    folder = run.folder / "model"
    parts = current_parts(run)
    stages = [stage for stage in STAGES if run.is_finished(stage)]
    if not stages or not {"unet", "unet_lcm"} & set(parts) or run.maker("vae") == "multi-encoder":
        return None
    made = {"stages": stages, **asdict(run.recipe["export"]), **asdict(run.recipe["sampling"])}
    if (folder / INDEX).exists() and json.loads((folder / INDEX).read_bytes()).get("_made") == made:
        return folder
    with replacing(folder) as draft:
        for part, source in parts.items():
            tensors = load_file(source.folder / weights_file(part))
            if run.recipe["export"].half:
                tensors = {name: tensor.half() for name, tensor in tensors.items()}
            write_tensors(draft / weights_file(part), tensors, {})
            shutil.copyfile(source.folder / part / CONFIG, draft / part / CONFIG)
        (draft / PROCESSOR).parent.mkdir()
        shutil.copyfile(parts["vision_encoder"].folder / PROCESSOR, draft / PROCESSOR)
        write_config(draft / SCHEDULER, run.schedule)
        write_config(draft / SAMPLING, sampling_defaults(run))
        classes = {name: kind for name, kind in CLASSES.items() if (draft / name).is_dir()}
        write_json(
            draft / INDEX,
            {"_class_name": ["pipeline", "StableMaterialsPipeline"], "_made": made, **classes},
        )
        # It binds what is derived, too.
        for licence in run.start.folder.glob("LICENSE*") if run.start else ():
            shutil.copyfile(licence, draft / licence.name)
        if folder.exists():  # An earlier state of this run, whose parts stay in its stages.
            shutil.rmtree(folder)
    if "unet_lcm" not in parts:
        log.warning(
            "Until the consistency stage has run, the model works only with --sampler ddim."
        )
    return folder


def sampling_defaults(run: Run) -> SamplingDefaults:
    defaults = run.recipe["sampling"]
    low, high = (
        run.recipe["consistency"].guidance if run.is_finished("consistency") else (1, MAX_GUIDANCE)
    )
    return replace(defaults, guidance=min(max(defaults.guidance, low), high))
