"""Drawing the unannotated textures of stage 5 with SDXL."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from stablematerials.core.disk import replacing
from stablematerials.core.errors import BadInput
from stablematerials.core.names import slug
from stablematerials.files.writing import check_writable
from stablematerials.runtime.devices import choose_device, fast_halves
from torch import nn
from tqdm import tqdm

PROMPTS = files(__package__).joinpath("texture_prompts.txt").read_text("utf-8").splitlines()
FRAME = (
    "seamless texture of {}, flat top-down view, even diffuse light, filling the frame, photograph"
)
AVOIDED = "perspective, horizon, object, border, text, watermark, shadow, glare, vignette, blur"


def load_sdxl(name: str, device: torch.device) -> Any:
    """With its convolutions padded around the torus, so that what it draws tiles."""
    from diffusers import StableDiffusionXLPipeline

    dtype = [*fast_halves(device), torch.float32][0]
    try:
        sdxl = StableDiffusionXLPipeline.from_pretrained(
            name, dtype=dtype, use_safetensors=True, add_watermarker=False
        )
    except (OSError, ValueError) as error:
        problem = f"The SDXL model {name} could not be loaded ({str(error)[:200]})."
        remedy = "Check the connection, or give --sdxl an SDXL model's folder in diffusers' layout."
        raise BadInput(problem, remedy) from error
    for module in (*sdxl.unet.modules(), *sdxl.vae.modules()):
        if isinstance(module, nn.Conv2d):
            module.padding_mode = "circular"
    sdxl.set_progress_bar_config(disable=True)
    return sdxl.to(device)


def planned(folder: Path, count: int) -> Iterator[tuple[int, str, Path]]:
    """The prompts in turn, so that a run that is stopped early still has some of each."""
    for seed in range(count):
        prompt = PROMPTS[seed % len(PROMPTS)]
        yield seed, prompt, folder / f"{slug(prompt)}_{seed}.png"


def draw_textures(folder: Path, model: str, count: int, size: int, steps: int, device: str) -> None:
    """Each picture gets its prompt in a text file of the same name.

    Those already there are kept.
    """
    if not (1 <= count <= 1_000_000 and 1 <= steps <= 500 and size in range(64, 2049, 64)):
        remedy = (
            "Use a count up to 1,000,000, up to 500 steps, "
            "and a size up to 2048 that is a multiple of 64."
        )
        raise BadInput("The count, the steps or the size is out of range.", remedy)
    check_writable(folder)
    missing = [
        (seed, text, file) for seed, text, file in planned(folder, count) if not file.exists()
    ]
    if not missing:
        return
    sdxl = load_sdxl(model, choose_device(device))
    options = {
        "negative_prompt": AVOIDED,
        "width": size,
        "height": size,
        "num_inference_steps": steps,
    }
    for seed, prompt, file in tqdm(missing, "Drawing textures", disable=None):
        generator = torch.Generator().manual_seed(seed)
        picture = sdxl(FRAME.format(prompt), generator=generator, **options).images[0]
        file.with_suffix(".txt").write_text(prompt + "\n", encoding="utf-8")
        with replacing(file) as draft:
            picture.save(draft, "PNG")
