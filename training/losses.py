"""Loss terms. Channels are (B, 9, H, W) in [-1, 1]."""

import warnings
from collections.abc import Callable
from importlib.resources import files

import torch
import torch.nn.functional as F
from lpips import LPIPS
from safetensors.torch import load_file
from stablematerials.imaging.maps import BASECOLOR, HEIGHT, METALLIC, NORMAL_XY, ROUGHNESS
from torch import Tensor, nn

from .rendering import random_scene, render
from .texture import vgg_file

MAPS = {
    "basecolor": BASECOLOR,
    "normal": NORMAL_XY,
    "height": HEIGHT,
    "roughness": ROUGHNESS,
    "metallic": METALLIC,
}


def rendering_loss(made: Tensor, real: Tensor, renders: int) -> Tensor:
    """Deschaintre et al. 2018: L1 on log radiance, where two of each three scenes are mirrored."""

    def seen(channels: Tensor, scene: tuple[Tensor, Tensor]) -> Tensor:
        return (render(channels, *scene) + 0.01).log()

    with torch.autocast(real.device.type, enabled=False):
        scenes = (random_scene(real, mirrored=index % 3 > 0) for index in range(renders))
        errors = [F.l1_loss(seen(made, scene), seen(real, scene)) for scene in scenes]
    return torch.stack(errors).mean()


def spectrum_loss(made: Tensor, real: Tensor) -> Tensor:
    """Asks for the right amount of grain but not for its place, as LPIPS does at greater cost."""

    def magnitudes(channels: Tensor) -> Tensor:
        # Astride the cells.
        windows = channels[:, : METALLIC.start, 4:, 4:].unfold(2, 16, 16).unfold(3, 16, 16)
        return torch.fft.rfft2(windows, norm="ortho").abs()

    return F.l1_loss(magnitudes(made), magnitudes(real))


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2


def hinge(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    return F.relu(1 - real_scores).mean() + F.relu(1 + fake_scores).mean()


def fooling(judge: Callable[[Tensor], Tensor], fake: Tensor) -> Tensor:
    """-E[judge(fake)], whose gradient reaches `fake` and not the judge.

    So both sides learn in one backward pass.
    """
    probe = fake.detach().requires_grad_()
    scores = judge(probe).float()
    (gradient,) = torch.autograd.grad(scores.sum(), probe)
    return -scores.detach().mean() - (gradient * (fake - fake.detach())).sum() / scores.numel()


def pretrained_lpips(depth: int = 5) -> LPIPS:
    """With only the first `depth` of VGG's five slices."""
    vgg = load_file(vgg_file())
    with warnings.catch_warnings(action="ignore"):  # It calls torchvision in an old way.
        network = LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
    # Part of that package, in a format too old for the way in which it asks torch to read it.
    with files("lpips").joinpath("weights/v0.1/vgg.pth").open("rb") as file:
        weighings = torch.load(file, map_location="cpu", weights_only=False)
    network.load_state_dict(weighings, strict=False)
    trunk = network.net
    for number in range(depth, 5):
        delattr(trunk, f"slice{number + 1}")
    numbered = {name: name.partition(".")[2] for name in trunk.state_dict()}
    trunk.load_state_dict({name: vgg[f"features.{rest}"] for name, rest in numbered.items()})
    return network.requires_grad_(False).eval()


class ShallowPerceptual(nn.Module):
    """LPIPS of each pair of pictures, by its first slices. The last sees little of fine detail."""

    def __init__(self, depth: int = 4) -> None:
        super().__init__()
        self.network = pretrained_lpips(depth)

    def forward(self, made: Tensor, real: Tensor) -> Tensor:
        made, real = (
            self.network.scaling_layer(each).contiguous(memory_format=torch.channels_last)
            for each in (made, real)
        )
        distances = []
        for layers, weighing in zip(self.network.net.children(), self.network.lins, strict=False):
            made = layers(made)
            real = layers(real)
            with torch.autocast(made.device.type, enabled=False):  # It would widen the features.
                squares = (_unit(made) - _unit(real)).square().mean((2, 3), dtype=torch.float32)
                distances.append(squares @ weighing.model[-1].weight.flatten())
        return torch.stack(distances).sum(0)


def _unit(features: Tensor) -> Tensor:
    return features / (torch.linalg.vector_norm(features, dim=1, keepdim=True) + 1e-3)


class Perceptual(nn.Module):
    """LPIPS (Zhang et al. 2018) with VGG, averaged over the five maps, each shown as a picture."""

    def __init__(self) -> None:
        super().__init__()
        self.network = pretrained_lpips()

    def forward(self, made: Tensor, real: Tensor) -> Tensor:
        errors = []
        for part in MAPS.values():
            errors.append(
                self.network(_as_picture(made[:, part]), _as_picture(real[:, part])).mean()
            )
        return torch.stack(errors).mean()


def _as_picture(channels: Tensor) -> Tensor:
    if channels.shape[1] == 2:
        return F.pad(channels, (0, 0, 0, 0, 0, 1))
    return channels.expand(-1, 3, -1, -1)
