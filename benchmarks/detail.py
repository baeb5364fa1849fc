"""Crops at 2048 px, side by side: the base enlarged, one-stage patched diffusion, and our two
stages.

python benchmarks/detail.py starter docs/images/refinement.jpg "red brick wall" "gravel"
"""

import argparse
import tempfile
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from stablematerials import Pipeline, Request
from stablematerials.diffusion.detail import DiffusedDetail
from stablematerials.files.sources import read_source
from stablematerials.imaging.lazy import LazyImage
from stablematerials.imaging.maps import STACK, to_maps
from stablematerials.imaging.pixels import to_image
from stablematerials.operations.generate import Generate
from torch import Tensor

SIZE = 2048
CROP = 320
SEED = 1


def one_stage(pipeline: Pipeline, prompt: str) -> LazyImage:
    diffuser = Generate(pipeline.runner, Request(prompt)).diffuser
    job = DiffusedDetail(diffuser)
    cells = SIZE // pipeline.runner.vae_config.pixels_per_cell
    like = torch.empty(1, pipeline.runner.vae_config.latent_channels, cells, cells)
    latent = job.denoise(like, None, diffuser.steps, SEED, lambda share: None)
    return LazyImage.of(job.decode(latent, lambda patch: patch, lambda share: None), "xy").map(
        to_maps
    )


def lit(maps: Tensor) -> Tensor:
    normal = maps[:, STACK["normal"]] * 2 - 1
    return maps[:, STACK["basecolor"]] * (
        0.35 + 0.85 * (normal * torch.tensor([-0.5, 0.5, 0.7]).view(3, 1, 1)).sum(1)
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("picture", type=Path)
    parser.add_argument("prompts", nargs="+")
    arguments = parser.parse_args()
    pipeline = Pipeline.load(arguments.model)
    sheet = Image.new("RGB", (3 * (CROP + 4) - 4, len(arguments.prompts) * (CROP + 26)), "white")
    for row, prompt in enumerate(arguments.prompts):
        with tempfile.TemporaryDirectory() as out:
            base, ours = (
                read_source(pipeline.generate(prompt, seed=SEED, size=size, out=out)[0].folder).maps
                for size in (None, SIZE)
            )
        methods = {
            "bicubic": base.resized((SIZE, SIZE)),
            "one stage": one_stage(pipeline, prompt),
            "two stages (ours)": ours,
        }
        for column, (name, maps) in enumerate(methods.items()):
            # Where four patches meet.
            crop = lit(maps.crop(*[range(512 - CROP // 2, 512 + CROP // 2)] * 2))
            x = column * (CROP + 4)
            y = row * (CROP + 26)
            sheet.paste(to_image(crop), (x, y + 24))
            ImageDraw.Draw(sheet).text(
                (x + 2, y + 4), f"{prompt}: {name}", "black", ImageFont.load_default(15)
            )
            print(
                f"{prompt}, {name}: "
                f"mean step between neighbouring pixels {crop.diff().abs().mean():.4f}"
            )
    sheet.save(arguments.picture, quality=92)


if __name__ == "__main__":
    main()
