"""The build of torch for each machine."""

import importlib
import sys
import threading
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import pytest
from blender_helpers import PACKAGE

UHD, IRIS, ARC_A770, ARC_B580 = "8086:9BC4", "8086:9A49", "8086:56A0", "8086:E20B"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="pretends Linux's drivers")


def module(name):
    return importlib.import_module(f"{PACKAGE}.engine.{name}")


@pytest.mark.parametrize(
    ("platform", "nvidia", "other", "build", "sources"),
    [
        ("linux", (8.9, 590), "arc", "auto", ["pypi"]),
        ("linux", (8.6, 550), None, "auto", ["cu126"]),
        ("linux", (6.1, 580), None, "auto", ["cu126"]),
        ("linux", (3.5, 470), None, "auto", ["cpu", "pypi"]),
        ("linux", (3.5, 470), "radeon", "auto", ["rocm7.2", "pypi"]),
        ("linux", None, None, "auto", ["cpu", "pypi"]),
        ("linux", (8.9, 590), None, "cpu", ["cpu", "pypi"]),
        ("win32", (12.0, 591), None, "auto", ["cu132"]),
        ("win32", (6.1, 560), None, "auto", ["cu126"]),
        ("win32", None, "arc", "nvidia", ["cu132"]),
        ("win32", None, "arc", "auto", ["xpu", "pypi"]),
        ("win32", None, None, "auto", ["pypi"]),
        ("win32", (8.9, 590), None, "cpu", ["pypi"]),
        ("darwin", None, None, "auto", ["pypi"]),
    ],
)
def test_the_build_for_each_machine(platform, nvidia, other, build, sources):
    cards = module("cards")
    found = cards.Cards(nvidia and cards.Nvidia(*nvidia), other == "radeon", other == "arc")
    assert module("hardware").torch_sources(platform, found, build) == sources


def test_a_driver_that_is_too_old_for_its_card(api):
    cards = module("cards")
    with pytest.raises(api.Failure, match="Update the driver"):
        module("hardware").torch_sources("win32", cards.Cards(cards.Nvidia(12.0, 572)))


@pytest.mark.parametrize(
    ("source", "torch", "python"),
    [
        ("pypi", "2.16", "3.15"),
        ("cpu", "2.16", "3.15"),
        ("xpu", "2.16", "3.15"),
        ("cu132", "2.16", "3.14"),
        ("cu126", "2.14", "3.14"),
        ("rocm7.2", "2.14", "3.14"),
    ],
)
def test_each_build_is_asked_for_in_a_release_that_has_it(addon, tmp_path, source, torch, python):
    bundle = module("environment").Bundle(Path(addon.__file__).with_name("bundle"))
    environment = module("environment").Environment(tmp_path, bundle)
    installer = module("installer").Installer(environment, {}, print, threading.Event(), True)
    command = installer.install_command(source)
    files = [value for option, value in pairwise(command) if option == "--constraint"]
    pins = [line for file in files for line in (bundle.folder / file).read_text().splitlines()]
    (pin,) = (pin for pin in pins if pin.startswith("torch=="))
    assert pin.startswith(f"torch=={torch}.") and module("hardware").python_for(source) == python
    assert dict(pairwise(command)).get("--torch-backend", "pypi") == source
    assert ("triton-windows" in str(command)) == (source == "cu132")


@linux_only
def test_the_newest_nvidia_card_is_read_from_its_driver(tmp_path, monkeypatch):
    cards, variables = module("cards"), {"PATH": str(tmp_path)}
    assert cards.find_cards(variables).nvidia is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '6.1, 572.16'\necho '12.0, 572.16'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.chdir(tmp_path)  # As beside a stranger's .blend file.
    assert cards.find_cards({"PATH": "."}).nvidia is None
    assert cards.find_cards(variables).nvidia == cards.Nvidia(12.0, 572)


@linux_only
@pytest.mark.parametrize(
    ("adapter", "gfx", "source"),
    [
        (UHD, 0, "cpu"),
        (IRIS, 110001, "rocm7.2"),
        (UHD, 100302, "cpu"),  # An RX 6600, which ROCm has no kernels for.
        (ARC_A770, 0, "xpu"),
        (ARC_B580, 100306, "xpu"),  # Beside a Ryzen's own graphics.
    ],
)
def test_only_a_card_that_can_do_the_work_counts(tmp_path, monkeypatch, adapter, gfx, source):
    files = {
        "bus/pci/devices/0/uevent": f"DRIVER=i915\nPCI_CLASS=30000\nPCI_ID={adapter}\n",
        "bus/pci/devices/1/uevent": "PCI_CLASS=60400\nPCI_ID=8086:E2F0\n",  # A bridge.
        "class/kfd/kfd/topology/nodes/1/properties": f"simd_count 120\ngfx_target_version {gfx}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(module("cards"), "SYSFS", tmp_path)
    found = module("cards").find_cards({"PATH": ""})
    assert module("hardware").torch_sources("linux", found)[0] == source


@pytest.mark.parametrize(
    ("minor", "missing", "is_refused"),
    [(44, None, False), (36, None, True), (44, "vcruntime140_threads.dll", True)],
)
def test_the_visual_cpp_runtime(api, tmp_path, monkeypatch, minor, missing, is_refused):
    windows = module("windows")
    (tmp_path / "System32").mkdir()
    version = bytes.fromhex("bd04effe 00000100") + bytes([minor, 0, 14, 0])
    for name in set(windows.RUNTIME) - {missing}:
        (tmp_path / "System32" / name).write_bytes(b"MZ" + version + bytes(40))
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    with pytest.raises(api.Failure, match="vc_redist") if is_refused else nullcontext():
        windows.check_runtime()


def test_a_data_folder_that_is_too_long_for_windows(api):
    module("windows").check_data_folder(Path("é" * 120))
    with pytest.raises(api.Failure, match="at most 120 characters"):
        module("windows").check_data_folder(Path("é" * 121))
