"""The stage that trains the detail network."""

import pytest
import torch
from material_helpers import maps_of, waves
from stablematerials import Pipeline
from stablematerials.imaging.maps import HEIGHT, NORMAL_XY
from stablematerials.imaging.tiling import slope
from stablematerials.runtime import runner
from stablematerials.training import losses
from stablematerials.training.opening import read_run
from stablematerials.training.stages import detail
from training_helpers import same, setting, tensors_of, write_set

TINY = setting("steps=2", "batch=2", "micro_batch=2", "side=128", "lpips=0.0")


def test_from_sets_to_weights_that_refine(cli, tmp_path, monkeypatch):
    for side in (128, 320):
        write_set(tmp_path / f"sets/waves{side}", waves(side, side))
    new = "--preset", "detail", "--materials", tmp_path / "sets", "--device", "cpu", *TINY
    first = tmp_path / "first/pixel_networks"
    assert cli("train", first.parent, *new).stdout == f"{first}\n"
    sides = [sample.tensors["tile"].shape[1] for sample in read_run(first.parent).materials]
    assert sides == [128, 320]

    going_on = setting(f"detail.start={first}", "rate=0.0", "steps=1")
    assert cli("train", tmp_path / "second", *new, *going_on).returncode == 0
    second = tmp_path / "second/pixel_networks"
    assert same(tensors_of(first, "detail"), tensors_of(second, "detail"))
    assert "detail.start" in cli("train", tmp_path / "third", *new, "--from", "starter").stderr

    def refined():
        (made,) = Pipeline.load("starter", "cpu").refine(tmp_path / "sets/waves128", seed=1)
        return maps_of(made.folder)

    shipped = refined()
    monkeypatch.setattr(runner, "PIXEL_NETWORKS", first)
    assert 0 < (refined() - shipped).abs().mean() < 0.02


def test_a_draw_of_the_right_grain_beats_a_smooth_or_a_fixed_or_a_rough_one():
    torch.manual_seed(0)
    real, *draws = 0.1 * torch.randn(3, 2, 8, 64, 64)
    right = torch.cat(draws)
    best = detail._pixel_terms(right, real)
    for wrong in (0.5 * right, 2 * right):
        terms = detail._pixel_terms(wrong, real)
        assert terms["amplitude"] > 5 * best["amplitude"] and terms["grain"] > 3 * best["grain"]
    assert detail._pixel_terms(draws[0].repeat(2, 1, 1, 1), real)["energy"] > 1.5 * best["energy"]


def test_a_frayed_line_or_a_grid_of_dots_does_not_pass_for_detail():
    torch.manual_seed(0)
    line = torch.zeros(2, 8, 64, 64)
    line[..., 9::16] = 0.5
    soft = line[:1].lerp(line[:1].roll(1, 3), 0.3)
    frayed = line * torch.randn(line.shape)
    clean = detail._pixel_terms(soft.repeat(2, 1, 1, 1), line[:1])
    assert detail._pixel_terms(frayed, line[:1])["grain"] > 2 * clean["grain"]

    grain = 0.1 * torch.randn(2, 8, 64, 64)
    dots = grain[:1, :, :4, :4].repeat(2, 1, 16, 16)
    dotted, random = (detail._pixel_terms(each, grain[:1])["pattern"] for each in (dots, grain))
    assert dotted > 10 * random


def test_the_height_that_agrees_is_the_one_that_the_normals_show():
    made = torch.zeros(1, 8, 64, 64)
    made[:, HEIGHT] = waves(64, 64)[:, 6:7] - 0.5
    made[:, NORMAL_XY] = -slope(made[:, HEIGHT])
    given = torch.zeros(1, 8, 38, 38)
    right = detail._disagreement(made, given)
    made[:, NORMAL_XY.stop - 1] *= -1
    assert right + 0.5 < detail._disagreement(made, given)


@pytest.mark.large
def test_the_shallow_distance_is_lpips_without_its_last_layer():
    torch.manual_seed(0)
    made, real = torch.rand(2, 3, 3, 32, 32) * 2 - 1
    whole = losses.pretrained_lpips()
    assert all((each >= 0).all() for each in whole.lins.parameters())  # Unlike untrained ones.
    _, layers = whole(made, real, retPerLayer=True)
    ours = losses.ShallowPerceptual()(made, real)
    torch.testing.assert_close(ours, sum(layers[:4]).flatten(), rtol=1e-3, atol=0)
