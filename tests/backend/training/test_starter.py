"""The starter's own preparation, on stand-ins for its 86 sets."""

import json
import re
from random import Random

import pytest
import torch
from material_helpers import waves
from stablematerials import Pipeline
from stablematerials.imaging.maps import lean_and_rise
from stablematerials.imaging.tiling import seam_ratio
from stablematerials.training.evaluation.report import PROMPTS
from stablematerials.training.starter.designs import Design, draw_design, options
from stablematerials.training.starter.layouts import LAYOUTS
from stablematerials.training.starter.samples import Composer
from stablematerials.training.starter.vocabulary import COATS, COLOURS, SUBJECTS, WITHHELD
from training_helpers import write_set
from transformers import CLIPTextModelWithProjection, CLIPVisionModelWithProjection

NAMES = sorted(
    {*(each.rpartition(":")[2] for s in SUBJECTS for each in options(s.sets)), *COATS, *WITHHELD}
)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    for name in NAMES:
        write_set(folder / name, waves(64, 64))
    (folder / "index.json").write_text(
        json.dumps([{"id": name, "caption": name.lower()} for name in NAMES])
    )
    return folder


def test_every_layout_tiles_and_its_normals_follow_its_height(sets):
    torch.manual_seed(0)
    composer, subjects = Composer(sets, 0), {s.masonry.layout: s for s in SUBJECTS if s.masonry}
    assert set(subjects) == set(LAYOUTS)
    for layout, subject in subjects.items():
        sample = composer.compose(
            Design("", NAMES[0], subject, COLOURS["blue"], "Moss002", "worn")
        )[None]
        lean, rise = lean_and_rise(sample)
        assert seam_ratio(sample) < 1.5 and torch.cosine_similarity(lean, -rise).min() > 0.2, layout


def test_withheld_sets_appear_only_as_base_colour(sets):
    composer, random = Composer(sets, 0), Random(0)
    assert not {draw_design(random, composer.captions).base for _ in range(3000)} & set(WITHHELD)
    texture = next(composer.textures())[1]()
    assert (
        texture.tensors["tile"].shape == (3, 512, 512)
        and texture.caption.count(WITHHELD[0].lower()) == 1
    )


def test_each_of_the_last_twenty_prompts_has_a_word_that_no_composed_caption_has(sets):
    random, captions = Random(0), Composer(sets, 0).captions
    known = {
        word
        for _ in range(20_000)
        for word in re.findall(r"\w+", draw_design(random, captions).caption)
    }
    assert (
        len(PROMPTS) == 40
        and [bool(set(prompt.split()) - known) for prompt in PROMPTS] == [False] * 20 + [True] * 20
    )


def test_the_preset_runs_and_its_towers_learn(sets, tmp_path, cli, monkeypatch):
    run = tmp_path / "run"
    brief = ["steps=2", "batch=2", "micro_batch=2", "crops=[64]", "data.samples=3"]
    settings = [*brief, "towers.steps=30", "towers.warmup=1", "towers.save_seconds=0"]
    monkeypatch.setattr("stablematerials.training.starter.samples.TEXTURE_VIEWS", 1)
    monkeypatch.setattr(
        "stablematerials.training.starter.words.meanings",
        lambda words: torch.randn(len(words), 160),
    )
    arguments = [part for setting in settings for part in ("--set", setting)]
    result = cli(
        "train", run, "--preset", "starter", "--materials", sets, *arguments, "--device", "cpu"
    )
    losses = [float(loss) for loss in re.findall(r"towers: .* loss ([\d.]+),", result.stderr)]
    assert result.returncode == 0 and sum(losses[-5:]) < 0.7 * sum(losses[:5])
    assert sum(file.stat().st_size for file in (run / "model").rglob("*.*")) < 44e6

    embedder = Pipeline.load(run / "model", "cpu").runner.embedder
    text = CLIPTextModelWithProjection.from_pretrained(
        run / "model/text_encoder", dtype=torch.float32
    )
    assert torch.allclose(
        text(embedder.tokenizer("red bricks")).text_embeds, embedder.embed("red bricks"), atol=1e-4
    )
    vision = CLIPVisionModelWithProjection.from_pretrained(
        run / "model/vision_encoder", dtype=torch.float32
    )
    pixels = torch.randn(1, 3, 96, 96)
    assert torch.allclose(
        vision(pixels).image_embeds, embedder.vision.load().embed(pixels), atol=1e-4
    )
