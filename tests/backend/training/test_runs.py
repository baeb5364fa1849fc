"""Whole runs, through the command line."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from material_helpers import CHANNELS, maps_of, record_of
from safetensors.torch import load_file
from stablematerials import Pipeline
from stablematerials.core.disk import locked
from stablematerials.diffusion.sampling import Schedule
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime.model import STARTER, Model
from stablematerials.training.data.augment import from_bytes
from stablematerials.training.opening import read_run
from stablematerials.training.presets import PRESETS
from stablematerials.training.stages import STAGES, builds_on
from stablematerials.training.stages.diffusion import copy_of
from stablematerials.training.stages.latents import latent_store
from stablematerials.training.storage import read_facts
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_helpers import PAPER_STAGES, same, setting, tensors_of

BRIEFLY = [*setting("steps=2", "crops=[64]", "batch=1", "micro_batch=1"), "--device=cpu"]


def finished(run):
    return [stage for stage in STAGES if (run / "stages" / stage / "result").is_dir()]


def test_smoke_takes_every_stage_to_a_material(smoke, cli):
    assert finished(smoke) == PAPER_STAGES
    assert "consistency: step 10 of 10" in (smoke.parent / "stderr.txt").read_text()
    for sampler, parts in (("lcm", {"unet_lcm", "refiner_lcm"}), ("ddim", {"unet", "refiner"})):
        options = [
            "--model",
            smoke / "model",
            "--sampler",
            sampler,
            "--steps",
            4,
            "--size",
            256,
            "--seed",
            1,
            "--json",
        ]
        folder = type(smoke)(json.loads(cli("generate", "red clay", *options).stdout)["folder"])
        maps = maps_of(folder)
        # By map, since a gentle normal's Z rounds to 1 everywhere.
        assert maps.shape == (1, 9, 256, 256) and all(
            maps[:, part].std((2, 3)).any() for part in CHANNELS.values()
        )
        assert parts <= set(record_of(folder)["model"]["weights"])


def test_tensorboard_gets_each_term_and_pictures(smoke):
    expected = {
        "multi-encoder": {"l2", "rendering", "kl", "adversarial", "discriminator"},
        "texture-encoder": {"l2", "rendering", "latent"},
        "semi-supervised": {"materials", "textures", "adversarial", "discriminator"},
        "refiner-consistency": {"consistency"},
    }
    for stage, terms in expected.items():
        events = EventAccumulator(str(smoke / "stages" / stage / "logs")).Reload()
        assert set(events.Tags()["scalars"]) == {
            f"loss/{term}" for term in terms
        } and events.Images("samples")
        if stage == "multi-encoder":
            assert [event.step for event in events.Scalars("loss/adversarial")] == [6, 7, 8, 9, 10]


@torch.no_grad()
def test_diffusers_loads_the_export_and_computes_the_same(smoke):
    model, latent, timestep = Model(smoke / "model"), torch.randn(1, 18, 8, 8), torch.tensor([400])
    for part in ("unet", "refiner", "unet_lcm", "refiner_lcm"):
        theirs, report = UNet2DConditionModel.from_pretrained(
            model.folder / part, output_loading_info=True
        )
        prompt = torch.randn(1, theirs.config.cross_attention_dim)
        unguided = torch.tensor([[0.0] * 128 + [1.0] * 128]) if part.endswith("lcm") else None
        expected = theirs(latent, timestep, prompt[:, None], timestep_cond=unguided).sample
        ours = model.load(part, UNet, UNetConfig)(latent, timestep, prompt, torch.ones(1), "none")
        assert (
            not any(report.values())
            and expected.std() > 0
            and torch.allclose(ours, expected, atol=1e-4)
        )
    vae = AutoencoderKL.from_pretrained(model.folder / "vae")
    ours = model.load("vae", Autoencoder, AutoencoderConfig).decode(latent, "none")
    assert torch.allclose(ours, vae.decode(latent / vae.config.scaling_factor).sample, atol=1e-3)
    scheduler = DDIMScheduler.from_pretrained(model.folder / "scheduler")
    assert scheduler.alphas_cumprod.tolist() == pytest.approx(Schedule.of(model).signal, rel=1e-4)
    assert not scheduler.config.clip_sample


def test_what_is_frozen_reaches_the_model_unchanged(smoke):
    first = tensors_of(smoke / "stages/multi-encoder/result", "vae")
    last = tensors_of(smoke / "model", "vae")
    changed = {name.partition(".")[0] for name in first if not torch.equal(first[name], last[name])}
    assert changed == {"encoder", "quant_conv"}
    for part in ("text_encoder", "vision_encoder"):
        assert same(tensors_of(smoke / "model", part), tensors_of(STARTER, part))


def test_latents_have_the_deviation_asked_for(smoke):
    files = (smoke / "data/latents/materials").glob("*.safetensors")
    assert 0.5 < torch.cat([load_file(file)["latent"] for file in files]).float().std() < 1.5


def test_a_killed_run_continues_to_the_same_model(smoke, rewound, cli):
    run = rewound("semi-supervised")
    checkpoint = run / "stages/semi-supervised/checkpoint.safetensors"
    often = ["--set", "semi-supervised.save_seconds=0", "--device", "cpu"]
    with subprocess.Popen(
        [sys.executable, "-m", "stablematerials", "train", run, *often]
    ) as process:
        while not checkpoint.exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert 0 < read_facts(checkpoint)["spent"]["steps"] < 10
    assert cli("train", run, "--set", "save_seconds=99", "--device", "cpu").returncode == 0
    for part in ("unet", "unet_lcm", "refiner", "refiner_lcm"):
        assert same(tensors_of(run / "model", part), tensors_of(smoke / "model", part))


def test_two_processes_stay_in_step_and_train_as_one_does(smoke, rewound):
    run, stage = rewound("semi-supervised"), "semi-supervised"
    shutil.rmtree(run / "data/latents")
    (script := run / "both.py").write_text(
        "import os, sys\n"
        "from stablematerials.commands.cli import main\n"
        "from stablematerials.training.loop.state import State\n"
        "advance = State.advance\n"
        "def advance_and_show(state):\n"
        "    advance(state)\n"
        "    state.save(__import__('pathlib').Path(sys.argv[2], "
        "os.environ['RANK'] + '.safetensors'))\n"
        "State.advance = advance_and_show\n"
        "sys.exit(main())\n"
    )
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        "2",
    ]
    command = [
        *launch,
        "--main_process_port",
        "0",
        script,
        "train",
        run,
        "--stage",
        stage,
        "--device",
        "cpu",
    ]
    subprocess.run(command, check=True, timeout=300, env={**os.environ, "OMP_NUM_THREADS": "1"})

    def weights(file):
        return {
            name: tensor for name, tensor in load_file(file).items() if name.startswith("weight/")
        }

    first = weights(run / "0.safetensors")
    alone = weights(smoke / "stages" / stage / "checkpoint.safetensors")
    assert same(first, weights(run / "1.safetensors")) and any(
        "discriminator" in name for name in first
    )
    before = tensors_of(smoke / "stages/diffusion/result", "unet")["conv_in.weight"]
    name = "weight/unet.conv_in.weight"
    assert (first[name] - alone[name]).norm() < 0.05 * (alone[name] - before).norm()


@pytest.mark.parametrize("start", ["published layout", "starter"])
def test_fine_tuning_keeps_the_autoencoder_and_gives_a_model(
    start, small, data, tmp_path, cli, narrow_vgg
):
    source = STARTER if start == "starter" else small
    run = tmp_path / "run"
    sets = data / "sets/green_moss"
    assert (
        cli(
            "train", run, "--from", source, "--materials", sets, "--set", "data.views=1", *BRIEFLY
        ).returncode
        == 0
    )
    assert finished(run) == ["diffusion", "appearance" if start == "starter" else "consistency"]
    assert same(tensors_of(run / "model", "vae"), tensors_of(source, "vae"))
    old, new = (
        tensors_of(folder, "unet")["conv_in.weight"].float() for folder in (source, run / "model")
    )
    assert 0 < (new - old).norm() < 0.01 * old.norm()
    assert Model(run / "model").defaults == Model(source).defaults
    assert (
        Pipeline.load(run / "model").generate("moss", sample_size=64)[0].maps["basecolor"].is_file()
    )


def test_an_out_of_date_consistency_network_is_not_exported(smoke, data, tmp_path, cli):
    run, new = tmp_path / "run", ["--from", smoke / "model", "--materials", data / "sets", *BRIEFLY]
    assert "--sampler ddim" in cli("train", run, *new, "--stage", "diffusion").stderr
    assert not (run / "model/unet_lcm").exists() and (run / "model/unet").exists()
    assert cli("train", run, *new, "--stage", "consistency").returncode == 0
    assert not same(tensors_of(run / "model", "unet_lcm"), tensors_of(smoke / "model", "unet_lcm"))


def test_a_finished_run_is_left_as_it_is(smoke, smoke_arguments, tmp_path, cli):
    run = shutil.copytree(smoke, tmp_path / "run")
    (run / "model/sampling.json").write_text('{"steps": 8}')
    assert cli("train", run, *smoke_arguments).stdout == f"{run / 'model'}\n"
    assert Model(run / "model").defaults.steps == 8
    assert cli("train", run, *smoke_arguments, "--set", "export.half=true").returncode == 0
    assert tensors_of(run / "model", "unet")["conv_in.weight"].dtype == torch.float16
    assert len({file.stat().st_mode for file in (run / "model").rglob("*.*")}) == 1


def test_a_short_fine_tuning_keeps_what_distillation_had_learnt(smoke, data, tmp_path, cli):
    options = [
        "--from",
        smoke / "model",
        "--materials",
        data / "sets/green_moss",
        "--set",
        "data.views=1",
        *BRIEFLY,
    ]
    assert cli("train", tmp_path / "run", *options, "--set", "refiner.steps=0").returncode == 0
    new, distilled = (
        tensors_of(run / "model", "unet_lcm")["conv_in.weight"] for run in (tmp_path / "run", smoke)
    )
    assert (
        0
        < (new - distilled).norm()
        < 0.01 * (tensors_of(smoke / "model", "unet")["conv_in.weight"] - distilled).norm()
    )


@torch.no_grad()
def test_a_consistency_network_computes_the_same_without_its_guidance_input(small):
    plain, config = copy_of(Model(small), "unet_lcm", guidance_width=None)
    inputs = (
        torch.randn(1, 18, 8, 8),
        torch.tensor([700]),
        torch.randn(1, config.cross_attention_dim),
        torch.ones(1),
        "xy",
    )
    assert torch.allclose(
        plain(*inputs), Model(small).load("unet_lcm", UNet, UNetConfig)(*inputs), atol=1e-4
    )


def test_latents_are_those_that_the_backend_would_encode_and_follow_a_new_encoder(
    small, data, tmp_path, cli
):
    run = tmp_path / "run"
    options = [
        "--from",
        small,
        "--materials",
        data / "sets/green_moss",
        "--set",
        "data.views=1",
        *BRIEFLY,
    ]
    assert cli("train", run, *options, "--stage", "diffusion").returncode == 0
    (sample,), (encoded,) = read_run(run).materials, latent_store(read_run(run), "materials")
    expected = Pipeline.load(small, "cpu", "fp32").runner.encode(
        from_bytes(sample.tensors["tile"])[None], "xy"
    )
    assert (encoded.tensors["latent"] - expected).norm() < 2e-3 * expected.norm()
    shutil.rmtree(run / "stages")  # As if it had been stopped before its first checkpoint.
    assert (
        cli(
            "train", run, "--stage", "single-encoder", "--set", "lpips=0", "--device", "cpu"
        ).returncode
        == 0
    )
    assert not (run / "data/latents").exists()


def test_textures_can_join_a_run_later(data, tmp_path, cli):
    command = [
        "train",
        tmp_path / "run",
        "--preset",
        "smoke",
        "--materials",
        data / "sets",
        "--set",
        "steps=0",
    ]
    assert cli(*command, "--device", "cpu").returncode == 0
    assert (
        "Prepared 3 textures"
        in cli(*command, "--textures", data / "textures", "--device", "cpu").stderr
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "needs materials"),
        (["--materials", "nowhere"], "There is nothing at"),
        (["--materials", "SETS"], "stablematerials download"),
        (["--materials", "SETS", "--preset", "starter"], "--from starter"),
        (["--materials", "SETS", "--preset", "smoke", "--stage", "difusion"], "no stage"),
        (["--materials", "SETS", "--preset", "smoke", "--set", "difusion.steps=1"], "no setting"),
        (["--materials", "SETS", "--preset", "smoke", "--set", "steps=many"], "no value for steps"),
        (["--materials", "SETS", "--preset", "smoke", "--set", "rate=NaN"], "finite rate"),
        (
            ["--materials", "SETS", "--preset", "smoke", "--set", "micro_batch=3"],
            "whole micro_batches",
        ),
        (
            ["--materials", "SETS", "--preset", "smoke", "--stage", "diffusion"],
            "needs a trained vae",
        ),
        (
            ["--materials", "SETS", "--preset", "smoke", "--stage", "semi-supervised"],
            "no --textures",
        ),
    ],
)
def test_a_bad_beginning_is_refused(arguments, words, data, tmp_path, cli):
    arguments = [data / "sets" if each == "SETS" else each for each in arguments]
    result = cli("train", tmp_path / "run", *arguments, "--device", "cpu")
    assert result.returncode == 2 and words in result.stderr


def test_a_run_that_prepared_nothing_can_begin_anew(data, tmp_path, cli):
    (tmp_path / "empty").mkdir()
    command = [
        "train",
        tmp_path / "run",
        "--preset",
        "smoke",
        "--set",
        "steps=0",
        "--device",
        "cpu",
        "--materials",
    ]
    assert "No usable materials" in cli(*command, tmp_path / "empty").stderr
    assert "Prepared 3 materials" in cli(*command, data / "sets").stderr


def test_work_is_never_lost_to_a_mistake(smoke, data, rewound, cli):
    def refusal(*arguments):
        result = cli("train", *arguments, "--device", "cpu")
        assert result.returncode == 2
        return result.stderr

    assert "neither empty nor a run" in refusal(
        data, "--preset", "smoke", "--materials", data / "sets"
    )
    run = rewound("refiner")
    assert "another --preset" in refusal(run, "--preset", "paper")
    assert "too late" in refusal(run, "--set", "diffusion.steps=20")
    with locked(run / ".lock", pytest.fail):
        assert "Another process" in refusal(run)
    shutil.rmtree(run / "stages/semi-supervised/result")
    assert "has not finished" in refusal(run, "--stage", "consistency")
    checkpoint = run / "stages/semi-supervised/checkpoint.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert "is damaged" in refusal(run) and checkpoint.stat().st_size == 5000


def test_the_paper_preset_has_the_published_shapes(standin):
    configs = json.loads((standin / "full.json").read_bytes())["configs"]
    recipe = PRESETS["paper"]()
    assert recipe["unet"] == UNetConfig.from_json(configs["unet/config.json"])
    published = AutoencoderConfig.from_json(configs["vae/config.json"] | {"scaling_factor": 1.0})
    assert recipe["vae"] == published
    assert recipe["schedule"] == type(recipe["schedule"]).from_json(
        configs["scheduler/scheduler_config.json"]
    )


def test_the_paper_preset_has_the_papers_stages_and_no_other():
    assert [name for name in STAGES if name in PRESETS["paper"]()] == PAPER_STAGES


def test_what_each_stage_builds_on_follows_from_what_they_declare():
    def before(later):
        return {earlier for earlier in STAGES if builds_on(later, earlier)}

    encoders = {"autoencoder", "multi-encoder", "single-encoder"}
    unets = {"towers", *encoders, "denoising", "diffusion", "semi-supervised"}
    assert before("towers") == before("multi-encoder") == before("autoencoder") == set()
    assert before("texture-encoder") == before("denoising") == encoders
    assert before("diffusion") == {"towers", *encoders}
    assert before("consistency") == before("refiner") == unets
    assert before("refiner-consistency") == {*unets, "refiner"}
    assert before("appearance") == {*unets, "consistency"} - {"towers"}
