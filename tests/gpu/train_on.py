"""python train_on.py cuda|pretended FOLDER ARGUMENTS: `train` on the CPU, and then on the card.

A card has random numbers of its own, so both draw theirs on the CPU.
"""

import os
import sys
from contextlib import nullcontext

import pretended_card
import torch
from accelerate.state import AcceleratorState
from stablematerials.commands.cli import main
from stablematerials.runtime import devices


def on_the_host(draw):
    def drawn(*args, device=None, **options):
        return draw(*args, **options).to(device)

    return drawn


def like(draw):
    return lambda other: draw(other.shape).to(other)


torch.rand_like = like(torch.rand)
torch.randn_like = like(torch.randn)
for name in ("rand", "randn", "randint", "randperm"):
    setattr(torch, name, on_the_host(getattr(torch, name)))

where, folder, *arguments = sys.argv[1:]
assert main(["train", f"{folder}/cpu", *arguments, "--device", "cpu"]) == 0
AcceleratorState._reset_state(reset_partial_state=True)
card = nullcontext()
if where == "pretended":
    card = pretended_card.install_trainable()
    devices.available_devices = lambda: [str(card.device), "cpu"]
    os.environ["ACCELERATE_TORCH_DEVICE"] = str(card.device)
    arguments += ["--precision", "fp32"]  # torch has no autocast for it.
with card:
    assert main(["train", f"{folder}/card", *arguments]) == 0
