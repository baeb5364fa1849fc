"""From a request to material folders: plan, sample, decode, refine, write."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from .core import home
from .core.errors import BadInput
from .core.library import MASK, PREVIEW, PROMPT_IMAGE
from .core.messages import Material
from .core.names import slug
from .core.progress import DECODE_COST, SAVE_COST, Meter, Progress
from .core.request import Precision, Request
from .core.version import MATERIAL_FORMAT, VERSION
from .diffusion.runner import Runner
from .diffusion.sampling import Start, step_count
from .files import writing
from .imaging.lazy import LazyImage
from .imaging.maps import STACK, pick, to_channels, to_maps
from .imaging.masks import composite, feathered
from .imaging.pixels import reduced_field, to_image, to_images
from .imaging.preview import SIDE, render_preview
from .operations import planning
from .operations.planning import Plan
from .operations.refinement import Refinement
from .runtime.devices import choose_device, precisions
from .runtime.layout import PARTS
from .runtime.loaded import LoadedNetwork
from .runtime.model import Model

PathName = str | PathLike[str]
ON_HOST_NOTE = (
    "The GPU's memory was full, so this ran partly on the CPU. "
    "Close what else uses the GPU to speed it up."
)


class Pipeline(Runner):
    """Each method writes one new folder per seed.

    `options` are `out`, `progress` and the fields of `Request`.
    """

    @classmethod
    def load(
        cls,
        model: PathName | None = None,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
    ) -> Self:
        """Open "starter", "published", a folder or a downloaded hub id.

        Each network is read when first needed.
        """
        chosen = choose_device(str(device))
        return cls(Model(model), chosen, precisions(chosen, precision))

    def generate(
        self,
        text: str = "",
        *,
        out: PathName | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> list[Material]:
        return list(self.stream(Request.from_json({"text": text, **options}), out, progress))

    def vary(self, source: PathName, text: str = "", **options: Any) -> list[Material]:
        return self.generate(text, edit="vary", source=source, **options)

    def repaint(
        self, source: PathName, text: str = "", *, mask: PathName, **options: Any
    ) -> list[Material]:
        return self.generate(text, edit="repaint", source=source, mask=mask, **options)

    def refine(self, source: PathName, text: str = "", **options: Any) -> list[Material]:
        return self.generate(text, edit="refine", source=source, **options)

    def plan(self, request: Request) -> Plan:
        return planning.make_plan(self, request)

    def stream(
        self,
        request: Request,
        out: PathName | None = None,
        progress: Progress | None = None,
        weights: Mapping[str, str] | None = None,
    ) -> Iterator[Material]:
        """Yield each material once it is on disk.

        With `weights`, from a stored recipe, only those will do.
        """
        report = progress or (lambda stage, fraction: None)
        plan = self.plan(request)
        self._check_weights(weights or {})
        stages = planning.stages(self, plan)
        parent = home.absolute(out) if out else home.materials_folder()
        writing.check_writable(parent)
        self.room.relax()
        for stage in stages:
            report("Loading the model", 0)
            stage.load()
        notes = planning.notes(self, plan)
        meter = Meter(report, request.count * self._cost(plan))

        started = time.perf_counter()
        start = self._start(plan)
        waiting = plan.request.each()
        pixels = math.prod(plan.sample_size)
        batch_size = self.batch_size(pixels, len(plan.conditions))
        while batch := waiting[:batch_size]:
            waiting = waiting[batch_size:]
            on_step = partial(meter.begin, "Sampling", len(batch) * pixels)
            if start and request.edit == "refine":
                latents = start.latent.expand(len(batch), -1, -1, -1)
            else:
                latents = self.sample(batch, plan.conditions, start, on_step)
            share = (time.perf_counter() - started) / len(batch)
            for single, latent in zip(batch, latents.split(1), strict=True):
                started = time.perf_counter() - share
                alone = replace(plan, request=single)
                folder, maps = self._write(
                    alone, stages, latent, self._maps(alone, latent, meter), parent, meter
                )
                seconds = round(time.perf_counter() - started, 3)
                said = notes + (ON_HOST_NOTE,) * bool(self.room.on_host)
                yield Material(
                    folder, maps, folder / PREVIEW, single.seed or 0, self.model.name, seconds, said
                )
            started = time.perf_counter()

    def _cost(self, plan: Plan) -> float:
        request = plan.request
        cost = math.prod(plan.size) * SAVE_COST
        assert request.steps
        if request.edit != "refine":
            steps = step_count(
                request.sampler, self.model.schedule, request.steps, request.strength or 1
            )
            cost += math.prod(plan.sample_size) * (steps + DECODE_COST)
        if plan.is_refined:
            cost += Refinement(self, request, plan.conditions).cost(plan.base_size, plan.size)
        return cost

    def _start(self, plan: Plan) -> Start | None:
        """For an edit: the source's latent at the sample size, and for a repaint the cells that may
        change.
        """
        if not plan.source:
            return None
        maps = plan.source.maps
        width, height = (side // self.vae_config.pixels_per_cell for side in plan.sample_size)
        shape = 1, self.vae_config.latent_channels, height, width
        latent = plan.source.stored_latent(self.model.fingerprint("vae"), shape)
        if latent is None:
            latent = self.encode(
                maps.map(to_channels).resized(plan.sample_size).whole().clamp(-1, 1), maps.tile
            )
        free = None
        if plan.mask:
            painted = feathered(plan.mask, maps.tile).whole()
            free = (
                torch.nn.functional.adaptive_max_pool2d(painted, (height, width))
                .gt(0.01)
                .to(self.device)
            )
        return Start(latent.to(self.device), plan.request.strength or 1, free)

    def _maps(self, plan: Plan, latent: Tensor, meter: Meter) -> LazyImage:
        request = plan.request
        source = plan.source
        assert request.tile
        if source and request.edit == "refine":
            channels = source.maps.map(to_channels)
        else:
            meter.begin("Decoding", math.prod(plan.sample_size) * DECODE_COST)
            channels = LazyImage.of(
                to_channels(to_maps(self.decode(latent, request.tile))).cpu(), request.tile
            )
        mask = feathered(plan.mask, request.tile) if plan.mask else None
        if plan.is_refined:
            channels = Refinement(self, request, plan.conditions).run(
                channels, plan.size, meter, mask
            )
        maps = channels.resized(plan.size).map(to_maps)
        if source and mask:
            return source.maps.map(composite, maps, mask.resized(plan.size))
        return maps

    def _write(
        self,
        plan: Plan,
        stages: list[LoadedNetwork],
        latent: Tensor,
        maps: LazyImage,
        parent: Path,
        meter: Meter,
    ) -> tuple[Path, dict[str, Path]]:
        request = plan.request
        source = plan.source
        words = request.text or (source.name if source else Path(request.image or "").stem)
        name = f"{slug(words)}_{request.seed}"
        names = {kind: f"{name}_{kind}.png" for kind in STACK}
        picks = {names[kind]: pick(part) for kind, part in STACK.items()}
        images = to_images(
            maps,
            picks,
            {names["height"]},
            meter.part("Finishing", math.prod(plan.size) * SAVE_COST),
        )
        images[PREVIEW] = to_image(
            render_preview(reduced_field(images.values(), 2 * SIDE, maps.tile))
        )
        # The recipe keeps what the model saw, so it needs no path on this machine.
        images |= {
            file: image for file, image in ((PROMPT_IMAGE, plan.image), (MASK, plan.mask)) if image
        }
        request = replace(
            request,
            image=PROMPT_IMAGE if plan.image else None,
            mask=MASK if plan.mask else None,
            source=source.name if source else None,
        )
        record = {
            "format": MATERIAL_FORMAT,
            "generator": f"stablematerials {VERSION}",
            "request": request.to_json(),
            "parent": source and {"name": source.name, "key": source.folder and source.folder.key},
            "model": {
                "name": self.model.name,
                "weights": {stage.part: self.model.fingerprint(stage.part) for stage in stages},
                "precision": {stage.part: stage.precision for stage in stages},
            },
            "maps": names,
        }
        meter.begin("Saving", 0)
        folder = writing.write_folder(
            parent, name, images, partial(writing.add_recipe, latent, record)
        )
        return folder, {kind: folder / file for kind, file in names.items()}

    def _check_weights(self, weights: Mapping[str, str]) -> None:
        for part in (part for part in PARTS if part in weights):
            if not self.model.has(part) or self.model.fingerprint(part) != weights[part]:
                problem = (
                    "This recipe was made with other weights than "
                    f"those of the model {self.model.name}."
                )
                raise BadInput(
                    problem,
                    "Refine it instead, choose the model that made it, or generate it anew.",
                )
