import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from stablematerials import BadInput, Cancelled, Failure, Pipeline, Request
from stablematerials.core.library import MAPS
from stablematerials.core.messages import STARTER_NOTE
from stablematerials.diffusion.conditions import UNCONDITIONAL, weigh
from stablematerials.diffusion.sampling import Schedule, sample_lcm, seeded_noise
from stablematerials.networks.unet import UNet


def pixels(material, kind="basecolor"):
    return np.asarray(Image.open(material.maps[kind])).astype(float)


def record(material):
    return json.loads((material.folder / "material.json").read_bytes())


def test_a_material_folder(pipeline, home):
    (made,) = pipeline.generate("Red brick wall", seed=7, sample_size=(128, 64))
    assert made.folder == home / "materials/red_brick_wall_7"
    extras = {"material.json", "preview.png", "latent.safetensors"}
    assert {file.name for file in made.folder.iterdir()} == {
        f"red_brick_wall_7_{kind}.png" for kind in MAPS
    } | extras
    images = {kind: Image.open(path) for kind, path in made.maps.items()}
    assert [image.mode for image in images.values()] == ["RGB", "RGB", "I;16", "L", "L"]
    assert {image.size for image in images.values()} == {(128, 64)}
    assert np.abs(np.linalg.norm(pixels(made, "normal") / 127.5 - 1, axis=2) - 1).max() < 0.01
    stored = record(made)
    assert stored["format"] == 1 and set(stored["model"]["weights"]) == {
        "text_encoder",
        "unet_lcm",
        "vae",
    }
    assert (stored["request"]["steps"], stored["request"]["guidance"]) == (4, 10)


def test_a_recipe_gives_the_same_material_and_holds_no_path(pipeline, standin, small):
    (first,) = pipeline.generate(
        "bricks", image=standin / "prompt.png", negative="moss", sample_size=64
    )
    stored = record(first)
    assert str(standin) not in json.dumps(stored) and str(small.parent) not in json.dumps(stored)
    request = replace(
        Request.from_json(stored["request"]), image=first.folder / stored["request"]["image"]
    )
    (again,) = pipeline.stream(request, weights=stored["model"]["weights"])
    assert again.folder.name == f"{first.folder.name}-2"
    assert all(first.maps[kind].read_bytes() == again.maps[kind].read_bytes() for kind in MAPS)


def test_a_recipe_is_refused_by_other_weights(pipeline, copy):
    weights = record(pipeline.generate("bricks", sample_size=64)[0])["model"]["weights"]
    assert list(
        Pipeline.load(copy.folder).stream(Request("bricks", sample_size=64), weights=weights)
    )
    copy.change("unet_lcm", lambda tensors: tensors["mid_block.resnets.0.conv1.weight"].mul_(1.001))
    with pytest.raises(BadInput, match="other weights"):
        list(Pipeline.load(copy.folder).stream(Request("bricks"), weights=weights))


def test_count_gives_each_seed_as_when_alone(pipeline):
    made = pipeline.generate("sand", seed=3, count=3, sample_size=64)
    assert [material.seed for material in made] == [3, 4, 5]
    assert np.array_equal(
        pixels(made[2]), pixels(pipeline.generate("sand", seed=5, sample_size=64)[0])
    )
    assert np.abs(pixels(made[0]) - pixels(made[1])).mean() > 5


def test_a_batch_as_on_a_gpu_gives_each_seed_as_when_alone(pipeline):
    plan = pipeline.plan(Request("sand", negative="stones", seed=3, count=3, sample_size=64))
    alone = torch.cat([plan.diffuser.latents([seed]) for seed in plan.seeds])
    assert (plan.diffuser.latents(plan.seeds) - alone).norm() / alone.norm() < 1e-4


def test_a_seed_is_the_same_material_at_every_size(copy):
    copy.configure("vae/config.json", sample_size=128)
    pipeline = Pipeline.load(copy.folder)
    own, smaller, larger = (
        pipeline.generate("sand", seed=1, size=size)[0] for size in (None, 32, 300)
    )
    for other in (smaller, larger):
        a, b = (
            np.asarray(Image.open(made.maps["basecolor"]).resize((32, 32)), float)
            for made in (own, other)
        )
        assert np.corrcoef(a.ravel(), b.ravel())[0, 1] > 0.97
    assert pixels(larger).shape == (300, 300, 3)


@pytest.mark.parametrize(
    ("size", "sampled"), [("2048x1024", (512, 256)), ("100x300", (192, 512)), (16, (512, 512))]
)
def test_the_sample_size_follows_the_shape(pipeline, size, sampled):
    assert pipeline.plan(Request("sand", size=size)).diffuser.size == sampled


def test_text_on_the_lcm_needs_neither_the_vision_tower_nor_the_ddim_unet(copy):
    for part in ("unet", "vision_encoder", "processor"):
        for file in (copy.folder / part).iterdir():
            file.write_text("would fail to load")
    assert Pipeline.load(copy.folder).generate("sand", negative="stones", sample_size=64)


def test_sampling_json_overrides_the_defaults(copy):
    (copy.folder / "sampling.json").write_text('{"steps": 8, "guidance": 2}')
    plan = Pipeline.load(copy.folder).plan
    planned = [
        plan(Request("a", **options)).diffuser
        for options in ({}, {"sampler": "ddim"}, {"steps": 16, "guidance": 5})
    ]
    assert [(each.steps, each.guidance) for each in planned] == [(8, 2), (50, 2), (16, 5)]


def test_the_starter_is_the_default_and_says_so():
    (made,) = Pipeline.load().generate("sand", sample_size=64)
    assert (made.model, made.notes) == ("starter", (STARTER_NOTE,))


def test_weights_of_conditions():
    picture = Image.new("RGB", (2, 2), "red")

    def weights(image=None, guidance=10, **options):
        conditions = weigh(Request("a", **options), image, guidance)
        return [(condition.source, round(condition.weight, 6)) for condition in conditions]

    assert weights() == [("a", 1)]
    assert weights(negative="b") == [("a", 1.3), ("b", -0.3)]
    assert weights(picture, image_weight=0.25) == [("a", 0.75), (picture, 0.25)]
    assert weights(sampler="ddim") == [("a", 10), (UNCONDITIONAL, -9)]
    assert weights(picture, sampler="ddim", negative="b") == [("a", 5), (picture, 5), ("b", -9)]
    assert weights(sampler="ddim", guidance=1) == [("a", 1)]


def test_mixing_is_the_weighted_sum_of_separate_predictions(pipeline, standin):
    plan = pipeline.plan(
        Request(
            "a", image=standin / "prompt.png", negative="b", seed=2, sample_size=64, tile="none"
        )
    )

    def predict(latent, timestep, step):
        def one(source):
            inputs = (
                torch.tensor([timestep]),
                pipeline.runner.embedder.embed(source),
                torch.tensor([10.0]),
                "none",
            )
            return pipeline.runner.unets["lcm"].run(UNet.forward, latent, *inputs)

        return 0.65 * one("a") + 0.65 * one(plan.pictures["prompt.png"]) - 0.3 * one("b")

    expected = sample_lcm(
        predict,
        Schedule.of(pipeline.runner.model),
        4,
        seeded_noise([2], (18, 8, 8), pipeline.runner.device),
    )
    assert (plan.diffuser.latents(plan.seeds) - expected).norm() / expected.norm() < 1e-4


def test_progress_rises_and_cancelling_keeps_only_whole_materials(pipeline, home):
    seen = []

    def progress(stage, fraction):
        seen.append(fraction)
        if stage == "Saving" and fraction > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled):
        pipeline.generate("sand", seed=0, count=3, sample_size=64, progress=progress)
    assert seen == sorted(seen) and len(set(seen)) > 8
    assert [folder.name for folder in (home / "materials").iterdir()] == ["sand_0"]


def test_a_full_disk_leaves_no_partial_folder(pipeline, home, monkeypatch):
    def full(tensors):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("stablematerials.files.materials.save", full)
    with pytest.raises(Failure, match=r"No space left.*Free some space"):
        pipeline.generate("sand", sample_size=64)
    assert not list((home / "materials").iterdir())


def test_only_abandoned_drafts_are_swept(pipeline, tmp_path):
    old, recent, other = (
        tmp_path / "out" / name
        for name in (".partial-" + "a" * 12, ".partial-" + "b" * 12, ".partial-mine")
    )
    for folder in (old, recent, other):
        folder.mkdir(parents=True)
        os.utime(folder, None if folder is recent else (0, 0))
    pipeline.generate("sand", sample_size=64, out=tmp_path / "out")
    assert [folder.exists() for folder in (old, recent, other)] == [False, True, True]


def test_stretching_is_reported(pipeline):
    assert (
        "stretched by 100%" in pipeline.generate("sand", size="64x32", sample_size=64)[0].notes[0]
    )
