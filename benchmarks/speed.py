"""The table of speed targets, with ours beside the baselines in one run.

python benchmarks/speed.py MODEL [--blender PROGRAM]

MODEL is the folder of the published model or its full-size stand-in. Run `stablematerials tune` on
it first. Rows that need other hardware say so. On a CPU it needs `pip install --no-deps openvino`.
"""

import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sizes
from blender import BLENDER_HELP, in_blender
from contenders import Contender
from measuring import alone, command_line, host_memory, print_table

TARGETS = {
    ("gpu", "B", 1): ("GPU, against B", "1.3x", "2x"),
    ("gpu", "B", 8): ("The same, for each of 8 candidates", "1.3x", "2x"),
    ("gpu", "A", 1): ("GPU without Triton, against A", "4x", "6x"),
    ("bf16", "OpenVINO", 1): ("CPU with bf16 units, against OpenVINO", "1.1x", "2x"),
    ("bf16", "A", 1): ("The same, against A", "4x", "8x"),
    ("fp32", "OpenVINO", 1): ("CPU without them, against OpenVINO", "1.1x", "2x"),
    ("fp32", "A", 1): ("The same, against A", "1.4x", "2x"),
    "start": ("Process start to first material, against A's", "0.4", "0.25"),
    "4096": ("H100, 4096 px, prompt to files", "4 s, 4 GB", "2 s"),
    "gpu memory": ("GPU memory at 512 px", "3 GB", "2 GB"),
    "loading": ("Peak host memory while loading", "1.3x the weights", ""),
    "starter": ("Starter on a CPU, 512 px, warm", "3 s", "1 s"),
    "blender": ("Applying a 1K material in Blender", "100 ms", ""),
}
PARTS = ("races", "start", "memory", "starter")
GPU_WARM_UPS = 6  # CUDA graphs are recorded only after a few runs.
Results = Iterator[tuple[object, str]]


@dataclass(frozen=True)
class Machine:
    device: str
    precision: str
    description: str


@dataclass(frozen=True)
class Race:
    ours: Contender
    rival: Contender
    key: tuple[str, str, int]

    @property
    def count(self) -> int:
        return self.key[2]


def machine(name: str) -> Machine:
    import torch
    from stablematerials.runtime import devices

    device = devices.choose_device(name)
    precision = devices.NAMES[devices.precisions(device, "auto")[0]]
    description = f"{devices.describe(device)}; torch {torch.__version__}; ours in {precision}"
    return Machine(str(device), precision, description)


def races(model: str, on: Machine, rivals: list[str]) -> list[Race]:
    ours = Contender("ours", model, on.device)
    kind = on.precision if on.device == "cpu" else "gpu"
    chosen = []
    for key in TARGETS:
        if isinstance(key, tuple) and key[0] == kind and key[1] in rivals:
            own = ours
            if key[:2] == ("gpu", "A"):
                own = Contender("ours without Triton", model, on.device)
            chosen.append(Race(own, Contender(key[1], model, on.device), key))
    return chosen


def warm_up(races: list[Race], on: Machine) -> None:
    """All at once on a GPU, since B compiles for minutes."""
    entries = {(each, race.count) for race in races for each in (race.ours, race.rival)}
    if on.device == "cpu":
        for contender, count in entries:
            contender.run("warm-up", count)
        return
    runs = [
        contender.begin(f"warm-up {index}", count)
        for contender, count in entries
        for index in range(GPU_WARM_UPS)
    ]
    for run in runs:
        run.result()


def run_race(race: Race, rounds: int, on: Machine) -> str:
    """They take turns, and each run has a new prompt, so that nothing is cached."""
    count = race.count
    times: dict[str, list[float]] = {"ours": [], "theirs": [], "with files": []}
    for round in range(rounds):
        if on.device != "cpu":  # On a CPU, the files are a hundredth of the time.
            seconds = race.ours.run(f"slate tiles, number {round}", count, to_files=True)
            times["with files"].append(seconds / count)
        text = f"old oak planks, number {round}"
        times["ours"].append(race.ours.run(text, count, to_files=on.device == "cpu") / count)
        times["theirs"].append(race.rival.run(text, count) / count)
    for name, each in times.items():
        print(*race.key, name, *(f"{seconds:.3g}" for seconds in each), file=sys.stderr)
    if count == 1:  # In a batch, each side draws its noise in its own order.
        theirs = race.rival.latent
        distance = np.linalg.norm(race.ours.latent - theirs) / np.linalg.norm(theirs)
        print(f"The latents are {distance:.0e} apart.", file=sys.stderr)
    median = {name: statistics.median(each) for name, each in times.items() if each}
    text = f"{median['theirs'] / median['ours']:.2f}x"
    text += f" ({median['ours']:.3g} s against {median['theirs']:.3g})"
    if with_files := median.get("with files"):
        text += f"; {median['theirs'] / with_files:.2f}x with our files ({with_files:.3g} s)"
    return text


def seconds_to_first(name: str, model: str, on: Machine) -> float:
    started = time.perf_counter()
    contender = Contender(name, model, on.device)
    contender.run("first of all", 1, to_files=True)
    seconds = time.perf_counter() - started
    contender.process.shutdown()
    return seconds


def start(model: str, on: Machine) -> Results:
    ours = seconds_to_first("ours", model, on)
    theirs = seconds_to_first("A", model, on)
    yield "start", f"{ours / theirs:.2f} ({ours:.3g} s against {theirs:.3g})"


def loading(model: str, device: str, precision: str) -> str:
    """What the process grows by while it loads and reads every weight, over their size."""
    from stablematerials import Pipeline

    pipeline = Pipeline.load(model, device, precision)  # type: ignore[arg-type]
    with host_memory() as peak:
        before = peak.bytes
        stages = (pipeline.runner.embedder.text, pipeline.runner.unets["lcm"], pipeline.runner.vae)
        weights = [weight for stage in stages for weight in stage.load().parameters()]
        for weight in weights:
            weight.max()
    return f"{(peak.bytes - before) / sum(weight.nbytes for weight in weights):.2f}x in {precision}"


def memory(model: str, on: Machine) -> Results:
    if on.device.startswith("cuda"):
        large = alone(sizes.measure, model, on.device, 4096)
        yield "4096", f"{large.seconds:.1f} s, {large.gpu_gb:.1f} GB"
        yield "gpu memory", f"{alone(sizes.measure, model, on.device, 512).gpu_gb:.1f} GB"
    precisions = ("fp32", "bf16") if on.device == "cpu" else (on.precision,)
    yield "loading", ", ".join(alone(loading, model, on.device, each) for each in precisions)


def starter() -> Results:
    contender = Contender("ours", "starter", "cpu")
    times = [contender.run(f"old oak planks, number {n}", 1, to_files=True) for n in range(10)]
    contender.process.shutdown()
    yield "starter", f"{statistics.median(times[1:]):.2f} s"


def measure(arguments: Namespace, on: Machine) -> Results:
    model = arguments.model
    chosen = races(model, on, arguments.against) if "races" in arguments.only else []
    warm_up(chosen, on)
    if arguments.pause:
        input("All are warm. Press Enter once the machine is quiet.\n")
    for race in chosen:
        yield race.key, run_race(race, arguments.rounds, on)
    for race in chosen:
        race.ours.process.shutdown()
        race.rival.process.shutdown()
    if "start" in arguments.only:
        yield from start(model, on)
    if "memory" in arguments.only:
        yield from memory(model, on)
    if "starter" in arguments.only:
        yield from starter()
    if arguments.blender:
        yield "blender", f"{in_blender(arguments.blender, 'applying', [1024])[0]['total']:.0f} ms"


def main() -> None:
    rivals = ["A", "B", "OpenVINO"]
    parser = command_line(__doc__)
    parser.add_argument("model")
    parser.add_argument("--blender", metavar="PROGRAM", help=BLENDER_HELP)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--against", nargs="+", choices=rivals, default=rivals)
    parser.add_argument("--without-b", action="store_true", help="B takes minutes to compile")
    parser.add_argument("--pause", action="store_true", help="wait for Enter after warming up")
    arguments = parser.parse_args()
    if arguments.without_b:
        arguments.against = [name for name in arguments.against if name != "B"]

    on = alone(machine, arguments.device)
    results = {}
    for key, result in measure(arguments, on):
        print(key, result, file=sys.stderr)
        results[key] = result
    print(f"{on.description}; median of {arguments.rounds}\n")
    rows = ([*target, results.get(key, "not measured")] for key, target in TARGETS.items())
    print_table(["Work", "Must", "Aim", "Measured"], rows)


if __name__ == "__main__":
    main()
