"""The public face: from a request to material folders."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch

from .core import home
from .core.library import PREVIEW
from .core.messages import Material
from .core.names import slug
from .core.progress import SAVE_COST, Meter, Progress
from .core.request import Precision, Request
from .files.background import overlapped
from .files.materials import write_material
from .files.writing import check_writable
from .imaging.lazy import HOST
from .operations import make_plan
from .operations.plan import Plan, Result
from .runtime.devices import choose_device, precisions
from .runtime.environment import use_huge_pages
from .runtime.model import Model
from .runtime.runner import Runner

PathName = str | PathLike[str]
# A fast card makes a material sooner than one core writes it. Each writer holds its maps whole.
WRITERS = 6
MAX_OVERLAPPED_PIXELS = 1024**2
CPU_FALLBACK_NOTE = (
    "The GPU's memory was full, so this ran partly on the CPU. "
    "Close what else uses the GPU to speed it up."
)


class Pipeline:
    """Each method writes one new folder per seed.

    `options` are `out`, `progress` and the fields of `Request`.
    """

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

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
        use_huge_pages()
        chosen = choose_device(str(device))
        dtypes = precisions(chosen, precision)
        return cls(Runner(Model(model), chosen, dtypes, is_automatic=precision == "auto"))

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

    def photo(self, file: PathName, **options: Any) -> list[Material]:
        return self.generate(edit="photo", image=file, **options)

    def plan(self, request: Request) -> Plan:
        return make_plan(self.runner, request)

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
        plan = self.plan(request)
        self.runner.model.require_weights(weights or {})
        parent = home.absolute(out) if out else home.materials_folder()
        check_writable(parent)
        cost = plan.cost + math.prod(plan.size) * SAVE_COST
        meter = Meter(progress, len(plan.seeds) * cost)
        self.runner.memory.plan(plan.networks)
        for network in plan.networks:
            meter.begin("Loading the model", 0)
            if not self.runner.memory.is_tight:  # Or each loads when its turn comes, if it does.
                network.load()
        yield from self._written(plan, parent, meter)

    def _written(self, plan: Plan, parent: Path, meter: Meter) -> Iterator[Material]:
        is_small = math.prod(plan.size) <= MAX_OVERLAPPED_PIXELS
        overlaps = self.runner.device != HOST and len(plan.seeds) > 1 and is_small
        results = plan.run(meter)
        writes = (self._next(plan, results, seed, parent, meter, overlaps) for seed in plan.seeds)
        return overlapped(writes, WRITERS) if overlaps else (write() for write in writes)

    def _next(
        self,
        plan: Plan,
        results: Iterator[Result],
        seed: int,
        parent: Path,
        meter: Meter,
        for_a_thread: bool,
    ) -> Callable[[], Material]:
        """Make the next material. What is returned writes it."""
        started = time.perf_counter()
        result = plan.in_colour(next(results))
        if for_a_thread:  # Only this thread may use the GPU, or report progress.
            result = result.on_host(meter.part("Finishing", math.prod(plan.size) * SAVE_COST))
            meter = Meter()
        recipe = plan.recipe(seed)
        notes = list(plan.notes)
        if self.runner.memory.on_host:
            notes.append(CPU_FALLBACK_NOTE)

        def write() -> Material:
            folder, maps = write_material(
                parent,
                f"{slug(plan.name)}_{seed}",
                result.maps,
                recipe,
                meter,
                extras=plan.extras,
                bits=plan.bits,
                pictures=plan.pictures,
                latent=result.latent,
            )
            seconds = round(time.perf_counter() - started + result.seconds_owed, 3)
            model = self.runner.model.name
            return Material(folder, maps, folder / PREVIEW, seed, model, seconds, tuple(notes))

        return write
