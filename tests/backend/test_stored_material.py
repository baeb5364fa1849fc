"""A material folder that 0.2.0 wrote."""

from pathlib import Path

import pytest
from material_helpers import maps_of, record_of
from PIL import Image
from stablematerials import Pipeline, export
from stablematerials.core.library import MAPS, Folder
from stablematerials.files.sources import read_source

MATERIAL = Path(__file__).parents[1] / "fixtures/0.2.0/material/red_brick_wall_7"


def test_it_opens_whole():
    folder = Folder.read(MATERIAL)
    stored = record_of(MATERIAL)["request"]
    read = folder.recipe.request.to_json()
    assert {name: read[name] for name in stored} == stored | {
        "size": (64, 64),
        "sample_size": (64, 64),
    }
    assert set(folder.maps) == set(MAPS)
    assert folder.is_untouched
    source = read_source(MATERIAL)
    assert (source.maps.whole() - maps_of(MATERIAL)).abs().max() < 1e-6
    assert not source.notes
    assert source.stored_latent(folder.recipe.weights["vae"], (1, 18, 8, 8)) is not None


@pytest.mark.parametrize("edit", ["vary", "repaint", "refine"])
def test_it_can_be_edited(edit, tmp_path):
    Image.linear_gradient("L").save(tmp_path / "mask.png")
    options = {"text": "moss", "mask": tmp_path / "mask.png"} if edit == "repaint" else {}
    (made,) = Pipeline.load("starter", "cpu").generate(edit=edit, source=MATERIAL, **options)
    record = record_of(made.folder)
    assert record["parent"] == {"name": MATERIAL.name, "key": Folder.read(MATERIAL).key}
    if edit == "vary":
        request = record["request"]
        assert (request["text"], request["negative"]) == ("red brick wall", "moss")
        assert (made.folder / "prompt.png").read_bytes() == (MATERIAL / "prompt.png").read_bytes()


def test_it_can_be_exported(tmp_path):
    (colour,) = export(MATERIAL, "godot", out=tmp_path).glob("*_albedo.png")
    (stored,) = MATERIAL.glob("*_basecolor.png")
    assert Image.open(colour).tobytes() == Image.open(stored).tobytes()
