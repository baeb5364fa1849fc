"""What one gets from diffusers, for comparison."""

import random
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, LCMScheduler, UNet2DConditionModel
from diffusers.pipelines import LatentConsistencyModelPipeline
from open_clip import SimpleTokenizer
from torch import Tensor, nn
from transformers import CLIPTextModelWithProjection


class Diffusers:
    """The LCM pipeline on diffusers' networks. It tiles by circular padding, in channels-last layout."""

    def __init__(self, model: Path, device: torch.device) -> None:
        self.device, self.dtype = device, torch.float32 if device.type == "cpu" else torch.float16
        self.text = CLIPTextModelWithProjection.from_pretrained(model / "text_encoder").to(device, self.dtype)
        self.unet = UNet2DConditionModel.from_pretrained(model / "unet_lcm").to(device, self.dtype)
        self.vae = AutoencoderKL.from_pretrained(model / "vae").to(device, self.dtype)
        self.scheduler = LCMScheduler.from_pretrained(model / "scheduler")
        self.tokenizer = SimpleTokenizer()
        self.prepare()

    def prepare(self) -> None:
        self.unet.to(memory_format=torch.channels_last)
        self.vae.to(memory_format=torch.channels_last)
        for convolution in convolutions(self.vae):
            convolution.padding_mode = "circular"

    def set_tiling(self, on: bool) -> None:
        for convolution in convolutions(self.unet):
            convolution.padding_mode = "circular" if on and convolution.kernel_size != (1, 1) else "zeros"

    def decode(self, latent: Tensor) -> Tensor:
        return self.vae.decode(latent).sample

    @torch.inference_mode()
    def generate(self, text: str, seed: int, size: int, steps: int = 4, guidance: float = 10) -> tuple[Tensor, Tensor]:
        """The latent, and the decoded channels on the host."""
        prompt = self.text(self.tokenizer(text).to(self.device)).text_embeds[:, None]
        embed = LatentConsistencyModelPipeline.get_guidance_scale_embedding
        strength = embed(None, torch.tensor([guidance - 1.0]), 256).to(self.device, self.dtype)
        generator = torch.Generator().manual_seed(seed)
        latent = torch.randn(1, self.unet.config.in_channels, size // 8, size // 8, generator=generator).to(self.device)
        self.scheduler.set_timesteps(steps)
        for step, timestep in enumerate(self.scheduler.timesteps):
            self.set_tiling(step >= steps // 4)
            prediction = self.unet(latent.to(self.dtype), timestep, prompt, timestep_cond=strength).sample
            latent = self.scheduler.step(prediction.float(), timestep, latent, generator=generator).prev_sample
        return latent, self.decode((latent / self.vae.config.scaling_factor).to(self.dtype)).float().cpu()


class Published(Diffusers):
    """The published pipeline's method: it rolls and pads around every convolution, and decodes a wrapped-out latent."""

    MARGIN = 4

    def prepare(self) -> None:
        self.rolling, self.shift = False, (0, 0)
        for convolution in convolutions(self.unet):
            convolution.register_forward_pre_hook(self._roll)
            convolution.register_forward_hook(self._unroll)

    def set_tiling(self, on: bool) -> None:
        self.rolling = on

    def decode(self, latent: Tensor) -> Tensor:
        return super().decode(F.pad(latent, [8] * 4, "circular"))[..., 64:-64, 64:-64]

    def _roll(self, convolution: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if not self.rolling:
            return None
        self.shift = (2 * random.randrange(4), 2 * random.randrange(4))
        return F.pad(inputs[0].roll(self.shift, (2, 3)), [self.MARGIN] * 4, "circular")

    def _unroll(self, convolution: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if not self.rolling:
            return None
        stride = convolution.stride[0]
        inner = slice(self.MARGIN // stride, -self.MARGIN // stride)
        return output[..., inner, inner].roll([-shift // stride for shift in self.shift], (2, 3))


def convolutions(network: nn.Module) -> list[nn.Conv2d]:
    return [module for module in network.modules() if isinstance(module, nn.Conv2d)]
