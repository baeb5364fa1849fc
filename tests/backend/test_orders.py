"""Which changes make a batch's row stale, and that a batch stored by 0.2.0 still opens."""

import json
import shutil
from pathlib import Path

import pytest
from material_helpers import record_of
from stablematerials.batch.orders import Orders
from stablematerials.batch.output import OutputFolder
from stablematerials.batch.rows import read_rows
from stablematerials.core import home
from stablematerials.core.request import Request
from stablematerials.files.sources import read_source
from stablematerials.runtime.model import Model

RELEASED = Path(__file__).parents[1] / "fixtures/0.2.0/batch"
LARGE = 3 * 2**20


def flip_a_byte(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("given", ["set", "set/textures/a_color.exr"])
def test_any_change_to_a_source_changes_the_key_but_moving_it_does_not(tmp_path, given):
    maps = tmp_path / "set/textures"
    maps.mkdir(parents=True)
    (maps / "a_color.exr").write_bytes(bytes(LARGE))
    (maps / "a_rough.png").write_bytes(b"rough")

    def key(root=tmp_path):
        return Orders("none").key(Request(edit="vary", source=root / given))

    keys = [key()]
    for at in (0, LARGE // 2, -1):
        flip_a_byte(maps / "a_color.exr", at)
        keys.append(key())
    (maps / "a_rough.png").rename(maps / "a_gloss.png")
    keys.append(key())
    assert len(set(keys)) == len(keys)
    shutil.move(tmp_path / "set", tmp_path / "moved/set")
    assert key(tmp_path / "moved") == keys[-1]


def test_any_change_to_the_weights_in_use_changes_the_key():
    folder = home.download_folder(home.PUBLISHED_REPOSITORY)
    for file in ("vae/w.safetensors", "unet_lcm/w.safetensors", "vae/config.json", "download.json"):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(bytes(LARGE))

    def key(sampler="lcm"):
        return Orders("published").key(Request("sand", sampler=sampler))

    keys = [key()]
    for file in ("vae/w.safetensors", "unet_lcm/w.safetensors", "vae/config.json"):
        flip_a_byte(folder / file, LARGE // 2)
        keys.append(key())
    assert len(set(keys)) == len(keys)
    before = key("ddim")
    shutil.copytree(folder / "unet_lcm", folder / "unet")
    assert key() == keys[-1]
    assert key("ddim") != before


def test_the_networks_that_serve_every_model_count_too(tmp_path, monkeypatch):
    monkeypatch.setattr("stablematerials.batch.orders.PIXEL_NETWORKS", tmp_path)
    (tmp_path / "detail").mkdir()
    keys = set()
    for weights in (b"old", b"new"):
        (tmp_path / "detail/w.safetensors").write_bytes(weights)
        keys.add(Orders("starter").key(Request("sand", size=2048)))
    assert len(keys) == 2


@pytest.mark.parametrize("has_same_weights", [True, False])
def test_a_batch_stored_by_0_2_0_opens_whole(tmp_path, has_same_weights):
    out = shutil.copytree(RELEASED / "out", tmp_path / "out")
    folders = {record.parent for record in out.glob("*/material.json")}
    starter = Model("starter")
    for folder in folders:  # So that the test does not depend on which starter is shipped.
        record = record_of(folder)
        weights = record["model"]["weights"]
        for part in weights:
            weights[part] = starter.fingerprint(part) if has_same_weights else "other"
        (folder / "material.json").write_text(json.dumps(record))
    rows = read_rows(RELEASED / "sheet.csv", {"sample_size": 64})
    orders = Orders("starter")
    output = OutputFolder(out, orders)
    missing = output.allot({row: orders.key(row.request) for row in rows})

    assert len(folders) == 3
    assert output.folders == folders
    assert all(read_source(folder).maps.whole().shape == (1, 9, 64, 64) for folder in folders)
    if has_same_weights:
        assert not missing
        assert [[each.seed for each in row.materials] for row in rows] == [[3, 4], [776541]]
        assert "starter model" in rows[0].materials[0].notes[0]
    else:
        assert list(missing) == rows
