"""The files of a model folder."""

from pathlib import Path

from ..core import home

STARTER = Path(__file__).parents[1] / "starter"
PIXEL_NETWORKS = STARTER.with_name("pixel_networks")  # Included, and for every model.
CONFIG = "config.json"
SCHEDULER = "scheduler/scheduler_config.json"
PROCESSOR = "processor/preprocessor_config.json"
SAMPLING = "sampling.json"

UNETS = {"lcm": "unet_lcm", "ddim": "unet"}
REFINERS = {"lcm": "refiner_lcm", "ddim": "refiner"}  # Optional.
PARTS = ("text_encoder", "vision_encoder", "vae", *UNETS.values(), *REFINERS.values())


def weights_file(part: str) -> str:
    stem = "model" if part.endswith("_encoder") else "diffusion_pytorch_model"
    return f"{part}/{stem}.safetensors"


def model_folder(name: str) -> Path | None:
    """For "starter", "published", a folder or a hub id. None if it is not on this machine."""
    if name == "starter":
        return STARTER
    if name != "published" and home.absolute(name).is_dir():
        return home.absolute(name)
    repository = home.hub_repository(name)
    if repository and home.is_downloaded(repository):
        return home.download_folder(repository)
    return None
