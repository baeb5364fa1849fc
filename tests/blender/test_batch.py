"""`blender --command stablematerials batch`, and the asset library that it writes."""

import importlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import bpy
import numpy as np
import pytest
from blender_helpers import (
    PACKAGE,
    add,
    gradients,
    images_of,
    make_folder,
    other_blender,
    wait_for,
)


@pytest.fixture
def assets():
    return importlib.import_module(f"{PACKAGE}.scene.asset_library")


@pytest.fixture
def shelve(assets, folder, tmp_path):
    """Each call is another run, on the one material."""
    (root := tmp_path / "library").mkdir()

    def shelve(catalog="Walls/Brick", tags=(), folder=folder):
        bpy.ops.wm.read_homefile(use_empty=True)
        library = assets.AssetLibrary(root)
        library.add(assets.Folder.read(folder), assets.Labels("", catalog, tags, 2.0, "auto"))
        return next(iter(library.outcomes))

    shelve.root = root
    return shelve


def catalogs(root):
    lines = (root / "blender_assets.cats.txt").read_text(encoding="utf-8").splitlines()
    return dict(line.split(":")[:2] for line in lines if ":" in line)


def appended(file):
    with bpy.data.libraries.load(str(file), assets_only=True) as (source, target):
        target.materials = source.materials
    (material,) = target.materials
    return material


def test_the_command_writes_a_library_that_another_blender_reads_elsewhere(addon, tmp_path, capsys):
    picture = bpy.data.images.new("picture", 16, 16, float_buffer=True)
    picture.file_format, picture.filepath_raw = "OPEN_EXR", str(tmp_path / "a.exr")
    picture.save()
    rows = [
        "Prompt;Seed;Image;Name;Catalogue;Tags",
        "red brick;1;;;Walls/苔: old;hero, 苔",
        ";2;a.exr;Scan",
    ]
    (tmp_path / "sheet.csv").write_text("\n".join(rows), encoding="utf-8")
    out = tmp_path / "out"
    arguments = [
        "batch",
        str(tmp_path / "sheet.csv"),
        "--sample-size",
        "64",
        "--steps",
        "1",
        "--out",
        str(out),
    ]
    assert addon.command.main(arguments) == 0
    assert (
        "(2 added)" in capsys.readouterr().err
        and len(list(out.glob("reports/*/contact_001.jpg"))) == 1
    )
    next(out.glob("library/red_brick_1_*.blend")).unlink()
    assert addon.command.main(arguments) == 0
    assert (
        "Made 0 materials" in (said := capsys.readouterr().err)
        and "(1 added, 1 there already)" in said
    )
    assert addon.command.main([*arguments, "--tile-size", "0"]) == 2

    moved = (out / "library").rename(tmp_path / "moved")
    shutil.rmtree(out)
    script = """
        for file in sorted(Path(sys.argv[1]).glob("*.blend")):
            bpy.ops.wm.open_mainfile(filepath=str(file))
            (material,) = bpy.data.materials
            data = material.asset_data
            sizes = [image.size[0] for image in images_of(material).values()]
            is_shown = len(set(material.preview.image_pixels[:])) > 10
            facts = [material.name, data.catalog_id, data.tags.keys(), sizes, is_shown]
            print("asset", json.dumps(facts))
    """
    lines = other_blender(script, moved).splitlines()
    scan, brick = (json.loads(line[6:]) for line in lines if line.startswith("asset "))
    assert (scan[0], catalogs(moved)[scan[1]]) == ("Scan", "StableMaterials")
    assert (brick[0], catalogs(moved)[brick[1]]) == ("red brick 1", "Walls/苔- old")
    assert {"red", "brick", "hero", "苔"} <= set(brick[2]) and scan[3:] == brick[3:] == [
        [64] * 5,
        True,
    ]


def test_ctrl_c_stops_a_batch_although_blender_would_ignore_it(
    addon, assets, tmp_path, capsys, monkeypatch
):
    (tmp_path / "sheet.txt").write_text("sand\nmoss\n")
    monkeypatch.setattr(assets.AssetLibrary, "add", lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    assert (
        addon.command.main(
            ["batch", str(tmp_path / "sheet.txt"), "--sample-size=64", f"--out={tmp_path}"]
        )
        == 1
    )
    assert (
        "was cancelled" in capsys.readouterr().err
        and len(list(tmp_path.glob("*/material.json"))) == 1
    )
    assert list(tmp_path.glob("reports/*/report.csv"))


def test_a_check_a_bad_sheet_and_a_library_that_fails(addon, tmp_path, capsys):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("text,seed\nsand,1\nmoss,2\n")
    out = tmp_path / "out"
    arguments = ["batch", str(sheet), "--sample-size=64", "--steps=1", f"--out={out}"]
    assert addon.command.main([*arguments, "--check", "--json", "--negative=--wet"]) == 0
    printed = capsys.readouterr()
    requests = [json.loads(line)["request"] for line in printed.out.splitlines()]
    assert [request["negative"] for request in requests] == ["--wet", "--wet"]
    assert printed.err.endswith("2 materials to make.\n")
    assert not out.exists()

    (out / "library/.stablematerials/draft@").mkdir(parents=True)  # Where Blender writes first.
    assert addon.command.main(arguments) == 1
    *_, library, error = capsys.readouterr().err.splitlines()
    assert library.endswith("(nothing added)")
    assert error.startswith("Error: The batch stopped. Cannot write to the asset library")
    assert len(list(out.glob("*/material.json"))) == 1

    sheet.write_text("text,sede\nsand,1\n")
    assert addon.command.main(arguments) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_batch_ends_when_blender_is_killed(tmp_path):
    (tmp_path / "sheet.txt").write_text("sand\n")
    script = "enable().command.main(['batch', sys.argv[1], '--count=64', '--steps=50'])"
    with other_blender(script, tmp_path / "sheet.txt", seconds=None) as blender:
        assert "Checking 1 row.\n" in blender.stdout
        children = Path(f"/proc/{blender.pid}/task/{blender.pid}/children").read_text()
        blender.kill()
    (batch,) = children.split()
    wait_for(lambda: not os.access(f"/proc/{batch}/cwd", os.F_OK), 60)


def test_an_asset_shows_its_maps_at_its_tile_size(shelve):
    shelve()
    material = appended(*shelve.root.glob("*.blend"))
    add().data.materials.append(material)
    assert np.allclose(gradients(material), np.eye(2) / 2, atol=0.02)
    assert all(image.packed_file for image in images_of(material).values())


def test_new_labels_reach_an_asset_unless_the_user_has_saved_it(shelve):
    assert [shelve(), shelve(), shelve("Floors", ("new",))] == ["added", "there already", "updated"]
    (file,) = shelve.root.glob("*.blend")
    bpy.ops.wm.open_mainfile(filepath=str(file))
    data = bpy.data.materials[0].asset_data
    assert "new" in data.tags and catalogs(shelve.root)[data.catalog_id] == "Floors"
    data.author = "me"
    bpy.ops.wm.save_mainfile()
    (shelve.root / "mine").mkdir()
    saved = (file := file.rename(shelve.root / "mine" / f"best_{file.name}")).read_bytes()
    assert shelve("Roofs") == "left as you saved them"
    assert file.read_bytes() == saved and list(shelve.root.rglob("*.blend")) == [file]


def test_a_painted_map_reaches_the_asset_that_it_belongs_to(shelve, folder):
    shelve()
    shutil.copyfile(next(folder.glob("*normal.png")), next(folder.glob("*basecolor.png")))
    assert shelve() == "updated" and len(list(shelve.root.glob("*.blend"))) == 1


def test_the_users_catalogues_stay_and_are_used(shelve, tmp_path):
    shelve()
    file, own = shelve.root / "blender_assets.cats.txt", "11111111-2222-3333-4444-555555555555"
    edited = (
        file.read_text().replace("Walls/Brick", "Walls/Masonry") + f"# Mine\n{own}:Ground:Ground"
    )
    file.write_text(edited)
    shelve(folder=make_folder(tmp_path / "second", text="second"))
    assert file.read_text() == edited
    shelve("ground/Sand", folder=make_folder(tmp_path / "third", text="third"))
    assert file.read_text().startswith(edited + "\n")
    assert list(catalogs(shelve.root).values()) == [
        "Walls",
        "Walls/Masonry",
        "Ground",
        "Ground/Sand",
    ]


def test_an_asset_that_cannot_be_written_leaves_nothing_and_the_next_run_works(shelve, api):
    # Where Blender writes first.
    (blocker := shelve.root / ".stablematerials/draft@").mkdir(parents=True)
    with pytest.raises(api.Failure, match=r"Cannot write to the asset library .* --library"):
        shelve()
    assert not list(shelve.root.glob("*.blend"))
    blocker.rmdir()
    assert shelve() == "added"
