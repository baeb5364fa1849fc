"""The starter without and with stage 5, on the sets whose base colours were its textures.

python benchmarks/semi_supervised.py SETS MODEL_WITHOUT MODEL_WITH docs/images/semi_supervised.jpg
"""

import argparse
from pathlib import Path

import torch
from stablematerials import Pipeline, Request
from stablematerials.diffusion.sampling import Schedule
from stablematerials.files.contact import contact_sheet
from stablematerials.imaging.maps import BASECOLOR, ROUGHNESS
from stablematerials.networks.unet import UNet
from stablematerials.operations.generate import sample
from stablematerials.training.evaluation.report import picture
from stablematerials.training.noising import Noising
from stablematerials.training.starter.samples import Composer
from stablematerials.training.starter.vocabulary import WITHHELD
from torch import Tensor

TIMESTEPS = torch.tensor([100, 500, 900])
DDIM_STEPS = 10


def denoising_error(pipeline: Pipeline, real: Tensor, caption: str) -> float:
    """On the latent of all five maps, under the same noise for every model."""
    clean = pipeline.runner.encode(real, "xy").cpu()
    noising = Noising(Schedule.of(pipeline.runner.model))
    noise = torch.randn(
        len(TIMESTEPS), *clean.shape[1:], generator=torch.Generator().manual_seed(0)
    )
    prompt = pipeline.runner.embedder.embed(caption).expand(len(TIMESTEPS), -1)
    inputs = noising.add(clean, noise, TIMESTEPS), TIMESTEPS, prompt, torch.ones(1), "xy"
    prediction = pipeline.runner.unets["ddim"].run(UNet.forward, *inputs).cpu()
    return float((prediction - noising.target(clean, noise, TIMESTEPS)).square().mean())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("sets", "without", "with", "sheet"):
        parser.add_argument(name, type=Path)
    arguments = vars(parser.parse_args())
    composer = Composer(arguments["sets"], 0)
    withheld = [(composer.set(name)[None], composer.captions[name]) for name in WITHHELD]
    designs = [composer.design(f"fresh-{number}") for number in range(len(WITHHELD))]
    torch.manual_seed(0)
    annotated = [(composer.compose(design)[None], design.caption) for design in designs]
    cells = [(picture(real), name) for (real, _), name in zip(withheld, WITHHELD, strict=True)]
    print(
        "| Stage 5 | Error on withheld sets | On new samples | "
        "Mean colour off by | Mean roughness off by |"
    )
    print("|---|---|---|---|---|")
    for label in ("without", "with"):
        pipeline = Pipeline.load(arguments[label])
        offsets = []
        for real, caption in withheld:
            request = Request(caption, seed=0, sampler="ddim", steps=DDIM_STEPS)
            made = sample(pipeline.runner, request).channels.cpu()
            offsets.append(
                [
                    (made[:, part] - real[:, part]).mean((2, 3)).abs().mean() / 2
                    for part in (BASECOLOR, ROUGHNESS)
                ]
            )
            cells.append((picture(made), f"{label} stage 5"))
        errors = [
            sum(denoising_error(pipeline, *each) for each in data) / len(data)
            for data in (withheld, annotated)
        ]
        print(
            f"| {label} |",
            *(f"{value:.3f} |" for value in (*errors, *torch.tensor(offsets).mean(0))),
        )
    sheet = contact_sheet(cells)
    sheet.resize((sheet.width * 2 // 3, sheet.height * 2 // 3)).save(arguments["sheet"], quality=85)


if __name__ == "__main__":
    main()
