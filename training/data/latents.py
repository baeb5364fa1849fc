"""Latents and CLIP vectors, computed once: the networks that make them are frozen, and cost more
than a UNet's step.
"""

from functools import cached_property, partial

import torch
from safetensors.torch import load_file
from stablematerials.core.errors import BadInput
from stablematerials.core.request import Tile
from stablematerials.diffusion.conditions import UNCONDITIONAL
from stablematerials.imaging.lazy import fitted, resize
from stablematerials.imaging.maps import BASECOLOR
from stablematerials.imaging.pixels import to_image
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.runtime.embedder import Embedder
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.precision import is_finite
from stablematerials.runtime.weights import assign
from torch import Tensor

from ..loop import seed
from ..rendering import ambient
from ..run import Run
from ..stages.encoders import TEXTURE_ENCODER, finished_vae
from ..stages.multi_encoder import MapEncoder
from .augment import below, from_bytes, randomly_turned, with_ninth
from .store import Entry, Sample, Store


def latent_store(run: Run, kind: str) -> Store:
    """Each sample holds `latent` and `image` for each of its views, and one `text` and one
    `unconditional`.
    """
    return Store(run.folder / "data/latents" / kind)


class Encoding:
    def __init__(self, run: Run, stage: str, device: torch.device) -> None:
        self.run = run
        self.device = device
        self.model = finished_vae(run, stage)
        self.vae = LoadedNetwork(
            self.model, "vae", Autoencoder, AutoencoderConfig, device, [torch.float32]
        )
        self.embedder = Embedder(run.needed("text_encoder", stage), device, [torch.float32])

    def entries(self, kind: str) -> list[Entry]:
        store = self.run.textures if kind == "textures" else self.run.materials
        return [
            (entry["key"], partial(self._encode, store, number, kind))
            for number, entry in enumerate(store.index)
            if kind != "details" or "details" in store[number].tensors
        ]

    @cached_property
    def _texture_encoder(self) -> MapEncoder:
        if not self.run.is_finished("texture-encoder"):
            raise BadInput(
                "Textures need the texture encoder.", "Run --stage texture-encoder first."
            )
        config = self.model.config("vae", AutoencoderConfig)
        encoder = MapEncoder(config, BASECOLOR, config.latent_channels)
        assign(encoder, load_file(self.run.result("texture-encoder") / TEXTURE_ENCODER))
        return encoder.to(self.device)

    @torch.no_grad()
    def _encode(self, store: Store, number: int, kind: str) -> Sample:
        sample = store[number]
        settings = self.run.recipe["data"]
        seed(settings.seed, kind, number)
        whole = from_bytes(sample.tensors["tile"])
        # When refining, the prompt describes the whole material and not the patch.
        if kind == "details":
            views = list(from_bytes(sample.tensors["details"]))
            shown = [whole]
        else:
            views = shown = [whole, *(_another_view(whole) for _ in range(settings.views - 1))]
        tile: Tile = "none" if kind == "details" else "xy"
        images = torch.cat(
            [self.embedder.embed(to_image(self._picture(view[None]))) for view in shown]
        )
        tensors = {
            "latent": torch.cat([self._latent(view[None], tile) for view in views]).half(),
            "image": images.expand(len(views), -1).contiguous(),
            "text": self.embedder.embed(sample.caption)[0] if sample.caption else images[0].clone(),
            "unconditional": self.embedder.embed(UNCONDITIONAL)[0].clone(),
        }
        return Sample(sample.name, sample.caption, tensors)

    def _latent(self, view: Tensor, tile: Tile) -> Tensor:
        if view.shape[1] > 3:
            return self.vae.run(
                Autoencoder.encode, with_ninth(view, self.run.ninth), tile, check=is_finite
            )
        scale = self.model.config("vae", AutoencoderConfig).scaling_factor
        return self._texture_encoder(view.to(self.device), tile)[0] * scale

    def _picture(self, view: Tensor) -> Tensor:
        size = view.shape[3], view.shape[2]
        return ambient(
            resize(view, fitted(size, self.embedder.processor.side * max(size) // min(size)), "xy")
        )


def _another_view(whole: Tensor) -> Tensor:
    """Of the same shape: a tile that is not square is turned only by halves."""
    while (view := randomly_turned(whole)).shape != whole.shape:
        pass
    return view.roll((below(whole.shape[1]), below(whole.shape[2])), (1, 2))
