"""Networks on their way into and out of a model folder."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import torch
from stablematerials.diffusion.sampling import Schedule
from stablematerials.networks.autoencoder import AutoencoderConfig
from stablematerials.networks.clip import ProcessorConfig, TextConfig, VisionConfig
from stablematerials.networks.config import Config
from stablematerials.networks.unet import UNetConfig
from stablematerials.runtime.layout import CONFIG, weights_file
from stablematerials.runtime.model import Model
from torch import nn

from ..storage import write_json, write_tensors

Network = TypeVar("Network", bound=nn.Module)
# What diffusers and transformers need, beyond our own options, to know a file.
HEADERS: dict[type, dict[str, Any]] = {
    AutoencoderConfig: {"_class_name": "AutoencoderKL"},
    UNetConfig: {"_class_name": "UNet2DConditionModel"},
    Schedule: {"_class_name": "DDIMScheduler", "clip_sample": False},
    TextConfig: {"architectures": ["CLIPTextModelWithProjection"], "model_type": "clip_text_model"},
    VisionConfig: {
        "architectures": ["CLIPVisionModelWithProjection"],
        "model_type": "clip_vision_model",
    },
    ProcessorConfig: {"image_processor_type": "CLIPImageProcessor"},
}


def write_config(file: Path, config: Config, **more: Any) -> None:
    write_json(file, {**HEADERS.get(type(config), {}), **asdict(config), **more})


def write_part(folder: Path, part: str, network: nn.Module, config: Config, **more: Any) -> None:
    write_config(folder / part / CONFIG, config, **more)
    write_tensors(folder / weights_file(part), network.state_dict(), {})


def frozen(model: Model, part: str, build: Callable[[Any], Network], kind: type[Config]) -> Network:
    """In fp32 and in its own memory: its file may change during weeks of training."""
    network = model.load(part, build, kind).requires_grad_(False)
    for weight in network.parameters():
        weight.data = weight.to(torch.float32, copy=True)
    return network


@torch.no_grad()
def warm_start(network: Network, source: nn.Module) -> Network:
    """Copy each tensor that `source` has under the same name and shape."""
    tensors = source.state_dict()
    for name, tensor in network.state_dict().items():
        if name in tensors and tensors[name].shape == tensor.shape:
            tensor.copy_(tensors[name])
    return network
