"""Time one material from text, ours beside diffusers, in turns within one run.

python tests/standin/make_standin.py full FOLDER --only unet_lcm vae text_encoder
python benchmarks/speed.py FOLDER
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from baselines import Diffusers, Published
from safetensors.torch import load_file
from stablematerials import Pipeline
from stablematerials.devices import describe
from torch import Tensor

Contender = Callable[[str, int], Tensor]  # From a prompt and a size to the latent.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    pipeline, out = Pipeline.load(arguments.model, arguments.device), tempfile.TemporaryDirectory()
    published, circular = (kind(arguments.model, pipeline.device) for kind in (Published, Diffusers))

    def ours(text: str, size: int) -> Tensor:
        (made,) = pipeline.generate(text, seed=1, sample_size=size, steps=4, guidance=10, out=out.name)
        return load_file(made.folder / "latent.safetensors")["latent"]

    contenders: dict[str, Contender] = {
        "diffusers, the published pipeline's method": lambda text, size: published.generate(text, 1, size)[0].cpu(),
        "diffusers, circular padding and channels-last": lambda text, size: circular.generate(text, 1, size)[0].cpu(),
        "StableMaterials, files written": ours,
    }
    # A GPU warms up per shape, and records its graphs on the fourth run. A CPU only has to page the weights in.
    for size in [256] if pipeline.device.type == "cpu" else [arguments.size] * 4:
        for contender in contenders.values():
            contender("warm-up", size)
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    latents = {}
    for round in range(arguments.rounds):
        for name, contender in contenders.items():
            started = time.perf_counter()
            latents[name] = contender(f"old oak planks, number {round}", arguments.size)  # New, so never cached.
            seconds[name].append(time.perf_counter() - started)

    print(f"{describe(pipeline.device)}; torch {torch.__version__}; ours in {pipeline.vae.precision}")
    print(f"{arguments.size} px, 4 steps, median of {arguments.rounds}\n")
    print("| Pipeline | Seconds | Range | Speed-up | Latent's relative difference |\n|---|---|---|---|---|")
    first = next(iter(contenders))
    for name, times in seconds.items():
        median, difference = statistics.median(times), (latents[name] - latents[first]).norm() / latents[first].norm()
        ratio = statistics.median(seconds[first]) / median
        print(f"| {name} | {median:.3g} | {min(times):.3g} to {max(times):.3g} | {ratio:.2f}x | {difference:.0e} |")


if __name__ == "__main__":
    main()
