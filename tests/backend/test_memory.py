"""Running out of memory: on a pretend card whose size the test sets, and for real under a limit."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from material_helpers import maps_of
from stablematerials import Pipeline
from stablematerials.core.faults import explain, is_out_of_memory
from stablematerials.networks.layers import Attention
from stablematerials.runtime import attention, devices, norm
from stablematerials.runtime.loaded import LoadedNetwork
from stablematerials.runtime.model import Model
from stablematerials.runtime.placement import Placement
from stablematerials.runtime.runner import Runner
from stablematerials.runtime.variants import STANDARD

CARD = torch.device("cpu", 0)  # Not equal to the host, though it computes there.
REQUEST = {"text": "slate", "seed": 1, "count": 4, "steps": 1, "sample_size": 64}
# In GB, for the published model in fp16: the weights, and what a picture takes while it is made.
WEIGHTS = {"unet_lcm": 1.73, "vae": 0.18, "text_encoder": 0.25, "vision_encoder": 0.61}
WORK = {"unet_lcm": 0.1, "vae": 0.47, "detail": 0.1}


class Card:
    """The starter's networks take as much of it as the published ones would.

    One that `spills`, as on Windows, refuses nothing by itself.
    """

    def __init__(self, monkeypatch, device=CARD, spills=False):
        self.pipeline = Pipeline(Runner(Model("starter"), device, [torch.float32]))
        self.pipeline.runner.batch_size = lambda pixels: 8
        self.device, self.spills, self.fraction = device, spills, 1.0
        load, call, read = LoadedNetwork._load, LoadedNetwork._call, LoadedNetwork._read

        def limited_load(network):
            loaded = load(network)
            self.take(network, 0)
            return loaded

        def limited_call(network, method, arguments):
            network._load()
            count = len(arguments[0])
            count = min(count, network.memory.batch_limits.get(network.part, count))
            self.take(network, count * WORK.get(network.part, 0))
            self.batches += [count] * (network.part == "unet_lcm")
            return call(network, method, arguments)

        def counted_read(network, place):
            self.reads.append(network.part)
            return read(network, place)

        size = property(lambda network: WEIGHTS.get(network.part, 0) * 1e9)
        monkeypatch.setattr(LoadedNetwork, "size", size)
        monkeypatch.setattr(LoadedNetwork, "_load", limited_load)
        monkeypatch.setattr(LoadedNetwork, "_call", limited_call)
        monkeypatch.setattr(LoadedNetwork, "_read", counted_read)
        monkeypatch.setattr(devices, "_allocator", lambda device: self if device == CARD else None)

    def holds(self, network):
        return network.is_loaded and network.place.device == self.device

    def take(self, network, gigabytes):
        if self.holds(network):
            wanted = self.memory_reserved(CARD) + gigabytes * 1e9
            if wanted > self.fraction * 24e9 or (wanted > self.room and not self.spills):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")
            assert wanted <= self.room, "it spilled"

    def memory_reserved(self, device):
        return sum(each.size for each in self.pipeline.runner.memory.networks if self.holds(each))

    def mem_get_info(self, device):
        return self.room - self.memory_reserved(device), 24e9

    def get_device_properties(self, device):
        return SimpleNamespace(total_memory=24e9)

    def get_per_process_memory_fraction(self, device):
        return self.fraction

    def set_per_process_memory_fraction(self, fraction, device):
        self.fraction = fraction

    def generate(self, gigabytes, /, **options):
        self.room, self.batches, self.reads = gigabytes * 1e9, [], []
        return self.pipeline.generate(**REQUEST | options)


def is_same(one, other):
    return (maps_of(one.folder) - maps_of(other.folder)).abs().max() < 1.5 / 255


@pytest.mark.parametrize(
    ("spills", "free", "batch", "is_on_cpu"),
    [(False, 2.4, 4, False), (True, 2.0, 2, False), (True, 1.5, 4, True)],
)
def test_a_full_card_gives_the_same_materials(monkeypatch, caplog, spills, free, batch, is_on_cpu):
    card = Card(monkeypatch, spills=spills)
    made = card.generate(free)
    assert card.batches == [batch] and card.fraction == 1
    assert any("partly on the CPU" in note for note in made[0].notes) == is_on_cpu

    caplog.clear()
    roomy = card.generate(8)
    assert card.batches == [4] and not caplog.messages
    assert not any("CPU" in note for note in roomy[0].notes)
    assert all(map(is_same, made, roomy))


@pytest.mark.parametrize("free", [2.4, 3.3])
def test_a_4_gb_card_reads_only_clip_again(monkeypatch, standin, free):
    card = Card(monkeypatch, spills=True)
    (first, *_) = card.generate(free)
    assert card.reads == ["text_encoder", "unet_lcm", "vae"]
    card.generate(free, seed=9)
    assert card.reads == []
    card.pipeline.refine(first, size=256)
    assert card.reads == ["detail"]
    card.generate(free, text="moss", count=1, size=128, detail="diffusion")
    assert card.reads == ["text_encoder"] * (free == 2.4)


def test_a_network_that_cannot_fit_stays_loaded_on_the_cpu(monkeypatch, caplog):
    card = Card(monkeypatch)
    card.generate(1.5, count=1)
    card.generate(1.5, count=1)
    assert card.reads == [] and not caplog.messages


def test_memory_that_is_taken_between_jobs_costs_clip_first(monkeypatch):
    card = Card(monkeypatch, spills=True)
    card.generate(8, count=1)
    card.generate(2.4, count=1)
    assert card.reads == [] and not card.pipeline.runner.embedder.text.is_loaded


@pytest.mark.parametrize("detail", ["network", "diffusion"])
def test_refinement_goes_on_with_one_network_at_a_time(monkeypatch, detail):
    card = Card(monkeypatch)
    (tight,), (usual,) = (
        card.generate(free, count=1, size=128, detail=detail) for free in (1.85, 8)
    )
    assert is_same(tight, usual)


def test_a_full_host_ends_with_a_remedy_and_the_next_job_works(monkeypatch, home):
    host = Card(monkeypatch, torch.device("cpu"))
    with pytest.raises(torch.OutOfMemoryError) as raised:
        host.generate(1)
    assert explain(raised.value).problem == "Memory ran out."
    assert not list((home / "materials").iterdir())
    assert len(host.generate(8, count=2)) == 2


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("HIP out of memory. Tried to allocate 20.00 MiB", True),
        ("MPS backend out of memory (MPS allocated: 8.99 GB)", True),
        ("Invalid buffer size: 9.02 GB", True),
        ("miopenStatusAllocFailed", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("UR backend failed. UR backend returns:40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)", True),
        ("Native API returns: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", True),
        ("Native API returns: 20 (UR_RESULT_ERROR_DEVICE_LOST)", False),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_each_back_end_says_it_in_its_own_words(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected


@pytest.mark.parametrize(("device", "hip"), [("mps", None), ("xpu", None), ("cuda", "7.2")])
@pytest.mark.parametrize("tokens", [8, 101])
def test_attention_holds_few_scores_without_a_fused_kernel(monkeypatch, device, hip, tokens):
    layer, x, scores = Attention(16, 2, True), torch.randn(3, tokens, 16), []
    expected, whole = layer(x), F.scaled_dot_product_attention

    def counted(queries, keys, values):
        scores.append(queries[..., 0].numel() * keys.shape[2])
        return whole(queries, keys, values)

    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(F, "scaled_dot_product_attention", counted)
    monkeypatch.setattr(attention, "SCORES_IN_A_SLICE", 4000)
    for variant in STANDARD:
        if variant.replace and variant.suits(Placement(torch.device(device), torch.float16)):
            layer = variant.replace(layer)
    torch.testing.assert_close(layer(x), expected)
    assert max(scores) <= 4000


class OnMetal(torch.Tensor):
    """It squares in the input's precision."""

    is_cpu, is_mps = False, True

    def std(self, *arguments, **options):
        return self.var(*arguments, **options).sqrt()


def test_norms_on_metal_take_their_statistics_in_fp32(monkeypatch):
    monkeypatch.setattr(norm, "LARGE", 0)
    plain = torch.nn.GroupNorm(2, 8).requires_grad_(False)
    x = (1000 * torch.randn(2, 8, 16, 16) + 500).half()
    expected = plain(x.float())
    result = norm.FastGroupNorm(plain.half())(x.as_subclass(OnMetal))
    assert result.dtype == torch.float16 and (result - expected).abs().max() < 0.005


LIMITED = """
import resource, psutil
from stablematerials.commands.cli import main
main(["generate", "slate", "--sample-size", "64"])
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 150 * 2**20, -1))
print(main(["generate", "slate", "--sample-size", "1024", "--steps", "1"]))
resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
print(main(["generate", "slate", "--sample-size", "64"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_real_allocations_that_fail_are_retried_and_explained(home):
    run = subprocess.run(
        [sys.executable, "-c", LIMITED], capture_output=True, text=True, check=True
    )
    assert [line for line in run.stdout.split() if line.isdigit()] == ["1", "0"]
    assert (
        "continues with text_encoder unloaded" in run.stderr
        and "Error: Memory ran out. Close" in run.stderr
    )
    assert len(list((home / "materials").iterdir())) == 2
