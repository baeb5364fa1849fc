"""The stages of the starter's recipe that any run can use, and the parts that they are made of."""

import pytest
import torch
from material_helpers import waves
from stablematerials.imaging.maps import to_channels
from stablematerials.training.critic import Critic, advice, follow
from stablematerials.training.data.augment import from_bytes, seed, window
from stablematerials.training.data.tiles import Tiles, shifted
from stablematerials.training.losses import hinge
from stablematerials.training.recolouring import mean_colour, random_colours, recoloured, restored
from stablematerials.training.stages.targets import at_pitch, centred, folded
from stablematerials.training.texture import Features, total_distance
from training_helpers import learn, same, setting, tensors_of

BRIEF = ["batch=2", "micro_batch=2", "rate=3e-3", "warmup=1", "ema=0"]
SMALL = [*BRIEF, "steps=16", "decoded=64", "critic_width=4"]


def test_the_critics_advise_the_unet_but_learn_only_from_their_own_terms(loop_at, narrow_vgg):
    stage = loop_at("appearance", *SMALL).stage

    def gradients(term, progress):
        stage.zero_grad()
        stage.progress.fill_(progress)
        seed("advice")
        stage(1)[term].backward()
        return {name: each.grad for name, each in stage.named_parameters() if each.grad is not None}

    for term, critic in (("pixel critic", "pixels"), ("latent critic", "latents")):
        assert all(name.startswith(f"discriminator.{critic}.") for name in gradients(term, 1))
    alone = gradients("texture", 0)
    advised = gradients("texture", 1)
    assert all(name.startswith(("unet.", "vae.")) for name in advised)
    assert not torch.allclose(alone["unet.conv_out.weight"], advised["unet.conv_out.weight"])


def test_any_run_can_end_with_it(smoke, rewound, narrow_vgg, cli):
    run = rewound("appearance")
    changes = [f"appearance.{change}" for change in (*SMALL, "steps=1")]
    assert cli("train", run, *setting(*changes), "--device=cpu").returncode == 0
    for part, changes in (("unet_lcm", True), ("vae", True), ("unet", False)):
        assert same(tensors_of(run / "model", part), tensors_of(smoke / "model", part)) != changes


def test_the_small_autoencoder_learns_and_centring_keeps_what_it_decodes(
    loop_at, narrow_vgg, tmp_path
):
    loop = loop_at("autoencoder", *BRIEF, "steps=16", "side=64")
    before, after, _ = learn(loop)
    assert all(after[term] < 0.9 * before[term] for term in ("l1", "features")), (before, after)
    vae = loop.stage.vae.requires_grad_(False)
    real = torch.rand(1, 9, 64, 64)
    latent = vae.encode(real, "xy")
    decoded = vae.decode(latent, "xy")
    loop.stage.save(tmp_path / "saved")
    assert (vae.encode(real, "xy") - latent).abs().max() > 0.05
    assert torch.allclose(vae.decode(vae.encode(real, "xy"), "xy"), decoded, atol=1e-4)


def test_a_stage_ends_by_the_clock_with_its_rate_run_down(loop_at):
    loop = loop_at("diffusion", "steps=1000000", "minutes=1", "cooldown=0.5", "warmup=1")
    loop.state.spent.seconds = 60 - 1e-4
    assert loop.run().steps == 1
    assert loop.optimiser.param_groups[0]["lr"] < 1e-4 * loop.settings.rate


def test_a_critic_leads_each_kind_towards_its_own_real_pictures():
    torch.manual_seed(0)
    kinds = torch.tensor([0, 1])
    levels = torch.tensor([1.0, -1.0]).view(2, 1, 1, 1)
    critic = Critic(1, [8, 8], kinds=2, hints={})
    learnt = torch.zeros_like(levels)
    optimiser = torch.optim.Adam(critic.parameters(), 0.003, betas=(0.5, 0.99))
    for _ in range(200):
        made, real = torch.stack([learnt, levels]) + 0.5 * torch.randn(2, 2, 1, 16, 16)
        pairs = zip(critic(real, [], kinds), critic(made, [], kinds), strict=True)
        optimiser.zero_grad()
        sum(hinge(*pair) for pair in pairs).backward()
        optimiser.step()
        made.requires_grad_()
        learnt -= 0.02 * advice(critic(made, [], kinds), made).sum((2, 3), keepdim=True).sign()
    assert torch.allclose(learnt, levels, atol=0.3)


@pytest.mark.parametrize("steepness", [1e-4, 1e4])
def test_advice_counts_for_its_share_however_steep_the_critic(steepness):
    torch.manual_seed(0)
    own, advised = torch.randn(2, 3, 1, 4, 4) * torch.tensor([1, 10, 0]).view(3, 1, 1, 1)
    made = torch.zeros_like(own, requires_grad=True)
    follow(made, steepness * advised, torch.tensor(0.5))
    (made * own).sum().backward()
    added = (made.grad - own).flatten(1)
    assert torch.allclose(added.norm(dim=1), 0.5 * own.flatten(1).norm(dim=1))
    assert torch.cosine_similarity(added[:2], advised[:2].flatten(1)).min() > 0.999


def test_windows_wrap_around_tiles_of_any_size():
    torch.manual_seed(0)
    stored = [torch.randint(256, (8, *size), dtype=torch.uint8) for size in ((5, 9), (16, 12))]
    numbers = torch.randint(2, (20,))
    corners = torch.randint(40, (20, 2))
    found = Tiles(stored, torch.device("cpu")).windows(numbers, corners, 11)
    moved = shifted(found, corners, 7)
    for index, (number, corner) in enumerate(zip(numbers, corners.tolist(), strict=True)):
        assert torch.equal(found[index], from_bytes(window(stored[number], *corner, 11)))
        assert torch.equal(moved[index], window(found[index], *corner, 7))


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
    period = folded(courses + torch.randn(1, 2, 64, 64))
    assert torch.allclose(at_pitch(period, torch.tensor([[4, 1]])), courses[..., :8, :8], atol=0.1)
    assert at_pitch(period, torch.tensor([[1, 1]])).abs().max() < 1e-5


def test_recolouring_gives_the_colour_asked_for_and_can_be_undone():
    torch.manual_seed(0)
    channels = to_channels(waves(32, 32)).expand(200, -1, -1, -1)
    own = mean_colour(channels)
    new = random_colours(own)
    changed = recoloured(channels, own, new)
    assert torch.allclose(mean_colour(changed), new, atol=1e-4)
    assert torch.equal(changed[:, 3:], channels[:, 3:])
    assert torch.allclose(restored(changed, own, new), channels, atol=1e-4)
    assert torch.allclose(recoloured(channels, own, own), channels, atol=1e-5)
