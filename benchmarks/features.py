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
WARM_UP: Call = "generate", {"text": "sand", "sampler": "ddim", "size": 128, "sample_size": 64}


def cases(pipeline: Pipeline, folder: Path) -> Iterator[tuple[str, str, Call]]:
    for size, photo_size in ((SMALL, (640, 480)), (LARGE, (8160, 6120))):
        named = f"{size[0]}x{size[1]}"
        (made,) = pipeline.generate("worn cobblestone", size=size, seed=2, out=folder / "sources")
        source = str(made.folder)
        photo = str(folder / f"{named}.jpg")
        photo_name = f"{photo_size[0]}x{photo_size[1]} photo"
        Image.open(made.maps["basecolor"]).resize(photo_size).save(photo, quality=95)
        mask = str(folder / f"{named}.png")
        painted = Image.new("L", size)
        ImageDraw.Draw(painted).circle((size[0] / 3, size[1] / 2), size[1] / 5, 255)
        painted.save(mask)
        text: dict[str, Any] = {"text": "walnut planks", "size": named}
        yield "Text", named, ("generate", text)
        yield "Image prompt", photo_name, ("generate", {"image": photo})
        yield "Negative", named, ("generate", text | {"negative": "cracks"})
        yield "Colour", named, ("generate", text | {"color": "#8A6F4D"})
        yield "DDIM", named, ("generate", text | {"sampler": "ddim", "steps": 20})
        yield "Vary", named, ("vary", {"source": source})
        yield "Repaint", named, ("repaint", {"source": source, "text": "moss", "mask": mask})
        yield "Refine", f"to {2 * size[0]}x{2 * size[1]}", ("refine", {"source": source})
        yield "Export", named, ("export", {"source": source, "preset": "unreal"})


def through_python(pipeline: Pipeline, command: str, options: dict[str, Any]) -> None:
    getattr(stablematerials if command == "export" else pipeline, command)(**options)


def through_command_line(command: str, options: dict[str, Any]) -> None:
    words = [options[name] for name in ("source", "text") if name in options]
    for name in options.keys() - {"source", "text"}:
        words.append(f"--{name.replace('_', '-')}={options[name]}")
    subprocess.run([*COMMAND, command, *words], check=True, capture_output=True)


def training_step(model: str, folder: Path, crop: int) -> float:
    """Of fine-tuning the UNet on eight crops, by the run's own clock."""
    run = folder / f"run{crop}"
    settings = ["steps=10", "batch=8", f"crops=[{crop}]"]
    options = ["--stage=diffusion", f"--from={model}", f"--materials={folder / 'sources'}"]
    options += [f"--set=diffusion.{each}" for each in settings]
    subprocess.run([*COMMAND, "train", str(run), *options], check=True, capture_output=True)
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
        calls = [WARM_UP, *(call for _, _, call in listed)]
        calls = [(command, options | {"out": out}) for command, options in calls]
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
        _, *times = zip(*columns.values(), strict=True)
        rows = []
        for (feature, given, _), seconds in zip(listed, times, strict=True):
            rows.append([feature, given, *(f"{each:.1f}" for each in seconds)])
        print_table(["Feature", "Input", *columns], rows)
        for crop in (128, 512):
            step = training_step(arguments.model, Path(out), crop)
            print(f"| Training step | 8 crops of {crop} px | | {step:.1f} |")


if __name__ == "__main__":
    main()
