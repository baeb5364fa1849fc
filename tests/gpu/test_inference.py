"""Every operation on the card, in fp16 and under CUDA graphs, against the CPU in fp32."""

import json
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from golden_helpers import CASES, errors
from material_helpers import maps_of, record_of, rmse
from photo_helpers import picture, wall
from PIL import Image
from stablematerials import Pipeline, Request
from stablematerials.core.operations import OPERATIONS
from stablematerials.diffusion import diffuser
from stablematerials.imaging.lazy import HOST
from stablematerials.networks import layers
from stablematerials.runtime import graphs
from stablematerials.runtime.model import STARTER, Model
from stablematerials.runtime.norm import with_norms
from stablematerials.tuning.trials import tunable

LIMIT = 0.01
OWN = 64  # The model's own size here, so that small materials take several patches.
TRIALS = {"untuned": set(), "tuned": {"triton", "wide heads by products", "cudnn attention"}}
JOBS = {
    "candidates": {"text": "red brick wall", "negative": "moss", "count": 3},
    "picture": {"image": "picture.png", "tile": "x"},
    "ddim": {"text": "gravel", "sampler": "ddim", "steps": 4},
    "large": {"text": "gravel", "size": 5 * OWN, "color": "#8A6F4D"},
    "large by diffusion": {"text": "gravel", "size": 2 * OWN, "detail": "diffusion"},
    "large vary": {"edit": "vary", "source": "large"},
    "large repaint": {"edit": "repaint", "source": "large", "text": "moss", "mask": "mask.png"},
    "refine by the network": {"edit": "refine", "source": "source"},
    "photo": {"edit": "photo", "image": "wall.png"},
    "vary": {"edit": "vary", "source": "source"},
    "repaint": {"edit": "repaint", "source": "source", "text": "moss", "mask": "mask.png"},
    "refine": {"edit": "refine", "source": "source", "strength": 0.3},
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    config = shutil.copytree(STARTER, folder / "model") / "vae/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"sample_size": OWN}))
    pipeline = Pipeline.load(folder / "model", "cpu")
    for name, size in {"source": OWN, "large": 4 * OWN}.items():
        (made,) = pipeline.generate("oak planks", size=size, seed=1, out=folder)
        made.folder.rename(folder / name)
    (folder / "source/latent.safetensors").unlink()  # So that the encoder runs too.
    Image.new("RGB", (40, 30), "olive").save(folder / "picture.png")
    picture(wall()).save(folder / "wall.png")
    Image.linear_gradient("L").save(folder / "mask.png")
    return folder


@pytest.fixture
def eager_graphs(monkeypatch):
    monkeypatch.setattr(graphs, "PLAIN_CALLS", 0)


def difference(one, other):
    return max(rmse(maps_of(one.folder), maps_of(other.folder)).values())


def tuned(pipeline, trials):
    """As if the tuner had kept them."""
    for network in tunable(pipeline.runner):
        network.on_trial = TRIALS[trials]
    return pipeline


def recordings(network):
    _, call = network.loaded
    return call.recordings


def test_the_jobs_cover_every_operation():
    assert {Request(**job).operation.name for job in JOBS.values()} == set(OPERATIONS)


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("job", JOBS)
def test_the_card_makes_what_the_cpu_makes(
    job, trials, inputs, on_card, eager_graphs, is_real, monkeypatch, caplog
):
    if TRIALS[trials] and not is_real:
        pytest.skip("the pretended card runs no kernels")
    monkeypatch.chdir(inputs)
    request = Request(**JOBS[job], seed=5)
    expected = list(Pipeline.load("model", "cpu", "fp32").stream(request))
    with on_card:
        pipeline = tuned(Pipeline.load("model", "cuda"), trials)
        made = list(pipeline.stream(request))
    assert 0 < max(map(difference, made, expected)) < LIMIT
    assert set(record_of(made[0].folder)["model"]["precision"].values()) == {"fp16"}
    assert not caplog.messages  # It fell back on nothing.


def test_the_first_command_of_the_readme(on_card, cli, eager_graphs, caplog, monkeypatch):
    replays = []
    replay = graphs.Recording.replay

    def counted(*arguments):
        replays.append(arguments)
        return replay(*arguments)

    monkeypatch.setattr(graphs.Recording, "replay", counted)
    command = "generate", "red brick wall", "--seed", 1, "--json"
    expected = json.loads(cli(*command, "--device", "cpu", "--precision", "fp32").stdout)
    with on_card:
        made = json.loads(cli(*command).stdout)
    ours, theirs = (maps_of(Path(each["folder"])) for each in (made, expected))
    assert 0 < max(rmse(ours, theirs).values()) < LIMIT
    assert record_of(Path(made["folder"]))["model"]["precision"]["unet_lcm"] == "fp16"
    assert len(replays) == 2 + Model(STARTER).defaults.steps  # With the prompt and the decoder.
    assert not caplog.messages


def test_graphs_serve_later_prompts_and_the_patches_of_other_materials(inputs, on_card):
    options = {"seed": 2, "size": 2 * OWN, "detail": "diffusion"}
    (expected,) = Pipeline.load(inputs / "model", "cpu", "fp32").generate("white marble", **options)
    with on_card:
        pipeline = Pipeline.load(inputs / "model", "cuda")
        pipeline.generate("dark soil", **options)
        runner = pipeline.runner
        for_patches = [key for key in recordings(runner.vae) if with_norms in key]
        (made,) = pipeline.generate("white marble", **options)
    assert len(for_patches) == 2  # The encoder's and the decoder's.
    assert for_patches == [key for key in recordings(runner.vae) if with_norms in key]
    assert recordings(runner.unets["lcm"])
    assert difference(made, expected) < LIMIT


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-3), ("fp16", 0.05)])
@pytest.mark.parametrize("name", CASES["small"])
def test_the_goldens(
    name, precision, limit, trials, small, on_card, eager_graphs, is_real, monkeypatch, caplog
):
    if not is_real and (name, precision, trials) != ("lcm_plain", "fp16", "untuned"):
        pytest.skip("the pretended card computes them as the CPU's own tests do")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with on_card:
        pipeline = tuned(Pipeline.load(small, "cuda", precision), trials)
        assert max(errors(pipeline, "small", name).values()) < limit
    assert recordings(pipeline.runner.vae)
    assert not caplog.messages


@pytest.mark.large
def test_the_full_size_goldens(full, eager_graphs, is_real, monkeypatch, caplog):
    if not is_real:
        pytest.skip("the pretended card computes them as the CPU's own tests do")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for trials, (precision, limit) in product(TRIALS, [("fp32", 1e-3), ("fp16", 0.05)]):
        pipeline = tuned(Pipeline.load(full, "cuda", precision), trials)
        for name in CASES["full"]:
            print(trials, precision, end=" ")
            assert max(errors(pipeline, "full", name).values()) < limit
    assert not caplog.messages


def test_an_overflow_that_is_noticed_late_is_still_mended(copy, on_card, caplog):
    copy.change("unet_lcm", lambda tensors: tensors["conv_in.weight"].mul_(2e5))
    options = {"seed": 1, "sample_size": OWN, "steps": 2}
    with on_card:
        (made,) = Pipeline.load(copy.folder, "cuda").generate("sand", **options)
    (expected,) = Pipeline.load(copy.folder, "cpu", "fp32").generate("sand", **options)
    assert "unet_lcm gave unusable values in fp16" in caplog.text
    assert difference(made, expected) < 0.05


def test_a_misplaced_tensor_fails(on_card, monkeypatch):
    noise = diffuser.seeded_noise
    monkeypatch.setattr(diffuser, "seeded_noise", lambda *args: noise(*args[:2], HOST))
    with on_card, pytest.raises(RuntimeError, match="same device"):
        Pipeline.load("starter", "cuda").generate("sand", sample_size=OWN)


def test_a_network_that_waits_for_the_host_cannot_be_a_graph(
    on_card, is_real, eager_graphs, monkeypatch, caplog
):
    if is_real:
        pytest.skip("a broken capture may spoil a real card for the tests that follow")
    wrap = layers.wrap
    monkeypatch.setattr(layers, "wrap", lambda x, tile: wrap(x + 0 * x.max().item(), tile))
    with on_card:
        assert Pipeline.load("starter", "cuda").generate("sand", sample_size=OWN)
    assert "without CUDA graphs" in caplog.text
