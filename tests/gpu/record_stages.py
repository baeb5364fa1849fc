"""python record_stages.py FOLDER: each pass of the starter's stages, while a card records it."""

import sys
from pathlib import Path

import pretended_card
import pytest
import torch
from stablematerials.networks.autoencoder import Autoencoder
from stablematerials.networks.unet import UNet
from stablematerials.training import texture
from stablematerials.training.data.store import Sample
from stablematerials.training.loop.parts import write_part
from stablematerials.training.opening import open_run
from stablematerials.training.stages import STAGES
from training_helpers import write_narrow_vgg

folder = Path(sys.argv[1])
vgg = write_narrow_vgg(folder)
texture.vgg_file = lambda: vgg
small = ["vae.sample_size=64", "side=64", "batch=3", "micro_batch=3", "critic_width=4"]
run = open_run(folder / "run", "starter", [str(folder)], changes=small)
bricks = Sample("Bricks059", "", {"tile": torch.randint(256, (8, 64, 64), dtype=torch.uint8)})
for store in (run.subjects, run.materials):
    store.fill([("bricks", lambda: bricks)], "sets")
write_part(run.result("autoencoder"), "vae", Autoencoder(run.vae_config), run.vae_config)
write_part(run.result("denoising"), "unet", UNet(run.recipe["unet"]), run.recipe["unet"])

with pretended_card.install_trainable() as card:
    for name in ("autoencoder", "denoising", "appearance"):
        stage = STAGES[name](run).to(card.device)
        stage.load_data()
        card.recording = []
        for step in range(stage.CYCLE):
            sum(stage(step).values()).backward()
        with pytest.raises(RuntimeError, match="capturing"):  # A preview does wait for the host.
            stage.preview()
        card.recording = None
        print(name)
