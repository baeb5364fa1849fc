"""Gathering a run's latest parts into a model folder in the published layout."""

import json
import logging
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from safetensors.torch import load_file
from stablematerials.core.disk import replacing
from stablematerials.runtime import layout
from stablematerials.runtime.model import Model, SamplingDefaults

from .loop.parts import write_config
from .loop.run import Run
from .stages import STAGES
from .stages.multi_encoder import lacks_single_encoder
from .stages.pixels import PixelStage
from .storage import write_json, write_tensors

log = logging.getLogger(__name__)
INDEX = "model_index.json"
CLASSES = {
    "text_encoder": ["transformers", "CLIPTextModelWithProjection"],
    "vision_encoder": ["transformers", "CLIPVisionModelWithProjection"],
    "vae": ["diffusers", "AutoencoderKL"],
    "unet": ["diffusers", "UNet2DConditionModel"],
    "scheduler": ["diffusers", "DDIMScheduler"],
}


def export(run: Run) -> Path | None:
    """The model, or else the networks on pixels. None if there is nothing yet to use."""
    networks = _export_pixel_networks(run)
    return _export_model(run) or networks


def _export_pixel_networks(run: Run) -> Path | None:
    """Laid out as those that are included."""
    folder = run.folder / layout.PIXEL_NETWORKS.name
    for name, stage in STAGES.items():
        if issubclass(stage, PixelStage) and run.is_finished(name) and not (folder / name).exists():
            with replacing(folder / name) as draft:
                shutil.copytree(run.result(name) / name, draft)
    return folder if folder.exists() else None


def _export_model(run: Run) -> Path | None:
    folder = run.folder / "model"
    parts = current_parts(run)
    finished = [stage for stage in STAGES if run.is_finished(stage)]
    can_sample = "text_encoder" in parts and ("unet" in parts or "unet_lcm" in parts)
    if not finished or not can_sample or lacks_single_encoder(run):
        return None
    made = {"stages": finished, **asdict(run.recipe["export"]), **asdict(run.recipe["sampling"])}
    if (folder / INDEX).exists() and json.loads((folder / INDEX).read_bytes()).get("_made") == made:
        return folder
    with replacing(folder) as draft:
        _write_model(draft, run, parts)
        classes = {name: kind for name, kind in CLASSES.items() if (draft / name).is_dir()}
        index = {"_class_name": ["pipeline", "StableMaterialsPipeline"], "_made": made, **classes}
        write_json(draft / INDEX, index)
        if folder.exists():  # An earlier state of this run, whose parts stay in its stages.
            shutil.rmtree(folder)
    if "unet_lcm" not in parts:
        log.warning("Until it has a consistency network, the model works only with --sampler ddim.")
    return folder


def current_parts(run: Run) -> dict[str, Model]:
    parts = {}
    for part in layout.PARTS:
        maker = run.maker(part)
        since = run.stages[run.stages.index(maker) + 1 :] if maker else run.stages
        outdated = any(part in STAGES[stage].OUTDATES for stage in since if run.is_finished(stage))
        source = run.source(part)
        if source and not outdated:
            parts[part] = source
    return parts


def sampling_defaults(run: Run) -> SamplingDefaults:
    """With a guidance that the consistency network was distilled for."""
    defaults = run.recipe["sampling"]
    if not run.is_finished("consistency"):
        return defaults
    low, high = run.recipe["consistency"].guidance
    return replace(defaults, guidance=min(max(defaults.guidance, low), high))


def _write_model(folder: Path, run: Run, parts: dict[str, Model]) -> None:
    for part, source in parts.items():
        tensors = load_file(source.folder / layout.weights_file(part))
        if run.recipe["export"].half:
            tensors = {name: tensor.half() for name, tensor in tensors.items()}
        write_tensors(folder / layout.weights_file(part), tensors, {})
        shutil.copyfile(source.folder / part / layout.CONFIG, folder / part / layout.CONFIG)
    (folder / layout.PROCESSOR).parent.mkdir()
    shutil.copyfile(parts["vision_encoder"].folder / layout.PROCESSOR, folder / layout.PROCESSOR)
    write_config(folder / layout.SCHEDULER, run.schedule)
    write_config(folder / layout.SAMPLING, sampling_defaults(run))
    if run.start:
        for licence in run.start.folder.glob("LICENSE*"):  # It binds what is derived, too.
            shutil.copyfile(licence, folder / licence.name)
