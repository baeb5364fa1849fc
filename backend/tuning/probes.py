"""What a network is given in a trial, and how near its answers must be."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.request import Request
from ..imaging.maps import STACK, to_maps
from ..networks.autoencoder import Autoencoder
from ..networks.unet import UNet
from ..operations.generate import sample
from ..runtime.graphs import PLAIN_CALLS
from ..runtime.loaded import LoadedNetwork
from ..runtime.runner import Runner
from ..runtime.variants import Call

# Relative to the plain result. Rounding stays well within these; a GPU's fp32 has 11 bits.
TOLERANCES = {torch.float32: 0.005, torch.float16: 0.01, torch.bfloat16: 0.05}
MAX_MAP_ERROR = 0.01  # For what is lossy: each map's RMSE against fp32.
PROMPTS = ("red brick wall", "old oak planks", "rusty metal plate", "river pebbles")
MIN_ROUNDS = 2
TIMING_SECONDS = 0.5


@dataclass(frozen=True)
class Probe:
    method: Call
    arguments: tuple[Any, ...]

    def answer(self, network: LoadedNetwork) -> Tensor:
        return network.run(self.method, *self.arguments).cpu()


def probes(runner: Runner, network: LoadedNetwork) -> list[Probe]:
    """The first is the usual work. The others are small, uneven, and tile on one axis."""
    config = runner.vae_config
    side = config.sample_size // config.pixels_per_cell
    generator = torch.Generator().manual_seed(0)
    usual = torch.randn(1, config.latent_channels, side, side, generator=generator)
    uneven = torch.randn(2, config.latent_channels, 8, 16, generator=generator)
    if network is runner.vae:
        channels = torch.rand(1, config.in_channels, 64, 32, generator=generator) * 2 - 1
        return [
            Probe(Autoencoder.decode, (usual, "xy")),
            Probe(Autoencoder.decode, (uneven, "x")),
            Probe(Autoencoder.encode, (channels, "y")),
        ]
    prompts = torch.cat([runner.embedder.embed(text) for text in PROMPTS[:2]])
    timestep = torch.tensor([499])
    guidance = torch.tensor([float(runner.model.defaults.guidance)])
    return [
        Probe(UNet.forward, (usual, timestep, prompts[:1], guidance, "xy")),
        Probe(UNet.forward, (uneven, timestep, prompts, guidance, "x")),
    ]


def distance(answers: list[Tensor], plain: list[Tensor]) -> float:
    pairs = zip(answers, plain, strict=True)
    return max(float((one - other).norm() / other.norm()) for one, other in pairs)


def timed(network: LoadedNetwork, probe: Probe) -> tuple[float, Tensor]:
    """The shortest time, since all else on the machine can only add to it, and the last answer."""
    is_graphed = any(variant.name == "graphs" for variant in network.applied)
    for _ in range(PLAIN_CALLS + 1 if is_graphed else 0):
        probe.answer(network)
    times: list[float] = []
    while len(times) < MIN_ROUNDS or sum(times[1:]) < TIMING_SECONDS:
        started = time.perf_counter()
        answer = network.run(probe.method, *probe.arguments)  # Its check waits for the device.
        times.append(time.perf_counter() - started)
    return min(times), answer.cpu()


def maps(runner: Runner, index: int) -> Tensor:
    return to_maps(sample(runner, Request(PROMPTS[index], seed=index)).channels).cpu()


def map_error(one: Tensor, other: Tensor) -> float:
    """The worst map's RMSE."""
    return max(float((one - other)[:, part].square().mean().sqrt()) for part in STACK.values())
