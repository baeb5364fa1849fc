"""From a request to material folders: prompt, sample, decode, write."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from . import files, home
from .conditions import Condition, Embedder, mix, weigh
from .devices import choose_device, precisions
from .images import read_image
from .layout import UNETS
from .maps import USED, to_maps
from .model import Model
from .networks.autoencoder import Autoencoder, AutoencoderConfig
from .networks.unet import UNet, UNetConfig
from .preview import render_preview
from .protocol import (
    MATERIAL_FORMAT,
    SAMPLE_SIZE_STEP,
    STARTER_NOTE,
    VERSION,
    BadInput,
    Material,
    Precision,
    Progress,
    Request,
    Tile,
    quote,
)
from .sampling import SAMPLERS, seeded_noise
from .stage import Stage
from .tiling import resize

DDIM_STEPS = 50
BATCH_PIXELS = 8 * 512 * 512  # Per UNet call on a GPU. A CPU gains nothing from batches, and would show results later.
DECODE_COST = 3  # In UNet steps, for the progress bar.


@dataclass(frozen=True)
class Plan:
    """A request with nothing left open, and what it takes to carry it out."""

    request: Request
    image: Image.Image | None
    conditions: list[Condition]
    stages: list[Stage]


class Pipeline:
    def __init__(self, model: Model, device: torch.device, dtypes: list[torch.dtype]) -> None:
        self.model, self.device = model, device
        self.vae_config = model.config("vae", AutoencoderConfig)
        # On a CPU, converting CLIP's weights would take longer than running it once.
        self.embedder = Embedder(model, device, [torch.float32] if device.type == "cpu" else dtypes)
        self.vae = Stage(model, "vae", Autoencoder, AutoencoderConfig, device, dtypes, graphed=True)
        self.unets = {
            sampler: Stage(model, part, UNet, UNetConfig, device, dtypes, graphed=True)
            for sampler, part in UNETS.items()
        }

    @classmethod
    def load(
        cls,
        model: str | PathLike[str] | None = None,
        device: str | torch.device = "auto",
        precision: Precision = "auto",
    ) -> Self:
        """Open "starter", "published", a folder or a downloaded hub id. Each network is read when first needed."""
        chosen = choose_device(str(device))
        return cls(Model(model), chosen, precisions(chosen, precision))

    def generate(
        self,
        text: str = "",
        *,
        out: str | PathLike[str] | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> list[Material]:
        """Write one material folder per seed into `out`. `options` are the fields of `Request`."""
        return list(self.stream(Request.from_json({"text": text, **options}), out, progress))

    def stream(
        self,
        request: Request,
        out: str | PathLike[str] | None = None,
        progress: Progress | None = None,
        weights: Mapping[str, str] | None = None,
    ) -> Iterator[Material]:
        """Yield each material once it is on disk. With `weights`, from a stored recipe, only those will do."""
        report = progress or (lambda stage, fraction: None)
        plan = self.plan(request)
        self._check_weights(weights or {})
        parent = home.absolute(out) if out else home.materials_folder()
        files.check_writable(parent)
        for stage in plan.stages:
            report("Loading the model", 0)
            stage.load()
        notes = self._notes(plan)

        request, done = plan.request, 0
        assert request.steps and request.sample_size
        total = request.count * (request.steps + DECODE_COST)

        def begin(stage: str, cost: int) -> None:
            nonlocal done
            report(stage, done / total)
            done += cost

        pixels = request.sample_size[0] * request.sample_size[1] * len(plan.conditions)
        batch_size = max(1, BATCH_PIXELS // pixels) if self.device.type in ("cuda", "xpu") else 1
        waiting = request.each()
        while waiting:
            batch, waiting = waiting[:batch_size], waiting[batch_size:]
            started = time.perf_counter()
            latents = self.sample(batch, plan.conditions, lambda materials: begin("Sampling", materials))
            share = (time.perf_counter() - started) / len(batch)
            for single, latent in zip(batch, latents.split(1), strict=True):
                started = time.perf_counter() - share
                begin("Decoding", DECODE_COST)
                channels = self.decode(latent, request.tile)
                begin("Saving", 0)
                folder, maps = self._write(replace(plan, request=single), latent, channels, parent)
                seconds = round(time.perf_counter() - started, 3)
                yield Material(folder, maps, folder / files.PREVIEW, single.seed or 0, self.model.name, seconds, notes)

    def plan(self, request: Request) -> Plan:
        image = self.embedder.view(read_image(request.image)) if request.image else None
        if request.sampler == "ddim":
            self.model.require_ddim()
        own = self.vae_config.sample_size
        width, height = request.size or request.sample_size or (own, own)
        cells = own / max(width, height) / SAMPLE_SIZE_STEP
        request = replace(
            request,
            size=(width, height),
            sample_size=request.sample_size
            or (max(1, round(width * cells)) * SAMPLE_SIZE_STEP, max(1, round(height * cells)) * SAMPLE_SIZE_STEP),
            steps=request.steps or (DDIM_STEPS if request.sampler == "ddim" else self.model.defaults.steps),
            guidance=request.guidance or self.model.defaults.guidance,
        )
        conditions = weigh(request, image)
        towers = list(dict.fromkeys(self.embedder.stage(condition.source) for condition in conditions))
        unet = self.unets[request.sampler]
        self._check_fit(unet, towers)
        return Plan(request, image, conditions, [*towers, unet, self.vae])

    def sample(
        self, batch: list[Request], conditions: list[Condition], on_step: Callable[[int], None] = lambda materials: None
    ) -> Tensor:
        """The latents of planned requests that differ only in their seeds."""
        request, device = batch[0], self.device
        assert request.steps and request.sample_size
        prompts = torch.cat([self.embedder.embed(condition.source) for condition in conditions]).repeat(len(batch), 1)
        weights = torch.tensor([condition.weight for condition in conditions], dtype=torch.float32, device=device)
        guidance = torch.tensor([request.guidance], device=device)
        first_wrapped = request.steps // 4  # As published: zero padding at first helps structured materials.

        def predict(latent: Tensor, timestep: int, step: int) -> Tensor:
            on_step(len(batch))
            tile = request.tile if step >= first_wrapped else "none"
            inputs = latent.repeat_interleave(len(conditions), 0), torch.tensor([timestep]), prompts, guidance
            return mix(self.unets[request.sampler].run(UNet.forward, *inputs, tile), weights)

        width, height = (side // self.vae_config.pixels_per_cell for side in request.sample_size)
        noise = seeded_noise(
            [each.seed or 0 for each in batch], (self.vae_config.latent_channels, height, width), device
        )
        return SAMPLERS[request.sampler](predict, self.model.schedule, request.steps, noise)

    def decode(self, latent: Tensor, tile: Tile) -> Tensor:
        return self.vae.run(Autoencoder.decode, latent, tile)

    def encode(self, channels: Tensor, tile: Tile) -> Tensor:
        return self.vae.run(Autoencoder.encode, channels, tile)

    def _write(self, plan: Plan, latent: Tensor, channels: Tensor, parent: Path) -> tuple[Path, dict[str, Path]]:
        request, channels = plan.request, channels[:, USED].contiguous()
        assert request.size
        name = files.material_name(request.text or Path(request.image or "").stem, request.seed or 0)
        maps = to_maps(resize(channels, request.size, request.tile))
        names = {kind: f"{name}_{kind}.png" for kind in maps}
        images = {names[kind]: files.to_image(maps[kind], 16 if kind == "height" else 8) for kind in maps}
        images[files.PREVIEW] = files.to_image(render_preview(channels, request.tile))
        if plan.image:  # The recipe keeps what the model saw, so it needs no path on this machine.
            images[files.PROMPT_IMAGE], request = plan.image, replace(request, image=files.PROMPT_IMAGE)
        record = {
            "format": MATERIAL_FORMAT,
            "generator": f"stablematerials {VERSION}",
            "request": request.to_json(),
            "model": {
                "name": self.model.name,
                "weights": {stage.part: self.model.fingerprint(stage.part) for stage in plan.stages},
                "precision": {stage.part: stage.precision for stage in plan.stages},
            },
            "maps": names,
        }
        folder = files.write_material(parent, name, images, latent, record)
        return folder, {kind: folder / file for kind, file in names.items()}

    def _notes(self, plan: Plan) -> tuple[str, ...]:
        request, notes = plan.request, [STARTER_NOTE] if self.model.name == "starter" else []
        assert request.size and request.sample_size
        for condition in plan.conditions:
            if isinstance(condition.source, str) and (unread := self.embedder.unread(condition.source)):
                notes.append(f"The prompt is too long for the model, which did not read from {quote(unread)} on.")
        if max(request.size) > max(request.sample_size):
            notes.append(f"The maps are enlarged from {max(request.sample_size)} px, and hold no finer detail.")
        stretch = request.size[0] / request.size[1] / (request.sample_size[0] / request.sample_size[1])
        if (stretch := max(stretch, 1 / stretch) - 1) > 0.02:
            sampled = "x".join(map(str, request.sample_size))
            notes.append(f"The maps are stretched by {stretch:.0%}, since the model sampled them at {sampled}.")
        return tuple(notes)

    def _check_fit(self, unet: Stage, towers: list[Stage]) -> None:
        config = self.model.config(unet.part, UNetConfig)
        if not config.in_channels == config.out_channels == self.vae_config.latent_channels:
            raise self.model.damaged(f"{unet.part} and vae disagree on the number of latent channels")
        for tower in towers:
            if self.model.config(tower.part, tower.config_type).projection_dim != config.cross_attention_dim:
                raise self.model.damaged(f"{unet.part} and {tower.part} disagree on the width of the prompt")

    def _check_weights(self, weights: Mapping[str, str]) -> None:
        stages: list[Stage] = [self.embedder.text, self.embedder.vision, self.vae, *self.unets.values()]
        for part in (stage.part for stage in stages if stage.part in weights):
            if not self.model.has(part) or self.model.fingerprint(part) != weights[part]:
                problem = f"This recipe was made with other weights than those of the model {self.model.name}."
                raise BadInput(problem, "Choose the model that made it, or generate anew from its prompt.")
