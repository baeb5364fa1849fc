"""The detail network, with its shipped weights, against surfaces whose true detail is known."""

import shutil
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from material_helpers import CHANNELS, maps_of, record_of, rmse, save
from stablematerials import BadInput, Cancelled, Pipeline, Request
from stablematerials.imaging import enlarging, lazy
from stablematerials.imaging.lazy import resize
from stablematerials.imaging.tiling import seam_ratio, slope
from stablematerials.networks.detail import DetailNetwork
from stablematerials.runtime.layout import PIXEL_NETWORKS, weights_file

SIDE = 256


def fractal(seed, power, side=SIDE):
    """Tiling noise of deviation 1, whose waves weaken by that power of their frequency."""
    white = torch.randn(1, 1, side, side, generator=torch.Generator().manual_seed(seed))
    steps = torch.fft.fftfreq(side)
    frequency = (steps[:, None] ** 2 + steps**2).sqrt()
    gain = (frequency + 0.02) ** -power * torch.exp(-((frequency / 0.4) ** 2))
    field = torch.fft.ifft2(torch.fft.fft2(white) * gain).real
    return (field - field.mean()) / field.std()


def material(shade, height, depth):
    lean = -depth * slope(height)
    normal = F.normalize(torch.cat([lean, torch.ones_like(height)], 1), dim=1) / 2 + 0.5
    colour = shade * torch.tensor([1.0, 0.85, 0.7]).view(3, 1, 1)
    return torch.cat([colour, normal, height, 1 - shade / 2, 0 * shade], 1).clamp(0, 1)


def stone():
    return material(0.5 + 0.1 * fractal(1, 1.0), 0.5 + 0.1 * fractal(2, 1.8), depth=10)


def glazed():
    """Clean patches, with sharp outlines in every direction."""
    patches = (fractal(3, 6.0) * 40).sigmoid()
    return material(0.25 + 0.5 * patches, torch.full_like(patches, 0.5), depth=0)


@pytest.fixture(scope="module")
def starter():
    return Pipeline.load("starter", "cpu", "fp32")


@pytest.fixture
def refined(starter, tmp_path):
    """From maps to maps, through files."""

    def refine(maps, size, tile="xy", seed=1, **options):
        for kind, part in CHANNELS.items():
            save(tmp_path / f"set/a_{kind.replace('normal', 'NormalGL')}.png", maps[:, part])
        (made,) = starter.refine(tmp_path / "set", size=size, tile=tile, seed=seed, **options)
        return maps_of(made.folder)

    return refine


def reduced(maps, factor=4):
    return resize(maps, (maps.shape[3] // factor, maps.shape[2] // factor), "xy").clamp(0, 1)


def bicubic(maps, factor=4):
    return resize(maps, (maps.shape[3] * factor, maps.shape[2] * factor), "xy")


def fine(maps, factor=4):
    return maps - bicubic(reduced(maps, factor), factor)


@pytest.mark.parametrize("kind", ["basecolor", "normal", "roughness"])
def test_a_rough_surface_gets_about_the_grain_that_it_lost(refined, kind):
    truth = stone()

    def share(maps):
        return fine(maps)[:, CHANNELS[kind]].std() / fine(truth)[:, CHANNELS[kind]].std()

    assert share(bicubic(reduced(truth))) < 0.3
    assert 0.7 < share(refined(reduced(truth), SIDE)) < 1.4


def test_edges_come_back_nearer_the_truth_and_clean_parts_stay_clean(refined):
    truth = glazed()
    ours = refined(reduced(truth), SIDE)
    plain = bicubic(reduced(truth))
    assert rmse(ours, truth)["basecolor"] < 0.8 * rmse(plain, truth)["basecolor"]
    red = truth[:, :1]
    is_flat = F.max_pool2d(red, 13, 1, 6) + F.max_pool2d(-red, 13, 1, 6) < 0.002
    assert is_flat.float().mean() > 0.1
    assert (ours[:, :1] - red)[is_flat].std() < 1.5 / 255
    assert (ours - truth)[:, 3:7].abs().max() < 1 / 255  # The relief was flat.
    assert ours[:, 8].max() == 0


def test_three_doublings_do_not_pile_up_into_noise(refined):
    """As in a real surface, each finer octave is the weaker."""
    large = refined(reduced(stone()), 2 * SIDE)
    for kind in ("basecolor", "normal", "roughness"):
        maps = large[:, CHANNELS[kind]]
        last, middle, first = (fine(reduced(maps, factor), 2).std() for factor in (1, 2, 4))
        assert 0.1 * first < last < middle < 1.1 * first


def test_new_detail_in_each_map_belongs_with_the_others(refined):
    large = refined(reduced(stone()), SIDE)
    detail = fine(large)

    def likeness(one, other):
        return F.cosine_similarity(one.flatten(), other.flatten(), dim=0)

    assert likeness(detail[:, 3:5], -slope(detail[:, 6:7])) > 0.6
    assert likeness(detail[:, 0], detail[:, 2]) > 0.9  # No coloured speckle.
    assert likeness(detail[:, 0], -detail[:, 7]) > 0.3  # Here, what is darker is rougher.
    assert ((large[:, 3:6] * 2 - 1).norm(dim=1) - 1).abs().max() < 0.01


def test_grain_follows_the_seed_and_the_amount(refined):
    grain = partial(refined, reduced(stone()), SIDE)
    usual = grain()
    assert torch.equal(usual, grain())
    assert fine(usual - grain(seed=2)).std() > 0.3 * fine(usual).std()
    none = grain(detail_amount=0)
    assert torch.equal(none, grain(detail_amount=0, seed=2))
    half, double = ((grain(detail_amount=each) - none).std() for each in (0.5, 2))
    added = (usual - none).std()
    assert 0.35 < half / added < 0.65 and double / added > 1.5


@pytest.mark.parametrize(("size", "amount"), [(100, 2), (128, 1), (300, 2), (512, 1)])
def test_reduced_it_is_the_original_which_takes_anchoring(refined, monkeypatch, size, amount):
    base = material(0.5 + 0.25 * fractal(1, 0, 64), 0.5 + 0.1 * fractal(2, 1, 64), depth=5)

    def drift():
        small = resize(refined(base, size, detail_amount=amount), (64, 64), "xy")
        small[:, 3:6] = F.normalize(small[:, 3:6] * 2 - 1, dim=1) / 2 + 0.5
        return max(rmse(small, base).values())

    assert drift() < 0.02
    monkeypatch.setattr(enlarging, "anchor", lambda detailed, *_: detailed)
    assert drift() > 0.02


@pytest.mark.parametrize(("tile", "size"), [("xy", 256), ("none", 256), ("x", 200)])
def test_there_is_no_patch_grid(refined, monkeypatch, tile, size):
    whole = refined(reduced(stone()), size, tile)
    monkeypatch.setattr(lazy, "BLOCK", 96)
    assert (refined(reduced(stone()), size, tile) - whole).abs().max() < 1.01 / 255
    monkeypatch.setattr("stablematerials.runtime.detail.REACH", 0)
    assert (refined(reduced(stone()), size, tile) - whole).abs().max() > 3 / 255


def test_there_is_no_seam(refined):
    assert seam_ratio(refined(reduced(stone()), SIDE)) < 1.2
    # Grain hides a seam, so the control needs a smooth surface.
    base = material(0.5 + 0.15 * fractal(1, 4, 64), 0.5 + 0.1 * fractal(2, 4, 64), depth=5)
    assert seam_ratio(refined(base, SIDE)) < 1.2
    assert seam_ratio(refined(base, SIDE, "none")) > 1.5


def test_grain_has_no_grid_of_dots(refined):
    """What repeats every 8 px, the stride of the network's coarsest layers, is a small part."""
    detail = fine(refined(reduced(stone()), SIDE))[:, :5]
    repeating = F.pixel_unshuffle(detail, 8).mean((2, 3))
    assert repeating.std() < 0.12 * detail.std()


def test_refining_reads_nothing_of_the_diffusion_model(starter, copy):
    (base,) = starter.generate("sand", sample_size=64, steps=1)
    for file in copy.folder.glob("*/*.safetensors"):
        file.write_bytes(b"")
    (large,) = Pipeline.load(copy.folder).refine(base.folder)
    record = record_of(large.folder)
    assert list(record["model"]["weights"]) == ["detail"]
    assert record["request"]["text"] == "sand"  # For a later variation.
    assert (PIXEL_NETWORKS / weights_file("detail")).stat().st_size < 3e6


SAMPLING = {"text": "moss", "negative": "dirt", "strength": 0.3, "steps": 2, "guidance": 2}


def test_which_source_of_detail_is_taken(pipeline, copy):
    (base,) = pipeline.generate("sand", sample_size=64, steps=1)
    refining = partial(Request, edit="refine", source=str(base.folder))

    def taken(request, model=pipeline):
        return model.plan(request).settings["detail"]

    assert taken(refining()) == taken(Request("sand", size=1024, steps=2)) == "network"
    assert taken(refining(detail="diffusion")) == "diffusion"
    for name, value in (SAMPLING | {"sampler": "lcm", "sample_size": 64}).items():
        assert taken(refining(**{name: value})) == "diffusion"
        with pytest.raises(BadInput, match="network takes no"):
            taken(refining(detail="network", **{name: value}))
    shutil.copytree(copy.folder / "unet_lcm", copy.folder / "refiner_lcm")
    with_refiner = Pipeline.load(copy.folder)
    assert taken(refining(), with_refiner) == "diffusion"
    assert taken(refining(detail="network"), with_refiner) == "network"


@pytest.mark.parametrize("color", [None, "#8A6F4D"])
def test_each_piece_is_made_once_and_may_be_the_last(refined, monkeypatch, home, color):
    """Progress is told before each, and so a job can be cancelled there."""
    events = []
    forward = DetailNetwork.forward
    monkeypatch.setattr(lazy, "BLOCK", 256)
    monkeypatch.setattr(
        DetailNetwork, "forward", lambda *arguments: events.append(None) or forward(*arguments)
    )
    run = partial(refined, reduced(stone()), 2 * SIDE, color=color)
    run(progress=lambda stage, fraction: events.append(fraction))
    fractions = [each for each in events if each is not None]
    assert fractions == sorted(fractions) and fractions[-1] == pytest.approx(1)
    pieces = [index for index, each in enumerate(events) if each is None]
    assert len(pieces) == 1 + 1 + 4 and all(events[index - 1] is not None for index in pieces)

    def cancel(stage, fraction):
        if events.count(None) == 3:
            raise Cancelled

    events.clear()
    with pytest.raises(Cancelled):
        run(progress=cancel)
    assert len(events) == 3 and len(list((home / "materials").iterdir())) == 1
