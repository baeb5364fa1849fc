"""CLIP's two towers: open_clip's networks, filled from files in the layout of transformers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from open_clip.transformer import QuickGELU, TextTransformer, VisionTransformer
from torch import Tensor, nn

from ..config import Config, Unsupported

# Our tensor name, and the published tensors that are concatenated to make it.
Sources = Mapping[str, list[str]]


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
        *("dropout", "attention_dropout", "initializer_factor", "initializer_range", "bos_token_id", "pad_token_id"),
    )

    def __post_init__(self) -> None:
        if not self.num_attention_heads or self.hidden_size % self.num_attention_heads:
            raise Unsupported("num_attention_heads", self.num_attention_heads)

    def for_open_clip(self) -> dict[str, Any]:
        return {
            "width": self.hidden_size,
            "layers": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "mlp_ratio": self.intermediate_size / self.hidden_size,
            "output_dim": self.projection_dim,
            "act_layer": QuickGELU if self.hidden_act == "quick_gelu" else nn.GELU,
        }


@dataclass(frozen=True)
class TextConfig(TowerConfig):
    max_position_embeddings: int
    vocab_size: Literal[49408]
    eos_token_id: Literal[2, 49407]  # With either, transformers pools at CLIP's end-of-text token.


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
        **dict.fromkeys(["do_center_crop", "do_convert_rgb", "do_normalize", "do_rescale", "do_resize"], True),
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


class TextTower(TextTransformer):
    TRANSPOSED = ("text_projection",)

    def __init__(self, config: TextConfig) -> None:
        super().__init__(config.max_position_embeddings, config.vocab_size, **config.for_open_clip())
        with torch.device("cpu"):  # The mask is in no file, so it must be real even when the weights are not yet.
            self.attn_mask = self.build_causal_mask()
        self.sources: Sources = {
            "token_embedding.weight": ["text_model.embeddings.token_embedding.weight"],
            "positional_embedding": ["text_model.embeddings.position_embedding.weight"],
            **_block_sources("text_model", config.num_hidden_layers),
            **_layer_sources("ln_final", "text_model.final_layer_norm"),
            "text_projection": ["text_projection.weight"],
        }

    def embed(self, tokens: Tensor) -> Tensor:
        return self(tokens).float()


class VisionTower(VisionTransformer):
    TRANSPOSED = ("proj",)

    def __init__(self, config: VisionConfig) -> None:
        super().__init__(config.image_size, config.patch_size, **config.for_open_clip())
        self.sources: Sources = {
            "class_embedding": ["vision_model.embeddings.class_embedding"],
            "conv1.weight": ["vision_model.embeddings.patch_embedding.weight"],
            "positional_embedding": ["vision_model.embeddings.position_embedding.weight"],
            **_layer_sources("ln_pre", "vision_model.pre_layrnorm"),
            **_block_sources("vision_model", config.num_hidden_layers),
            **_layer_sources("ln_post", "vision_model.post_layernorm"),
            "proj": ["visual_projection.weight"],
        }

    def embed(self, pixels: Tensor) -> Tensor:
        return self(pixels.to(self.conv1.weight.dtype)).float()


def _layer_sources(ours: str, published: str) -> Sources:
    return {f"{ours}.{kind}": [f"{published}.{kind}"] for kind in ("weight", "bias")}


def _block_sources(tower: str, layers: int) -> Sources:
    names = {
        "ln_1": "layer_norm1",
        "attn.out_proj": "self_attn.out_proj",
        "ln_2": "layer_norm2",
        "mlp.c_fc": "mlp.fc1",
        "mlp.c_proj": "mlp.fc2",
    }
    sources: dict[str, list[str]] = {}
    for index in range(layers):
        ours, published = f"transformer.resblocks.{index}", f"{tower}.encoder.layers.{index}"
        for our_layer, published_layer in names.items():
            sources |= _layer_sources(f"{ours}.{our_layer}", f"{published}.{published_layer}")
        for kind in ("weight", "bias"):
            sources[f"{ours}.attn.in_proj_{kind}"] = [f"{published}.self_attn.{part}_proj.{kind}" for part in "qkv"]
    return sources
