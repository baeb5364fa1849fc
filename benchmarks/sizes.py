"""Time and peak memory from prompt to files, at each size. Each size runs in a process of its own.

python benchmarks/sizes.py starter 512 1024 2048 4096 8192
"""

import argparse
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor

import psutil
import torch
from stablematerials import Pipeline
from stablematerials.devices import describe


def measure(model: str, device: str, size: int) -> tuple[str, float, float, float, float | None]:
    """The device, seconds, host GB with the model loaded, host GB at the peak, and GPU GB at the peak."""
    pipeline, process, done = Pipeline.load(model, device), psutil.Process(), threading.Event()
    with tempfile.TemporaryDirectory() as out:
        pipeline.generate("warm-up", sample_size=64, out=out)
        loaded = peak = process.memory_info().rss

        def watch() -> None:
            nonlocal peak
            while not done.wait(0.01):
                peak = max(peak, process.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        (made,) = pipeline.generate("mossy stone wall", size=size, seed=1, out=out)
        done.set()
    gpu = torch.cuda.max_memory_reserved(pipeline.device) / 1e9 if pipeline.device.type == "cuda" else None
    return describe(pipeline.device), made.seconds, loaded / 1e9, peak / 1e9, gpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    print("| Size | Seconds | Seconds per megapixel | Host GB, loaded | Host GB, peak | GPU GB, peak |")
    print("|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in arguments.sizes:
            device, seconds, loaded, peak, gpu = pool.submit(measure, arguments.model, arguments.device, size).result()
            figures = f"{seconds:.1f} | {seconds / size**2 * 1e6:.1f} | {loaded:.2f} | {peak:.2f}"
            print(f"| {size} | {figures} | {'not measured' if gpu is None else f'{gpu:.2f}'} |", flush=True)
    print(f"\n{device}; torch {torch.__version__}")


if __name__ == "__main__":
    main()
