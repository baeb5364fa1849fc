"""Crops and degradations for the networks on pixels."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from stablematerials.core.errors import BadInput
from stablematerials.imaging.maps import HEIGHT, NORMAL_XY
from stablematerials.imaging.tiling import slope
from stablematerials.training.data.augment import to_bytes
from stablematerials.training.data.crops import Crops
from stablematerials.training.data.degrading import Jpeg, blurred

CPU = torch.device("cpu")


def waves(channels, height, width, seed=0):
    coarse = torch.randn(1, channels, 12, 12, generator=torch.Generator().manual_seed(seed))
    return 0.3 * F.interpolate(coarse, (height, width), mode="bicubic")


def test_normals_follow_the_height_through_every_turn_and_reduction():
    channels = waves(8, 96, 128)
    channels[:, NORMAL_XY] = -6 * slope(channels[:, HEIGHT])
    torch.manual_seed(0)
    batch = Crops([to_bytes(channels[0])], 32, [1.0, 2.0], CPU).draw(64)
    lean = batch.channels[:, NORMAL_XY, 1:-1, 1:-1].flatten(1)
    rise = slope(batch.channels[:, HEIGHT])[..., 1:-1, 1:-1].flatten(1)
    assert F.cosine_similarity(lean, -rise).quantile(0.1) > 0.8
    assert set(batch.reduction.tolist()) == {1, 2}


def test_sets_are_drawn_equally_and_never_mix():
    sides = [32, 128, 16]
    sets = [torch.full((8, side, side), side, dtype=torch.uint8) for side in sides]
    torch.manual_seed(0)
    batch = Crops(sets, 32, [1.0, 2.0, 4.0], CPU).draw(400)
    wanted = torch.tensor(sides)[batch.number] / 127.5 - 1
    assert torch.equal(batch.channels[:, 0], wanted[:, None, None].expand(-1, 32, 32))
    assert batch.number.bincount().tolist() == pytest.approx([200, 200], abs=30)
    with pytest.raises(BadInput, match="large enough"):
        Crops(sets, 256, [1.0], CPU)


@pytest.mark.parametrize("quality", [30, 85])
def test_jpeg_loses_what_pillow_loses(quality):
    torch.manual_seed(0)
    stored = to_bytes(waves(3, 64, 64) + 0.1 * torch.randn(1, 1, 64, 64))
    file = io.BytesIO()
    Image.fromarray(stored[0].permute(1, 2, 0).numpy()).save(file, "JPEG", quality=quality)
    real = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1) / 127.5 - 1
    given = stored / 127.5 - 1
    ours = Jpeg()(given, torch.full((1, 1, 1, 1), quality))
    assert (ours - real).abs().mean() < 0.4 * (given - real).abs().mean()


def test_each_sample_is_blurred_by_its_own_amount():
    points = torch.zeros(2, 1, 9, 9)
    points[..., 4, 4] = 1
    spread = blurred(points, torch.tensor([0.0, 1.0]).view(2, 1, 1, 1))
    assert torch.equal(spread[0], points[0])
    assert (spread[1].sum(1) * (torch.arange(9) - 4) ** 2).sum() == pytest.approx(1, abs=0.01)
