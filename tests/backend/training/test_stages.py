"""Each stage, on the real loop."""

from collections import Counter

import pytest
import torch
from accelerate.state import AcceleratorState
from stablematerials.core.errors import Failure
from stablematerials.training.data.augment import seed
from stablematerials.training.loop.stepping import CHECKPOINT
from stablematerials.training.opening import open_run
from stablematerials.training.trainer import Trainer, make_accelerator
from training_helpers import PAPER_STAGES, same

TERMS = {
    # A discriminator's loss need not fall while its opponent learns too.
    "multi-encoder": ["l2", "rendering"],
    "single-encoder": ["latent"],
    "texture-encoder": ["latent"],
    "diffusion": ["denoising"],
    "semi-supervised": ["materials", "textures"],
    "refiner": ["denoising"],
    "consistency": ["consistency"],
    "refiner-consistency": ["consistency"],
}
FROZEN = {
    "multi-encoder": ("vae.encoder.", "vae.quant_conv."),
    "single-encoder": ("vae.", "teacher."),
    "texture-encoder": ("vae.",),
    "consistency": ("teacher.",),
    "refiner-consistency": ("teacher.",),
}
UNUSED = ("attn2.to_q", "attn2.to_k", "transformer_blocks.0.norm2")


def measured(task):
    """On the same few batches each time."""
    totals = Counter()
    for batch in range(6):
        seed("measuring", batch)
        totals.update({name: loss.item() for name, loss in task(100).items()})
    return totals


def weights(task):
    return {name: weight.detach().clone() for name, weight in task.named_parameters()}


def trained(loop, steps):
    for _ in range(steps):
        loop.step()
    return loop.stage


@pytest.mark.parametrize("stage", PAPER_STAGES)
def test_the_loss_falls_and_only_what_should_learn_changes(stage, loop_at):
    loop = loop_at(
        stage, "steps=25", "micro_batch=2", "rate=2e-4" if "consistency" in stage else "rate=2e-3"
    )
    before, old = measured(loop.stage), weights(loop.stage)
    after, new = measured(trained(loop, 25)), weights(loop.stage)
    assert all(after[term] < 0.97 * before[term] for term in TERMS[stage]), (before, after)
    frozen = {
        name
        for name in old
        if name.startswith(FROZEN.get(stage, ())) or any(part in name for part in UNUSED)
    }
    assert frozen and frozen == {name for name in old if torch.equal(old[name], new[name])}


@pytest.mark.parametrize(
    "term",
    [
        "l1",
        "spectrum",
        "rendering",
        "kl",
        pytest.param("lpips", marks=pytest.mark.large),
    ],
)
def test_each_term_falls_when_it_is_the_only_one(term, loop_at):
    alone = ["l2=0", "rendering=0", "kl=0", "adversarial=0", f"{term}=1"]
    loop = loop_at("multi-encoder", "latent_split=[18]", *alone, "micro_batch=2")
    assert measured(loop.stage)[term] * 0.97 > measured(trained(loop, 10))[term]


@pytest.mark.parametrize("stage", ["multi-encoder", "semi-supervised"])
def test_each_adversary_learns_only_from_its_own_term(stage, loop_at):
    task = loop_at(stage).stage
    for term, learner in (("adversarial", False), ("discriminator", True)):
        task.zero_grad()
        seed(term)
        task(100)[term].backward()
        reached = {
            name.startswith("discriminator.")
            for name, w in task.named_parameters()
            if w.grad is not None
        }
        assert reached == {learner}


def test_the_patch_discriminators_loss_falls_against_a_fixed_autoencoder(loop_at):
    loop = loop_at(
        "multi-encoder", "steps=20", "adversarial_from=0", "latent_split=[18]", "rendering=0"
    )
    for network in (loop.stage.vae, loop.stage.encoders):
        network.requires_grad_(False)
    assert (
        0.9 * measured(loop.stage)["discriminator"] > measured(trained(loop, 15))["discriminator"]
    )


def test_the_latent_discriminator_starts_as_the_unets_encoder_and_learns_what_is_real(loop_at):
    task = loop_at("semi-supervised").stage
    unet, judge = weights(task.unet), weights(task.discriminator)
    assert set(judge) - set(unet) == {
        "head.weight",
        "head.bias",
        "head_norm.weight",
        "head_norm.bias",
    }
    assert all(torch.equal(judge[name], unet[name]) for name in judge if name in unet)
    task.unet.conv_out.bias.data += 2  # So that there is a difference to find.
    optimiser, scores = torch.optim.Adam(task.discriminator.parameters(), 1e-3), []
    for step in range(30):
        seed("learning", step)
        optimiser.zero_grad()
        task(100)["discriminator"].backward()
        optimiser.step()
    task.discriminator.register_forward_hook(
        lambda module, inputs, output: scores.append(output.mean().item())
    )
    measured(task)
    # Each pass judges the fakes, then the real, then the fakes again.
    fake = sum(scores[0::3])
    real = sum(scores[1::3])
    assert real > fake + 0.6


def test_the_adversarial_term_has_a_say(loop_at):
    task = loop_at("semi-supervised", "micro_batch=2").stage
    seed("say")
    losses, weight = task(100), task.unet.conv_out.weight
    pulls = [
        torch.autograd.grad(losses[term], weight, retain_graph=True)[0].norm()
        for term in ("adversarial", "materials")
    ]
    assert pulls[0] > 0.003 * pulls[1]


def test_distillation_steps_towards_the_prompt_and_away_from_no_prompt(loop_at, monkeypatch):
    task, taught, stepped = loop_at("consistency", "guidance=[3,3]").stage, [], []
    plain, step = task.latents[0].tensors["unconditional"], task.noising.step
    task.teacher.register_forward_hook(
        lambda module, inputs, output: taught.append((inputs[2], output))
    )
    monkeypatch.setattr(
        task.noising, "step", lambda *arguments: stepped.append(arguments) or step(*arguments)
    )
    task(0)
    outputs = {torch.equal(prompt[0], plain): output for prompt, output in taught}
    ((_, guided, timestep, earlier),) = stepped
    assert (
        torch.allclose(guided, 3 * outputs[False] - 2 * outputs[True], atol=1e-5)
        and timestep - earlier == 20
    )


@torch.no_grad()
def test_centring_the_latent_does_not_change_what_is_decoded(loop_at, tmp_path):
    task, real = loop_at("multi-encoder").stage, torch.rand(1, 9, 64, 64)
    latent = task.encoders(real, "xy")[0]
    before = task.vae.decode(latent, "xy")
    task.save(tmp_path / "saved")
    centred = task.encoders(real, "xy")[0]
    assert (centred - latent).abs().max() > 0.05 and torch.allclose(
        task.vae.decode(centred, "xy"), before, atol=1e-4
    )


def test_the_loss_scaler_skips_overflows_survives_a_checkpoint_and_gives_up_in_the_end(rewound):
    def scaled_loop():
        (accelerator := make_accelerator("fp16", "cpu")).scaler = torch.amp.GradScaler(
            "cpu", init_scale=4
        )
        accelerator.native_amp = True  # Accelerate would set both only on a GPU.
        return Trainer(open_run(folder), accelerator).loop("diffusion")

    folder = rewound("diffusion")
    loop = scaled_loop()
    old = weights(loop.stage)
    hook = loop.stage.unet.conv_in.register_forward_hook(lambda *each: each[2] * torch.inf)
    loop.step()
    assert same(weights(loop.stage), old)
    loop.state.save(loop.folder / CHECKPOINT)
    assert scaled_loop().accelerator.scaler.get_scale() == 2
    hook.remove()
    assert not same(weights(trained(loop, 1)), old)
    loop.stage.unet.conv_in.register_forward_hook(lambda *each: each[2] * torch.inf)
    with pytest.raises(Failure, match="diverged"):
        trained(loop, 3)


@pytest.mark.parametrize(
    ("stage", "optimiser"),
    [("multi-encoder", "adam"), ("diffusion", "muon"), ("consistency", "adamw")],
)
def test_a_resumed_stage_equals_an_unbroken_one(stage, optimiser, loop_at, rewound):
    settings = [f"optimiser={optimiser}", "steps=13", "micro_batch=2", "cooldown=0.5"]
    folder = rewound(stage)
    unbroken = loop_at(stage, *settings, folder=folder)
    trained(unbroken, 11)
    unbroken.state.save(unbroken.folder / CHECKPOINT)
    trained(unbroken, 2)
    resumed = loop_at(stage, *settings, folder=folder)
    assert resumed.state.spent.steps == 11
    assert same(weights(trained(resumed, 2)), weights(unbroken.stage))
    assert resumed.state.average and same(resumed.state.average, unbroken.state.average)


def test_the_result_is_the_average_and_not_the_last_step(loop_at):
    loop = loop_at("diffusion")
    first = weights(loop.stage)["unet.conv_in.weight"]
    last = weights(trained(loop, 10))["unet.conv_in.weight"]
    loop.run()
    assert torch.allclose(
        weights(loop.stage)["unet.conv_in.weight"], first.lerp(last, 1 - (10 / 19) ** 10), atol=1e-7
    )
    assert not torch.equal(loop.stage.unet.conv_in.weight, last)


@pytest.mark.parametrize("stage", ["multi-encoder", "semi-supervised"])
def test_gradient_checkpointing_saves_memory_and_changes_nothing(stage, loop_at, rewound):
    folder, results = rewound(stage), []
    for setting in ("checkpointing=false", "checkpointing=true"):
        task, kept = loop_at(stage, setting, folder=folder).stage, []
        seed("both")
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, kept=kept: kept.append(x.numel()) or x, lambda x: x
        ):
            losses = task(100)
        sum(losses.values()).backward()
        results.append(
            (
                sum(kept),
                torch.cat([w.grad.flatten() for w in task.parameters() if w.grad is not None]),
            )
        )
    (plain_size, plain), (size, gradient) = results
    assert size < 0.7 * plain_size and (gradient - plain).norm() < 1e-4 * plain.norm()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "stage", ["multi-encoder", "texture-encoder", "semi-supervised", "consistency"]
)
def test_mixed_precision_follows_fp32(stage, precision, loop_at, rewound):
    folder, results = rewound(stage), []
    for each in ("fp32", precision):
        AcceleratorState._reset_state(reset_partial_state=True)
        loop = loop_at(stage, "batch=1", "checkpointing=true", folder=folder, precision=each)
        # Accelerate offers fp16 only on a GPU, but autocast treats it alike on a CPU.
        if each == "fp16":
            loop.model = torch.autocast("cpu", torch.float16)(loop.stage.forward)
        loop.state.spent.steps, old = 7, weights(loop.stage)
        loss = sum(loop.step().values())
        results.append(
            (
                loss,
                {
                    name
                    for name, new in weights(loop.stage).items()
                    if not torch.equal(new, old[name])
                },
            )
        )
    (exact, learning), (rounded, still_learning) = results
    assert (
        rounded != exact
        and rounded == pytest.approx(exact, rel=0.2)
        and len(still_learning) > 0.95 * len(learning)
    )


def test_divergence_stops_before_it_reaches_the_weights(loop_at):
    loop = loop_at("diffusion")
    loop.stage.unet.conv_in.register_forward_hook(lambda module, inputs, output: output * torch.inf)
    old = weights(loop.stage)
    with pytest.raises(Failure, match="diverged at step 1"):
        loop.step()
    assert same(weights(loop.stage), old)


def test_conditions_come_in_the_papers_shares(loop_at):
    task, kinds = loop_at("diffusion").stage, Counter()
    texts = [sample.tensors["text"] for sample in task.latents]
    seed("shares")
    for _ in range(300):
        batch = task.draw(task.latents, 3, 64)
        prompts = [
            p
            for p, plain in zip(batch.prompt, batch.unconditional, strict=True)
            if not torch.equal(p, plain)
        ]
        of_text = {any(torch.equal(prompt, text) for text in texts) for prompt in prompts}
        assert len(of_text) <= 1
        kinds.update({"unconditional": 3 - len(prompts), "text": True in of_text})
    assert kinds["unconditional"] / 900 == pytest.approx(0.1, abs=0.03)
    assert kinds["text"] / 300 == pytest.approx(0.25, abs=0.07)
