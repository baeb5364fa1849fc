"""A consistency network learns from what its own sampler makes, which must look like the real set.

Denoising gives the average of all that might be, which is soft. Here statistics are compared and
critics are asked, so any sharp result will do. The gradient goes back through all four steps.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from stablematerials.core.request import Tile
from stablematerials.imaging.maps import BASECOLOR, USED
from stablematerials.networks.autoencoder import AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from torch import Tensor, nn

from ..critic import Critic, advice, follow
from ..data.tiles import shifted
from ..loop.parts import write_part
from ..loop.run import Run
from ..loop.stage import Losses
from ..losses import hinge
from ..recolouring import restored
from ..settings import LoopSettings, require
from ..texture import Features, random_views, seen_as
from .denoising import ResidentStage
from .diffusion import copy_of, predict
from .examples import Drawn
from .targets import LAYERS, PERIOD, Targets, at_pitch, centred, folded

STEPS = 4
EARLY = 0.12  # The share of samples that are judged before their last step.
EDITED = 0.6  # In every other pass, the share that begin from a real latent.
FOREIGN = 0.3  # Of those, the share whose source is another material.
WEAKEST = 0.15  # An edit's strength.
CROP_MEAN_SLACK = 0.02  # By about this much, a crop's mean may differ from the whole's.
# The critics see this much noise, so that they cannot go by rounding or by an exactly flat map.
PIXEL_NOISE = 0.006
LATENT_NOISE = 0.25
FLAT = 0.08  # Under a map's deviation, when it is scaled for the critic.
CRITIC_RAMP = 0.04  # The share of the stage over which the critics gain their say.


@dataclass(frozen=True)
class AppearanceSettings(LoopSettings):
    """Most fields weigh the loss term of that name."""

    decoded: int = 256  # The side of the part of each sample that is decoded.
    texture: float = 1.0
    means: float = 6.0
    repeats: float = 2.0  # Keeps courses in their place, and anything else from repeating.
    fidelity: float = 2.0  # Keeps an edit near its source.
    reconstruction: float = 4.0  # Keeps the decoder true to the encoder.
    # How hard each critic pulls, against all the terms that meet it.
    pixel_critic: float = 1.0
    latent_critic: float = 0.5
    critic_width: int = 64
    decoder: bool = True  # Whether it learns too.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.decoded and self.decoded % 64 == 0, "a decoded side that is a multiple of 64")
        require(self.critic_width, "a critic_width")


class Appearance(ResidentStage):
    NAME = "appearance"
    SETTINGS = AppearanceSettings
    NEEDS = ("encoder", "unet", "unet_lcm")
    MAKES = ("unet_lcm", "decoder")
    CYCLE = 2
    PREVIEW = "lcm", STEPS
    settings: AppearanceSettings

    def __init__(self, run: Run) -> None:
        super().__init__(run, *_starting_network(run))
        self.vae.decoder.requires_grad_(self.settings.decoder)
        self.features = Features(LAYERS)
        self.guidance = run.recipe["sampling"].guidance
        self.decoded = min(self.settings.decoded, run.vae_config.sample_size)
        self.margin = self.decoded // 16  # At a crop's edge, the decoder saw the wrong neighbours.

        width = self.settings.critic_width
        kinds = len(run.examples)
        hints = dict(enumerate(self.features.widths[-2:], 1))
        pixels = Critic(USED.stop, [width, 2 * width, 3 * width, 3 * width], kinds, hints)
        latents = Critic(self.config.in_channels, [2 * width, 3 * width], kinds, {})
        self.discriminator = nn.ModuleDict({"pixels": pixels, "latents": latents})

    def load_data(self) -> None:
        super().load_data()
        self.targets = Targets(self.examples, self.features, self.decoded - 2 * self.margin)

    def worth_compiling(self) -> list[nn.Module]:
        return [self.unet, self.vae.encoder, self.vae.decoder]

    def forward(self, step: int) -> Losses:
        """Even passes generate as the sampler does. In odd ones all steps wrap, as in an edit."""
        examples = self.examples
        asked = examples.draw(self.settings.micro_batch)
        chance, strength = torch.rand(2, len(asked.number), device=self.device)
        edited = EDITED * (step % self.CYCLE)
        strength = torch.where(chance < edited, WEAKEST + (1 - WEAKEST) * strength, 1)
        is_foreign = chance < edited * FOREIGN
        shown = torch.where(is_foreign, asked.number.roll(1), asked.number)
        corners = examples.corners(shown)
        source = examples.encoded(self.vae, shown, corners, asked.colour)

        latent, signal = self._sample(asked.prompt, source, strength, "xy" if edited else "none")
        spread = centred(source).square().mean((1, 2, 3)) + 0.05
        losses = {"fidelity": (signal * (latent - source).square().mean((1, 2, 3)) / spread).mean()}
        # The weaker an edit of another material, the less it need look like what was asked for.
        weights = torch.where(is_foreign, strength.square(), 1)
        pitches = (examples.pitches[shown] // self.cell).clamp(min=1)
        strays = folded(latent) - at_pitch(folded(source), pitches)
        losses["repeats"] = (
            ~is_foreign * (strays.square().mean((1, 2, 3)) / spread).log1p()
        ).mean()

        inset = (self.cells - self.decoded // self.cell) // (2 * PERIOD) * PERIOD
        corners = corners + inset * self.cell + self.margin
        # Whole periods, so that courses lie as in the real crop.
        offsets = PERIOD * torch.randint_like(corners, self.cells // PERIOD)
        latent = shifted(latent, offsets, self.cells)
        critics = {"latent critic": self._judge_latent(latent, source, asked.number, shown)}
        count = (len(source) + 3) // 4 if self.settings.decoder else 0
        decoded = self._decode(torch.cat([latent, source[:count]]), inset)
        made, again = decoded.split([len(latent), count])
        real = examples.tiles.windows(shown, corners, made.shape[2])
        judged, critics["pixel critic"] = self._judge_pixels(made, real, asked, shown, weights)
        losses |= judged
        if count:
            wanted = examples.in_colour(shown, corners, made.shape[2], asked.colour)[:count]
            # At half size, since the finest detail is the decoder's own to invent.
            losses["reconstruction"] = F.avg_pool2d(again - wanted, 2).abs().mean()
        return critics | {name: getattr(self.settings, name) * losses[name] for name in losses}

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.settings.decoder:
            write_part(folder, "vae", self.vae, self.vae_source.config("vae", AutoencoderConfig))

    def _sample(
        self, prompt: Tensor, source: Tensor, strength: Tensor, first: Tile
    ) -> tuple[Tensor, Tensor]:
        """The latents, and how much of each one's source its first step could see."""
        noising = self.noising
        guidance = torch.full_like(strength, self.guidance)
        timesteps = []
        results = []
        latent = source * (strength < 1).view(-1, 1, 1, 1)
        latent.requires_grad_(torch.is_grad_enabled())  # Or the first step is compiled apart.
        for step in range(STEPS):
            # Near enough to the sampler's own, which lie on a grid, to include them.
            jitter = 0.05 * torch.rand_like(strength) - 0.015 if step else 0
            timesteps.append((noising.levels * strength * (1 - step / STEPS + jitter)).long() - 1)
            noisy = noising.add(latent, torch.randn_like(latent), timesteps[-1])
            tile = "xy" if step else first
            prediction = predict(self.unet, noisy, timesteps[-1], prompt, tile, guidance)
            latent = noising.consistent(noisy, prediction, timesteps[-1])
            results.append(latent)
        chance = torch.rand_like(strength).view(-1, 1, 1, 1)
        for step in reversed(range(STEPS - 1)):
            latent = torch.where(chance < EARLY * (step + 1) / (STEPS - 1), results[step], latent)
        return latent, noising.signal(timesteps[0]).flatten()

    def _decode(self, latent: Tensor, inset: int) -> Tensor:
        inside = slice(inset, inset + self.decoded // self.cell)
        crops = latent[..., inside, inside].contiguous(memory_format=torch.channels_last)
        trimmed = slice(self.margin, -self.margin)
        return self.vae.decode(crops, "xy")[:, USED, trimmed, trimmed].float()

    def _judge_latent(self, made: Tensor, real: Tensor, asked: Tensor, shown: Tensor) -> Tensor:
        """From afar, where layout shows. Gives the critic's own loss."""
        edge = self.cells // (8 * PERIOD) * PERIOD  # A real window may have a seam there.
        inside = slice(edge, self.cells - edge)

        def scores(latent: Tensor, number: Tensor) -> list[Tensor]:
            seen = centred(latent[..., inside, inside])
            noisy = seen + LATENT_NOISE * torch.randn_like(seen)
            return self.discriminator["latents"](noisy, [], number)

        self._follow(made, scores(made, asked), self.settings.latent_critic)
        return _hinges(scores(real, shown), scores(made.detach(), asked))

    def _judge_pixels(
        self, made: Tensor, real: Tensor, asked: Drawn, shown: Tensor, weights: Tensor
    ) -> tuple[Losses, Tensor]:
        """Close up, and in the material's own colour. Also gives the critic's own loss."""
        examples = self.examples
        number = asked.number
        means = torch.cat([asked.colour, examples.means[number, BASECOLOR.stop :]], 1)
        strays = ((made.mean((2, 3)) - means).square() + CROP_MEAN_SLACK**2).sqrt().mean(1)
        made = restored(made, examples.own_colour(number), asked.colour)
        view = random_views(made)
        maps = self.features.maps(seen_as(made, view))
        distances = self.targets.distance(made, maps, number, view)

        def scores(channels: Tensor, maps: list[Tensor], number: Tensor) -> list[Tensor]:
            noisy = centred(channels) + PIXEL_NOISE * torch.randn_like(channels)
            scaled = noisy / (examples.deviations[number] + FLAT)[..., None, None]
            hints = self.targets.standardised(maps[-2:], number, view)
            return self.discriminator["pixels"](scaled, hints, number)

        self._follow(made, scores(made, maps, number), self.settings.pixel_critic)
        of_real = scores(real, self.features.maps(seen_as(real, view)), shown)
        of_made = scores(made.detach(), [each.detach() for each in maps], number)
        # With the logarithm, one sample that is far off cannot swamp the others.
        texture = (weights * 4 * (distances / 4).log1p()).mean()
        return {"texture": texture, "means": (weights * strays).mean()}, _hinges(of_real, of_made)

    def _follow(self, made: Tensor, scores: list[Tensor], share: float) -> None:
        if share and made.requires_grad:
            ramp = (self.progress / CRITIC_RAMP).clamp(max=1)
            follow(made, advice(scores, made), share * ramp)


def _hinges(real: list[Tensor], made: list[Tensor]) -> Tensor:
    return torch.stack([hinge(*pair) for pair in zip(real, made, strict=True)]).mean()


def _starting_network(run: Run) -> tuple[UNet, UNetConfig]:
    """A consistency network for this latent goes on learning. Else the UNet becomes one."""
    name = Appearance.NAME
    earlier = run.source("unet_lcm", name)
    if earlier and (run.maker("unet_lcm", name) or not run.has_new_latent):
        guidance_width = earlier.config("unet_lcm", UNetConfig).time_cond_proj_dim
        return copy_of(earlier, "unet_lcm", guidance_width)
    return copy_of(run.needed("unet", name), "unet", guidance_width=None)
