"""A disk that fills, a read-only folder, a kill and a power cut, for a material and for
an export.
"""

import subprocess
import sys
import time

import pytest
from disk_faults import flushed_before_renaming, full_disk, read_only
from PIL import Image
from stablematerials import Failure
from stablematerials.files.writing import write_folder

# A real command, which stops for good in the middle of writing its files.
STUCK = """
import re, sys, time
from stablematerials.commands.cli import main
stop = re.compile("partial-.*_normal").search
sys.addaudithook(
    lambda event, arguments: event == "open" and stop(str(arguments[0])) and time.sleep(100)
)
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def source(pipeline, tmp_path_factory):
    return pipeline.generate(
        "sand", sample_size=64, steps=1, out=tmp_path_factory.mktemp("source")
    )[0].folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(params=["material", "png", "jpeg", "webp"])
def write(request, cli, small, source, out):
    if request.param == "material":
        options = "--model", small, "--sample-size", 64, "--steps", 1, "--seed", 1
        return lambda: cli("generate", "sand", *options, "--out", out)
    return lambda: cli("export", source, "--format", request.param, "--out", out)


def contents(folder):
    return {
        file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()
    }


def test_a_disk_that_fills_at_the_last_byte(write, out):
    write()
    before = contents(out)
    with full_disk(max(map(len, before.values())) - 1):
        result = write()
    assert result.returncode == 1 and "Free some space" in result.stderr
    assert contents(out) == before and len(list(out.iterdir())) == 1
    assert write().returncode == 0


def test_a_jpeg_is_never_cut_short(tmp_path):
    """Pillow itself overlooks a short last write."""
    images = {"a.jpg": Image.radial_gradient("L")}
    size = (write_folder(tmp_path, "whole", images) / "a.jpg").stat().st_size
    with full_disk(size - 1), pytest.raises(Failure, match="Free some space"):
        write_folder(tmp_path, "short", images)


@pytest.mark.parametrize("write", ["material", "png"], indirect=True)
def test_a_read_only_folder_is_refused_before_the_work(write, out):
    with read_only(out):
        result = write()
    assert result.returncode == 2 and "Make the folder writable, or choose another" in result.stderr
    assert len(result.stderr.splitlines()) == 1 and write().returncode == 0


@pytest.mark.parametrize("write", ["material", "png"], indirect=True)
def test_a_folder_gets_its_name_only_once_its_files_are_on_the_disk(write, out):
    with flushed_before_renaming() as before:
        write()
    (folder,) = out.iterdir()
    assert {path.stat().st_ino for path in (folder, *folder.iterdir())} <= before[folder]


@pytest.mark.parametrize("kind", ["material", pytest.param("export", marks=pytest.mark.large)])
def test_a_kill_while_writing_leaves_only_a_hidden_draft(cli, source, out, kind):
    words = (
        ["export", source]
        if kind == "export"
        else ["generate", "sand", "--sample-size", "64", "--steps", "1"]
    )
    words += ["--out", out]
    with subprocess.Popen(
        [sys.executable, "-c", STUCK, *words], stderr=subprocess.DEVNULL
    ) as process:
        while not list(out.glob("*/*.png")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    assert [folder.name[0] for folder in out.iterdir()] == ["."]
    assert cli(*words).returncode == 0 and len(list(out.glob("[!.]*"))) == 1


def test_a_dangling_link_keeps_its_name(cli, source, out):
    out.mkdir()
    (out / f"{source.name}_gltf").symlink_to("a drive that is unplugged")
    assert cli("export", source, "--out", out).stdout.strip().endswith("_gltf-2")
