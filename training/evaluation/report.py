"""Running a model on fixed prompts and held-out materials, and writing down what it did."""

import json
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from stablematerials.core.errors import BadInput, Failure
from stablematerials.core.request import Request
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
from ..data.store import Store
from ..losses import Perceptual
from ..rendering import lit
from .scores import clip_iqa, clip_scores, map_errors, nearest

PROMPTS = files(__package__).joinpath("prompts.txt").read_text(encoding="utf-8").splitlines()
MAX_PROMPTS = 500
SHOWN_MATERIALS = 16
# ViT-B's projection. Narrower towers, such as the starter's, know only their own samples.
SMALLEST_CLIP = 512


def read_prompts(file: Path) -> list[str]:
    try:
        prompts = [
            line.strip()
            for line in file.read_text(encoding="utf-8-sig").splitlines()
            if line.strip()
        ]
    except (OSError, UnicodeError) as error:
        raise BadInput(
            f"{file} cannot be read as UTF-8 text.", "Check the path, or save it as UTF-8."
        ) from error
    if not 1 <= len(prompts) <= MAX_PROMPTS:
        raise BadInput(
            f"{file} has {len(prompts)} prompts.", f"Give 1 to {MAX_PROMPTS}, one on each line."
        )
    return prompts


def picture(channels: Tensor) -> Image.Image:
    return to_image(lit(channels))


class Evaluation:
    def __init__(self, pipeline: Pipeline, clip: str) -> None:
        self.pipeline = pipeline
        self.report: dict[str, Any] = {
            "model": pipeline.runner.model.name,
            "summary": {},
            "left_out": {},
        }
        self.sheets: dict[str, Image.Image] = {}
        self.clip = self._pretrained_clip(clip)

    def generate(self, prompts: Sequence[str], trained_on: Store | None) -> None:
        """Each prompt's seed is its number, from 0."""
        made = [
            self._make(*pair)
            for pair in enumerate(tqdm(prompts, "Generating", leave=False, disable=None))
        ]
        renders = [picture(each) for each in made]
        columns = {"seam_ratio": [seam_ratio(each) for each in made]}
        if self.clip:
            columns["clip_score"] = clip_scores(self.clip, renders, prompts).tolist()
            columns["clip_iqa"] = clip_iqa(self.clip, renders).tolist()
        rows: list[dict[str, Any]] = [
            {
                "prompt": prompt,
                "seed": seed,
                **{name: values[seed] for name, values in columns.items()},
            }
            for seed, prompt in enumerate(prompts)
        ]
        self.report["summary"] |= {name: fmean(values) for name, values in columns.items()}
        self.report["prompts"] = rows
        self.sheets["sheet.jpg"] = contact_sheet(list(zip(renders, prompts, strict=True)))
        if not trained_on:
            self.report["left_out"]["nearest neighbours"] = "No --run was given."
            return
        self.report["neighbours_by"] = (
            embedder := self.clip or self.pipeline.runner.embedder
        ).model.name
        cells: list[tuple[Image.Image, str]] = []
        for row, render, (number, cosine) in zip(
            rows, renders, nearest(embedder, made, trained_on), strict=True
        ):
            found = trained_on[number]
            row["nearest"] = {"name": found.name, "caption": found.caption, "cosine": cosine}
            cells += (
                (render, row["prompt"]),
                (picture(from_bytes(found.tensors["tile"])[None]), f"= {found.caption}"),
            )
        self.sheets["neighbours.jpg"] = contact_sheet(cells)

    def reconstruct(self, held_out: Store) -> None:
        perceptual = self._perceptual()
        rows = list[dict[str, Any]]()
        cells = list[tuple[Image.Image, str]]()
        for sample in tqdm(held_out, "Reconstructing", leave=False, disable=None):
            real = from_bytes(sample.tensors["tile"])[None]
            made = (
                self.pipeline.runner.decode(self.pipeline.runner.encode(real, "xy"), "xy")
                .cpu()[:, USED]
                .clamp(-1, 1)
            )
            rows.append({"name": sample.name, **map_errors(made, real)})
            if perceptual:
                rows[-1]["lpips"] = float(
                    perceptual(
                        *(with_ninth(each).to(self.pipeline.runner.device) for each in (made, real))
                    )
                )
            if len(rows) <= SHOWN_MATERIALS:
                cells += (picture(real), sample.name), (picture(made), "reconstructed")
        self.report["summary"] |= {
            f"rmse_{kind}": fmean(row[kind] for row in rows) for kind in STACK
        }
        if perceptual:
            self.report["summary"]["lpips"] = fmean(row["lpips"] for row in rows)
        self.report["materials"] = rows
        self.sheets["reconstructions.jpg"] = contact_sheet(cells)

    def _make(self, seed: int, prompt: str) -> Tensor:
        sampler: Any = "lcm" if self.pipeline.runner.model.has("unet_lcm") else "ddim"
        made = generate.sample(self.pipeline.runner, Request(prompt, seed=seed, sampler=sampler))
        return made.channels.cpu()[:, USED].clamp(-1, 1)

    def _pretrained_clip(self, name: str) -> Embedder | None:
        try:
            model = Model(name)
            if model.config("text_encoder", TextConfig).projection_dim >= SMALLEST_CLIP:
                return Embedder(model, self.pipeline.runner.device, [torch.float32])
            reason = f"The towers of {model.name} are not a pretrained CLIP."
        except BadInput as error:
            reason = f"They need the pretrained CLIP of a model. {error.problem}"
        self.report["left_out"]["CLIP score and CLIP-IQA"] = reason
        return None

    def _perceptual(self) -> Perceptual | None:
        try:
            return Perceptual().to(self.pipeline.runner.device)
        except Failure as error:
            self.report["left_out"]["LPIPS"] = error.problem
            return None


def evaluate(
    pipeline: Pipeline,
    out: Path,
    prompts: Sequence[str],
    materials: Sequence[str],
    trained_on: Store | None,
    clip: str,
) -> tuple[Path, dict[str, Any]]:
    """The report, and the new folder that holds it and its sheets."""
    check_writable(out.parent)
    evaluation = Evaluation(pipeline, clip)
    side = pipeline.runner.vae_config.sample_size
    if materials:
        with TemporaryDirectory(prefix=".partial-", dir=out.parent) as temporary:
            store = Store(Path(temporary))
            store.fill(
                chain.from_iterable(
                    reading.entries(each, side, 0, store.folder) for each in materials
                ),
                "materials",
            )
            evaluation.reconstruct(store)
    else:
        evaluation.report["left_out"]["RMSE and LPIPS"] = "No --materials were given."
    evaluation.generate(prompts, trained_on)

    def add_report(folder: Path) -> None:
        (folder / "report.json").write_text(
            json.dumps(evaluation.report, indent=2) + "\n", encoding="utf-8"
        )

    return write_folder(out.parent, out.name, evaluation.sheets, add_report), evaluation.report
