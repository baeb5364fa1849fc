"""The autoencoder between nine material channels in [-1, 1] and the UNet's latent."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from ..core.request import SAMPLE_SIZE_RANGE, SAMPLE_SIZE_STEP, Tile
from ..imaging.tiling import wrap, wraps
from .config import Config, Unsupported
from .layers import Attention, Conv, Resnet, Upsample, from_tokens, to_tokens

EPS = 1e-6


@dataclass(frozen=True)
class AutoencoderConfig(Config):
    in_channels: Literal[9]
    out_channels: Literal[9]
    latent_channels: int
    block_out_channels: list[int]
    down_block_types: list[Literal["DownEncoderBlock2D"]]
    up_block_types: list[Literal["UpDecoderBlock2D"]]
    layers_per_block: int
    norm_num_groups: int
    sample_size: int
    scaling_factor: float
    mid_block_add_attention: bool = True

    # Overflow is detected instead, so that half precision serves wherever it works.
    IGNORED = ("force_upcast",)
    FIXED: ClassVar = {
        "act_fn": "silu",
        "latents_mean": None,
        "latents_std": None,
        "shift_factor": None,
        "use_post_quant_conv": True,
        "use_quant_conv": True,
    }

    def __post_init__(self) -> None:
        levels = len(self.block_out_channels)
        if not levels == len(self.down_block_types) == len(self.up_block_types) <= 4:
            raise Unsupported("block_out_channels", self.block_out_channels)
        smallest, largest = SAMPLE_SIZE_RANGE
        if self.sample_size not in range(smallest, largest + 1, SAMPLE_SIZE_STEP):
            raise Unsupported("sample_size", self.sample_size)

    @property
    def pixels_per_cell(self) -> int:
        return 2 ** (len(self.block_out_channels) - 1)


class SpatialAttention(Attention):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__(width, heads=1, bias=True)
        self.group_norm = nn.GroupNorm(groups, width, EPS)

    def forward(self, x: Tensor) -> Tensor:
        return x + from_tokens(super().forward(to_tokens(self.group_norm(x))), x)


class Middle(nn.Module):
    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        width = config.block_out_channels[-1]
        groups = config.norm_num_groups
        self.resnets = nn.ModuleList(Resnet(width, width, groups, EPS) for _ in range(2))
        self.attentions = nn.ModuleList()
        if config.mid_block_add_attention:
            self.attentions.append(SpatialAttention(width, groups))

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        x = self.resnets[0](x, tile)
        for attention in self.attentions:
            x = attention(x)
        return self.resnets[1](x, tile)


class Downsample(nn.Module):
    """Unlike the UNet's, it pads only the right and the bottom."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, stride=2)

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        wrap_y, wrap_x = wraps(tile)
        return self.conv(F.pad(wrap(x, tile, before=0), (0, 1 - wrap_x, 0, 1 - wrap_y)))


class Level(nn.Module):
    def __init__(self, inputs: int, width: int, layers: int, groups: int) -> None:
        super().__init__()
        self.resnets = nn.ModuleList(
            Resnet(width if index else inputs, width, groups, EPS) for index in range(layers)
        )
        self.downsamplers = nn.ModuleList()
        self.upsamplers = nn.ModuleList()

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        for layer in (*self.resnets, *self.downsamplers, *self.upsamplers):
            x = layer(x, tile)
        return x


class Encoder(nn.Module):
    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        widths = config.block_out_channels
        groups = config.norm_num_groups
        self.conv_in = Conv(config.in_channels, widths[0])
        self.down_blocks = nn.ModuleList()
        for index, width in enumerate(widths):
            level = Level(widths[max(index - 1, 0)], width, config.layers_per_block, groups)
            if index < len(widths) - 1:
                level.downsamplers.append(Downsample(width))
            self.down_blocks.append(level)
        self.mid_block = Middle(config)
        self.conv_norm_out = nn.GroupNorm(groups, widths[-1], EPS)
        self.conv_out = Conv(widths[-1], 2 * config.latent_channels)

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        for layer in (self.conv_in, *self.down_blocks, self.mid_block):
            x = layer(x, tile)
        return self.conv_out(F.silu(self.conv_norm_out(x)), tile)


class Decoder(nn.Module):
    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        widths = config.block_out_channels[::-1]
        groups = config.norm_num_groups
        self.conv_in = Conv(config.latent_channels, widths[0])
        self.mid_block = Middle(config)
        self.up_blocks = nn.ModuleList()
        for index, width in enumerate(widths):
            level = Level(widths[max(index - 1, 0)], width, config.layers_per_block + 1, groups)
            if index < len(widths) - 1:
                level.upsamplers.append(Upsample(width))
            self.up_blocks.append(level)
        self.conv_norm_out = nn.GroupNorm(groups, widths[-1], EPS)
        self.conv_out = Conv(widths[-1], config.out_channels)

    def forward(self, x: Tensor, tile: Tile) -> Tensor:
        for layer in (self.conv_in, self.mid_block, *self.up_blocks):
            x = layer(x, tile)
        return self.conv_out(F.silu(self.conv_norm_out(x.float()), inplace=True), tile)


class Autoencoder(nn.Module):
    # In half precision the last layer could give 16-bit height only a few hundred levels.
    ALWAYS_FP32 = ("decoder.conv_norm_out.", "decoder.conv_out.")

    def __init__(self, config: AutoencoderConfig) -> None:
        super().__init__()
        self.scale = config.scaling_factor
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.quant_conv = nn.Conv2d(2 * config.latent_channels, 2 * config.latent_channels, 1)
        self.post_quant_conv = nn.Conv2d(config.latent_channels, config.latent_channels, 1)

    def encode(self, channels: Tensor, tile: Tile) -> Tensor:
        """The mean of the posterior, at the UNet's scale."""
        features = self.encoder(channels.to(self.quant_conv.weight.dtype), tile)
        mean, _ = self.quant_conv(features).chunk(2, 1)
        return mean.float() * self.scale

    def decode(self, latent: Tensor, tile: Tile) -> Tensor:
        unscaled = (latent / self.scale).to(self.post_quant_conv.weight.dtype)
        return self.decoder(self.post_quant_conv(unscaled), tile)
