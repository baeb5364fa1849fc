"""The renderer, the losses and the schedule, against values worked out apart from them."""

import math

import pytest
import torch
import torch.nn.functional as F
from diffusers import DDIMScheduler
from stablematerials.diffusion.sampling import Schedule
from stablematerials.imaging.tiling import wrap
from stablematerials.training.loop.optimisers import orthogonalised
from stablematerials.training.losses import (
    fooling,
    hinge,
    kl_divergence,
    rendering_loss,
    spectrum_loss,
)
from stablematerials.training.noising import Noising
from stablematerials.training.rendering import ambient, random_scene, render

UP = (0, 0, 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def flat(albedo=0.5, lean=(0, 0), roughness=0.5, metallic=0):
    grey = 2 * albedo ** (1 / 2.2) - 1
    return torch.tensor([grey, grey, grey, *lean, 0, 2 * roughness - 1, 2 * metallic - 1, 1]).view(
        1, 9, 1, 1
    )


def radiance(light, view, **material):
    return render(
        flat(**material), *(torch.tensor(each).float().view(1, 3, 1, 1) for each in (light, view))
    )[0, 0].item()


def tilted(degrees, azimuth=0):
    polar, around = math.radians(degrees), math.radians(azimuth)
    return math.sin(polar) * math.cos(around), math.sin(polar) * math.sin(around), math.cos(polar)


@pytest.mark.parametrize(
    ("material", "expected"),
    [
        # Head on, D = 1 / (pi a²), G = 1 and F = F0, so the radiance is albedo + F0 / (4 a²), with
        # a = roughness².
        ({"albedo": 0.5, "roughness": 1}, 0.51),
        ({"albedo": 0.2, "roughness": 0.5}, 0.36),
        ({"albedo": 0.8, "roughness": 0.5, "metallic": 1}, 3.2),
    ],
)
def test_head_on(material, expected):
    assert radiance(UP, UP, **material) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("roughness", [0.2, 0.5, 0.9])
@pytest.mark.parametrize(
    ("light", "view"), [((30, 0), (30, 180)), ((50, 10), (20, 200)), ((10, 0), (40, 90))]
)
@pytest.mark.parametrize("metallic", [0, 1])
def test_against_walters_formulas_in_angles(light, view, roughness, metallic):
    """GGX from Walter et al. 2007 and Smith's correlated masking from Heitz 2014, which ours
    approximates.
    """
    alpha, half = roughness**2, [a + b for a, b in zip(tilted(*light), tilted(*view), strict=True)]
    theta, between = math.atan2(math.hypot(*half[:2]), half[2]), math.hypot(*half) / 2
    angles = [math.radians(each[0]) for each in (light, view)]
    d = alpha**2 / (math.pi * math.cos(theta) ** 4 * (alpha**2 + math.tan(theta) ** 2) ** 2)
    g = 1 / (1 + sum((math.sqrt(1 + (alpha * math.tan(angle)) ** 2) - 1) / 2 for angle in angles))
    f0 = 0.3 if metallic else 0.04
    specular = math.pi * d * g * (f0 + (1 - f0) * (1 - between) ** 5) / (4 * math.cos(angles[1]))
    diffuse = 0.3 * (1 - metallic) * math.cos(angles[0])
    ours = radiance(
        tilted(*light), tilted(*view), albedo=0.3, roughness=roughness, metallic=metallic
    )
    assert ours - diffuse == pytest.approx(specular, rel=0.06)


def test_a_tilted_normal_is_a_tilted_scene():
    towards = tilted(25, 90)
    assert radiance(towards, towards, lean=towards[:2]) == pytest.approx(radiance(UP, UP), rel=1e-3)
    assert radiance(tilted(70, 270), UP, lean=towards[:2]) < 1e-3


def test_an_even_sky_shows_a_matt_surfaces_own_colour():
    assert ambient(flat(albedo=0.4, roughness=1))[0, 0].item() == pytest.approx(
        0.4 ** (1 / 2.2), abs=0.015
    )


def test_a_mirrored_scene_has_its_highlight_in_the_picture():
    light, view = random_scene(torch.zeros(50, 9, 128, 128), mirrored=True)
    assert F.normalize(light + view)[:, 2].amax((1, 2)).min() > 0.99


def test_the_rendering_loss_sees_each_map_but_height_and_has_finite_gradients():
    real = torch.rand(2, 9, 16, 16) * 2 - 1
    made = (torch.rand(2, 9, 16, 16) * 3 - 1.5).requires_grad_()
    made.data[0, :, :2], made.data[0, :, 2:4] = -1, 0
    rendering_loss(made, real, 9).backward()
    assert made.grad.isfinite().all() and rendering_loss(real, real, 9) == 0
    assert made.grad.abs().sum((0, 2, 3)).gt(0).tolist() == [True] * 5 + [False, True, True, False]


def test_the_spectrum_prefers_other_grain_to_none():
    real, other = torch.randn(2, 1, 9, 64, 64)
    assert spectrum_loss(other, real) < 0.7 * spectrum_loss(0 * real, real)
    assert F.l1_loss(other, real) > F.l1_loss(0 * real, real)


def test_kl_and_hinge():
    mean, deviation = torch.randn(50), torch.rand(50) + 0.1
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(mean, deviation), normal(0, 1)).mean()
    assert torch.allclose(kl_divergence(mean, 2 * deviation.log()), expected)
    assert hinge(torch.tensor([2.0, 0.5]), torch.tensor([-3.0, 0.0])) == 0.25 + 0.5


def test_fooling_is_the_negated_mean_score():
    judge = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh())
    fake = torch.randn(5, 4, requires_grad=True)
    ours, plain = fooling(judge, fake), -judge(fake).mean()
    assert torch.allclose(ours, plain)
    assert torch.allclose(*(torch.autograd.grad(loss, fake)[0] for loss in (ours, plain)))


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_noising_matches_diffusers(prediction):
    options = {
        "beta_start": 0.00085,
        "beta_end": 0.012,
        "beta_schedule": "scaled_linear",
        "prediction_type": prediction,
    }
    ours, theirs = Noising(Schedule(**options)), DDIMScheduler(**options, clip_sample=False)
    (clean, noise, guess), timestep = torch.randn(3, 3, 18, 4, 4), torch.tensor([19, 499, 999])
    noisy = theirs.add_noise(clean, noise, timestep)
    target = noise if prediction == "epsilon" else theirs.get_velocity(clean, noise, timestep)
    assert torch.allclose(ours.add(clean, noise, timestep), noisy, atol=1e-4)
    assert torch.allclose(ours.target(clean, noise, timestep), target, atol=1e-4)
    theirs.set_timesteps(50)
    stepped = torch.stack(
        [theirs.step(*each).prev_sample for each in zip(guess, timestep, noisy, strict=True)]
    )
    assert torch.allclose(ours.step(noisy, guess, timestep, timestep - 20), stepped, atol=1e-4)
    assert torch.equal(ours.consistent(clean, guess, torch.full((3,), -1)), clean)


@pytest.mark.parametrize("shape", [(32, 288), (96, 24)])
def test_muon_keeps_directions_and_evens_their_sizes(shape):
    matrix = torch.randn(shape) * torch.logspace(0, -1, shape[0])[:, None]
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    inner = left.T @ orthogonalised(matrix[None])[0] @ right.T
    assert (
        0.6 < inner.diag().min() < inner.diag().max() < 1.25
        and (inner - inner.diag().diag()).abs().max() < 1e-2
    )


@pytest.mark.parametrize("tile", ["x", "y", "xy"])
@pytest.mark.parametrize(("before", "side"), [(1, 3), (0, 3), (1, 1)])
def test_the_gradient_of_wrapping(tile, before, side):
    x = torch.randn(1, 2, side, side + 1, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: wrap(x, tile, before), x)
