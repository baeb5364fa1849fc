"""Real materials with their prompts, drawn and encoded on the device at every step.

So no two are at the same offset, and the starter's subjects come in every colour.
"""

from typing import NamedTuple

import torch
from stablematerials.imaging.maps import BASECOLOR
from stablematerials.networks.autoencoder import Autoencoder
from torch import Tensor

from ..data.augment import from_bytes, with_ninth
from ..data.tiles import Tiles
from ..loop.run import Run
from ..recolouring import recoloured, sometimes_other_colours
from ..starter.subjects import subjects, with_colour
from .latents import latent_store

RECOLOURED = 0.4  # The share of the starter's subjects that are given a random colour.
PROMPT_NOISE = 0.15  # A tower gives only roughly the prompt that it was taught.
PLAIN = 0.12  # A deviation. Busier materials are drawn more often, as they have more to teach.


class Drawn(NamedTuple):
    number: Tensor
    colour: Tensor  # Its mean colour, which need not be its own.
    prompt: Tensor


class Examples:
    def __init__(self, run: Run, device: torch.device) -> None:
        samples = list(run.examples)
        stored = [each.tensors["tile"] for each in samples]
        self.tiles = Tiles(stored, device)
        self.side = run.vae_config.sample_size
        self.ninth = run.ninth
        self.knows_colours = run.data.subjects
        spreads = [torch.std_mean(from_bytes(each.to(device)), (1, 2)) for each in stored]
        self.deviations, self.means = (torch.stack(each) for each in zip(*spreads, strict=True))
        odds = self.deviations[:, :5].mean(1).clamp(max=2 * PLAIN) + PLAIN
        self.thresholds = (odds.cumsum(0) / odds.sum())[:-1]

        if self.knows_colours:
            known = [subjects()[each.name] for each in samples]
            prompts = [each.code(torch.zeros(3))[None] for each in known]
            pitches = [each.pitch[::-1] for each in known]
            unconditional = torch.zeros_like(prompts[0][0])
        else:
            embedded = [each.tensors for each in latent_store(run, "materials")]
            prompts = [torch.stack([each["text"], each["image"][0]]) for each in embedded]
            pitches = [(0, 0) for _ in samples]
            unconditional = embedded[0]["unconditional"]
        self.prompts = torch.stack(prompts).to(device)
        self.unconditional = unconditional.to(device)
        self.pitches = torch.tensor(pitches, device=device).clamp(min=1)  # Down and across.

    def __len__(self) -> int:
        return len(self.means)

    def draw(self, count: int) -> Drawn:
        device = self.means.device
        number = torch.bucketize(torch.rand(count, device=device), self.thresholds)
        prompt = self.prompts[number, torch.randint(self.prompts.shape[1], (count,), device=device)]
        prompt = prompt + PROMPT_NOISE * prompt.std(1, keepdim=True) * torch.randn_like(prompt)
        colour = self.own_colour(number)
        if self.knows_colours:
            colour = sometimes_other_colours(colour, RECOLOURED)
            prompt = with_colour(prompt, colour)
        return Drawn(number, colour, prompt)

    def own_colour(self, number: Tensor) -> Tensor:
        return self.means[number, BASECOLOR]

    def corners(self, number: Tensor) -> Tensor:
        """Anywhere, except that courses stay where a UNet can tell from its strides they belong."""
        pitches = self.pitches[number]
        anywhere = torch.rand(pitches.shape, device=pitches.device) * self.tiles.sizes[number]
        return anywhere.long() // pitches * pitches

    def in_colour(self, number: Tensor, corners: Tensor, side: int, colour: Tensor) -> Tensor:
        channels = self.tiles.windows(number, corners, side)
        return recoloured(channels, self.own_colour(number), colour).clamp(-1, 1)

    @torch.no_grad()
    def encoded(self, vae: Autoencoder, number: Tensor, corners: Tensor, colour: Tensor) -> Tensor:
        channels = self.in_colour(number, corners, self.side, colour)
        return vae.encode(with_ninth(channels, self.ninth), "xy")

    def is_seamless(self, number: Tensor) -> Tensor:
        """Whether a window of the model's size tiles."""
        return (self.side % self.tiles.sizes[number] == 0).all(1)
