"""What one gets from diffusers and from OpenVINO, for comparison."""

import random
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL, LCMScheduler, UNet2DConditionModel
from diffusers.pipelines import LatentConsistencyModelPipeline
from stablematerials.runtime.devices import fast_halves
from stablematerials.runtime.prompts import make_tokenizer
from torch import Tensor, nn
from transformers import CLIPTextModelWithProjection

PARTS = {
    "text_encoder": CLIPTextModelWithProjection,
    "unet_lcm": UNet2DConditionModel,
    "vae": AutoencoderKL,
}


class Diffusers:
    """The LCM pipeline on diffusers' networks, with circular padding and channels last."""

    ON_CPU = torch.float32

    def __init__(self, model: str, device: str) -> None:
        self.device = torch.device(device)
        self.dtype = self.ON_CPU if device == "cpu" else torch.float16
        self.text, self.unet, self.vae = (
            kind.from_pretrained(model, subfolder=part).to(self.device, self.dtype)
            for part, kind in PARTS.items()
        )
        self.scheduler = LCMScheduler.from_pretrained(model, subfolder="scheduler")
        self.tokenizer = make_tokenizer(77)
        self.convolutions = convolutions(self.unet)
        self.prepare()

    def prepare(self) -> None:
        self.unet.to(memory_format=torch.channels_last)
        self.vae.to(memory_format=torch.channels_last)
        for convolution in convolutions(self.vae):
            convolution.padding_mode = "circular"

    def set_tiling(self, on: bool) -> None:
        for convolution in self.convolutions:
            convolution.padding_mode = "circular" if on else "zeros"

    def embed(self, tokens: Tensor) -> Tensor:
        return self.text(tokens).text_embeds

    def denoise(self, latent: Tensor, timestep: Tensor, prompt: Tensor, strength: Tensor) -> Tensor:
        return self.unet(latent, timestep, prompt, timestep_cond=strength).sample

    def decode(self, latent: Tensor) -> Tensor:
        return self.vae.decode(latent).sample

    @torch.no_grad()
    def generate(self, text: str, count: int) -> tuple[Tensor, Tensor]:
        """From seed 1, at 512 px in 4 steps with guidance 10: latents, and channels on the host."""
        embedding = self.embed(self.tokenizer(text).to(self.device))
        prompt = embedding[:, None].repeat(count, 1, 1)
        embed = LatentConsistencyModelPipeline.get_guidance_scale_embedding
        strength = embed(None, torch.tensor([9.0] * count), 256).to(self.device, self.dtype)
        generator = torch.Generator().manual_seed(1)
        shape = count, self.unet.config.in_channels, 64, 64
        latent = torch.randn(shape, generator=generator).to(self.device)
        self.scheduler.set_timesteps(4)
        on_device = self.scheduler.timesteps.to(self.device)
        for step, timestep in enumerate(self.scheduler.timesteps):
            self.set_tiling(step >= 1)
            inputs = latent.to(self.dtype), on_device[step].clone(), prompt, strength
            prediction = self.denoise(*inputs).float()
            stepped = self.scheduler.step(prediction, timestep, latent, generator=generator)
            latent = stepped.prev_sample
        unscaled = (latent / self.vae.config.scaling_factor).to(self.dtype)
        return latent, self.decode(unscaled).float().cpu()


class Expert(Diffusers):
    """B: compiled as well, under CUDA graphs on a GPU, and with prepacked weights on a CPU."""

    ON_CPU = (*fast_halves(torch.device("cpu")), torch.float32)[0]

    def prepare(self) -> None:
        super().prepare()
        options = {"freezing": True}
        if self.device.type != "cpu":
            options = {"triton.cudagraphs": True}
            torch.backends.cudnn.benchmark = True
            self.unet.fuse_qkv_projections()
            self.text.compile(dynamic=False, options=options)
        for network in (self.unet, self.vae.decoder):
            network.compile(fullgraph=True, dynamic=False, options=options)

    def set_tiling(self, on: bool) -> None:
        super().set_tiling(on)
        torch.compiler.cudagraph_mark_step_begin()


class OpenVino(Diffusers):
    """diffusers' networks, exported and converted. It takes bf16 where the processor has it."""

    def prepare(self) -> None:
        # It lays out the weights its own way, so channels last would only cost another copy.
        for convolution in convolutions(self.vae):
            convolution.padding_mode = "circular"
        self.compiled: dict[str, Any] = {}

    def set_tiling(self, on: bool) -> None:
        super().set_tiling(on)
        self.tiles = on

    def denoise(self, latent: Tensor, timestep: Tensor, prompt: Tensor, strength: Tensor) -> Tensor:
        inputs = latent, timestep[None], prompt, strength
        return self._run(f"unet {self.tiles}", _Method(self.unet, super().denoise), inputs)

    def decode(self, latent: Tensor) -> Tensor:
        return self._run("vae", _Method(self.vae, super().decode), (latent,))

    def _run(self, name: str, network: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        import openvino

        if name not in self.compiled:
            exported = torch.export.export(network, inputs)
            shapes = [list(each.shape) for each in inputs]
            converted = openvino.convert_model(exported, input=shapes)
            options = {"PERFORMANCE_HINT": "LATENCY"}
            options["INFERENCE_NUM_THREADS"] = str(torch.get_num_threads())
            self.compiled[name] = openvino.compile_model(converted, "CPU", options)
        return torch.from_numpy(self.compiled[name]([each.numpy() for each in inputs])[0])


class _Method(nn.Module):
    """Only a module can be exported with its weights."""

    def __init__(self, network: nn.Module, method: Any) -> None:
        super().__init__()
        self.network = network
        self.method = method

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.method(*inputs)


class Published(Diffusers):
    """A: the published pipeline's method. It rolls at every convolution, and pads the latent."""

    MARGIN = 4

    def prepare(self) -> None:
        self.rolling = False
        self.shift = (0, 0)
        for convolution in convolutions(self.unet, smallest=1):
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

    def _unroll(
        self, convolution: Any, inputs: tuple[Tensor, ...], output: Tensor
    ) -> Tensor | None:
        if not self.rolling:
            return None
        stride = convolution.stride[0]
        inner = slice(self.MARGIN // stride, -self.MARGIN // stride)
        return output[..., inner, inner].roll([-shift // stride for shift in self.shift], (2, 3))


def convolutions(network: nn.Module, smallest: int = 3) -> list[nn.Conv2d]:
    found = (each for each in network.modules() if isinstance(each, nn.Conv2d))
    return [each for each in found if each.kernel_size[0] >= smallest]


BASELINES = {"A": Published, "B": Expert, "OpenVINO": OpenVino}
