"""Latents and prompts, computed once: the frozen networks behind them cost more than a UNet."""

from functools import cached_property, partial
from typing import Literal

import torch
from accelerate import Accelerator
from stablematerials.core.request import Tile
from stablematerials.diffusion.conditions import UNCONDITIONAL
from stablematerials.imaging.lazy import fitted, resize
from stablematerials.imaging.pixels import to_image
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.runtime.embedder import Embedder
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.precision import is_finite
from torch import Tensor
from tqdm import tqdm

from ..data.augment import below, from_bytes, randomly_turned, seed, with_ninth
from ..data.store import Entry, Sample, Store
from ..loop.run import Run
from ..rendering import ambient
from .encoders import finished_vae, trained_texture_encoder
from .multi_encoder import MapEncoder

Kind = Literal["materials", "details", "textures"]


def latent_store(run: Run, kind: Kind) -> Store:
    """A sample holds `latent` and `image` for each view, one `text` and one `unconditional`."""
    return Store(run.latent_folder / kind)


def prepare_latents(run: Run, kind: Kind, stage: str, accelerator: Accelerator) -> None:
    """The processes share the work."""
    store = latent_store(run, kind)
    if not store.is_complete:
        entries = Encoding(run, stage, accelerator.device).entries(kind)
        own = entries[accelerator.process_index :: accelerator.num_processes]
        quiet = None if accelerator.is_main_process else True
        for key, read in tqdm(own, f"Encoding {kind}", leave=False, disable=quiet):
            store.add(key, read)
        accelerator.wait_for_everyone()
        if accelerator.is_main_process:
            store.fill(entries, f"encoded {kind}")
    accelerator.wait_for_everyone()


class Encoding:
    def __init__(self, run: Run, stage: str, device: torch.device) -> None:
        self.run = run
        self.stage = stage
        self.device = device
        model = finished_vae(run, stage)
        self.config = model.config("vae", AutoencoderConfig)
        self.vae = LoadedNetwork(
            model, "vae", Autoencoder, AutoencoderConfig, device, [torch.float32]
        )

    def entries(self, kind: Kind) -> list[Entry]:
        store = self.run.textures if kind == "textures" else self.run.examples
        return [
            (entry["key"], partial(self._encode, store, number, kind))
            for number, entry in enumerate(store.index)
            if kind != "details" or "details" in store[number].tensors
        ]

    @cached_property
    def _embedder(self) -> Embedder:
        return Embedder(self.run.needed("text_encoder", self.stage), self.device, [torch.float32])

    @cached_property
    def _texture_encoder(self) -> MapEncoder:
        return trained_texture_encoder(self.run, self.config).to(self.device)

    @torch.no_grad()
    def _encode(self, store: Store, number: int, kind: Kind) -> Sample:
        sample = store[number]
        seed(self.run.data.seed, kind, number)
        return Sample(sample.name, sample.caption, self._of_material(sample, kind))

    def _of_material(self, sample: Sample, kind: Kind) -> dict[str, Tensor]:
        whole = from_bytes(sample.tensors["tile"])
        tile: Tile
        if kind == "details":
            views = list(from_bytes(sample.tensors["details"]))
            shown = [whole]  # When refining, the prompt describes the whole and not the patch.
            tile = "none"
        else:
            views = [whole] + [_another_view(whole) for _ in range(self.run.data.views - 1)]
            shown = views
            tile = "xy"
        embed = self._embedder.embed
        images = torch.cat([embed(to_image(self._picture(view))) for view in shown])
        return {
            "latent": torch.cat([self._latent(view, tile) for view in views]),
            "image": images.expand(len(views), -1).contiguous(),
            "text": embed(sample.caption)[0] if sample.caption else images[0].clone(),
            "unconditional": embed(UNCONDITIONAL)[0].clone(),
        }

    def _latent(self, view: Tensor, tile: Tile) -> Tensor:
        if len(view) == 3:
            mean, _ = self._texture_encoder(view[None].to(self.device), tile)
            return (mean * self.config.scaling_factor).half()
        channels = with_ninth(view[None], self.run.ninth)
        return self.vae.run(Autoencoder.encode, channels, tile, check=is_finite).half()

    def _picture(self, view: Tensor) -> Tensor:
        size = view.shape[2], view.shape[1]
        long_side = self._embedder.processor.side * max(size) // min(size)
        return ambient(resize(view[None], fitted(size, long_side), "xy"))


def _another_view(whole: Tensor) -> Tensor:
    """Of the same shape: a tile that is not square is turned only by halves."""
    view = randomly_turned(whole)
    while view.shape != whole.shape:
        view = randomly_turned(whole)
    return view.roll((below(whole.shape[1]), below(whole.shape[2])), (1, 2))
