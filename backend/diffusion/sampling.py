"""The noise schedule and the two samplers.

All of it runs in fp32, whatever the network's precision.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from ..core.errors import BadInput
from ..networks.config import Config, Unsupported
from ..runtime.devices import upload
from ..runtime.layout import SCHEDULER
from ..runtime.model import Model

# The network's output for a latent, a timestep and a step number.
Predict = Callable[[Tensor, int, int], Tensor]
Noise = Callable[[], Tensor]

SIGMA_DATA = 0.5


@dataclass(frozen=True)
class Schedule(Config):
    beta_start: float
    beta_end: float
    beta_schedule: Literal["linear", "scaled_linear"]
    num_train_timesteps: int = 1000
    prediction_type: Literal["epsilon", "v_prediction"] = "epsilon"
    rescale_betas_zero_snr: bool = False
    timestep_spacing: Literal["leading", "trailing"] = "leading"
    steps_offset: Literal[0, 1] = 0
    set_alpha_to_one: bool = True
    original_inference_steps: int = 50  # The grid that the consistency model was distilled on.
    timestep_scaling: float = 10.0

    FIXED: ClassVar = {"clip_sample": False, "thresholding": False, "trained_betas": None}
    IGNORED = (
        *("clip_sample_range", "dynamic_thresholding_ratio", "sample_max_value"),
        # Left in the published file by other schedulers.
        *("interpolation_type", "skip_prk_steps"),
    )

    @classmethod
    def of(cls, model: Model) -> Self:
        return model.read(SCHEDULER, cls)

    def __post_init__(self) -> None:
        if not 0 < self.beta_start <= self.beta_end < 1:
            raise Unsupported("beta_start and beta_end", (self.beta_start, self.beta_end))
        if not 0 < self.original_inference_steps <= self.num_train_timesteps <= 100_000:
            raise Unsupported("num_train_timesteps", self.num_train_timesteps)

    @cached_property
    def signal(self) -> list[float]:
        """The cumulative alpha at each timestep."""
        power = 2 if self.beta_schedule == "scaled_linear" else 1
        ends = self.beta_start ** (1 / power), self.beta_end ** (1 / power)
        amplitude = np.sqrt(np.cumprod(1 - np.linspace(*ends, self.num_train_timesteps) ** power))
        if self.rescale_betas_zero_snr:
            amplitude = (amplitude - amplitude[-1]) * amplitude[0] / (amplitude[0] - amplitude[-1])
        return (amplitude**2).tolist()

    def split(self, latent: Tensor, prediction: Tensor, timestep: int) -> tuple[Tensor, Tensor]:
        if self.prediction_type == "epsilon" and self.signal[timestep] == 0:
            problem = "The model predicts noise at zero terminal SNR, where that tells nothing."
            remedy = "Correct prediction_type or rescale_betas_zero_snr in its scheduler config."
            raise BadInput(problem, remedy)
        return split_prediction(latent, prediction, self.signal[timestep], self.prediction_type)


def split_prediction(
    latent: Tensor, prediction: Tensor, signal: float | Tensor, kind: str
) -> tuple[Tensor, Tensor]:
    """The clean latent and the noise that a prediction implies."""
    alpha = signal**0.5
    sigma = (1 - signal) ** 0.5
    if kind == "v_prediction":
        return alpha * latent - sigma * prediction, alpha * prediction + sigma * latent
    return (latent - sigma * prediction) / alpha, prediction


def add_noise(clean: Tensor, noise: Tensor, signal: float | Tensor) -> Tensor:
    return signal**0.5 * clean + (1 - signal) ** 0.5 * noise


def boundary(latent: Tensor, estimate: Tensor, time: float | Tensor) -> Tensor:
    """A consistency model's output: its clean estimate, but the latent itself as `time` nears 0."""
    variance = time**2 + SIGMA_DATA**2
    return SIGMA_DATA**2 / variance * latent + time / variance**0.5 * estimate


@dataclass(frozen=True)
class Start:
    """SDEdit (Meng et al. 2021): begin from a latent, noised `strength` of the way.

    Only `free` cells may change.
    """

    latent: Tensor
    strength: float
    free: Tensor | None = None


def lcm_timesteps(schedule: Schedule, steps: int, strength: float = 1) -> list[int]:
    grid = schedule.original_inference_steps
    _check_steps(steps, grid)
    reach = max(1, round(grid * strength))
    skipped = np.linspace(0, reach, min(steps, reach), endpoint=False).astype(int)
    return ((reach - skipped) * (schedule.num_train_timesteps // grid) - 1).tolist()


def ddim_timesteps(schedule: Schedule, steps: int, strength: float = 1) -> list[int]:
    total = schedule.num_train_timesteps
    _check_steps(steps, total - schedule.steps_offset)
    if schedule.timestep_spacing == "leading":
        stride = total // steps
        timesteps = [step * stride + schedule.steps_offset for step in reversed(range(steps))]
    else:
        timesteps = (np.arange(total, 0, -total / steps)[:steps].round().astype(int) - 1).tolist()
    return timesteps[-max(1, round(steps * strength)) :]


def step_count(sampler: str, schedule: Schedule, steps: int, strength: float) -> int:
    return len((lcm_timesteps if sampler == "lcm" else ddim_timesteps)(schedule, steps, strength))


def sample_lcm(
    predict: Predict, schedule: Schedule, steps: int, noise: Noise, start: Start | None = None
) -> Tensor:
    """Luo et al. 2023: jump to a clean latent, add less noise, and jump again."""
    clean = start.latent if start else None
    for step, timestep in enumerate(lcm_timesteps(schedule, steps, start.strength if start else 1)):
        latent = noise() if clean is None else add_noise(clean, noise(), schedule.signal[timestep])
        estimate, _ = schedule.split(latent, predict(latent, timestep, step), timestep)
        clean = _held(boundary(latent, estimate, timestep * schedule.timestep_scaling), start)
    assert clean is not None
    return clean


def sample_ddim(
    predict: Predict, schedule: Schedule, steps: int, noise: Noise, start: Start | None = None
) -> Tensor:
    """Deterministic DDIM (Song et al. 2021, eta = 0)."""
    timesteps = ddim_timesteps(schedule, steps, start.strength if start else 1)
    first_noise = noise()
    latent = first_noise
    if start:
        latent = add_noise(start.latent, first_noise, schedule.signal[timesteps[0]])
    for step, timestep in enumerate(timesteps):
        clean, direction = schedule.split(latent, predict(latent, timestep, step), timestep)
        if start and start.free is not None:
            clean = _held(clean, start)
            direction = torch.where(start.free, direction, first_noise)
        earlier = timestep - schedule.num_train_timesteps // steps
        final = 1.0 if schedule.set_alpha_to_one else schedule.signal[0]
        latent = add_noise(clean, direction, schedule.signal[earlier] if earlier >= 0 else final)
    return latent


def _held(clean: Tensor, start: Start | None) -> Tensor:
    if start is None or start.free is None:
        return clean
    return torch.where(start.free, clean, start.latent)


SAMPLERS = {"lcm": sample_lcm, "ddim": sample_ddim}


def seeded_noise(seeds: list[int], shape: tuple[int, int, int], device: torch.device) -> Noise:
    """A CPU generator per seed, so that a material depends on neither its device nor its batch."""
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def noise() -> Tensor:
        drawn = [torch.randn(shape, generator=generator) for generator in generators]
        return upload(torch.stack(drawn), device)

    return noise


def _check_steps(steps: int, most: int) -> None:
    if steps > most:
        raise BadInput(f"This model cannot take {steps} steps.", f"Use {most} or fewer.")
