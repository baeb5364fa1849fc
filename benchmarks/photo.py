"""How well `photo` recovers a material: python benchmarks/photo.py SETS...

Each of SETS is a folder of tiling texture sets that the network has not seen. They are rendered
as photographs, which go through `Pipeline.photo` as files.
"""

import argparse
import math
import re
import shutil
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F
from stablematerials import Pipeline
from stablematerials.files.sources import read_source
from stablematerials.imaging.colour import linear_to_srgb, srgb_to_linear
from stablematerials.imaging.lazy import resize
from stablematerials.imaging.maps import BASECOLOR, NORMAL_XY, integrate, to_channels, unit_normal
from stablematerials.imaging.photo.points import blurred
from stablematerials.imaging.pixels import to_image
from stablematerials.imaging.tiling import seam_ratio, slope
from stablematerials.training.data.camera import Camera
from torch import Tensor

SIDE = 512
LIGHTS = 3
COURSED = re.compile("brick|tile", re.IGNORECASE)
COURSE_CROPS = 10
MAX_TURN = math.radians(4)
MEETS = 0.1  # Of a course's height.


def between(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def under_sun_and_sky(channels: Tensor) -> Tensor:
    """sRGB, with the sun anywhere in the upper half. Training renders in another way."""
    x, y, z = unit_normal(channels[:, NORMAL_XY]).split(1, 1)
    azimuth = between(0.15, math.pi - 0.15)
    elevation = between(0.5, 1.3)
    towards = (math.cos(azimuth) * x + math.sin(azimuth) * y) / math.tan(elevation)
    sun = (towards + z).clamp(min=0)
    depth = integrate(channels[:, NORMAL_XY], 24).clamp(min=0)
    sky = (1 - depth * between(0.3, 1.2)).clamp(min=0.2) * (1 + z) / 2
    light = sky.lerp(sun, between(0.2, 0.8)) * between(0.7, 1.3)
    photo = (((channels[:, BASECOLOR] + 1) / 2) ** 2.2 * light).clamp(0, 1) ** (1 / 2.2)
    return (photo + 0.004 * torch.randn_like(photo)).clamp(0, 1)


def correlation(first: Tensor, second: Tensor) -> float:
    pair = torch.stack([first.flatten(), second.flatten()])
    return float(torch.corrcoef(pair)[0, 1].nan_to_num())


def turned_crop(photo: Tensor, angle: float) -> Tensor:
    """From anywhere on the torus, with 70 to 95% of each side, so that it does not tile."""
    side = photo.shape[3]
    x, y = torch.meshgrid(
        *(torch.arange(round(side * between(0.7, 0.95))) for _ in "xy"), indexing="xy"
    )
    across = x * math.cos(angle) - y * math.sin(angle) + round(between(0, side))
    down = x * math.sin(angle) + y * math.cos(angle) + round(between(0, side))
    grid = (torch.stack([across, down], 2) % side + 2.5) / (side + 4) * 2 - 1
    padded = F.pad(photo, (2, 2, 2, 2), "circular")
    return F.grid_sample(padded, grid[None], "bicubic", align_corners=False)


def pitch(lean: Tensor) -> float | None:
    """The height of a course, from (H, W) true normals' Y. None without regular courses."""
    profile = blurred(lean, 1.5, "xy").mean(1)
    profile = profile - profile.mean()
    for count in range(len(profile) // 12, 2, -1):
        step = len(profile) / count
        if all(correlation(profile, profile.roll(round(n * step))) > 0.5 for n in range(1, count)):
            return step if profile.std() > 0.2 * blurred(lean, 1.5, "xy").std() else None
    return None


def step_at_seam(colour: Tensor, course: float) -> float:
    """How far the joints on one side of the overlap lie from those on the other, in pixels."""
    edges = blurred(colour[0].mean(0), 1.5, "xy").diff(dim=0).abs()
    sixth = edges.shape[1] // 6
    before = edges[:, -sixth:].mean(1)
    after = edges[:, sixth : 2 * sixth].mean(1)
    shifts = range(-int(course / 2), int(course / 2) + 1)
    return abs(max(shifts, key=lambda shift: correlation(before, after.roll(shift))))


class Bench:
    def __init__(self, folders: list[Path], scratch: Path, device: str) -> None:
        self.folders = folders
        self.scratch = scratch
        self.pipeline = Pipeline.load("starter", device)

    def sets(self, side: int | None = SIDE) -> Iterator[tuple[str, Tensor]]:
        for number, folder in enumerate(self.folders):
            maps = read_source(folder).maps
            torch.manual_seed(number)
            whole = maps.resized((side, side) if side else maps.size).whole()
            yield folder.name, to_channels(whole.clamp(0, 1))

    def made(self, photo: Tensor, **options: Any) -> Tensor:
        to_image(photo).save(self.scratch / "photo.png", compress_level=1)
        (material,) = self.pipeline.photo(self.scratch / "photo.png", out=self.scratch, **options)
        channels = to_channels(read_source(material.folder).maps.whole())
        shutil.rmtree(material.folder)
        return channels

    def relief(self) -> None:
        found = []
        guessed = []
        strengths = []
        harder = []
        for _, channels in self.sets():
            true = channels[:, NORMAL_XY]
            for _ in range(LIGHTS):
                photo = under_sun_and_sky(channels)
                lean = self.made(photo, tile="none")[:, NORMAL_XY]
                found.append(correlation(lean, true))
                strengths.append(float(lean.std((2, 3)).norm() / true.std((2, 3)).norm()))
                brightness = F.avg_pool2d(photo.mean(1, keepdim=True), 3, 1, 1)
                guessed.append(correlation(-slope(brightness), true))
            shot = Camera()(channels)
            harder.append(correlation(self.made(shot.photo, tile="none")[:, NORMAL_XY], shot.lean))
        row("Correlation of normals with the truth, mean", f"{fmean(found):.2f}")
        row("The same for brightness as height", f"{fmean(guessed):.2f}")
        row("The same under any light, blur, noise and JPEG", f"{fmean(harder):.2f}")
        row("Strength of the relief against the truth's, median", f"{median(strengths):.2f}")

    def gradient(self) -> None:
        """A plane through the logarithm of the base colour found, over the true one."""
        x, y = torch.meshgrid(*(torch.linspace(-0.5, 0.5, SIDE) for _ in "xy"), indexing="xy")
        remains = []
        for _, channels in self.sets():
            angle = between(0, 2 * math.pi)
            ramp = x * math.cos(angle) + y * math.sin(angle)
            ramp /= 2 * ramp.max()
            photo = linear_to_srgb(srgb_to_linear(under_sun_and_sky(channels)) * (0.75 + ramp / 2))
            made, true = (
                srgb_to_linear((each[:, BASECOLOR] + 1) / 2).mean(1)[0].add(0.002).log2()
                for each in (self.made(photo, tile="none"), channels)
            )
            remains.append(abs(float(((made - true) * ramp).sum() / ramp.square().sum())))
        row("Of a gradient of 2 to 1, what remains, mean", f"{fmean(remains):.2f}")

    def seams(self) -> None:
        before = []
        after = []
        for _, channels in self.sets():
            crop = turned_crop(under_sun_and_sky(channels), 0)
            before.append(seam_ratio(crop))
            after.append(seam_ratio(self.made(crop)))
        row("Seam ratio, median", f"{median(after):.2f}, from {median(before):.2f}")

    def courses(self) -> None:
        """They meet if the tile holds whole courses, which run on from one side to the other."""
        walls = [
            (name, channels, course)
            for name, channels in self.sets(None)
            if COURSED.search(name) and (course := pitch(channels[0, NORMAL_XY][1]))
        ]
        missed = []
        for name, channels, course in islice(cycle(walls), COURSE_CROPS):
            made = self.made(turned_crop(under_sun_and_sky(channels), between(-MAX_TURN, MAX_TURN)))
            count = made.shape[2] / course
            step = step_at_seam(made[:, BASECOLOR], course) / course
            if max(abs(count - round(count)), step) > MEETS:
                missed.append(f"{name}: {count:.2f} courses, with a step of {step:.2f}")
        met = f"{COURSE_CROPS - len(missed)} of {COURSE_CROPS}" if walls else "no such sets"
        row(f"Turned crops of {len(walls)} brick and tile sets whose courses meet", met, *missed)

    def speed(self) -> None:
        _, channels = next(self.sets(1024))
        photo = resize(under_sun_and_sky(channels).repeat(1, 1, 2, 2), (4032, 4032), "xy")
        file = self.scratch / "large.jpg"
        to_image(photo[:, :, :3024] + 0.01 * torch.randn(3024, 4032)).save(file, quality=92)
        times = []
        for _ in range(4):
            started = time.perf_counter(), time.process_time()
            self.pipeline.photo(file, size=2048, out=self.scratch)
            times.append((time.perf_counter() - started[0], time.process_time() - started[1]))
        wall, processor = map(median, zip(*times[1:], strict=True))
        measure = f"12 megapixels to 2K, warm, on {torch.get_num_threads()} threads"
        row(measure, f"{wall:.1f} s, and {processor:.1f} s of processor time")


def row(measure: str, *results: str) -> None:
    print(f"| {measure} | {'; '.join(results)} |", flush=True)


def main() -> None:
    measures = ("relief", "gradient", "seams", "courses", "speed")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", choices=measures, default=measures)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    folders = [each for root in arguments.sets for each in sorted(root.iterdir()) if each.is_dir()]
    print(f"| On {len(folders)} sets | Result |\n|---|---|")
    with TemporaryDirectory() as scratch:
        bench = Bench(folders, Path(scratch), arguments.device)
        for measure in arguments.only:
            getattr(bench, measure)()


if __name__ == "__main__":
    main()
