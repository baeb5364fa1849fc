"""The backend's noise schedule, for a batch in which each sample has its own timestep.

At -1 a latent is clean.
"""

import torch
from stablematerials.diffusion.sampling import Schedule, add_noise, boundary, split_prediction
from torch import Tensor, nn


class Noising(nn.Module):
    signals: Tensor

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self.schedule = schedule
        self.levels = schedule.num_train_timesteps
        self.register_buffer("signals", torch.tensor([*schedule.signal, 1.0]), persistent=False)

    def signal(self, timestep: Tensor) -> Tensor:
        return self.signals[timestep].view(-1, 1, 1, 1)

    def add(self, clean: Tensor, noise: Tensor, timestep: Tensor) -> Tensor:
        return add_noise(clean, noise, self.signal(timestep))

    def target(self, clean: Tensor, noise: Tensor, timestep: Tensor) -> Tensor:
        """What the network should predict.

        The velocity is the noisy latent turned by a right angle.
        """
        if self.schedule.prediction_type == "epsilon":
            return noise
        return self.add(noise, -clean, timestep)

    def split(self, noisy: Tensor, prediction: Tensor, timestep: Tensor) -> tuple[Tensor, Tensor]:
        kind = self.schedule.prediction_type
        return split_prediction(noisy, prediction, self.signal(timestep), kind)

    def step(self, noisy: Tensor, prediction: Tensor, timestep: Tensor, earlier: Tensor) -> Tensor:
        """One step of DDIM."""
        return self.add(*self.split(noisy, prediction, timestep), earlier)

    def consistent(self, noisy: Tensor, prediction: Tensor, timestep: Tensor) -> Tensor:
        """The consistency function, which leaves a clean latent as it is."""
        time = timestep.clamp(min=0).view(-1, 1, 1, 1) * self.schedule.timestep_scaling
        return boundary(noisy, self.split(noisy, prediction, timestep)[0], time)
