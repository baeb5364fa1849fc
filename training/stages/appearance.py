"""A consistency network learns from what its own sampler makes, which must look like the real set.

Denoising gives the average of all that might be, which is soft. Here only statistics are compared,
so any sharp result will do.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from stablematerials.core.request import Tile
from stablematerials.diffusion.sampling import lcm_timesteps
from stablematerials.imaging.maps import BASECOLOR, USED
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from torch import Tensor

from ..data.augment import below, chance, cropped, from_bytes, pick, window
from ..data.store import Sample
from ..loop.parts import frozen, write_part
from ..loop.run import Run
from ..loop.stage import Losses
from ..recolouring import restored, sometimes_other_colours
from ..settings import require
from ..starter.subjects import with_colour
from ..texture import VIEWS, Features, base_colour, moments, relief, shaded, total_distance
from .diffusion import Diffusion, DiffusionSettings, copy_of, predict
from .targets import CLOSE_LAYERS, LAYERS, MARGIN, Targets, folded, stored_moments, with_slopes

USUAL_VIEWS = (shaded, shaded, base_colour, relief)
STEPS = 4
# After how many of them a sample is judged. The gradient goes back through the last two.
STOPS = (1, 2, 2, 3, 3, 4, 4, 4, 4)
OTHER_TIMESTEPS = 0.2  # The share of passes with timesteps as in edits and at other step counts.
CROP_MEAN_SLACK = 0.02  # By about this much, a crop's mean may differ from the whole's.


@dataclass(frozen=True)
class AppearanceSettings(DiffusionSettings):
    """Most fields weigh the loss term of that name. `crops` are those of the denoising term."""

    sampled: int = 256  # The side of each sample, in pixels.
    decoded: int = 128  # The side of the part of it that is decoded.
    close: float = 1.0
    far: float = 0.7
    means: float = 6.0
    repeats: float = 2.0  # Keeps courses in their place, and anything else from repeating.
    denoising: float = 1.5  # Keeps an edit near its source.
    reconstruction: float = 6.0  # Keeps the decoder true to the encoder.
    decoder: bool = True  # Whether it learns too.
    recoloured: float = 0.3  # The share of the starter's subjects asked for in a random colour.

    def __post_init__(self) -> None:
        super().__post_init__()
        in_steps = self.sampled % 64 == 0 and self.decoded % 64 == 0
        require(in_steps, "sampled and decoded sides that are multiples of 64")
        require(0 < self.decoded <= self.sampled, "a decoded side of at most the sampled one")


class Appearance(Diffusion):
    NAME = "appearance"
    SETTINGS = AppearanceSettings
    NEEDS = (*Diffusion.NEEDS, "unet", "unet_lcm")
    MAKES = ("unet_lcm", "decoder")
    OUTDATES = ()
    PREVIEW = "lcm", STEPS
    settings: AppearanceSettings

    @classmethod
    def prepare(cls, run: Run, accelerator: Accelerator) -> None:
        super().prepare(run, accelerator)
        if accelerator.is_main_process:
            settings = run.recipe[cls.NAME]
            Targets(run, settings.sampled, settings.decoded).prepare(accelerator)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        targets = Targets(run, self.settings.sampled, self.settings.decoded)
        self.targets = targets.store
        self.sketch = targets.sketch()
        self.features = Features(LAYERS)
        self.examples = run.examples
        self.knows_colours = run.data.subjects
        self.guidance = run.recipe["sampling"].guidance
        self.vae = frozen(self.vae_source, "vae", Autoencoder, AutoencoderConfig)
        self.vae.decoder.requires_grad_(self.settings.decoder)

    def starting_network(self, run: Run) -> tuple[UNet, UNetConfig]:
        """A consistency network for this latent goes on learning. Else the UNet becomes one."""
        has_new_latent = run.is_finished("multi-encoder") and not run.maker("unet_lcm", self.NAME)
        earlier = run.source("unet_lcm", self.NAME)
        if earlier and not has_new_latent:
            guidance_width = earlier.config("unet_lcm", UNetConfig).time_cond_proj_dim
            return copy_of(earlier, "unet_lcm", guidance_width)
        return super().starting_network(run)

    def forward(self, step: int) -> Losses:
        settings = self.settings
        numbers = self.choose(self.latents, settings.micro_batch)
        targets = [self.targets[number] for number in numbers]
        own_means = self._stacked(targets, "means")
        own = own_means[:, BASECOLOR]
        prompts, colours = self._prompts(numbers, own)
        latent = self._sample(prompts)
        crops = torch.stack([cropped(each, settings.decoded // self.cell) for each in latent])
        made = self._decode(crops)

        asked = torch.cat([colours, own_means[:, BASECOLOR.stop :]], 1)
        strays = (made.mean((2, 3)) - asked).square()
        repeats = (folded(latent) - self._stacked(targets, "repeating")).square().mean((1, 2, 3))
        losses = {
            "close": self._close(restored(made, own, colours), targets),
            "far": self._far(latent, targets, (colours != own).any(1).tolist()),
            "means": (strays + CROP_MEAN_SLACK**2).sqrt().mean(),
            "repeats": (repeats / (self._stacked(targets, "variance") + 0.05)).log1p().mean(),
        }
        if (
            step % 2 and settings.decoder
        ):  # These two only hold things in place, so they take turns.
            losses["reconstruction"] = self._reconstruction()
        else:
            losses["denoising"] = self._denoising(step // 2)
        return {name: getattr(settings, name) * loss for name, loss in losses.items()}

    def previewing_vae(self) -> Autoencoder:
        return self.vae

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.settings.decoder:
            write_part(folder, "vae", self.vae, self.vae_source.config("vae", AutoencoderConfig))

    def _prompts(self, numbers: list[int], own_colours: Tensor) -> tuple[Tensor, Tensor]:
        """The prompts, and the mean colours that they ask for."""
        pictured = chance(self.settings.image_share)
        rows = [self.noisy_prompt(self.latents[number], 0, pictured) for number in numbers]
        prompts = torch.stack(rows).to(self.device)
        if not self.knows_colours:
            return prompts, own_colours
        colours = sometimes_other_colours(own_colours, self.settings.recoloured)
        return with_colour(prompts, colours), colours

    def _sample(self, prompts: Tensor) -> Tensor:
        noising = self.noising
        timesteps = lcm_timesteps(noising.schedule, STEPS)
        if chance(OTHER_TIMESTEPS):
            later = torch.randint(noising.levels // 20, timesteps[0], (STEPS - 1,))
            timesteps[1:] = sorted(later.tolist(), reverse=True)
        stop = pick(STOPS)
        cells = self.settings.sampled // self.cell
        latent = prompts.new_zeros(len(prompts), self.config.in_channels, cells, cells)
        guidance = prompts.new_tensor([self.guidance])
        for step in range(stop):
            timestep = torch.tensor([timesteps[step]], device=self.device)
            noise = torch.randn_like(latent)
            noisy = noising.add(latent, noise, timestep) if step else noise
            # The real sampler's first step pads with zeros, but most of its cells see no edge.
            tile: Tile = "none" if step == 0 and chance(0.5) else "xy"
            with torch.set_grad_enabled(torch.is_grad_enabled() and step >= stop - 2):
                prediction = predict(self.unet, noisy, timestep, prompts, tile, guidance)
                latent = noising.consistent(noisy, prediction, timestep)
        return latent

    def _decode(self, crops: Tensor) -> Tensor:
        return _trimmed(self.vae.decode(crops, "xy")[:, USED].float())

    def _close(self, made: Tensor, targets: list[Sample]) -> Tensor:
        views = [VIEWS.index(pick(USUAL_VIEWS)) for _ in targets]
        seen = self._look(made, views, targets, "close", CLOSE_LAYERS)
        pixels = with_slopes(made) / self._stacked(targets, "deviations")[..., None, None]
        wanted = stored_moments(targets, ["pixels" for _ in targets], self.device)
        return _tempered(seen + total_distance([moments(pixels)], wanted))

    def _far(self, latent: Tensor, targets: list[Sample], is_recoloured: list[bool]) -> Tensor:
        # A sketch is too rough to take back to its own colour.
        views = [VIEWS.index(relief if each else pick(USUAL_VIEWS)) for each in is_recoloured]
        sketches = self.sketch(latent, self._stacked(targets, "means"))
        return _tempered(self._look(sketches, views, targets, "far", len(LAYERS)))

    def _look(
        self, made: Tensor, views: list[int], targets: list[Sample], name: str, layers: int
    ) -> Tensor:
        """The distance of each sample from its target, in its own view."""
        pictures = [VIEWS[view](each) for view, each in zip(views, made.split(1), strict=True)]
        wanted = stored_moments(targets, [f"{name}{view}" for view in views], self.device)
        return total_distance(self.features(torch.cat(pictures), layers), wanted)

    def _denoising(self, step: int) -> Tensor:
        count, side = self.settings.crop(step)
        batch = self.draw(self.latents, (count + 1) // 2, side)
        timestep = self.timesteps(len(batch.latent), self.noising.levels)
        _, _, loss = self.denoise(batch, timestep, self.padding(side))
        return loss

    def _reconstruction(self) -> Tensor:
        """At half size, since the finest detail is the decoder's own to invent."""
        number = below(len(self.latents))
        latent = self.latents[number].tensors["latent"][0]
        top = below(latent.shape[1])
        left = below(latent.shape[2])
        side = self.settings.decoded
        made = self._decode(window(latent, top, left, side // self.cell)[None].to(self.device))
        whole = self.examples[number].tensors["tile"]
        real = from_bytes(window(whole, top * self.cell, left * self.cell, side))
        real = _trimmed(real[None].to(self.device))
        return F.l1_loss(F.avg_pool2d(made, 2), F.avg_pool2d(real, 2))

    def _stacked(self, targets: list[Sample], name: str) -> Tensor:
        return torch.stack([target.tensors[name] for target in targets]).to(self.device)


def _trimmed(channels: Tensor) -> Tensor:
    return channels[..., MARGIN:-MARGIN, MARGIN:-MARGIN]


def _tempered(distances: Tensor) -> Tensor:
    """Their mean, in which one that is far off cannot swamp the others."""
    return (4 * (distances / 4).log1p()).mean()
