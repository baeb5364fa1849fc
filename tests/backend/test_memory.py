"""Running out of memory: on a pretend card whose size the test sets, and for real under a limit."""

import resource
import subprocess
import sys

import pytest
import torch
from material_helpers import maps_of
from stablematerials import Pipeline
from stablematerials.core.faults import explain
from stablematerials.networks.unet import UNet
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.model import Model
from stablematerials.runtime.runner import Runner

CARD = torch.device("cpu", 0)  # Not equal to the host, though it computes there.
REQUEST = {
    "text": "slate",
    "negative": "moss",
    "seed": 1,
    "count": 2,
    "steps": 1,
    "sample_size": 64,
}


class Card:
    """Each loaded network takes ten units, and each picture in the UNet takes one."""

    def __init__(self, monkeypatch, device=CARD):
        self.pipeline = Pipeline(Runner(Model("starter"), device, [torch.float32]))
        self.size = 100
        self.batches = []
        self.pipeline.runner.batch_size = lambda pixels: 8
        forward, load = UNet.forward, LoadedNetwork._load

        def limited_forward(unet, latent, *rest):
            self.take(self.pipeline.runner.unets["lcm"], len(latent))
            self.batches.append(len(latent))
            return forward(unet, latent, *rest)

        def limited_load(stage):
            network = load(stage)
            self.take(stage, 0)
            return network

        monkeypatch.setattr(UNet, "forward", limited_forward)
        monkeypatch.setattr(LoadedNetwork, "_load", limited_load)

    def take(self, stage, units):
        def is_here(stage):
            return stage.is_loaded and stage.place.device == self.pipeline.runner.device

        if (
            is_here(stage)
            and 10 * sum(map(is_here, self.pipeline.runner.memory.networks)) + units > self.size
        ):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")

    def generate(self, size, /, **options):
        self.size, self.batches = size, []
        return self.pipeline.generate(**REQUEST | options)


@pytest.mark.parametrize(
    ("size", "batches", "economy"),
    [
        (32, [2, 2], "in batches of 2"),
        (14, [4], "with no other network loaded"),
        (5, [4], "on the CPU"),
    ],
)
def test_a_full_card_gives_the_same_materials(monkeypatch, caplog, size, batches, economy):
    card = Card(monkeypatch)
    made = card.generate(size)
    assert card.batches == batches and caplog.messages[-1].endswith(f"{economy}.")
    assert any("partly on the CPU" in note for note in made[0].notes) == (economy == "on the CPU")

    caplog.clear()
    roomy = card.generate(100)
    assert (
        card.batches == [4]
        and not caplog.messages
        and not any("CPU" in note for note in roomy[0].notes)
    )
    for tight, usual in zip(made, roomy, strict=True):
        assert (maps_of(tight.folder) - maps_of(usual.folder)).abs().max() < 1.5 / 255


@pytest.mark.parametrize("detail", ["network", "diffusion"])
def test_refinement_goes_on_with_one_network_at_a_time(monkeypatch, detail):
    card = Card(monkeypatch)
    (tight,), (usual,) = (
        card.generate(size, count=1, size=128, detail=detail) for size in (11, 100)
    )
    assert (maps_of(tight.folder) - maps_of(usual.folder)).abs().max() < 1.5 / 255


def test_a_full_host_ends_with_a_remedy_and_the_next_job_works(monkeypatch, home):
    host = Card(monkeypatch, torch.device("cpu"))
    with pytest.raises(torch.OutOfMemoryError) as raised:
        host.generate(5)
    assert explain(raised.value).problem == "Memory ran out." and not list(
        (home / "materials").iterdir()
    )
    assert len(host.generate(100)) == 2


LIMITED = """
import resource, psutil
from stablematerials.commands.cli import main
main(["generate", "slate", "--sample-size", "64"])
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 150 * 2**20, -1))
print(main(["generate", "slate", "--sample-size", "1024", "--steps", "1"]))
resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
print(main(["generate", "slate", "--sample-size", "64"]))
"""


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux enforces the limit")
def test_real_allocations_that_fail_are_retried_and_explained(home):
    run = subprocess.run(
        [sys.executable, "-c", LIMITED], capture_output=True, text=True, check=True
    )
    assert [line for line in run.stdout.split() if line.isdigit()] == ["1", "0"]
    assert (
        "continues with no other network loaded" in run.stderr
        and "Error: Memory ran out. Close" in run.stderr
    )
    assert len(list((home / "materials").iterdir())) == 2
