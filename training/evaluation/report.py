"""Running a model on fixed prompts and held-out materials, and writing down what it did."""

import json
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from stablematerials.core.errors import BadInput, Failure
from stablematerials.core.request import Request, Sampler
from stablematerials.files.contact import contact_sheet
from stablematerials.files.writing import check_writable, write_folder
from stablematerials.imaging.maps import STACK, USED
from stablematerials.imaging.pixels import to_image
from stablematerials.imaging.tiling import seam_ratio
from stablematerials.networks.clip import TextConfig
from stablematerials.operations import generate
from stablematerials.pipeline import Pipeline
from stablematerials.runtime.embedder import Embedder
from stablematerials.runtime.model import Model
from torch import Tensor
from tqdm import tqdm

from ..data import reading
from ..data.augment import from_bytes, with_ninth
from ..data.sets import Sizing
from ..data.store import Store
from ..losses import Perceptual
from ..rendering import lit
from ..texture import Features
from . import realism
from .scores import clip_iqa, clip_scores, map_errors, nearest

PROMPTS = files(__package__).joinpath("prompts.txt").read_text("utf-8").splitlines()
MAX_PROMPTS = 500
SHOWN_MATERIALS = 16
# ViT-B's projection. Narrower towers, such as the starter's, know only their own samples.
SMALLEST_CLIP = 512

Cells = list[tuple[Image.Image, str]]
Rows = list[dict[str, Any]]


def read_prompts(file: Path) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        problem = f"{file} cannot be read as UTF-8 text."
        raise BadInput(problem, "Check the path, or save it as UTF-8.") from error
    prompts = [line.strip() for line in lines if line.strip()]
    if not 1 <= len(prompts) <= MAX_PROMPTS:
        remedy = f"Give 1 to {MAX_PROMPTS}, one on each line."
        raise BadInput(f"{file} has {len(prompts)} prompts.", remedy)
    return prompts


def picture(channels: Tensor) -> Image.Image:
    return to_image(lit(channels))


def progress(items: Iterable[Any], what: str) -> Iterable[Any]:
    return tqdm(items, what, leave=False, disable=None)


class Evaluation:
    def __init__(self, pipeline: Pipeline, clip: str) -> None:
        self.runner = pipeline.runner
        self.summary: dict[str, float] = {}
        self.left_out: dict[str, str] = {}
        self.report: dict[str, Any] = {
            "model": self.runner.model.name,
            "summary": self.summary,
            "left_out": self.left_out,
        }
        self.sheets: dict[str, Image.Image] = {}
        self.clip = self._pretrained_clip(clip)

    def generate(self, prompts: Sequence[str], trained_on: Store | None) -> None:
        """Each prompt's seed is its number, from 0."""
        made = [self._make(text, seed) for seed, text in enumerate(progress(prompts, "Generating"))]
        renders = [picture(each) for each in made]
        columns = {"seam_ratio": [seam_ratio(each) for each in made]}
        if self.clip:
            columns["clip_score"] = clip_scores(self.clip, renders, prompts).tolist()
            columns["clip_iqa"] = clip_iqa(self.clip, renders).tolist()
        rows: Rows = [{"prompt": prompt, "seed": seed} for seed, prompt in enumerate(prompts)]
        for name, values in columns.items():
            self.summary[name] = fmean(values)
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        self.report["prompts"] = rows
        self.sheets["sheet.jpg"] = contact_sheet(list(zip(renders, prompts, strict=True)))
        if trained_on:
            self._find_neighbours(rows, made, renders, trained_on)
        else:
            self.left_out["nearest neighbours"] = "No --run was given."

    def look_for_faults(self) -> None:
        """Each figure is that of its worst prompt."""
        casts = {}
        for seed, prompt in enumerate(progress(realism.NEUTRAL_PROMPTS, "Checking greys")):
            casts[prompt] = realism.colour_cast(self._make(prompt, seed))
        between_seeds = {}
        with_itself = {}
        for prompt in progress(realism.NATURAL_PROMPTS, "Checking variety"):
            first = self._make(prompt, 0)
            between_seeds[prompt] = realism.correlation(first, self._make(prompt, 1))
            with_itself[prompt] = realism.self_correlation(first)
        self.report["faults"] = faults = {
            "colour_cast": casts,
            "seed_correlation": between_seeds,
            "self_correlation": with_itself,
        }
        self.summary |= {name: max(values.values()) for name, values in faults.items()}

    def compare(self, held_out: Store) -> None:
        """Each real set with its own round trip, and with what its caption gives."""
        perceptual, features = self._vgg()
        rows: Rows = []
        reconstructions: Cells = []
        imitations: Cells = []
        for seed, sample in enumerate(progress(held_out, "Comparing")):
            real = from_bytes(sample.tensors["tile"])[None]
            decoded = _channels(self.runner.decode(self.runner.encode(real, "xy"), "xy"))
            made = self._make(sample.caption or sample.name, seed)
            row: dict[str, Any] = {"name": sample.name, **map_errors(decoded, real)}
            row["fine_detail"] = realism.fine_detail(made) / max(realism.fine_detail(real), 1e-6)
            if perceptual and features:
                pair = [with_ninth(each).to(self.runner.device) for each in (decoded, real)]
                row["lpips"] = float(perceptual(*pair))
                row["vgg_distance"] = realism.covariance_distance(features, made, real)
            rows.append(row)
            if len(rows) <= SHOWN_MATERIALS:
                shown = picture(real), sample.name
                reconstructions += shown, (picture(decoded), "reconstructed")
                imitations += shown, (picture(made), sample.caption)

        for kind in STACK:
            self.summary[f"rmse_{kind}"] = fmean(row[kind] for row in rows)
        self.summary["fine_detail"] = median(row["fine_detail"] for row in rows)
        if perceptual:
            self.summary["lpips"] = fmean(row["lpips"] for row in rows)
            self.summary["vgg_distance"] = median(row["vgg_distance"] for row in rows)
        self.report["materials"] = rows
        self.sheets["reconstructions.jpg"] = contact_sheet(reconstructions)
        self.sheets["captions.jpg"] = contact_sheet(imitations)

    def _make(self, prompt: str, seed: int) -> Tensor:
        sampler: Sampler = "lcm" if self.runner.model.has("unet_lcm") else "ddim"
        made = generate.sample(self.runner, Request(prompt, seed=seed, sampler=sampler))
        return _channels(made.channels)

    def _find_neighbours(
        self, rows: Rows, made: list[Tensor], renders: list[Image.Image], trained_on: Store
    ) -> None:
        embedder = self.clip or self.runner.embedder
        self.report["neighbours_by"] = embedder.model.name
        neighbours = nearest(embedder, made, trained_on)
        cells: Cells = []
        for row, render, (number, cosine) in zip(rows, renders, neighbours, strict=True):
            found = trained_on[number]
            row["nearest"] = {"name": found.name, "caption": found.caption, "cosine": cosine}
            cells.append((render, row["prompt"]))
            cells.append((picture(from_bytes(found.tensors["tile"])[None]), f"= {found.caption}"))
        self.sheets["neighbours.jpg"] = contact_sheet(cells)

    def _pretrained_clip(self, name: str) -> Embedder | None:
        try:
            model = Model(name)
            if model.config("text_encoder", TextConfig).projection_dim >= SMALLEST_CLIP:
                return Embedder(model, self.runner.device, [torch.float32])
            reason = f"The towers of {model.name} are not a pretrained CLIP."
        except BadInput as error:
            reason = f"They need the pretrained CLIP of a model. {error.problem}"
        self.left_out["CLIP score and CLIP-IQA"] = reason
        return None

    def _vgg(self) -> tuple[Perceptual | None, Features | None]:
        try:
            return Perceptual().to(self.runner.device), Features(realism.COMPARED_LAYERS)
        except Failure as error:
            self.left_out["LPIPS and the VGG distance"] = error.problem
            return None, None


def _channels(decoded: Tensor) -> Tensor:
    return decoded.cpu()[:, USED].clamp(-1, 1)


def evaluate(
    pipeline: Pipeline,
    out: Path,
    prompts: Sequence[str] | None,
    materials: Sequence[str],
    trained_on: Store | None,
    clip: str,
) -> tuple[Path, dict[str, Any]]:
    """The new folder that holds the report and its sheets, and the report."""
    check_writable(out.parent)
    evaluation = Evaluation(pipeline, clip)
    if materials:
        with TemporaryDirectory(prefix=".partial-", dir=out.parent) as temporary:
            store = Store(Path(temporary))
            reading.fill(store, materials, Sizing(pipeline.runner.vae_config.sample_size))
            evaluation.compare(store)
    else:
        evaluation.left_out["RMSE, LPIPS and realism"] = "No --materials were given."
    evaluation.generate(prompts or PROMPTS, trained_on)
    if prompts:
        evaluation.left_out["colour cast and correlations"] = "They have their own fixed prompts."
    else:
        evaluation.look_for_faults()

    def add_report(folder: Path) -> None:
        text = json.dumps(evaluation.report, indent=2) + "\n"
        (folder / "report.json").write_text(text, encoding="utf-8")

    return write_folder(out.parent, out.name, evaluation.sheets, add_report), evaluation.report
