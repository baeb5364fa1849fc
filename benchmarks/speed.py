"""The table of speed targets, with ours beside two baselines on diffusers in one run.

python benchmarks/speed.py MODEL [--blender PROGRAM]

MODEL is the folder of the published model or its full-size stand-in. Rows that need other hardware
say so.
"""

import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sizes
from blender import BLENDER_HELP, in_blender
from contenders import Contender
from measuring import alone, command_line, host_memory, print_table

TARGETS = {
    "gpu": ("GPU, 512 px, 4 steps, warm, no compiler", "4x A", "6x A"),
    "compiled": ("The same, where Triton is available", "1.3x B", "2x B"),
    "candidates": ("GPU, 8 candidates, per material", "1.3x B", "2x B"),
    "4096": ("H100, 4096 px, prompt to files", "4 s, 4 GB", "2 s"),
    "gpu memory": ("GPU memory at 512 px", "3 GB", "2 GB"),
    "bf16": ("CPU with bf16 units, 512 px, warm", "4x A", "6x A"),
    "fp32": ("CPU without them", "1.4x A", "2x A"),
    "cpu compiled": ("CPU, beside B", "", "2x B"),
    "start": ("Process start to first material", "0.5 of A's", "0.33"),
    "loading": ("Peak host memory while loading", "1.3x the weights", ""),
    "starter": ("Starter, 512 px, warm", "3 s", "1 s"),
    "blender": ("Applying a 1K material in Blender", "100 ms", ""),
}
Results = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Machine:
    device: str
    precision: str
    description: str


def machine(name: str) -> Machine:
    import torch
    from stablematerials.runtime import devices

    device = devices.choose_device(name)
    precision = devices.NAMES[devices.precisions(device, "auto")[0]]
    return Machine(
        str(device),
        precision,
        f"{devices.describe(device)}; torch {torch.__version__}; ours in {precision}",
    )


def loading(model: str, device: str, precision: str) -> str:
    """What the process grows by while it loads, and then reads every weight once, over the size of
    those weights.
    """
    from stablematerials import Pipeline

    pipeline = Pipeline.load(model, device, precision)  # type: ignore[arg-type]
    with host_memory() as peak:
        before = peak.bytes
        stages = (pipeline.runner.embedder.text, pipeline.runner.unets["lcm"], pipeline.runner.vae)
        weights = [weight for stage in stages for weight in stage.load().parameters()]
        for weight in weights:
            weight.max()
    return f"{(peak.bytes - before) / sum(weight.nbytes for weight in weights):.2f}x in {precision}"


def race(
    contenders: dict[str, Contender], count: int, warm_ups: int, rounds: int
) -> dict[str, float]:
    """Median seconds per material.

    They take turns, and each round has a new prompt, so that nothing is cached.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round in range(warm_ups + rounds):
        for name, contender in contenders.items():
            times[name].append(contender.run(f"old oak planks, number {round}", count) / count)
    for name, seconds in times.items():
        print(
            f"{name}, {count} at once:",
            *(f"{each:.3g} s" for each in seconds[warm_ups:]),
            file=sys.stderr,
        )
    return {name: statistics.median(seconds[warm_ups:]) for name, seconds in times.items()}


def beside(seconds: dict[str, float], baseline: str) -> str:
    ours = seconds["ours"]
    theirs = seconds[baseline]
    return f"{theirs / ours:.2f}x {baseline} ({ours:.3g} s against {theirs:.3g})"


def against_baselines(model: str, on: Machine, names: list[str], rounds: int) -> Results:
    contenders = {name: Contender(name, model, on.device) for name in names}
    on_gpu = on.device != "cpu"
    ours = contenders["ours"]
    published = contenders["A"]
    first = ours.seconds_to_first, published.seconds_to_first
    yield "start", f"{first[0] / first[1]:.2f} ({first[0]:.3g} s against {first[1]:.3g})"
    warm_ups = 5 if on_gpu else 0  # CUDA graphs are recorded only after a few runs.
    seconds = race(contenders, 1, warm_ups, rounds)
    for name, contender in contenders.items():
        difference = np.linalg.norm(contender.latent - published.latent) / np.linalg.norm(
            published.latent
        )
        print(
            f"{name}: first after {contender.seconds_to_first:.3g} s, "
            f"latent {difference:.0e} from A's",
            file=sys.stderr,
        )
    yield "gpu" if on_gpu else on.precision, beside(seconds, "A")
    if "B" in contenders:
        yield "compiled" if on_gpu else "cpu compiled", beside(seconds, "B")
        if on_gpu:
            yield (
                "candidates",
                beside(race({"ours": ours, "B": contenders["B"]}, 8, warm_ups, rounds), "B"),
            )
    for contender in contenders.values():
        contender.process.shutdown()


def by_itself(model: str, on: Machine, blender: str | None) -> Results:
    precisions = ("fp32", "bf16") if on.device == "cpu" else (on.precision,)
    yield (
        "loading",
        ", ".join(alone(loading, model, on.device, precision) for precision in precisions),
    )
    starter = Contender("ours", "starter", "cpu")
    yield "starter", f"{race({'starter': starter}, 1, 0, 9)['starter']:.2f} s"
    starter.process.shutdown()
    if on.device.startswith("cuda"):
        small, large = (alone(sizes.measure, model, on.device, size) for size in (512, 4096))
        yield "gpu memory", f"{small.gpu_gb:.1f} GB"
        yield "4096", f"{large.seconds:.1f} s, {large.gpu_gb:.1f} GB"
    if blender:
        yield "blender", f"{in_blender(blender, 'applying', [1024])[0]['total']:.0f} ms"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model")
    parser.add_argument("--blender", metavar="PROGRAM", help=BLENDER_HELP)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--without-b", action="store_true", help="B needs a compiler, and minutes to compile"
    )
    arguments = parser.parse_args()

    on = alone(machine, arguments.device)
    names = ["ours", "A"] + ["B"] * (not arguments.without_b)
    # First: it also brings the files into the cache.
    results = dict(by_itself(arguments.model, on, arguments.blender))
    results.update(against_baselines(arguments.model, on, names, arguments.rounds))
    print(f"{on.description}; median of {arguments.rounds}\n")
    rows = ([*target, results.get(key, "not measured")] for key, target in TARGETS.items())
    print_table(["Work", "Must", "Aim", "Measured"], rows)


if __name__ == "__main__":
    main()
