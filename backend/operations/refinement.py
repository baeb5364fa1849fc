"""The paper's second stage: enlarge, then SDEdit in patches. Only fine detail is taken from it."""

import math
import random
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.progress import DECODE_COST, ENCODE_COST, Meter
from ..core.request import Request, Size
from ..diffusion.conditions import Condition
from ..diffusion.runner import Runner
from ..diffusion.sampling import SAMPLERS, Noise, Start, seeded_noise, step_count
from ..imaging.lazy import LazyImage, fitted, resize
from ..imaging.maps import (
    HEIGHT,
    NORMAL_XY,
    STACK,
    USED,
    integrate,
    lean_and_rise,
    to_channels,
    to_maps,
    without_z,
)
from ..imaging.patches import Patches, mosaic
from ..networks.autoencoder import Autoencoder
from ..runtime.norm import SharedNorms

# A refiner knows close-ups. The base network would draw new, smaller bricks, so it gets less
# freedom.
REFINER_STRENGTH = 0.5
BASE_STRENGTH = 0.3
LCM_STEPS = 2
MAX_DETAIL = 0.5
# RMSE per map, which leaves room within the promised 0.02 for rounding and shortened normals.
MAX_DRIFT = 0.012


class Refinement:
    def __init__(self, runner: Runner, request: Request, conditions: list[Condition]) -> None:
        assert request.steps and request.tile
        self.tile = request.tile
        self.runner = runner
        self.request = request
        self.conditions = conditions
        self.unet = runner.refiner(request.sampler)
        self.has_refiner = self.unet is runner.refiners[request.sampler]
        usual = REFINER_STRENGTH if self.has_refiner else BASE_STRENGTH
        self.strength = (request.edit == "refine" and request.strength) or usual
        self.steps = LCM_STEPS if request.sampler == "lcm" else request.steps
        self.passes = step_count(request.sampler, runner.model.schedule, self.steps, self.strength)
        self.cell = runner.vae_config.pixels_per_cell
        self.core = runner.vae_config.sample_size // self.cell

    def levels(self, base: Size, size: Size) -> list[Size]:
        """The sizes to refine at, in whole latent cells: the last one only with a refiner, and else
        each doubling.
        """
        doublings = math.ceil(math.log2(max(size[0] / base[0], size[1] / base[1])))
        levels = []
        for doubling in range(doublings if self.has_refiner else 1, doublings + 1):
            width, height = (
                math.ceil(min(a * 2**doubling, b) / self.cell) * self.cell
                for a, b in zip(base, size, strict=True)
            )
            levels.append((width, height))
        return levels

    def cost(self, base: Size, size: Size) -> float:
        return sum(map(math.prod, self.levels(base, size))) * (
            ENCODE_COST + self.passes + DECODE_COST
        )

    def run(
        self, base: LazyImage, size: Size, meter: Meter, mask: LazyImage | None = None
    ) -> LazyImage:
        """From channels to channels at a larger size.

        Where `mask` is 0, the finest detail may be left out.
        """
        levels = self.levels(base.size, size)
        current = base = base.resized((min(base.size[0], size[0]), min(base.size[1], size[1])))
        relief = _relief(base)
        for level in levels:
            enlarged = current.resized(level)
            report = partial(meter.part, f"Refining at {max(level)} px")
            pixels = math.prod(level)
            latent = self.encode(enlarged, report(pixels * ENCODE_COST))
            latent = self.denoise(latent, Start(latent, self.strength), self.steps, report(pixels))
            keep_detail = partial(
                _detail, growth=max(level) / max(current.size), relief=relief / max(level)
            )
            detail = self.decode(
                latent,
                keep_detail,
                report(pixels * DECODE_COST),
                mask if level == levels[-1] else None,
            )
            current = enlarged.map(_add_detail, LazyImage.of(detail, base.tile))
        return anchor(current.resized(size), base, meter.part("Matching the original", 0))

    def encode(self, channels: LazyImage, on_patch: Callable[[float], None]) -> Tensor:
        whole = channels.map(self.runner.with_unused_channel)
        cells = channels.size[0] // self.cell, channels.size[1] // self.cell
        encode = self._with_shared_norms(
            Autoencoder.encode, mosaic(whole, self.core * self.cell // 4)
        )
        return Patches(cells, channels.tile, self.core).apply(encode, whole, on_patch)

    def denoise(
        self, like: Tensor, start: Start | None, steps: int, on_batch: Callable[[float], None]
    ) -> Tensor:
        """Sample a latent shaped as `like`.

        The grid of patches rolls around the torus at every step.
        """
        request = self.request
        rng = random.Random(self.request.seed)
        denoise = self.runner.denoiser(self.unet, request, self.conditions)
        # Half of the usual batch: the patches carry margins, and a large job should leave room on
        # the card.
        batch_size = self.runner.batch_size(2 * (self.core * self.cell) ** 2, len(self.conditions))

        def predict(latent: Tensor, timestep: int, step: int) -> Tensor:
            field = LazyImage.of(latent, self.tile)
            shift = (rng.randrange(self.core), rng.randrange(self.core))
            patches = Patches(field.size, field.tile, self.core, shift)
            return patches.apply(
                lambda batch: denoise(batch, timestep, "none"), field, on_batch, batch_size
            )

        _, channels, height, width = like.shape
        noise: Noise = seeded_noise(
            [rng.getrandbits(31) + width], (channels, height, width), like.device
        )
        return SAMPLERS[request.sampler](predict, self.runner.model.schedule, steps, noise, start)

    def decode(
        self,
        latent: Tensor,
        finish: Callable[[Tensor], Tensor],
        on_patch: Callable[[float], None],
        mask: LazyImage | None = None,
    ) -> Tensor:
        """In fp16, which is exact enough for what `finish` leaves: small differences."""
        field = LazyImage.of(latent, self.tile)
        decode = self._with_shared_norms(Autoencoder.decode, mosaic(field, max(2, self.core // 4)))
        patches = Patches(field.size, field.tile, self.core)
        vae = self.runner.vae

        def finished(patch: Tensor) -> Tensor:
            decoded = decode(patch)[:, USED].contiguous()
            # Other kinds of GPU may lack the Fourier transform.
            return vae.room.fitting(
                vae, lambda: finish(decoded.to(vae.place.device if decoded.is_cuda else "cpu"))
            )

        cells = mask and LazyImage.of(
            F.adaptive_max_pool2d(mask.whole(), field.size[::-1]), self.tile
        )
        return patches.apply(finished, field, on_patch, dtype=torch.float16, mask=cells)

    def _with_shared_norms(
        self, method: Callable[..., Tensor], sample: Tensor
    ) -> Callable[[Tensor], Tensor]:
        shared = SharedNorms(method)
        run = partial(self.runner.vae.run, patch=True)
        run(shared.measure, sample, "none")
        return lambda patch: run(shared, patch, "none")


def anchor(detailed: LazyImage, base: LazyImage, on_block: Callable[[float], None]) -> LazyImage:
    """Correct the low frequencies until the maps, reduced, are the base's. Detail that prevents
    that is faded.

    The average of unit normals is shorter than they are, so they are made unit length again before
    comparing.
    """
    plain = base.resized(detailed.size)
    wanted = base.map(to_maps)
    correction = torch.zeros(1, USED.stop, *base.size[::-1], dtype=torch.float16)
    gain = 1.0

    def corrected() -> LazyImage:
        faded = detailed if gain == 1 else plain.map(partial(torch.lerp, weight=gain), detailed)
        return faded.map(torch.add, LazyImage.of(correction, base.tile).resized(detailed.size))

    for attempt in range(12):
        reduced = (
            (corrected() if attempt else detailed)
            .map(to_maps)
            .resized(base.size)
            .map(to_channels)
            .map(to_maps)
        )
        error = wanted.map(torch.sub, reduced).whole(torch.float16, on_block)
        drift = max(float(error[:, part].float().square().mean().sqrt()) for part in STACK.values())
        if drift >= MAX_DRIFT or not attempt:
            correction = correction + 2 * without_z(error)
        if drift < MAX_DRIFT:
            break
        gain *= 0.6 if attempt >= 4 else 1
    return corrected()


def _relief(base: LazyImage) -> float:
    """How much the height rises over the tile's long side, where normals lean by 1."""
    size = fitted(base.size, min(512, max(base.size)))
    lean, rise = lean_and_rise(base.resized((max(size[0], 8), max(size[1], 8))).whole())
    return max(0, float(-(lean * rise).sum() / (lean.square().sum() + 1e-6))) * max(size)


def _detail(patch: Tensor, growth: float, relief: float) -> Tensor:
    """What the smaller level could not hold.

    The height's share is integrated from the normals', so they agree.
    """
    size = patch.shape[3], patch.shape[2]
    smaller = round(size[0] / growth), round(size[1] / growth)
    patch = patch.clamp(-1, 1)
    detail = (patch - resize(resize(patch, smaller, "none"), size, "none")).clamp_(
        -MAX_DETAIL, MAX_DETAIL
    )
    detail[:, HEIGHT] = integrate(-relief * detail[:, NORMAL_XY], longest_wave=16 * growth)
    return detail


def _add_detail(smooth: Tensor, detail: Tensor) -> Tensor:
    """As far as there is room either way: one-sided clipping would shift the average."""
    room = (1 - smooth.abs()).clamp_(min=0)
    return smooth + detail.clamp(-room, room)
