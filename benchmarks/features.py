"""Seconds for each feature through each interface, on a small and a large input.

python benchmarks/features.py MODEL [--blender PROGRAM]

Python and Blender have the model loaded. The command line starts anew each time.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stablematerials
from blender import BLENDER_HELP, in_blender
from measuring import command_line, print_table, timed
from PIL import Image, ImageDraw
from stablematerials import Pipeline
from stablematerials.training.storage import read_facts

Call = tuple[str, dict[str, Any]]
COMMAND = sys.executable, "-m", "stablematerials"
SMALL = (448, 320)
LARGE = (1792, 1280)


def cases(pipeline: Pipeline, folder: Path) -> Iterator[tuple[str, str, Call]]:
    for size, photo_size in ((SMALL, (640, 480)), (LARGE, (8160, 6120))):
        named = f"{size[0]}x{size[1]}"
        twice = f"{2 * size[0]}x{2 * size[1]}"
        (made,) = pipeline.generate("worn cobblestone", size=size, seed=2, out=folder / "sources")
        source = str(made.folder)
        photo = str(folder / f"{named}.jpg")
        mask = str(folder / f"{named}.png")
        Image.open(made.maps["basecolor"]).resize(photo_size).save(photo, quality=95)
        ImageDraw.Draw(painted := Image.new("L", size)).circle(
            (size[0] / 3, size[1] / 2), size[1] / 5, 255
        )
        painted.save(mask)
        yield "Text", named, ("generate", {"text": "walnut planks", "size": named})
        yield (
            "Image prompt",
            f"{photo_size[0]}x{photo_size[1]} photo",
            ("generate", {"image": photo}),
        )
        yield (
            "Negative",
            named,
            ("generate", {"text": "green tiles", "negative": "cracks", "size": named}),
        )
        yield (
            "DDIM",
            named,
            ("generate", {"text": "rusty iron", "sampler": "ddim", "steps": 20, "size": named}),
        )
        yield "Vary", named, ("vary", {"source": source})
        yield "Repaint", named, ("repaint", {"source": source, "text": "moss", "mask": mask})
        yield "Refine", f"to {twice}", ("refine", {"source": source})
        yield "Export", named, ("export", {"source": source, "preset": "unreal"})


def through_python(pipeline: Pipeline, command: str, options: dict[str, Any]) -> None:
    getattr(stablematerials if command == "export" else pipeline, command)(**options)


def through_command_line(command: str, options: dict[str, Any]) -> None:
    words = [options[name] for name in ("source", "text") if name in options]
    words += [
        f"--{name.replace('_', '-')}={options[name]}"
        for name in options.keys() - {"source", "text"}
    ]
    subprocess.run([*COMMAND, command, *words], check=True, capture_output=True)


def training_step(model: str, folder: Path, crop: int) -> float:
    """Of fine-tuning the UNet on eight crops, by the run's own clock."""
    run = folder / f"run{crop}"
    settings = ["steps=10", "batch=8", f"crops=[{crop}]"]
    options = [
        f"--from={model}",
        f"--materials={folder / 'sources'}",
        *(f"--set=diffusion.{each}" for each in settings),
    ]
    subprocess.run(
        [*COMMAND, "train", str(run), "--stage=diffusion", *options],
        check=True,
        capture_output=True,
    )
    spent = read_facts(run / "stages/diffusion/checkpoint.safetensors")["spent"]
    return spent["seconds"] / spent["steps"]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model")
    parser.add_argument("--blender", metavar="PROGRAM", help=BLENDER_HELP)
    arguments = parser.parse_args()
    pipeline = Pipeline.load(arguments.model, arguments.device)
    model = {"model": arguments.model, "device": arguments.device}

    with tempfile.TemporaryDirectory() as out:
        listed = list(cases(pipeline, Path(out)))
        warm_up: Call = (
            "generate",
            {"text": "warm-up", "sampler": "ddim", "steps": 1, "size": 128, "sample_size": 64},
        )
        calls = [
            (command, {**options, "out": out})
            for command, options in (warm_up, *(case[2] for case in listed))
        ]
        with_model = [
            (command, options if command == "export" else options | model)
            for command, options in calls
        ]
        columns = {
            "Python": [timed(through_python, pipeline, *call) for call in calls],
            "Command line": [timed(through_command_line, *call) for call in with_model],
        }
        if arguments.blender:
            columns["Blender"] = in_blender(arguments.blender, "features", with_model)
        times = list(zip(*columns.values(), strict=True))[1:]
        rows = (
            [*case[:2], *(f"{each:.1f}" for each in seconds)]
            for case, seconds in zip(listed, times, strict=True)
        )
        print_table(["Feature", "Input", *columns], rows)
        for crop in (128, 512):
            print(
                f"| Training step | 8 crops of {crop} px | | "
                f"{training_step(arguments.model, Path(out), crop):.1f} |"
            )


if __name__ == "__main__":
    main()
