"""The starter's own preparation and preset, on stand-ins for a few of its sets."""

import re
from dataclasses import replace
from random import Random

import pytest
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from material_helpers import waves
from PIL import ImageColor
from stablematerials import Pipeline
from stablematerials.imaging.maps import HEIGHT, lean_and_rise, to_channels
from stablematerials.networks.autoencoder import Autoencoder, AutoencoderConfig
from stablematerials.networks.unet import UNet, UNetConfig
from stablematerials.runtime.model import Model
from stablematerials.training.opening import open_run
from stablematerials.training.starter import words
from stablematerials.training.starter.patterns import TILE_WIDTHS, laid
from stablematerials.training.starter.subjects import subjects
from stablematerials.training.starter.wordings import Wordings, named_colours
from stablematerials.training.trainer import Trainer, make_accelerator
from training_helpers import learn, same, setting, tensors_of, write_set
from transformers import CLIPTextModelWithProjection, CLIPVisionModelWithProjection

FEW = ["Bricks059", "Marble012", "Plaster002"]
BRIEFLY = setting("steps=2", "batch=2", "micro_batch=2", "reuse=2", "side=64", "critic_width=4")


def test_the_subjects_are_many_distinct_and_fit_the_unets_strides():
    every = subjects().values()
    names = [name for subject in every for name in subject.names]
    sets = [name for subject in every for name in (subject.id, *subject.alike)]
    assert len(every) >= 100 and len(set(names)) == len(names) and len(set(sets)) == len(sets)
    assert len(named_colours()) > 500
    for subject in every:
        for side, pitch in zip(subject.size, subject.pitch, strict=True):
            assert pitch in (0, 8, 16, 32, 64) and side % (pitch or 8) == 0, subject.id
        assert subject.pattern in (None, *TILE_WIDTHS)
        assert not subject.colour or ImageColor.getrgb(subject.colour)


@pytest.mark.parametrize("pattern", TILE_WIDTHS)
def test_a_pattern_repeats_with_the_strides_and_its_normals_follow_its_height(pattern):
    torch.manual_seed(0)
    tiles = laid(to_channels(waves(128, 128))[0] * 0.1, pattern)
    lean, rise = lean_and_rise(tiles[None])
    assert torch.cosine_similarity(lean, -rise).min() > 0.8
    for axis in (1, 2):
        assert torch.allclose(tiles[HEIGHT], tiles[HEIGHT].roll(64, axis), atol=1e-5)
        assert not torch.allclose(tiles[:3], tiles[:3].roll(64, axis), atol=0.01)


def test_a_wording_means_the_subject_and_the_colour_that_it_names():
    own = {name: torch.tensor([0.3, 0.0, -0.3]) for name in subjects()}
    wordings = Wordings(own, {"pale oak": None})
    random = Random(0)
    meanings = dict(wordings.draw(random) for _ in range(20_000))
    assert meanings["gravel"].subject.id == "Gravel023"
    assert torch.equal(meanings["gravel"].colour, own["Gravel023"])
    assert meanings["black marble"].subject.id == "Marble006"
    assert not meanings["§"].is_familiar
    blue = {f"blue {name}": subject for name, subject in wordings.names.items()}
    drawn = blue.keys() & meanings.keys() - wordings.names.keys()  # "Blue jeans" are a subject.
    assert len(drawn) > 10
    for text in drawn:
        assert meanings[text].subject == blue[text]
        assert torch.equal(meanings[text].colour, named_colours()["blue"])


def test_an_untaught_word_is_read_as_its_synonym_or_as_unknown(monkeypatch):
    def meanings(texts):
        vectors = torch.tensor([[text in ("rock", "boulder"), text == "moss"] for text in texts])
        return vectors.float()

    monkeypatch.setattr(words, "meanings", meanings)
    rows = words.word_rows(["rock", "moss"])
    start, rock, boulder, moss, cat, end = rows[
        words.SimpleTokenizer()("rock boulder moss cat")[0, :6]
    ]
    assert rock == boulder != moss and cat == words.UNKNOWN and end == rows.max() > start


@pytest.fixture
def few_sets(tmp_path, monkeypatch, narrow_vgg):
    """Three small subjects in place of all."""
    for name, subject in list(subjects().items()):
        if name in FEW:
            monkeypatch.setitem(subjects(), name, replace(subject, size=(64, 64)))
            write_set(tmp_path / "sets" / name, waves(64, 64))
        else:
            monkeypatch.delitem(subjects(), name)
    monkeypatch.setattr(words, "meanings", lambda texts: torch.zeros(len(texts), 1))
    yield tmp_path / "sets"
    subjects.cache_clear()


def test_denoising_learns_and_then_samples_come_to_look_like_the_real_sets(few_sets, tmp_path):
    narrow = ["vae.block_out_channels=[8,8,16,16]", "unet.block_out_channels=[16,16,16,16]"]
    small = ["vae.sample_size=64", "side=64", "batch=2", "micro_batch=2", "reuse=2"]
    brief = ["steps=16", "autoencoder.steps=4", "warmup=1", "rate=4e-3", "critic_width=4"]
    changes = [*narrow, *small, *brief, "pixel_critic=0.2", "latent_critic=0.2"]
    run = open_run(tmp_path / "run", "starter", [str(few_sets)], changes=changes)
    run.write()
    trainer = Trainer(run, make_accelerator("fp32", "cpu"))
    trainer.train(["autoencoder"])
    loop = trainer.loop("denoising")
    before, after, _ = learn(loop)
    assert after["denoising"] < 0.9 * before["denoising"]
    loop.stage.save(run.result("denoising"))

    before, after, changed = learn(trainer.loop("appearance"))
    for term in ("texture", "means", "reconstruction"):
        assert after[term] < 0.9 * before[term], term
    assert {name.split(".")[0] for name in changed} == {"unet", "vae", "discriminator"}
    assert all(name.startswith("vae.decoder.") for name in changed if name.startswith("vae."))


@torch.no_grad()
def assert_the_libraries_compute_the_same(folder):
    model = Model(folder)
    embedder = Pipeline.load(folder, "cpu").runner.embedder
    prompt = embedder.embed("red bricks").clone()
    text = CLIPTextModelWithProjection.from_pretrained(folder / "text_encoder", dtype=torch.float32)
    assert torch.allclose(text(embedder.tokenizer("red bricks")).text_embeds, prompt, atol=1e-4)

    pixels = torch.randn(1, 3, 96, 96)
    vision = CLIPVisionModelWithProjection.from_pretrained(folder / "vision_encoder").float()
    ours = embedder.vision.load().embed(pixels)
    assert torch.allclose(vision(pixels).image_embeds, ours, atol=1e-4)

    latent = torch.randn(1, 18, 8, 8)
    timestep = torch.tensor([499])
    unet = UNet2DConditionModel.from_pretrained(folder / "unet_lcm").float()
    expected = unet(latent, timestep, prompt[:, None], class_labels=prompt).sample
    ours = model.load("unet_lcm", UNet, UNetConfig).float()
    given = ours(latent, timestep, prompt, torch.ones(1), "none")
    assert (given - expected).norm() < 1e-4 * expected.norm()

    vae = AutoencoderKL.from_pretrained(folder / "vae").float()
    decoded = model.load("vae", Autoencoder, AutoencoderConfig).float().decode(latent, "none")
    assert torch.allclose(decoded, vae.decode(latent / vae.config.scaling_factor).sample, atol=1e-3)


def test_the_preset_runs_and_can_be_continued_from_its_model_alone(few_sets, tmp_path, cli):
    common = ["--materials", few_sets, *BRIEFLY, "--device=cpu"]
    towers = setting("towers.steps=20", "towers.warmup=1", "towers.save_seconds=0")
    small = setting("vae.sample_size=64")
    result = cli("train", tmp_path / "run", "--preset=starter", *common, *towers, *small)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"towers: .* loss ([\d.]+),", result.stderr)]
    assert sum(losses[-5:]) < 0.8 * sum(losses[:5])
    model = (tmp_path / "run/model").rename(tmp_path / "model")
    assert sum(file.stat().st_size for file in model.rglob("*.*")) < 34e6
    assert_the_libraries_compute_the_same(model)

    further = cli(
        "train", tmp_path / "more", "--preset=starter-continued", "--from", model, *common
    )
    assert further.returncode == 0, further.stderr
    for part in ("text_encoder", "vision_encoder", "unet", "unet_lcm", "vae"):
        is_same = same(tensors_of(tmp_path / "more/model", part), tensors_of(model, part))
        assert is_same == part.endswith("_encoder")
