"""Stage 7: one-stage guided distillation (Luo et al. 2023), of the base network and of
the refiner.
"""

from typing import ClassVar

import torch
from stablematerials.networks.unet import UNet, UNetConfig

from ..loop import Losses
from ..parts import frozen
from ..run import Run
from ..settings import ConsistencySettings
from .diffusion import DiffusionTask, copy_of, predict

GUIDANCE_WIDTH = 256
HUBER = 1e-3


class ConsistencyTask(DiffusionTask):
    PART = "unet_lcm"
    TEACHER: ClassVar = "unet"
    PREVIEW = "lcm", 4
    settings: ConsistencySettings

    def __init__(self, run: Run, stage: str) -> None:
        super().__init__(run, stage)
        self.teacher = frozen(run.needed(self.TEACHER, stage), self.TEACHER, UNet, UNetConfig)

    def starting_network(self, run: Run, stage: str) -> tuple[UNet, UNetConfig]:
        """The teacher, plus whatever distillation did to the model that is being fine-tuned: that
        takes far longer.
        """
        student, config = copy_of(run.needed(self.TEACHER, stage), self.TEACHER, GUIDANCE_WIDTH)
        start = None if run.is_finished("multi-encoder") else run.start
        if (
            start
            and start.has(self.TEACHER)
            and start.has(self.PART)
            and start.config(self.PART, UNetConfig) == config
        ):
            before, after = (
                start.load(part, UNet, UNetConfig).state_dict()
                for part in (self.TEACHER, self.PART)
            )
            for name, weight in student.state_dict().items():
                weight += after[name].float() - before.get(name, 0)
        return student, config

    def forward(self, step: int) -> Losses:
        settings = self.settings
        noising = self.noising
        count, side = self.settings.crop(step)
        latent, prompt, unconditional = self.draw(self.latents, count, side)
        tile = self.padding()
        grid = noising.schedule.original_inference_steps
        timestep = (self.timesteps(count, grid) + 1) * (noising.levels // grid) - 1
        earlier = (timestep - settings.skip).clamp(min=-1)
        guidance = torch.empty(count, device=self.device).uniform_(*settings.guidance)
        noisy = noising.add(latent, torch.randn_like(latent), timestep)
        with torch.no_grad():
            plain, prompted = (
                predict(self.teacher, noisy, timestep, each, tile)
                for each in (unconditional, prompt)
            )
            stepped = noising.step(
                noisy, plain.lerp(prompted, guidance.view(-1, 1, 1, 1)), timestep, earlier
            )
            target = noising.consistent(
                stepped, predict(self.unet, stepped, earlier, prompt, tile, guidance), earlier
            )
        guess = noising.consistent(
            noisy, predict(self.unet, noisy, timestep, prompt, tile, guidance), timestep
        )
        return {"consistency": (self.squared(guess - target, timestep) + HUBER**2).sqrt().mean()}


class RefinerConsistencyTask(ConsistencyTask):
    PART = "refiner_lcm"
    TEACHER = "refiner"
    DATA = ("details",)
