"""The appearance stage, and the measures that it is built from."""

import torch
from material_helpers import waves
from stablematerials.imaging.maps import to_channels
from stablematerials.training.cosines import cosine_latent
from stablematerials.training.data.augment import seed
from stablematerials.training.data.store import Sample
from stablematerials.training.recolouring import mean_colour, random_colours, recoloured, restored
from stablematerials.training.stages.targets import Sketch, centred, fit_sketch, folded
from stablematerials.training.texture import Features, total_distance
from training_helpers import same, setting, tensors_of

SMALL = ["steps=30", "batch=3", "micro_batch=3", "sampled=64", "decoded=64", "crops=[64]"]
SMALL += ["rate=3e-3", "warmup=1", "ema=0"]


def measured(stage):
    totals = {}
    for batch in range(4):
        seed("measuring", batch)
        with torch.no_grad():
            for name, loss in stage(0).items():
                totals[name] = totals.get(name, 0) + loss.item()
    return totals


def test_samples_come_to_look_like_the_real_sets(loop_at, narrow_vgg):
    loop = loop_at("appearance", *SMALL)
    old = {name: weight.clone() for name, weight in loop.stage.named_parameters()}
    before = measured(loop.stage)
    for _ in range(30):
        loop.step()
    after = measured(loop.stage)
    assert all(after[term] < 0.9 * before[term] for term in ("close", "far", "means")), (
        before,
        after,
    )
    changed = [
        name for name, new in loop.stage.named_parameters() if not torch.equal(new, old[name])
    ]
    assert {name.split(".")[0] for name in changed} == {"unet", "vae"}
    assert all(name.startswith(("unet.", "vae.decoder.")) for name in changed)


def test_any_run_can_end_with_it(smoke, rewound, narrow_vgg, cli):
    run = rewound("appearance")
    changes = [f"appearance.{change}" for change in (*SMALL, "steps=1")]
    assert cli("train", run, *setting(*changes), "--device=cpu").returncode == 0
    for part, changes in (("unet_lcm", True), ("vae", True), ("unet", False)):
        assert same(tensors_of(run / "model", part), tensors_of(smoke / "model", part)) != changes


def test_the_distance_ignores_where_features_lie_but_not_their_direction(narrow_vgg):
    torch.manual_seed(0)
    streaks = torch.nn.functional.avg_pool2d(torch.randn(2, 3, 128, 136), (1, 9), 1)
    features = Features(["relu1_1", "relu2_1"])
    real = features(streaks[:1])
    alike = total_distance(features(streaks[1:]), real)
    assert total_distance(features(streaks[:1].mT), real) > 4 * alike


def test_folding_keeps_what_repeats_and_loses_the_rest():
    torch.manual_seed(0)
    courses = centred(torch.randn(1, 2, 4, 1)).repeat(1, 1, 16, 64)
    noisy = courses + torch.randn(1, 2, 64, 64)
    assert torch.allclose(folded(noisy, 4, 1), courses[..., :8, :8], atol=0.1)
    assert folded(noisy, 1, 1).abs().max() < 1e-5


def test_a_sketch_of_a_linear_latent_is_the_material_at_half_size():
    channels = to_channels(waves(128, 128))
    latent = cosine_latent(channels, 8)
    stored = [Sample("", "", {"latent": latent, "tile": (channels[0] + 1) * 127.5})]
    sketch = Sketch(fit_sketch(stored, stored))(latent, channels.mean((2, 3)))
    halved = torch.nn.functional.avg_pool2d(channels, 2)
    assert (sketch - halved).std() < 0.1 * centred(halved).std()


def test_recolouring_gives_the_colour_asked_for_and_can_be_undone():
    torch.manual_seed(0)
    channels = to_channels(waves(32, 32)).expand(200, -1, -1, -1)
    own = mean_colour(channels)
    new = random_colours(200)
    changed = recoloured(channels, own, new)
    assert torch.allclose(mean_colour(changed), new, atol=1e-4)
    assert torch.equal(changed[:, 3:], channels[:, 3:])
    assert torch.allclose(restored(changed, own, new), channels, atol=1e-4)
    assert torch.allclose(recoloured(channels, own, own), channels, atol=1e-5)
