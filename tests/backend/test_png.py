"""Our PNG writer, against two readers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from material_helpers import values
from PIL import Image
from stablematerials.files import png


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_any_bands_read_back_exactly(tmp_path, dtype, channels):
    generator = np.random.default_rng(channels)
    white = np.iinfo(dtype).max
    file = tmp_path / "map.png"
    for height, width in [(1, 1), *generator.integers(2, 300, (4, 2)).tolist()]:
        pixels = generator.integers(0, white, (height, width, channels), dtype, endpoint=True)
        pixels[height // 2 :, : width // 2] = 7  # Long runs.
        with ThreadPoolExecutor(3) as pool, png.writer(file, (width, height), pool) as write:
            for top in range(0, height, 100):
                write(pixels[top : top + 100])
        read = (values(file)[0].permute(1, 2, 0).numpy() * white).round()
        assert np.array_equal(read, pixels)
        with Image.open(file) as picture:
            picture.verify()  # Each chunk's checksum.
        with Image.open(file) as picture:
            picture.load()  # The stream's.
