"""Stage 7: one-stage guided distillation (Luo et al. 2023), of the UNet and of the refiner."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
from stablematerials.networks.unet import UNet, UNetConfig
from torch import Tensor

from ..loop.parts import frozen
from ..loop.run import Run
from ..loop.stage import Losses
from ..settings import require
from .diffusion import Diffusion, DiffusionSettings, copy_of, predict
from .refiner import Refiner

GUIDANCE_WIDTH = 256
HUBER = 1e-3


@dataclass(frozen=True)
class ConsistencySettings(DiffusionSettings):
    skip: int = 20
    guidance: list[float] = field(default_factory=lambda: [1.0, 15.0])

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.skip, "a skip of at least 1")
        is_range = len(self.guidance) == 2 and 1 <= self.guidance[0] <= self.guidance[1]
        require(is_range, "guidance as [low, high] from 1")


class Consistency(Diffusion):
    NAME = "consistency"
    SETTINGS = ConsistencySettings
    NEEDS = (*Diffusion.NEEDS, "unet")
    MAKES = ("unet_lcm",)
    OUTDATES = ()
    TEACHER: ClassVar = "unet"
    PREVIEW = "lcm", 4
    settings: ConsistencySettings

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.teacher = frozen(run.needed(self.TEACHER, self.NAME), self.TEACHER, UNet, UNetConfig)

    def starting_network(self, run: Run) -> tuple[UNet, UNetConfig]:
        """The teacher, plus what a far longer distillation did to the model being fine-tuned."""
        student, config = copy_of(run.needed(self.TEACHER, self.NAME), self.TEACHER, GUIDANCE_WIDTH)
        part = self.MAKES[0]
        start = None if run.has_new_latent else run.start
        if not (start and start.has(self.TEACHER) and start.has(part)):
            return student, config
        if start.config(part, UNetConfig) == config:
            before = start.load(self.TEACHER, UNet, UNetConfig).state_dict()
            after = start.load(part, UNet, UNetConfig).state_dict()
            for name, weight in student.state_dict().items():
                weight += after[name].float() - before.get(name, 0)
        return student, config

    def forward(self, step: int) -> Losses:
        noising = self.noising
        count, side = self.settings.crop(step)
        latent, prompt, unconditional = self.draw(self.latents, count, side)
        tile = self.padding()
        grid = noising.schedule.original_inference_steps
        timestep = (self.timesteps(count, grid) + 1) * (noising.levels // grid) - 1
        earlier = (timestep - self.settings.skip).clamp(min=-1)
        guidance = torch.empty(count, device=self.device).uniform_(*self.settings.guidance)
        noisy = noising.add(latent, torch.randn_like(latent), timestep)

        def jump(start: Tensor, time: Tensor) -> Tensor:
            prediction = predict(self.unet, start, time, prompt, tile, guidance)
            return noising.consistent(start, prediction, time)

        with torch.no_grad():
            plain = predict(self.teacher, noisy, timestep, unconditional, tile)
            prompted = predict(self.teacher, noisy, timestep, prompt, tile)
            guided = plain.lerp(prompted, guidance.view(-1, 1, 1, 1))
            target = jump(noising.step(noisy, guided, timestep, earlier), earlier)
        error = self.squared(jump(noisy, timestep) - target, timestep)
        return {"consistency": (error + HUBER**2).sqrt().mean()}


class RefinerConsistency(Consistency):
    NAME = "refiner-consistency"
    NEEDS = (*Consistency.NEEDS, "refiner")
    MAKES = ("refiner_lcm",)
    TEACHER = "refiner"
    LATENTS = ("details",)

    @classmethod
    def obstacle(cls, run: Run) -> str | None:
        return Refiner.obstacle(run) or (None if run.source("refiner") else "there is no refiner")
