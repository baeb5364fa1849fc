"""Detail from diffusion, on random weights as well as the starter: its promises must hold whatever
the model does.
"""

import json
import random
import shutil
from functools import partial

import pytest
import torch
from material_helpers import drift, maps_of, rmse
from stablematerials import BadInput, Cancelled, Pipeline, Request
from stablematerials.diffusion import detail as diffused
from stablematerials.imaging import enlarging, patches
from stablematerials.imaging import lazy as fields
from stablematerials.imaging.lazy import LazyImage, resize
from stablematerials.imaging.maps import lean_and_rise
from stablematerials.imaging.patches import Patches
from stablematerials.imaging.tiling import seam_ratio
from stablematerials.runtime.model import STARTER

OWN = 128  # The models' own size here, so that 384 px already takes three patches each way.


def ignore(*_):
    pass


@pytest.fixture(scope="module", params=["random", "starter"])
def model(request, small, tmp_path_factory):
    folder = shutil.copytree(
        small if request.param == "random" else STARTER, tmp_path_factory.mktemp("own") / "model"
    )
    config = folder / "vae/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"sample_size": OWN}))
    return Pipeline.load(folder, "cpu", "fp32")


def make(model, size=None, **options):
    (made,) = model.generate("gravel", seed=2, size=size, detail="diffusion", **options)
    return maps_of(made.folder)


@pytest.mark.parametrize("size", [200, pytest.param(512, marks=pytest.mark.large)])
def test_reduced_it_is_the_base_and_yet_it_is_no_mere_enlargement(model, size, request):
    base, large = make(model), make(model, size)
    assert large.shape[2:] == (size, size) and drift(large, base) < 0.02
    # The starter's decoder draws almost nothing that fine.
    if request.node.callspec.params["model"] == "random":
        # Rounding to 8 bits gives 0.0015.
        assert max(rmse(large, resize(base, (size, size), "xy")).values()) > 0.003
    assert ((large[:, 3:6] * 2 - 1).norm(dim=1) - 1).abs().max() < 0.01


@pytest.mark.parametrize("model", ["random"], indirect=True)
def test_without_anchoring_it_would_drift(model, monkeypatch):
    monkeypatch.setattr(enlarging, "anchor", lambda detailed, *_: detailed)
    assert drift(make(model, 200), make(model)) > 0.02


@pytest.mark.parametrize("tile", ["xy", "x", "y"])
def test_it_tiles_on_the_axes_asked_for(model, tile):
    assert seam_ratio(make(model, 256, tile=tile), tile) < 1.25


# Random weights make noise, in which no seam shows.
@pytest.mark.large
@pytest.mark.parametrize("model", ["starter"], indirect=True)
def test_margins_that_do_not_wrap_would_leave_a_seam(model, monkeypatch):
    def ratio():  # Enlarged four times: at two, new grain hides the step.
        return seam_ratio(make(model, 512)[:, :3])

    assert ratio() < 1.25
    monkeypatch.setattr(fields, "wraps", lambda tile: (0, 0))
    assert ratio() > 1.25


def test_there_is_no_patch_grid(model, monkeypatch):
    plan = model.plan(Request("gravel"))
    latent = torch.randn(1, 18, 48, 48, generator=torch.manual_seed(0))
    whole = model.runner.decode(latent, "xy")[:, :8]

    def error_where_patches_meet_over_error_elsewhere():
        job = diffused.DiffusedDetail(plan.diffuser)
        error = job.decode(latent, lambda patch: patch, ignore) - whole
        steps = torch.stack(
            [(error - error.roll(1, axis)).abs().mean((0, 1, 5 - axis)) for axis in (2, 3)]
        )
        return steps[:, ::OWN].mean() / steps[:, ::8].mean()

    assert error_where_patches_meet_over_error_elsewhere() < 1.25
    monkeypatch.setattr(patches, "OVERLAP", 1e-20)  # Patches that only touch.
    monkeypatch.setattr(patches, "RIM", 0)
    assert error_where_patches_meet_over_error_elsewhere() > 2


def test_the_same_content_has_the_same_colour_in_any_patch(model, monkeypatch):
    latent = torch.randn(1, 18, 32, 32, generator=torch.manual_seed(0)) * 0.5
    # Something striking in a corner of one patch, far from the pixels compared.
    latent[..., :5, :5] += 20
    latent[..., 24:, 24:] = latent[..., 8:16, 8:16]

    def shift():
        job = diffused.DiffusedDetail(model.plan(Request("gravel")).diffuser)
        decoded = job.decode(latent, lambda patch: patch, ignore).float()
        return (
            (decoded[..., 88:104, 88:104] - decoded[..., 216:232, 216:232])
            .mean((2, 3))
            .abs()
            .mean()
        )

    shared = shift()
    monkeypatch.setattr(
        diffused, "with_norms", lambda network, patch, method, _: method(network, patch, "none")
    )
    assert shared < 0.6 * shift()


def test_new_height_detail_agrees_with_new_normal_detail():
    patch = resize(torch.randn(1, 8, 64, 64, generator=torch.manual_seed(0)) * 0.1, (96, 96), "xy")
    detail = diffused._detail(patch, growth=4, relief=0.1)
    large = resize(detail, (384, 384), "none")
    lean, rise = lean_and_rise(large)
    assert torch.cosine_similarity(lean, -rise).min() > 0.5
    lean, rise = lean_and_rise(resize(patch, (384, 384), "none"))
    assert torch.cosine_similarity(lean, -rise).abs().max() < 0.1


def test_patches_blend_to_exactly_the_whole():
    rng = random.Random(0)
    for _ in range(40):
        cells, scale = (rng.randint(2, 50), rng.randint(2, 50)), rng.choice([1, 2])
        tile = rng.choice(["xy", "x", "y", "none"])
        whole = torch.rand(1, 2, cells[1] * scale, cells[0] * scale)
        grid = Patches(cells, tile, rng.choice([8, 16, 24]), (rng.randrange(16), rng.randrange(16)))
        blended = grid.apply(
            lambda batch: batch.roll(1, 3), LazyImage.of(whole, tile), ignore, rng.randint(1, 3)
        )
        shifted = LazyImage.of(whole, tile).crop(
            range(whole.shape[2]), range(-1, whole.shape[3] - 1)
        )
        torch.testing.assert_close(blended, shifted)


@pytest.mark.parametrize(
    ("refiner", "sampler", "part", "timesteps", "stages"),
    [
        (False, "lcm", "unet_lcm", [299, 159], ["128", "256"]),
        (True, "lcm", "refiner_lcm", [499, 259], ["256"]),
        (True, "ddim", "unet", [1], ["128", "256"]),
    ],
)
def test_a_refiner_is_used_where_the_model_has_one(
    copy, refiner, sampler, part, timesteps, stages, monkeypatch
):
    copy.configure("vae/config.json", sample_size=128)
    if refiner:
        shutil.copytree(copy.folder / "unet_lcm", copy.folder / "refiner_lcm")
    pipeline, seen, said = Pipeline.load(copy.folder), {}, {}
    (base,) = pipeline.generate("sand", sample_size=64)
    runner = pipeline.runner

    def spy(part, method, latent, timestep, *_):
        seen[int(timestep)] = part
        return latent

    for unet in (*runner.unets.values(), *runner.refiners.values()):
        monkeypatch.setattr(unet, "run", partial(spy, unet.part))
    pipeline.refine(
        base.folder, size=256, sampler=sampler, steps=4, guidance=1, progress=said.__setitem__
    )
    assert seen == dict.fromkeys(timesteps, part)
    assert [name.split()[2] for name in said if name.startswith("Refining")] == stages


@pytest.mark.parametrize("model", ["starter"], indirect=True)
def test_progress_rises_to_the_end_and_cancelling_leaves_nothing(model, home):
    seen = []
    options = {"size": 256, "detail": "diffusion"}
    model.generate("sand", progress=lambda stage, fraction: seen.append(fraction), **options)
    assert seen == sorted(seen) and len(set(seen)) > 15 and seen[-1] == pytest.approx(1)

    def cancel(stage, fraction):
        if stage.startswith("Refining") and fraction > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled):
        model.generate("never", progress=cancel, **options)
    assert len(list((home / "materials").iterdir())) == 1


def test_refining_a_folder(model):
    (base,) = model.generate("gravel", size="128x64")
    (large,) = model.refine(base.folder, detail="diffusion")
    assert (
        maps_of(large.folder).shape[2:] == (128, 256)
        and drift(maps_of(large.folder), maps_of(base.folder)) < 0.02
    )
    with pytest.raises(BadInput, match="256 px already"):
        model.refine(large.folder, size=200)
