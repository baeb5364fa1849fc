"""The paper's second stage: SDEdit in patches. Only fine detail is taken from it."""

import random
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.progress import DECODE_COST, ENCODE_COST
from ..imaging.enlarging import Level
from ..imaging.lazy import HOST, LazyImage, resize
from ..imaging.maps import HEIGHT, NORMAL_XY, USED, integrate
from ..imaging.patches import Patches, mosaic
from ..networks.autoencoder import Autoencoder
from ..runtime.norm import Method, measure_norms, with_norms
from ..runtime.precision import is_finite
from .diffuser import Diffuser
from .sampling import SAMPLERS, Start, seeded_noise, step_count

REFINER_STRENGTH = 0.5
# Unlike a refiner, the base network knows no close-ups, and would draw new, smaller bricks.
BASE_STRENGTH = 0.3
LCM_STEPS = 2
MAX_DETAIL = 0.5
OnWork = Callable[[float], None]


class DiffusedDetail:
    keeps_coarse = False
    device = HOST  # Patches are blended there.

    def __init__(
        self, diffuser: Diffuser, strength: float | None = None, amount: float = 1
    ) -> None:
        self.amount = amount
        self.diffuser = diffuser
        self.runner = diffuser.runner
        sampler = diffuser.sampler
        has_refiner = self.runner.has_refiner(sampler)
        self.unet = self.runner.refiners[sampler] if has_refiner else diffuser.unet
        self.strength = strength or (REFINER_STRENGTH if has_refiner else BASE_STRENGTH)
        self.skips_levels = has_refiner
        self.steps = LCM_STEPS if sampler == "lcm" else diffuser.steps
        passes = step_count(sampler, diffuser.schedule, self.steps, self.strength)
        self.cost = ENCODE_COST + passes + DECODE_COST
        self.multiple = self.runner.vae_config.pixels_per_cell
        self.patch_side = self.runner.vae_config.sample_size
        self.patch_cells = self.patch_side // self.multiple
        self.networks = diffuser.networks(self.unet)

    def enlarge(self, channels: LazyImage, level: Level) -> LazyImage:
        def on_work(cost: float) -> OnWork:
            return lambda share: level.on_work(share * cost / self.cost)

        enlarged = channels.resized(level.size)
        latent = self.encode(enlarged, on_work(ENCODE_COST))
        start = Start(latent, self.strength)
        latent = self.denoise(latent, start, self.steps, level.seed, on_work(1))
        growth = max(level.size) / max(channels.size)
        keep_detail = partial(_detail, growth=growth, relief=level.relief)
        detail = self.decode(latent, keep_detail, on_work(DECODE_COST), level.mask)
        return enlarged.map(_add_detail, LazyImage.of(detail.mul_(self.amount), channels.tile))

    def encode(self, channels: LazyImage, on_patch: OnWork) -> Tensor:
        whole = channels.map(self.runner.with_unused_channel)
        cells = channels.size[0] // self.multiple, channels.size[1] // self.multiple
        encode = self._with_shared_norms(Autoencoder.encode, mosaic(whole, self.patch_side // 4))
        return Patches(cells, channels.tile, self.patch_cells).apply(encode, whole, on_patch)

    def denoise(
        self, like: Tensor, start: Start | None, steps: int, seed: int, on_batch: OnWork
    ) -> Tensor:
        """Sample a latent shaped as `like`. The grid of patches rolls at every step."""
        diffuser = self.diffuser
        rng = random.Random(seed)
        denoise = diffuser.denoiser(self.unet)
        # Half of the usual batch: patches carry margins, and a large job should leave some room.
        batch_size = self.runner.batch_size(2 * self.patch_side**2 * len(diffuser.conditions))

        def predict(latent: Tensor, timestep: int, step: int) -> Tensor:
            image = LazyImage.of(latent, diffuser.tile)
            shift = rng.randrange(self.patch_cells), rng.randrange(self.patch_cells)
            patches = Patches(image.size, image.tile, self.patch_cells, shift)
            return patches.apply(
                lambda batch: denoise(batch, timestep, "none"), image, on_batch, batch_size
            )

        _, channels, height, width = like.shape
        noise = seeded_noise([rng.getrandbits(31) + width], (channels, height, width), like.device)
        return SAMPLERS[diffuser.sampler](predict, diffuser.schedule, steps, noise, start)

    def decode(
        self,
        latent: Tensor,
        finish: Callable[[Tensor], Tensor],
        on_patch: OnWork,
        mask: LazyImage | None = None,
    ) -> Tensor:
        """In fp16, which is exact enough for what `finish` leaves: small differences."""
        image = LazyImage.of(latent, self.diffuser.tile)
        typical = mosaic(image, max(2, self.patch_cells // 4))
        decode = self._with_shared_norms(Autoencoder.decode, typical)
        vae = self.runner.vae

        def finished(patch: Tensor) -> Tensor:
            decoded = decode(patch)[:, USED].contiguous()
            if not decoded.is_cuda:  # Other kinds of GPU may lack the Fourier transform.
                return finish(decoded.cpu())
            return vae.memory.retrying(vae, lambda: finish(decoded.to(vae.place.device)))

        if mask:
            mask = LazyImage.of(F.adaptive_max_pool2d(mask.whole(), image.size[::-1]), image.tile)
        patches = Patches(image.size, image.tile, self.patch_cells)
        return patches.apply(finished, image, on_patch, dtype=torch.float16, mask=mask)

    def _with_shared_norms(self, method: Method, typical: Tensor) -> Callable[[Tensor], Tensor]:
        run = partial(self.runner.vae.run, check=is_finite)  # A patch may well be flat.
        statistics = run(measure_norms, typical, method)
        return lambda patch: run(with_norms, patch, method, statistics)


def _detail(patch: Tensor, growth: float, relief: float) -> Tensor:
    """What the smaller level could not hold.

    The height's share is integrated from the normals', so that they agree.
    """
    size = patch.shape[3], patch.shape[2]
    smaller = round(size[0] / growth), round(size[1] / growth)
    patch = patch.clamp(-1, 1)
    smooth = resize(resize(patch, smaller, "none"), size, "none")
    detail = (patch - smooth).clamp_(-MAX_DETAIL, MAX_DETAIL)
    detail[:, HEIGHT] = integrate(-relief * detail[:, NORMAL_XY], longest_wave=16 * growth)
    return detail


def _add_detail(smooth: Tensor, detail: Tensor) -> Tensor:
    """As far as there is room either way: one-sided clipping would shift the average."""
    room = (1 - smooth.abs()).clamp_(min=0)
    return smooth + detail.clamp(-room, room)
