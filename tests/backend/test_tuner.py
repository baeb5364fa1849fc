"""Trying speed-ups on the machine itself: what is kept, what is not, and who waits for it."""

import gc
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
import torch
import tuning_helpers
from material_helpers import maps_of, record_of, rmse
from stablematerials import Pipeline
from stablematerials.networks.layers import Conv
from stablematerials.runtime import half_copies, variants
from stablematerials.runtime.layout import STARTER, weights_file
from stablematerials.runtime.verdicts import Verdict
from stablematerials.tuning import courtesy, idle, probes
from stablematerials.tuning.process import GAVE_WAY, Supervisor
from stablematerials.tuning.trials import ShortOfMemory, Tuner, untried
from tuning_helpers import before, fast, named, runner_with


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The starter, at a size that takes no time."""
    monkeypatch.setattr(probes, "TIMING_SECONDS", 0)
    monkeypatch.setattr(probes, "time", tuning_helpers.CLOCK)
    monkeypatch.setattr(gc, "collect", lambda: None)  # It would take longer than a trial.
    config = shutil.copytree(STARTER, tmp_path / "model") / "vae/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"sample_size": 64}))
    return tmp_path / "model"


def outcomes(network):
    return {name: verdict.outcome for name, verdict in network.verdicts.read().items()}


def supervisor(model, *names):
    return Supervisor([sys.executable, tuning_helpers.__file__, model, *names])


def make(runner):
    (made,) = Pipeline(runner).generate("sand", seed=1, steps=2)
    return made.folder


def test_only_what_agrees_and_is_faster_is_kept_and_recorded(model):
    expected = {
        "wrong": "wrong",
        "wrong on one axis": "wrong",
        "overflowing": "wrong",
        "slow": "no faster",
        "needless": "needless",
        "good": "kept",
    }
    runner = runner_with(model, named(*expected))
    assert record_of(make(runner))["model"]["variants"]["unet_lcm"] == []
    assert Tuner(runner).run()
    assert outcomes(runner.unets["lcm"]) == expected
    later = runner_with(model, named(*expected))
    assert record_of(make(later))["model"]["variants"]["unet_lcm"] == ["good"]
    assert not untried(later.unets["lcm"])


def test_what_fails_is_tried_once_and_ends_the_run(model):
    runner = runner_with(model, named("raising", "needless"))
    assert not Tuner(runner).run()
    assert outcomes(runner.unets["lcm"]) == {"raising": "failed"}
    assert untried(runner.unets["lcm"]) == named("needless")


def test_the_rest_goes_on_after_a_crash_and_a_stopped_trial_is_left_for_another_time(model):
    unet = runner_with(model, []).unets["lcm"]
    running = supervisor(model, "crashing", "hanging")
    seen = {}

    def on_line(line):
        seen[line] = outcomes(unet)
        if "hanging" in line:
            running.stop()

    assert running.run(on_line) != 0
    assert list(seen) == ["Trying unet_lcm: crashing", "Trying unet_lcm: hanging"]
    assert seen["Trying unet_lcm: hanging"] == {"crashing": "crashed", "hanging": "crashed"}
    assert outcomes(unet) == {"crashing": "crashed"}


@pytest.mark.large
def test_a_new_process_goes_on_after_a_failure(model):
    assert supervisor(model, "raising", "good").run(print) == 0
    assert outcomes(runner_with(model, []).unets["lcm"]) == {"raising": "failed", "good": "kept"}


@pytest.mark.large
def test_a_hang_counts_as_a_crash(model, monkeypatch):
    monkeypatch.setenv("PATIENCE", "1")
    assert supervisor(model, "hanging").run(print) == 0
    assert outcomes(runner_with(model, []).unets["lcm"]) == {"hanging": "crashed"}


@pytest.mark.large
def test_a_trial_gives_way_to_the_user_and_is_left_for_another_time(model):
    assert supervisor(model, "hanging").run(lambda line: (model / "wanted").touch()) == GAVE_WAY
    assert outcomes(runner_with(model, []).unets["lcm"]) == {}
    assert (model / "lowered").exists()


@pytest.mark.parametrize(
    ("others", "own", "free_gb", "is_plugged", "expected"),
    [
        (0.1, 0.0, 8, None, False),
        (0.1, 0.8, 8, True, False),
        (0.5, 0.4, 8, True, True),
        (0.1, 0.0, 4, True, True),
        (0.1, 0.0, 8, False, True),
    ],
)
def test_what_idle_tuning_gives_way_to(others, own, free_gb, is_plugged, expected, monkeypatch):
    cores = 8
    clocks = {"monotonic": iter([0, 2]), "process_time": iter([0, 2 * own * cores])}
    clocks = {name: readings.__next__ for name, readings in clocks.items()}
    battery = None if is_plugged is None else SimpleNamespace(power_plugged=is_plugged)
    monkeypatch.setattr(courtesy, "time", SimpleNamespace(**clocks))
    monkeypatch.setattr(psutil, "cpu_count", lambda: cores)
    monkeypatch.setattr(psutil, "cpu_percent", lambda seconds: 100 * (others + own))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free_gb * 1e9))
    monkeypatch.setattr(psutil, "sensors_battery", lambda: battery)
    assert courtesy.must_give_way(wanted_bytes=3e9) == expected


def test_real_load_is_noticed_at_a_low_priority():
    script = """
import psutil
from stablematerials.tuning import courtesy
usual = psutil.Process().nice()
courtesy.lower_priority()
assert psutil.Process().nice() != usual
courtesy.WATCH_SECONDS = 0.3
courtesy.MAX_LOAD = 0.5 / psutil.cpu_count()
courtesy.SPARE_BYTES = 0
assert courtesy.must_give_way()
"""
    with subprocess.Popen([sys.executable, "-c", script]) as watcher:
        while watcher.poll() is None:  # This is the load.
            pass
    assert watcher.returncode == 0


def test_idle_tuning_waits_for_a_quiet_machine_and_backs_off(monkeypatch):
    events = []
    is_busy = iter([True, False, False, True, False])
    statuses = iter([GAVE_WAY, GAVE_WAY, 0])
    fake = SimpleNamespace(stopped=SimpleNamespace(wait=events.append))
    fake.run = lambda on_line: events.append("run") or next(statuses)
    monkeypatch.setattr(courtesy, "must_give_way", lambda size: next(is_busy))
    idle._tune(fake, 1)
    assert events == [20, "run", 40, "run", 80, 80, "run"]


def test_a_lack_of_memory_says_nothing_about_a_variant(model):
    def run_out():
        raise torch.OutOfMemoryError("CUDA out of memory")

    runner = runner_with(model, [fast("hungry", wrap=before(run_out))])
    with pytest.raises((ShortOfMemory, torch.OutOfMemoryError)):
        Tuner(runner).run()
    assert outcomes(runner.unets["lcm"]) == {}


@pytest.mark.parametrize(("name", "outcome"), [("raising", "failed"), ("overflowing", "kept")])
def test_a_job_survives_a_variant_that_was_kept(name, outcome, model):
    expected = maps_of(make(runner_with(model, [])))
    runner = runner_with(model, named(name))
    runner.unets["lcm"].verdicts.record(name, Verdict("kept"))
    made = make(runner)
    assert torch.equal(maps_of(made), expected)
    assert record_of(made)["model"]["variants"]["unet_lcm"] == []
    assert outcomes(runner.unets["lcm"]) == {name: outcome}


def test_verdicts_belong_to_one_model_precision_and_torch(model, small, monkeypatch):
    def kept(model, precision):
        return Pipeline.load(model, "cpu", precision).runner.vae.verdicts.kept()

    verdicts = Pipeline.load(model, "cpu", "fp32").runner.vae.verdicts
    verdicts.record("good", Verdict("kept"))
    assert kept(model, "fp32") == {"good"}
    assert not kept(model, "bf16") and not kept(small, "fp32")
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", "2.99.0")
        assert not kept(model, "fp32")
    for damage in ("{", "[]", '{"good": 1}'):
        verdicts.file.write_text(damage)
        assert not kept(model, "fp32")


def test_int8_is_kept_within_its_limit_and_a_coarser_control_is_not(model):
    def coarse(layer):
        if isinstance(layer, Conv):
            unit = layer.weight.abs().max() / 3
            layer.weight = torch.nn.Parameter((layer.weight / unit).round() * unit)
        return layer

    (int8,) = (each for each in variants.TRIALS if each.name == "int8 linear layers")
    control = fast("control", replace=coarse, wrap=before(lambda: None), is_lossy=True)
    trials = [control, replace(int8, excludes="drag")]
    runner = runner_with(model, trials)
    exact = maps_of(make(runner))
    assert Tuner(runner).run()
    assert outcomes(runner.unets["lcm"]) == {"control": "wrong", int8.name: "kept"}
    # On a prompt that the tuner does not use.
    assert 0 < max(rmse(maps_of(make(runner_with(model, trials))), exact).values()) < 0.01


def test_an_explicit_precision_rules_out_int8(model):
    runner = Pipeline.load(model, "cpu").runner
    unet = runner.unets["lcm"]
    unet.verdicts.record("int8 convolutions", Verdict("kept"))
    unet.load()
    assert unet.tuned == ["int8 convolutions"]
    explicit = Pipeline.load(model, "cpu", unet.precision).runner.unets["lcm"]
    explicit.load()
    assert explicit.verdicts.kept() and not explicit.tuned


def test_a_variant_may_choose_the_precision(model):
    unet = Pipeline.load(model, "cpu", "fp16").runner.unets["lcm"]
    unet.variants = [fast("fp32", dtype=torch.float32)]
    unet.verdicts.record("fp32", Verdict("kept"))
    assert unet.load().conv_in.weight.dtype == torch.float32
    assert (unet.precision, unet.verdicts.kept()) == ("fp32", {"fp32"})


def test_a_half_copy_gives_the_same_weights_and_never_stale_ones(copy, monkeypatch):
    def vae():
        return Pipeline.load(copy.folder, "cpu", "fp16").runner.vae

    def is_as(expected):
        found = vae().load().state_dict()
        return all(torch.equal(found[name], weight) for name, weight in expected.items())

    monkeypatch.setattr(half_copies, "MIN_BYTES", 0)
    monkeypatch.setattr(half_copies, "SPARE_BYTES", 0)
    expected = vae().load().state_dict()
    vae().write_half_copy()
    file = vae().half_copy.file
    assert file.stat().st_size < 0.51 * (copy.folder / weights_file("vae")).stat().st_size
    assert is_as(expected)
    file.write_bytes(file.read_bytes()[:-100] + bytes(100))
    assert not is_as(expected)  # So it is the copy that is read.
    file.write_bytes(b"damaged")
    assert is_as(expected) and not file.exists()

    vae().write_half_copy()
    copy.change("vae", lambda tensors: tensors["decoder.conv_in.weight"].view(-1)[300].fill_(7))
    assert vae().load().decoder.conv_in.weight.max() == 7
    vae().write_half_copy()
    assert list(file.parent.glob("*.safetensors")) == [vae().half_copy.file] != [file]


# As on a machine that does nothing else, for the worker and its child alike.
WORKER = """
import sys
from stablematerials.commands.cli import main
from stablematerials.tuning import courtesy, idle, process
idle.IDLE_SECONDS = 0.2
courtesy.MAX_LOAD = float("inf")
courtesy.SPARE_BYTES = 0
courtesy.lower_priority = lambda: None
process.engine_command = lambda python, *arguments, foreign: [*sys.orig_argv[:3], *arguments]
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.large
def test_an_idle_worker_tunes_and_a_job_ends_that(model, cli):
    def generate(id):
        job = {"id": id, "command": "generate", "model": str(model), "request": {"text": "sand"}}
        print(json.dumps(job | {"device": "cpu"}), file=worker.stdin, flush=True)
        events = (json.loads(line)["event"] for line in worker.stdout)
        assert next(event for event in events if event in ("done", "error")) == "done"

    def wait_until(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    runner = Pipeline.load(model, "cpu").runner
    unet = runner.unets["lcm"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"STABLEMATERIALS_TUNE": "1"}
    command = [sys.executable, "-c", WORKER, "worker"]
    with subprocess.Popen(command, env=variables, **pipes) as worker:
        generate(1)
        wait_until(unet.verdicts.read)
        (child,) = psutil.Process(worker.pid).children()
        generate(2)
        child.wait(5)
        assert untried(unet)
        wait_until(lambda: not untried(unet) and not psutil.Process(worker.pid).children())
    assert {"crashed", "failed"}.isdisjoint(outcomes(unet).values())
    options = "--model", model, "--device", "cpu"
    shown = cli("tune", *options)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "unet_lcm, packed convolutions: " in shown.stdout
    assert shown.stdout in cli("doctor", *options).stdout
