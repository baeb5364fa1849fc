"""The zips and the index, as Blender's own tools see them."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import bpy
import pytest
from blender_helpers import other_blender
from mock_hub import MockHub

ROOT = Path(__file__).parents[2]


def blender_ext(*arguments):
    tool = Path(bpy.utils.system_resource("SCRIPTS")) / "addons_core/bl_pkg/cli/blender_ext.py"
    subprocess.run([sys.executable, tool, *arguments], check=True)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [os.environ["STABLEMATERIALS_PYTHON"], ROOT / "build_addon.py", "--out", out], check=True
    )
    return out


@pytest.mark.parametrize(
    ("platform", "uv", "magic"),
    [
        ("linux-x64", "uv", b"\x7fELF"),
        ("windows-x64", "uv.exe", b"MZ"),
        ("macos-arm64", "uv", b"\xcf\xfa\xed\xfe"),
    ],
)
def test_each_zip_is_valid_and_carries_uv_and_the_starter(dist, platform, uv, magic):
    (path,) = dist.glob(f"*{platform}.zip")
    blender_ext("validate", path)
    with zipfile.ZipFile(path) as archive:
        assert archive.read(f"bundle/{uv}").startswith(magic)
        wheel = zipfile.ZipFile(
            archive.open("bundle/" + json.loads(archive.read("bundle/bundle.json"))["wheel"])
        )
        assert (
            "stablematerials/starter/unet_lcm/diffusion_pytorch_model.safetensors"
            in wheel.namelist()
        )


def test_the_index_is_what_blender_would_write(dist, tmp_path):
    theirs = shutil.copytree(dist, tmp_path / "theirs", ignore=shutil.ignore_patterns("index.json"))
    blender_ext("server-generate", "--repo-dir", theirs)
    indexes = [json.loads((folder / "index.json").read_text()) for folder in (dist, theirs)]
    for index in indexes:
        index["data"].sort(key=lambda entry: entry["archive_url"])
    indexes[1].pop("assetlib_auth_method", None)  # Blender 5.3 adds this, for asset libraries.
    assert indexes[0] == indexes[1] and len(indexes[0]["data"]) == 3


def test_the_published_model_is_downloaded_tested_and_then_used(tmp_path):
    script = """
        api = enable().api
        bpy.context.preferences.system.use_online_access = True
        api.download()
        bpy.context.preferences.system.use_online_access = False
        recipe = json.loads(api.generate("sand", sample_size=64)["stablematerials_recipe"])
        assert recipe["model"]["name"] == "published"
    """
    with MockHub(ROOT / "backend/starter") as hub:
        said = other_blender(
            script, HF_ENDPOINT=hub.url, HF_HUB_OFFLINE=None, STABLEMATERIALS_HOME=tmp_path
        )
    assert "licence openrail" in said


def test_blender_installs_from_the_index(dist, tmp_path):
    repository = ["--remote-url", (dist / "index.json").as_uri(), "--local-dir", tmp_path]
    blender_ext("sync", *repository)
    blender_ext(
        "install",
        "stablematerials",
        *repository,
        "--blender-version",
        bpy.app.version_string.split()[0],
    )
    assert (tmp_path / "stablematerials/bundle/bundle.json").is_file()
