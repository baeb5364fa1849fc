"""Time and peak memory of one optimiser step of each stage of the `paper` preset.

python benchmarks/paper_steps.py MODEL RUN --materials SETS --textures PICTURES

MODEL is the published model or its full-size stand-in, and RUN a new folder. One set must have 1024
px or more.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import torch
from measuring import alone, command_line, host_memory
from stablematerials.core.disk import replacing
from stablematerials.runtime.devices import describe
from stablematerials.training.opening import open_run
from stablematerials.training.presets import SECTIONS, paper
from stablematerials.training.trainer import Trainer, make_accelerator

# One pass of a step's several. The average is left out, since it stays in host memory.
SETTINGS = [
    "batch=1",
    "ema=0",
    "warmup=0",
    "multi-encoder.adversarial_from=0",
    "data.views=1",
    "data.details=1",
]
STAGES = [name for name in paper() if name not in SECTIONS]
NEEDED_LATER = ("multi-encoder", "single-encoder", "texture-encoder", "refiner")


def measure(stage: str, arguments: argparse.Namespace) -> str:
    data = [arguments.materials], [arguments.textures]
    run = open_run(arguments.run, "paper", *data, arguments.model, SETTINGS)
    run.write()
    trainer = Trainer(run, make_accelerator(device=arguments.device))
    trainer.prepare_samples()
    loop = trainer.loop(stage)
    device = trainer.accelerator.device

    # A step on small crops makes the optimiser's moments. Gradients are then held as between the
    # passes of a step.
    loop.stage.settings = replace(run.recipe[stage], crops=[64])
    loop.step()
    loop.stage.settings = run.recipe[stage]
    weights = loop.state.weights.values()
    for weight in weights:
        weight.grad = torch.zeros_like(weight)

    before = [weight.flatten()[:8].clone() for weight in weights]
    started = time.process_time()
    with host_memory() as host:
        loss = sum(loop.step().values())
    seconds = time.process_time() - started
    pairs = zip(before, weights, strict=True)
    moved = sum(not torch.equal(old, new.flatten()[:8]) for old, new in pairs)
    if stage in NEEDED_LATER and not run.is_finished(stage):
        with replacing(run.result(stage)) as draft:
            loop.stage.save(draft)
    peak = torch.cuda.max_memory_reserved() if device.type == "cuda" else host.bytes
    trained = sum(weight.numel() for weight in weights) / 1e6
    costs = f"{trained:.0f} | {seconds:.0f} | {peak / 1e9:.1f}"
    figures = f"{costs} | {loss:.3f} | {moved} of {len(before)}"
    return f"| {stage} | {figures} | {describe(device)} |"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model")
    parser.add_argument("run", type=Path)
    parser.add_argument("--materials", required=True)
    parser.add_argument("--textures", required=True)
    parser.add_argument("--stages", nargs="+", default=STAGES, choices=STAGES)
    arguments = parser.parse_args()
    costs = "Million weights trained | Processor seconds | Peak GB"
    print(f"| Stage | {costs} | Loss | Tensors changed | Device |")
    print("|---|---|---|---|---|---|---|")
    for stage in arguments.stages:
        print(alone(measure, stage, arguments), flush=True)


if __name__ == "__main__":
    main()
