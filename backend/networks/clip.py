"""CLIP's two towers."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import Config, Unsupported
from .layers import attend, to_tokens


@dataclass(frozen=True)
class TowerConfig(Config):
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    projection_dim: int
    hidden_act: Literal["quick_gelu", "gelu"]

    FIXED: ClassVar = {"layer_norm_eps": 1e-5, "num_channels": 3}
    IGNORED = (
        *("architectures", "model_type", "transformers_version", "torch_dtype", "dtype"),
        *(
            "dropout",
            "attention_dropout",
            "initializer_factor",
            "initializer_range",
            "bos_token_id",
            "pad_token_id",
        ),
    )

    def __post_init__(self) -> None:
        if not self.num_attention_heads or self.hidden_size % self.num_attention_heads:
            raise Unsupported("num_attention_heads", self.num_attention_heads)


@dataclass(frozen=True)
class TextConfig(TowerConfig):
    max_position_embeddings: int
    vocab_size: Literal[49408]
    eos_token_id: Literal[2, 49407]  # With either, transformers pools at CLIP's end-of-text token.
    # Our own option: this value of an embedding is near 0 for text unlike all that it was taught.
    familiarity_index: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.familiarity_index or 0) >= self.projection_dim:
            raise Unsupported("familiarity_index", self.familiarity_index)


@dataclass(frozen=True)
class VisionConfig(TowerConfig):
    image_size: int
    patch_size: int


@dataclass(frozen=True)
class ProcessorConfig(Config):
    size: dict
    crop_size: dict
    image_mean: list[float]
    image_std: list[float]

    IGNORED = ("image_processor_type", "processor_class")
    FIXED: ClassVar = {
        **dict.fromkeys(
            ["do_center_crop", "do_convert_rgb", "do_normalize", "do_rescale", "do_resize"], True
        ),
        "resample": 3,
        "rescale_factor": 1 / 255,
    }

    def __post_init__(self) -> None:
        side = self.size.get("shortest_edge")
        if not isinstance(side, int):
            raise Unsupported("size", self.size)
        if self.crop_size != {"height": side, "width": side}:
            raise Unsupported("crop_size", self.crop_size)
        for option in ("image_mean", "image_std"):
            if len(getattr(self, option)) != 3:
                raise Unsupported(option, getattr(self, option))

    @property
    def side(self) -> int:
        return self.size["shortest_edge"]


class Layer(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        width = config.hidden_size
        inner = config.intermediate_size
        self.heads = config.num_attention_heads
        self.is_quick = config.hidden_act == "quick_gelu"
        self.layer_norm1 = nn.LayerNorm(width)
        self.layer_norm2 = nn.LayerNorm(width)
        self.self_attn = nn.ModuleDict(
            {f"{name}_proj": nn.Linear(width, width) for name in ("q", "k", "v", "out")}
        )
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, inner), "fc2": nn.Linear(inner, width)})

    def forward(self, x: Tensor, causal: bool) -> Tensor:
        *projections, out = self.self_attn.values()
        kernel = partial(F.scaled_dot_product_attention, is_causal=causal)
        x = x + out(attend(self.layer_norm1(x), projections, self.heads, kernel))
        h = self.mlp["fc1"](self.layer_norm2(x))
        return x + self.mlp["fc2"](h * (1.702 * h).sigmoid() if self.is_quick else F.gelu(h))


class Encoder(nn.Module):
    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))

    def forward(self, x: Tensor, causal: bool) -> Tensor:
        for layer in self.layers:
            x = layer(x, causal)
        return x


class TextTower(nn.Module):
    def __init__(self, config: TextConfig) -> None:
        super().__init__()
        width = config.hidden_size
        model = self.text_model = _group(
            encoder=Encoder(config), final_layer_norm=nn.LayerNorm(width)
        )
        model.embeddings = _group(
            token_embedding=_table(config.vocab_size, width, 0.02),
            position_embedding=_table(config.max_position_embeddings, width, 0.01),
        )
        self.text_projection = nn.Linear(width, config.projection_dim, bias=False)

    @property
    def words(self) -> nn.Embedding:
        return self.text_model.embeddings.token_embedding

    def embed(self, tokens: Tensor) -> Tensor:
        model = self.text_model
        tables = self.text_model.embeddings
        x = self.words(tokens) + tables.position_embedding.weight[: tokens.shape[1]]
        x = model.encoder(x, causal=True)
        # The end token has the highest number.
        at_end = x[torch.arange(len(x), device=x.device), tokens.argmax(1)]
        return self.text_projection(model.final_layer_norm(at_end)).float()


class VisionTower(nn.Module):
    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        width = config.hidden_size
        patch = config.patch_size
        model = self.vision_model = _group(
            pre_layrnorm=nn.LayerNorm(width),
            encoder=Encoder(config),
            post_layernorm=nn.LayerNorm(width),
        )
        model.embeddings = _group(
            class_embedding=nn.Parameter(_spread(width**-0.5, width)),
            patch_embedding=nn.Conv2d(3, width, patch, patch, bias=False),
            position_embedding=_table((config.image_size // patch) ** 2 + 1, width, width**-0.5),
        )
        self.visual_projection = nn.Linear(width, config.projection_dim, bias=False)

    def embed(self, pixels: Tensor) -> Tensor:
        model = self.vision_model
        tables = self.vision_model.embeddings
        patches = to_tokens(tables.patch_embedding(pixels.to(tables.class_embedding.dtype)))
        x = torch.cat([tables.class_embedding.expand(len(pixels), 1, -1), patches], 1)
        x = model.pre_layrnorm(x + tables.position_embedding.weight)
        x = model.encoder(x, causal=False)
        return self.visual_projection(model.post_layernorm(x[:, 0])).float()


def _group(**members: nn.Module | nn.Parameter) -> Any:
    """A level in the published tensor names."""
    group = nn.Module()
    for name, member in members.items():
        setattr(group, name, member)
    return group


def _spread(deviation: float, *shape: int) -> Tensor:
    bound = 3**0.5 * deviation
    return nn.init.uniform_(torch.empty(shape), -bound, bound)


def _table(rows: int, width: int, deviation: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(_spread(deviation, rows, width), freeze=False)
