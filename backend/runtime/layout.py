"""The files of a model folder."""

CONFIG = "config.json"
SCHEDULER = "scheduler/scheduler_config.json"
PROCESSOR = "processor/preprocessor_config.json"
SAMPLING = "sampling.json"

UNETS = {"lcm": "unet_lcm", "ddim": "unet"}
REFINERS = {"lcm": "refiner_lcm", "ddim": "refiner"}  # Optional.
PARTS = ("text_encoder", "vision_encoder", "vae", *UNETS.values(), *REFINERS.values())


def weights_file(part: str) -> str:
    return (
        f"{part}/{'model' if part.endswith('_encoder') else 'diffusion_pytorch_model'}.safetensors"
    )
