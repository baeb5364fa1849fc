"""The denoising UNet: Stable Diffusion 1.5's shape, conditioned on a single CLIP token."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.request import Tile
from .config import Config, Unsupported
from .layers import Attention, Conv, Resnet, Upsample, from_tokens, sinusoids, to_tokens


@dataclass(frozen=True)
class UNetConfig(Config):
    in_channels: int
    out_channels: int
    block_out_channels: list[int]
    down_block_types: list[Literal["DownBlock2D", "CrossAttnDownBlock2D"]]
    up_block_types: list[Literal["UpBlock2D", "CrossAttnUpBlock2D"]]
    layers_per_block: int
    attention_head_dim: int  # Despite its name, the number of heads.
    cross_attention_dim: int
    norm_num_groups: int
    norm_eps: float = 1e-5
    # The width of the guidance embedding, which a consistency model has.
    time_cond_proj_dim: int | None = None
    # With these three the prompt also scales and shifts every resnet. A small network learns far
    # faster so than through cross-attention alone. diffusers takes the prompt as `class_labels`.
    class_embed_type: Literal["projection", None] = None
    projection_class_embeddings_input_dim: int | None = None
    resnet_time_scale_shift: Literal["default", "scale_shift"] = "default"

    IGNORED = ("sample_size", "dropout", "addition_embed_type_num_heads")
    FIXED: ClassVar = {
        "act_fn": "silu",
        "addition_embed_type": None,
        "addition_time_embed_dim": None,
        "attention_type": "default",
        "center_input_sample": False,
        "class_embeddings_concat": False,
        "conv_in_kernel": 3,
        "conv_out_kernel": 3,
        "cross_attention_norm": None,
        "downsample_padding": 1,
        "dual_cross_attention": False,
        "encoder_hid_dim": None,
        "encoder_hid_dim_type": None,
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        "mid_block_only_cross_attention": None,
        "mid_block_scale_factor": 1,
        "mid_block_type": "UNetMidBlock2DCrossAttn",
        "num_attention_heads": None,
        "num_class_embeds": None,
        "only_cross_attention": False,
        "resnet_out_scale_factor": 1,
        "resnet_skip_time_act": False,
        "reverse_transformer_layers_per_block": None,
        "time_embedding_act_fn": None,
        "time_embedding_dim": None,
        "time_embedding_type": "positional",
        "timestep_post_act": None,
        "transformer_layers_per_block": 1,
        "upcast_attention": False,
        "use_linear_projection": False,
    }

    def __post_init__(self) -> None:
        widths = self.block_out_channels
        heads = self.attention_head_dim
        if not len(widths) == len(self.down_block_types) == len(self.up_block_types) <= 4:
            raise Unsupported("block_out_channels", widths)
        if not heads or widths[-1] % heads:
            raise Unsupported("attention_head_dim", heads)
        class_width = self.projection_class_embeddings_input_dim
        if class_width != (self.cross_attention_dim if self.class_embed_type else None):
            raise Unsupported("projection_class_embeddings_input_dim", class_width)

    @property
    def time_width(self) -> int:
        return 4 * self.block_out_channels[0]


class TimeEmbedding(nn.Module):
    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        width = config.block_out_channels[0]
        guidance_width = config.time_cond_proj_dim
        self.cond_proj = nn.Linear(guidance_width, width, bias=False) if guidance_width else None
        self.linear_1 = nn.Linear(width, config.time_width)
        self.linear_2 = nn.Linear(config.time_width, config.time_width)

    def forward(self, timestep: Tensor, guidance: Tensor) -> Tensor:
        dtype = self.linear_1.weight.dtype
        sin, cos = sinusoids(timestep, self.linear_1.in_features, shift=0)
        x = torch.cat([cos, sin], 1).to(dtype)
        if self.cond_proj:
            waves = sinusoids((guidance - 1) * 1000, self.cond_proj.in_features, shift=1)
            x = x + self.cond_proj(torch.cat(waves, 1).to(dtype))
        return self.linear_2(F.silu(self.linear_1(x)))


class PromptEmbedding(nn.Module):
    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.linear_1 = nn.Linear(config.cross_attention_dim, config.time_width)
        self.linear_2 = nn.Linear(config.time_width, config.time_width)

    def forward(self, prompt: Tensor) -> Tensor:
        return self.linear_2(F.silu(self.linear_1(prompt)))


class PromptAttention(nn.Module):
    """Cross-attention to one token, which is that token's value at every position.

    `to_q` and `to_k` cannot affect it. They are here so that the published format loads and saves
    whole.
    """

    def __init__(self, width: int, prompt_width: int) -> None:
        super().__init__()
        self.to_q = nn.Linear(width, width, bias=False).requires_grad_(False)
        self.to_k = nn.Linear(prompt_width, width, bias=False).requires_grad_(False)
        self.to_v = nn.Linear(prompt_width, width, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width))

    def forward(self, prompt: Tensor) -> Tensor:
        return self.to_out(self.to_v(prompt))[:, None]


class GatedGelu(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj = nn.Linear(inputs, 2 * outputs)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.proj(x).chunk(2, -1)
        return value * F.gelu(gate)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, config: UNetConfig) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn1 = Attention(width, config.attention_head_dim, bias=False)
        self.norm2 = nn.LayerNorm(width).requires_grad_(False)  # It would feed only `attn2.to_q`.
        self.attn2 = PromptAttention(width, config.cross_attention_dim)
        self.norm3 = nn.LayerNorm(width)
        feed_forward = nn.Sequential(
            GatedGelu(width, 4 * width), nn.Identity(), nn.Linear(4 * width, width)
        )
        self.ff = nn.ModuleDict({"net": feed_forward})

    def forward(self, x: Tensor, prompt: Tensor) -> Tensor:
        x = x + self.attn1(self.norm1(x)) + self.attn2(prompt)
        return x + self.ff["net"](self.norm3(x))


class Transformer(nn.Module):
    def __init__(self, width: int, config: UNetConfig) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(config.norm_num_groups, width, 1e-6)
        self.proj_in = nn.Conv2d(width, width, 1)
        self.proj_out = nn.Conv2d(width, width, 1)
        self.transformer_blocks = nn.ModuleList([TransformerBlock(width, config)])

    def forward(self, x: Tensor, prompt: Tensor) -> Tensor:
        tokens = self.transformer_blocks[0](to_tokens(self.proj_in(self.norm(x))), prompt)
        return x + self.proj_out(from_tokens(tokens, x))


class Downsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = Conv(width, width, stride=2)

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        return self.conv(x, tile)


class Level(nn.Module):
    """The layers at one resolution.

    There is a resnet for each of `inputs`, and a transformer after each of the first `attentions`.
    """

    def __init__(self, inputs: list[int], width: int, attentions: int, config: UNetConfig) -> None:
        super().__init__()
        groups = config.norm_num_groups
        eps = config.norm_eps
        scales = config.resnet_time_scale_shift == "scale_shift"
        self.resnets = nn.ModuleList(
            Resnet(channels, width, groups, eps, config.time_width, scales) for channels in inputs
        )
        self.attentions = nn.ModuleList(Transformer(width, config) for _ in range(attentions))
        self.downsamplers = nn.ModuleList()
        self.upsamplers = nn.ModuleList()

    def layer(self, index: int, x: Tensor, tile: Tile, time: Tensor, prompt: Tensor) -> Tensor:
        x = self.resnets[index](x, tile, time)
        return self.attentions[index](x, prompt) if index < len(self.attentions) else x


class UNet(nn.Module):
    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        widths = config.block_out_channels
        layers = config.layers_per_block
        self.time_embedding = TimeEmbedding(config)
        self.class_embedding = PromptEmbedding(config) if config.class_embed_type else None
        self.conv_in = Conv(config.in_channels, widths[0])

        skips = [widths[0]]
        self.down_blocks: Any = nn.ModuleList()
        for width, kind in zip(widths, config.down_block_types, strict=True):
            inputs = [skips[-1]] + [width] * (layers - 1)
            level = Level(inputs, width, layers if "Attn" in kind else 0, config)
            self.down_blocks.append(level)
            if len(self.down_blocks) < len(widths):
                level.downsamplers.append(Downsample(width))
            skips += [width] * (layers + len(level.downsamplers))

        self.mid_block = Level([widths[-1]] * 2, widths[-1], 1, config)

        below = widths[-1]
        self.up_blocks: Any = nn.ModuleList()
        for width, up_kind in zip(reversed(widths), config.up_block_types, strict=True):
            inputs = [channels + skips.pop() for channels in [below] + [width] * layers]
            level = Level(inputs, width, len(inputs) if "Attn" in up_kind else 0, config)
            below = width
            self.up_blocks.append(level)
            if skips:
                level.upsamplers.append(Upsample(width))

        self.conv_norm_out = nn.GroupNorm(config.norm_num_groups, widths[0], config.norm_eps)
        self.conv_out = Conv(widths[0], config.out_channels)

    def forward(
        self, latent: Tensor, timestep: Tensor, prompt: Tensor, guidance: Tensor, tile: Tile
    ) -> Tensor:
        """Predict noise or velocity in fp32.

        `prompt` is (B, D); `timestep` and `guidance` are (B,) or (1,).
        """
        dtype = self.conv_in.weight.dtype
        prompt = prompt.to(dtype)
        time = self.embed(timestep, prompt, guidance)
        x, skips = self.descend(latent.to(dtype), tile, time, prompt)
        for level in self.up_blocks:
            for index in range(len(level.resnets)):
                x = level.layer(index, torch.cat([x, skips.pop()], 1), tile, time, prompt)
            for upsample in level.upsamplers:
                x = upsample(x, tile)
        return self.conv_out(F.silu(self.conv_norm_out(x)), tile).float()

    def embed(self, timestep: Tensor, prompt: Tensor, guidance: Tensor) -> Tensor:
        """What every resnet is told."""
        time = self.time_embedding(timestep, guidance)
        if self.class_embedding:
            time = time + self.class_embedding(prompt)
        return F.silu(time)

    def descend(
        self, latent: Tensor, tile: Tile, time: Tensor, prompt: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The encoder half: the features at the bottom, and the skip connections."""
        x = self.conv_in(latent, tile)
        skips = [x]
        for level in self.down_blocks:
            for index in range(len(level.resnets)):
                x = level.layer(index, x, tile, time, prompt)
                skips.append(x)
            for downsample in level.downsamplers:
                x = downsample(x, tile)
                skips.append(x)
        for index in range(2):
            x = self.mid_block.layer(index, x, tile, time, prompt)
        return x, skips
