"""The detail network learns to restore crops that were reduced four times, by two doublings.

So it meets both real pictures and its own. LPIPS asks for the right edges in the right places, but
alone it leaves a surface too smooth, and patterned. The other terms ask for as much grain as the
original has, of its kind, and drawn from the noise.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import torch
import torch.nn.functional as F
from stablematerials.imaging.maps import BASECOLOR, HEIGHT, NORMAL_XY, ROUGHNESS, unit_normal
from stablematerials.imaging.tiling import slope
from stablematerials.networks.detail import (
    CHANNELS,
    MARGIN,
    NOISE_CHANNELS,
    DetailConfig,
    DetailNetwork,
)
from torch import Tensor, nn

from ..data.crops import sometimes, uniform, with_varied_colour
from ..data.degrading import Jpeg, blurred
from ..loop.run import Run
from ..loop.stage import Losses
from ..losses import ShallowPerceptual
from ..settings import require
from ..texture import base_colour, relief, shaded
from .pixels import PixelSettings, PixelStage

BORDERS = (10, 14)  # What is not judged of each doubling, since the layers' padding shows there.
FAINT = 0.004  # Half an 8-bit level. Fainter detail counts as none.
SPREAD = 0.9  # At 1, the energy score is least when the draws vary as much as real detail does.
GRAIN_WINDOW = 16


@dataclass(frozen=True)
class DetailSettings(PixelSettings):
    """Each field from `lpips` on weighs the loss term of that name."""

    side: int = 192
    reductions: list[float] = field(default_factory=lambda: [1.0, 1.0, 1.41, 2.0])
    inlaid: float = 0.1  # The share of crops that become two surfaces with a clean outline.
    softened: float = 0.1  # The share of inputs that are blurred.
    compressed: float = 0.1  # The share that went through JPEG.
    first_doubling: float = 0.25  # Its share of the loss.
    lpips_layers: int = 4  # Of five. Two take a third of the work of four.
    lpips: float = 2.0
    energy: float = 0.25
    amplitude: float = 0.6
    grain: float = 0.35
    pattern: float = 0.3
    adversarial: float = 0.1
    outline: float = 2.0
    coarse: float = 0.1
    agreement: float = 0.04

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.side >= 128, "a side of at least 128")
        require(self.first_doubling <= 1, "a first_doubling of at most 1")
        require(1 <= self.lpips_layers <= 5, "1 to 5 lpips_layers")


class Discriminator(nn.Sequential):
    """Scores patches of `_normalised` detail."""

    def __init__(self, width: int = 48) -> None:
        super().__init__(
            nn.Conv2d(CHANNELS, width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(width, 2 * width, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 2 * width, 3),
            nn.LeakyReLU(0.2),
            nn.Conv2d(2 * width, 8, 1),
        )


class Detail(PixelStage):
    NAME = "detail"
    SETTINGS = DetailSettings
    MAKES = ("detail",)
    CYCLE = 1
    settings: DetailSettings

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.network = self.starting_network(DetailNetwork, DetailConfig())
        self.jpeg = Jpeg()
        if self.settings.lpips:
            self.perceptual = ShallowPerceptual(self.settings.lpips_layers)
        if self.settings.adversarial:
            self.discriminator = Discriminator()

    def forward(self, step: int) -> Losses:
        settings = self.settings
        with self._exactly():
            batch = self.crops.draw(settings.micro_batch)
            real = _varied(batch.channels)
            outlines = _inlaid(real, most_texture=0.2)
            real = sometimes(settings.inlaid, _inlaid(real), real)
            given = self._degraded(_reduced(real, 4)).repeat(2, 1, 1, 1)  # For two draws.
            originals = _reduced(real, 2), real
        # At their own size, sets show their files' compression, which nothing should imitate.
        are_clean = torch.ones_like(batch.reduction), (batch.reduction > 1).float()
        shares = settings.first_doubling, 1 - settings.first_doubling

        losses: Losses = defaultdict(float)  # type: ignore[arg-type]
        for original, is_clean, border, share in zip(
            originals, are_clean, BORDERS, shares, strict=True
        ):
            made = self._doubled(given)
            with self._exactly():
                terms = {"agreement": _disagreement(made, given)}
                given = made = _without_height(made)
                made, original = _windows(made, _middle(original, made), border)
                terms |= _pixel_terms(made, original)
            first_draw = made[: len(original)]
            if settings.lpips:
                terms["lpips"] = self._perceptual(first_draw, original)
            if settings.adversarial:
                terms["adversarial"], judging = self._contest(first_draw, original, is_clean)
                losses["discriminator"] += share * judging
            for name, term in terms.items():
                losses[name] += share * getattr(settings, name) * term
        if settings.outline:
            losses["outline"] = settings.outline * self._outline_error(outlines)
        return dict(losses)

    def preview(self) -> Tensor:
        """Bicubic, ours and the original, in turn."""
        real = _without_height(self.crops.draw(4).channels)
        given = _reduced(real, 4)
        made = self._doubled(self._doubled(given))
        three = [_middle(each, made) for each in (_enlarged(given, 4), made, real)]
        return (shaded(torch.stack(three, 1).flatten(0, 1)) + 1) / 2

    def _exactly(self) -> torch.autocast:
        """bf16 would round the finest detail away."""
        return torch.autocast(self.device.type, enabled=False)

    def _doubled(self, given: Tensor) -> Tensor:
        side = given.shape[2] - 2 * MARGIN
        even = torch.rand(len(given), NOISE_CHANNELS, side, side, device=given.device)
        return self.network(given, (even - 0.5) * 12**0.5, given.new_ones(1, CHANNELS, 1, 1))

    def _degraded(self, clean: Tensor) -> Tensor:
        given = sometimes(self.settings.softened, blurred(clean, uniform(clean, 0.3, 0.9)), clean)
        quality = uniform(given, 65, 98)
        files = [
            self.jpeg(given[:, BASECOLOR], quality),
            self.jpeg(unit_normal(given[:, NORMAL_XY]), quality, halves_chroma=False)[:, :2],
            self.jpeg.grey(given[:, HEIGHT.start :], quality),
        ]
        given = sometimes(self.settings.compressed, torch.cat(files, 1), given).clamp(-1, 1)
        in_8_bits = ((given + 1) * 127.5).round() / 127.5 - 1
        return _without_height(sometimes(0.5, in_8_bits, given))

    def _outline_error(self, clean: Tensor) -> Tensor:
        """A clean outline has one right answer, so its pixels can be asked for. That is cheap."""
        with self._exactly():
            made = _reduced(clean, 4)
            originals = _reduced(clean, 2), clean
        errors = []
        for original, border in zip(originals, BORDERS, strict=True):
            made = _without_height(self._doubled(made))
            with self._exactly():
                found, wanted = _windows(made, _middle(original, made), border)
                scale = _amplitude(_fine(wanted, 4)).mean(1, keepdim=True) + FAINT
                errors.append(((found - wanted) / scale).abs().mean())
        return torch.stack(errors).mean()

    def _perceptual(self, made: Tensor, real: Tensor) -> Tensor:
        """Mostly lit. By its logarithm, a clean surface counts as much as a rough one."""
        eighth = len(made) // 8

        def seen(channels: Tensor) -> Tensor:
            parts = channels.split([len(channels) - 2 * eighth, eighth, eighth])
            views = zip((shaded, base_colour, relief), parts, strict=True)
            return torch.cat([view(part) for view, part in views]).clamp(-1, 1)

        return 0.35 * (self.perceptual(seen(made), seen(real)) / 0.1).log1p().mean()

    def _contest(self, made: Tensor, real: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The network's loss and the discriminator's, over the samples that count.

        The network's gradient has a fixed size, however sure the discriminator becomes.
        """

        def error(pattern: Tensor, sign: int) -> Tensor:
            errors = F.softplus(-sign * self.discriminator(pattern).float())
            return (errors.mean((1, 2, 3)) * counts).mean()

        with self._exactly():
            made = _normalised(made)
            real = _normalised(real)
        probe = made.detach().requires_grad_()
        fooling = error(probe, 1)
        (gradient,) = torch.autograd.grad(fooling, probe)
        gradient = gradient / (gradient.square().mean().sqrt() + 1e-20)
        pull = (gradient * (made - made.detach())).mean()
        return fooling.detach() + pull, error(real, 1) + error(made.detach(), -1)


def _varied(channels: Tensor) -> Tensor:
    varied = with_varied_colour(channels)
    varied[:, NORMAL_XY] = unit_normal(varied[:, NORMAL_XY] * uniform(varied, 0.5, 1.3))[:, :2]
    return _without_height(sometimes(0.5, varied, channels))


def _inlaid(channels: Tensor, most_texture: float = 1) -> Tensor:
    """Each crop with the next, in patches or stripes, half of them plain. Few scans are clean."""
    mean = channels.mean((2, 3), keepdim=True)
    texture = (channels - mean) * uniform(mean, -most_texture, most_texture).clamp(min=0)
    surfaces = mean + 0.05 * torch.randn_like(mean) + texture
    inside = _pixels_inside(mean, channels.shape[2])
    cover = (inside / uniform(mean, 1, 2.5) + 0.5).clamp(0, 1)
    inlaid = torch.lerp(surfaces, surfaces.roll(1, 0), cover)
    width = uniform(mean, 2, 8)
    bevel = slope((inside / width).tanh()) * width * uniform(mean, -0.5, 0.5)
    inlaid[:, NORMAL_XY] += sometimes(0.6, bevel.clamp(-0.6, 0.6), 0 * bevel)
    return _without_height(inlaid.clamp(-1, 1))


def _pixels_inside(like: Tensor, side: int) -> Tensor:
    """How far each pixel lies within random patches or stripes."""
    device = like.device
    patches = _enlarged(torch.randn(len(like), 1, side // 32, side // 32, device=device), 32)
    angle = sometimes(0.5, uniform(like, 0, math.pi), (uniform(like) < 0.5) * math.pi / 2)
    steps = torch.arange(side, device=device)
    along = steps * angle.cos() + steps[:, None] * angle.sin()
    waves = (along * uniform(like, 0.06, 0.2) + uniform(like, 0, 2 * math.pi)).sin()
    level = sometimes(0.5, patches, waves - uniform(like, 0, 0.97))
    return level / (slope(level).norm(dim=1, keepdim=True) + 1e-6)


def _without_height(channels: Tensor) -> Tensor:
    """Few sets have a height with any fine detail, so it is learnt from the normals."""
    height = torch.zeros_like(channels[:, HEIGHT])
    return torch.cat([channels[:, : HEIGHT.start], height, channels[:, ROUGHNESS.start :]], 1)


def _disagreement(made: Tensor, given: Tensor) -> Tensor:
    """Between the slope of the new height and what was added to the normals."""
    lean = (made[:, NORMAL_XY] - _middle(_enlarged(given[:, NORMAL_XY], 2), made)).detach()
    scale = _amplitude(lean).mean(1, keepdim=True) + FAINT
    x, y = (lean / scale).split(1, 1)
    height = made[:, HEIGHT] / scale
    across = height.diff(dim=3) + (x[..., 1:] + x[..., :-1]) / 2
    down = height.diff(dim=2) - (y[..., 1:, :] + y[..., :-1, :]) / 2
    return across.abs().mean() + down.abs().mean() + _reduced(height, 4).abs().mean() / 2


def _pixel_terms(made: Tensor, real: Tensor) -> Losses:
    """`made` holds two draws for each of `real`."""
    detail = _fine(made, 4)
    real_detail = _fine(real, 4)
    scale = _amplitude(real_detail) + 2 * FAINT
    first, second = (made.unflatten(0, (2, -1)) - real) / scale
    energy = _distance(first) + _distance(second) - SPREAD * _distance(first - second)

    def mismatch(found: Tensor, wanted: Tensor, window: int) -> Tensor:
        amplitudes = _log_amplitudes(found, window).unflatten(0, (2, -1))
        return (amplitudes - _log_amplitudes(wanted, window)).abs().mean()

    changes = zip(_changes(detail), _changes(real_detail), strict=True)
    # The network's strides repeat every 4 px.
    phases = F.pixel_unshuffle(detail / _amplitude(detail).detach(), 4).mean((0, 2, 3))
    return {
        "energy": energy / 2,
        "amplitude": mismatch(detail, real_detail, real.shape[2]),
        "grain": torch.stack([mismatch(*pair, GRAIN_WINDOW) for pair in changes]).mean(),
        "pattern": (phases.square().mean() + 1e-4).sqrt(),
        "coarse": _reduced(first, 4).abs().mean(),
    }


def _changes(detail: Tensor) -> list[Tensor]:
    """Across, down, along each diagonal, and as a checkerboard. Only grain has all five.

    By amplitude alone, a frayed line would pass for a sharp one.
    """
    here, right = detail[:, :, :-1, :-1], detail[:, :, :-1, 1:]
    below, beyond = detail[:, :, 1:, :-1], detail[:, :, 1:, 1:]
    checkerboard = (here + beyond - right - below) / 2
    changes = right - here, below - here, beyond - here, right - below, checkerboard
    return [F.pad(each, (0, 1, 0, 1)) for each in changes]


def _distance(difference: Tensor) -> Tensor:
    """The mean length of patches, each taken over all channels."""
    return (F.avg_pool2d(difference.square().mean(1, keepdim=True), 4) + 1e-4).sqrt().mean()


def _amplitude(detail: Tensor) -> Tensor:
    return (detail.square().mean((2, 3), keepdim=True) + FAINT**2).sqrt()


def _log_amplitudes(detail: Tensor, window: int) -> Tensor:
    squares = detail.square().unflatten(3, (-1, window)).unflatten(2, (-1, window))
    return (squares.mean((3, 5)) + FAINT**2).log() / 2


def _normalised(channels: Tensor) -> Tensor:
    """Fine detail, whatever its amplitude. Any judge could tell a fake by that."""
    detail = _fine(channels, 4)
    return (detail / (_amplitude(detail) + FAINT)).contiguous(memory_format=torch.channels_last)


def _windows(made: Tensor, real: Tensor, border: int) -> tuple[Tensor, Tensor]:
    """Shifted at random, or the network would learn where the judges' strides fall."""
    side = (made.shape[2] - 2 * border) // GRAIN_WINDOW * GRAIN_WINDOW
    steps = torch.arange(side, device=made.device) + (made.shape[2] - side) // 2
    rows, columns = steps + torch.randint(-2, 2, (2, 1), device=made.device)
    made, real = (each.index_select(2, rows).index_select(3, columns) for each in (made, real))
    return made, real


def _middle(larger: Tensor, like: Tensor) -> Tensor:
    side = like.shape[2]
    margin = (larger.shape[2] - side) // 2
    return larger.narrow(2, margin, side).narrow(3, margin, side)


def _fine(squares: Tensor, factor: int) -> Tensor:
    """What a reduction by that factor loses."""
    return squares - _enlarged(_reduced(squares, factor), factor)


def _reduced(squares: Tensor, factor: int) -> Tensor:
    weights = _bicubic(squares.shape[2], squares.shape[2] // factor, squares.device)
    return weights @ squares @ weights.T


def _enlarged(squares: Tensor, factor: int) -> Tensor:
    weights = _bicubic(squares.shape[2], squares.shape[2] * factor, squares.device)
    return weights @ squares @ weights.T


@cache
def _bicubic(before: int, after: int, device: torch.device) -> Tensor:
    """As a matrix, whose gradient is far cheaper than that of `interpolate`."""
    identity = torch.eye(before, device=device)[None, None]
    return F.interpolate(identity, (after, before), mode="bicubic", antialias=True)[0, 0]
