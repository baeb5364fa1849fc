"""Time and peak memory from prompt to files, at each size. Each size runs in a process of its own.

python benchmarks/sizes.py starter 512 1024 2048 4096 8192
"""

import tempfile
from dataclasses import dataclass

from measuring import alone, command_line, host_memory, print_table


@dataclass(frozen=True)
class Run:
    seconds: float
    loaded_gb: float
    peak_gb: float
    gpu_gb: float | None


def measure(model: str, device: str, size: int) -> Run:
    import torch
    from stablematerials import Pipeline

    pipeline = Pipeline.load(model, device)
    with tempfile.TemporaryDirectory() as out:
        pipeline.generate("warm-up", sample_size=64, out=out)
        # CUDA graphs have memory of their own.
        for _ in range(5 if pipeline.runner.device.type == "cuda" else 0):
            pipeline.generate("warm-up", out=out)
        with host_memory() as peak:
            loaded = peak.bytes
            (made,) = pipeline.generate("mossy stone wall", size=size, seed=1, out=out)
    card = pipeline.runner.device
    gpu = torch.cuda.max_memory_reserved(card) / 1e9 if card.type == "cuda" else None
    return Run(made.seconds, loaded / 1e9, peak.bytes / 1e9, gpu)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("model")
    parser.add_argument("sizes", type=int, nargs="+")
    arguments = parser.parse_args()

    def row(size: int) -> list[object]:
        run = alone(measure, arguments.model, arguments.device, size)
        times = [f"{run.seconds:.1f}", f"{run.seconds / size**2 * 1e6:.1f}"]
        gigabytes = run.loaded_gb, run.peak_gb, run.gpu_gb
        return [size, *times, *(f"{gb:.2f}" if gb else "not measured" for gb in gigabytes)]

    memory = "Host GB, loaded", "Host GB, peak", "GPU GB, peak"
    header = "Size", "Seconds", "Per megapixel", *memory
    print_table(header, map(row, arguments.sizes))


if __name__ == "__main__":
    main()
