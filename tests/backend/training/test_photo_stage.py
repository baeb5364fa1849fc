"""The photographs that the photo network learns from, and its stage."""

import pytest
import torch
import torch.nn.functional as F
from material_helpers import waves
from safetensors.torch import save_file
from stablematerials.imaging.maps import HEIGHT, NORMAL_XY, to_channels
from stablematerials.imaging.tiling import slope
from stablematerials.networks.photo import PhotoConfig, PhotoNetwork
from stablematerials.runtime.model import Model
from stablematerials.training.data import remixing
from stablematerials.training.data.camera import Camera
from stablematerials.training.norms import folded
from stablematerials.training.stages import photo
from torchvision.models import resnet18
from training_helpers import coloured, setting, write_set


def surfaces(count):
    torch.manual_seed(0)
    return to_channels(waves(96, 96)).repeat(count, 1, 1, 1)


def test_normals_follow_the_surface_through_any_turn():
    turned = remixing.turned(surfaces(32), 64)[..., 1:-1, 1:-1]
    rise = slope(turned[:, HEIGHT])[..., 1:-1, 1:-1]
    assert photo.correlation(turned[:, NORMAL_XY, 1:-1, 1:-1], -rise, 1e-4).min() > 0.93


def test_a_photograph_is_bright_where_the_surface_faces_its_light():
    shot = Camera()(surfaces(48))
    is_sunny = shot.light.norm(dim=1) > 0.3
    facing = (shot.lean * shot.light[..., None, None]).sum(1, keepdim=True)
    shading = (shot.clean / shot.unlit.clamp(min=0.05)).mean(1, keepdim=True)
    assert photo.correlation(shading, facing, 1e-4)[is_sunny].median() > 0.8
    assert 0.75 < (shot.light[is_sunny, 1] > 0).float().mean() < 1


def test_the_losses_want_the_true_relief_at_its_true_strength():
    true = surfaces(1)[:, NORMAL_XY]
    exact, faint, inverted = (
        sum(photo.relief_losses(true * by, true).values()) for by in (1, 0.5, -1)
    )
    assert exact < 0.05 and exact + 0.2 < faint < inverted


def test_the_trunk_computes_what_resnet_does(tmp_path, monkeypatch):
    torch.manual_seed(0)
    resnet = resnet18()
    pictures = torch.randn(2, 3, 32, 32)
    resnet(pictures + 1)  # Gives its norms statistics.
    early = {name: each for name, each in resnet.state_dict().items() if name < "layer3"}
    save_file(early, tmp_path / "resnet.safetensors")
    monkeypatch.setattr(photo, "pretrained_file", lambda name: tmp_path / "resnet.safetensors")
    network = PhotoNetwork(PhotoConfig())
    photo.take_resnet(network)
    stages = torch.nn.Sequential(*list(resnet.eval().children())[:6])
    ours = network.falls[:2]
    found = ours[1](ours[0](F.relu(network.stem(pictures))))
    assert torch.allclose(found * photo.RESNET_SCALE, stages(pictures), atol=1e-3)


def test_folded_norms_compute_what_they_did():
    torch.manual_seed(0)
    network = PhotoNetwork(PhotoConfig(8, 16))
    names = set(network.state_dict())
    photo.prepare_new_layers(network)
    for name, weight in network.named_parameters():
        if name.endswith(("gain", "shift")):
            weight.data += 0.1 * torch.randn_like(weight)
    pictures = Camera()(surfaces(6)).photo
    plain = folded(network, [pictures])
    assert set(plain.state_dict()) == names != set(network.state_dict())
    assert torch.allclose(plain(pictures[:1]), network(pictures)[:1], atol=1e-3)


def test_a_view_must_fit_into_a_crop_at_any_angle():
    assert photo.PhotoSettings(side=192, views=[64, 128]).largest_view == 128
    with pytest.raises(ValueError, match="views among"):
        photo.PhotoSettings(side=192, views=[160])


def test_the_preset_makes_a_network_that_loads_as_the_included_one(cli, tmp_path):
    for name in "ab":
        write_set(tmp_path / "sets" / name, coloured((1, 0.8, 0.6), 128, 128))
    small = "steps=2", "side=128", "batch=2", "micro_batch=2", "aside=2", "pretrained=false"
    small += ("views=[32,64]",)
    changes = setting(*(f"photo.{each}" for each in small))
    result = cli(
        "train", tmp_path / "run", "--preset", "photo", "--materials", tmp_path / "sets", *changes
    )
    assert "on the sets aside, correlation" in result.stderr
    network = Model(result.stdout.strip()).load("photo", PhotoNetwork, PhotoConfig)
    assert network.stem.weight.dtype == torch.float16
    assert network.float()(torch.rand(1, 3, 32, 64)).isfinite().all()
