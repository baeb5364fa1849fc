"""How well large sizes restore real texture sets, and how fast they are made.

python benchmarks/detail.py --sets HELD_OUT --picture docs/images/refinement.jpg --cpu --gpu FULL

Each set is reduced four times, saved, and refined back to its size. A row that was not asked for
reads "not measured".
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from statistics import fmean, median

import torch
import torch.nn.functional as F
from measuring import command_line, print_table
from PIL import Image, ImageDraw, ImageFont
from stablematerials import Pipeline
from stablematerials.files.sources import read_source
from stablematerials.files.textures import Texture, usual_bits, write_textures
from stablematerials.imaging.maps import NORMAL_XY, STACK, to_channels
from stablematerials.imaging.pixels import to_image
from stablematerials.training.losses import pretrained_lpips
from stablematerials.training.texture import shaded
from torch import Tensor

REPOSITORY = Path(__file__).parents[1]
RELEASE = "1fd9ff3"  # 0.2.0.
PROMPT = "mossy stone wall"
SIZE = 4096
JUDGED = 512  # The side of the middle part, which LPIPS sees.
SHOWN = 176
COLUMNS = 6
NOT_MEASURED = "not measured"
# For either version. It prints seconds on the clock and of the processor, loading included.
CPU_JOB = f"""
import psutil, sys, time, torch, stablematerials
assert stablematerials.__file__.startswith(sys.argv[1])
psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:2])
torch.set_num_threads(2)
from stablematerials import Pipeline
clock, processor = time.perf_counter(), time.process_time()
Pipeline.load("starter", "cpu").generate({PROMPT!r}, seed=1, size={SIZE}, out=sys.argv[1])
print(time.perf_counter() - clock, time.process_time() - processor)
"""


@dataclass(frozen=True)
class Restored:
    """Each list is for bicubic and ours, and the crops then show the original."""

    name: str
    distances: list[float]
    details: list[float]
    crops: list[Tensor]


def channels_of(folder: Path) -> Tensor:
    return read_source(folder).maps.map(to_channels).whole()


def middle(picture: Tensor, side: int) -> Tensor:
    top, left = (max(0, length - side) // 2 for length in picture.shape[2:])
    return picture[..., top : top + side, left : left + side]


def fine_detail(channels: Tensor) -> float:
    """What a fourfold reduction takes from base colour and normals."""
    whole = channels[:, : NORMAL_XY.stop]
    reduced = F.interpolate(whole, scale_factor=0.25, mode="bicubic", antialias=True)
    return float((whole - F.interpolate(reduced, whole.shape[2:], mode="bicubic")).std())


def restore(pipeline: Pipeline, folder: Path, lpips: Callable[..., Tensor]) -> Restored:
    maps = read_source(folder).maps
    width, height = maps.size
    textures = {
        f"small_{kind.replace('normal', 'NormalGL')}.png": Texture(
            itemgetter(kind), usual_bits(kind)
        )
        for kind in STACK
    }
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as out:
        reduced = maps.resized((width // 4, height // 4))
        write_textures(Path(small), reduced, {}, textures, lambda share: None)
        bicubic = F.interpolate(channels_of(Path(small)), (height, width), mode="bicubic")
        (made,) = pipeline.refine(small, size=maps.size, seed=1, out=out)
        three = [bicubic.clamp(-1, 1), channels_of(made.folder), channels_of(folder)]
    lit = [middle(shaded(each).clamp(-1, 1), JUDGED) for each in three]
    return Restored(
        folder.name,
        distances=[float(lpips(each, lit[2])) for each in lit[:2]],
        details=[fine_detail(each) / fine_detail(three[2]) for each in three[:2]],
        crops=[middle(each, SHOWN).clone() for each in lit],
    )


def quality(results: list[Restored]) -> list[str]:
    bicubic, ours = (fmean(each.distances[index] for each in results) for index in (0, 1))
    blurry, detail = (median(each.details[index] for each in results) for index in (0, 1))
    worse = sum(each.distances[1] > each.distances[0] for each in results)
    return [
        f"{ours / bicubic:.2f} ({ours:.3f} against {bicubic:.3f})",
        f"{detail:.2f} (bicubic: {blurry:.2f})",
        f"{worse} of {len(results)}",
    ]


def draw(results: list[Restored], file: Path) -> None:
    """Sets at even steps from the best result to the worst."""
    ranked = sorted(results, key=lambda each: each.distances[1] / each.distances[0])
    places = torch.linspace(0, len(ranked) - 1, min(COLUMNS, len(ranked))).round().int()
    step = SHOWN + 3
    sheet = Image.new("RGB", (len(places) * step - 3, 3 * step - 3), "white")
    pen = ImageDraw.Draw(sheet)
    for row, label in enumerate(["Bicubic", "Ours", "Original"]):
        for column, place in enumerate(places):
            crop = to_image((ranked[place].crops[row] + 1) / 2)
            sheet.paste(crop, (column * step, row * step))
        font = ImageFont.load_default(15)
        pen.text((5, row * step + 3), label, "white", font, stroke_width=2, stroke_fill="black")
    sheet.save(file, quality=92)


def cpu_seconds(backend: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "stablematerials").symlink_to(backend)
        command = [sys.executable, "-c", CPU_JOB, folder]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folder})
    return [float(word) for word in printed.split()]


def cpu_speed() -> str:
    archive = subprocess.check_output(["git", "archive", RELEASE, "backend"], cwd=REPOSITORY)
    with (
        tempfile.TemporaryDirectory() as released,
        tarfile.open(fileobj=io.BytesIO(archive)) as tar,
    ):
        tar.extractall(released, filter="data")
        old_clock, old_processor = cpu_seconds(Path(released, "backend"))
    clock, processor = cpu_seconds(REPOSITORY / "backend")
    return (
        f"{old_clock / clock:.1f}x ({clock:.1f} s against {old_clock:.1f} s; "
        f"{old_processor / processor:.1f}x in processor time)"
    )


def gpu_speed(model: str) -> str:
    """The median of three jobs, after two in which the networks load and are recorded."""
    pipeline = Pipeline.load(model, "cuda")
    with tempfile.TemporaryDirectory() as out:
        made = [pipeline.generate(f"{PROMPT} {n}", size=SIZE, seed=n, out=out)[0] for n in range(5)]
    seconds = median(each.seconds for each in made[2:])
    peak = torch.cuda.max_memory_reserved() / 1e9
    return f"{seconds:.2f} s, {peak:.1f} GB ({torch.cuda.get_device_name()})"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--sets", type=Path, help="a folder of sets that it was not trained on")
    parser.add_argument("--picture", type=Path, help="where to save crops of some of them")
    parser.add_argument("--cpu", action="store_true", help="time the starter against 0.2.0")
    parser.add_argument("--gpu", metavar="MODEL", help="time this model on an NVIDIA card")
    arguments = parser.parse_args()

    figures = [NOT_MEASURED] * 3
    if arguments.sets:
        pipeline = Pipeline.load("starter", arguments.device)
        lpips = pretrained_lpips()
        results = []
        for folder in sorted(filter(Path.is_dir, arguments.sets.iterdir())):
            results.append(last := restore(pipeline, folder, lpips))
            ratio = last.distances[1] / last.distances[0]
            print(f"{last.name}: LPIPS {ratio:.2f}, detail {last.details[1]:.2f}", file=sys.stderr)
        figures = quality(results)
        if arguments.picture:
            draw(results, arguments.picture)
    figures.append(cpu_speed() if arguments.cpu else NOT_MEASURED)
    figures.append(gpu_speed(arguments.gpu) if arguments.gpu else NOT_MEASURED)
    measures = [
        "LPIPS of a lit render, against bicubic's",
        "Fine detail, against the original's, median",
        "Sets that come out worse than bicubic",
        f"Starter, prompt to {SIZE} px files, two cores, against 0.2.0",
        "The same on a GPU, with a full-size model",
    ]
    print_table(["Measure", "Result"], zip(measures, figures, strict=True))


if __name__ == "__main__":
    main()
