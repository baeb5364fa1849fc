"""Set-up with the real packages: about 3 GB of downloads, and 15 GB of disk."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from blender_helpers import other_blender, wait_for

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc"),
]
ROOT = Path(__file__).parents[2]
SET_UP = """
    addon = enable()
    bpy.context.preferences.system.use_online_access = True
    assert addon.command.main(["setup", "--torch", "nvidia"]) == 0
"""
GENERATE = """
    plane = add()
    assert addon.api.generate("red brick wall") == plane.active_material
"""


@pytest.fixture
def bare(tmp_path):
    variables = {"STABLEMATERIALS_HOME": tmp_path / "データ folder", "STABLEMATERIALS_PYTHON": None}
    yield variables | {"UV_PYTHON_INSTALL_MIRROR": (tmp_path / "no pythons").as_uri()}
    shutil.rmtree(tmp_path)


def test_killed_halfway_and_resumed(bare):
    engine = bare["STABLEMATERIALS_HOME"] / "engine"
    with other_blender(SET_UP, seconds=None, **bare) as blender:
        next(
            line
            for line in blender.stdout
            if line.startswith("Fetching") and int(line.split()[-1][:-1]) >= 40
        )
        children = Path(f"/proc/{blender.pid}/task/{blender.pid}/children").read_text().split()
        blender.kill()
    wait_for(lambda: not any(os.access(f"/proc/{pid}/cwd", os.F_OK) for pid in children))
    assert children and not (engine / "complete.json").exists()
    log = engine.with_name("setup.log")
    first_run = log.read_text()
    print(other_blender(SET_UP + GENERATE, seconds=3600, **bare))
    assert (
        0
        < log.read_text().removeprefix(first_run).count("Downloading")
        < first_run.count("Downloading")
    )


def test_from_the_offline_bundle(bare, tmp_path):
    options = ["--offline", "--python", "{}.{}".format(*sys.version_info), "--out", tmp_path]
    subprocess.run(
        [os.environ["STABLEMATERIALS_PYTHON"], ROOT / "build_addon.py", *options], check=True
    )
    script = """
    bpy.ops.extensions.package_install_files(
        filepath=sys.argv[1], repo="user_default", enable_on_install=True
    )
    addon = sys.modules[PACKAGE]
    assert not bpy.app.online_access
    addon.api.setup()
    """
    (tmp_path / "blender").mkdir()
    no_network = dict.fromkeys(
        ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], "http://127.0.0.1:9"
    )
    other_blender(
        script + GENERATE,
        next(tmp_path.glob("*.zip")),
        seconds=3600,
        BLENDER_USER_RESOURCES=tmp_path / "blender",
        **bare,
        **no_network,
    )
