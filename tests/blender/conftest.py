"""Real `bpy`, with the built zip installed under a path that has spaces and CJK characters.

These tests run in an environment of their own, without torch. STABLEMATERIALS_PYTHON names the
backend's.
"""

import atexit
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SANDBOX = Path(tempfile.mkdtemp(prefix="素材 テスト "))
atexit.register(shutil.rmtree, SANDBOX, ignore_errors=True)
(SANDBOX / "blender").mkdir()
os.environ["BLENDER_USER_RESOURCES"] = str(SANDBOX / "blender")  # Read when bpy is imported.
os.environ["STABLEMATERIALS_HOME"] = str(SANDBOX / "data")

import bpy  # noqa: E402
from blender_helpers import PACKAGE, make_folder  # noqa: E402


@pytest.fixture(scope="session")
def built_zip():
    build = [
        os.environ["STABLEMATERIALS_PYTHON"],
        ROOT / "build_addon.py",
        "--out",
        SANDBOX / "dist",
    ]
    here = {"linux": "linux-x64", "win32": "windows-x64", "darwin": "macos-arm64"}[sys.platform]
    return Path(
        subprocess.run([*build, "--platform", here], check=True, stdout=subprocess.PIPE)
        .stdout.decode()
        .strip()
    )


@pytest.fixture(scope="session", autouse=True)
def addon(built_zip):
    bpy.ops.extensions.package_install_files(
        filepath=str(built_zip), repo="user_default", enable_on_install=True
    )
    return importlib.import_module(PACKAGE)


@pytest.fixture
def api(addon):
    return addon.api


@pytest.fixture(autouse=True)
def empty_scene(addon):
    bpy.ops.wm.read_homefile(use_empty=True)


@pytest.fixture
def folder(tmp_path):
    return make_folder(tmp_path / "known")


@pytest.fixture
def home():
    return SANDBOX / "data"
