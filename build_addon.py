"""Build the Blender extension in dist/: a zip per platform, and an index to update from."""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

from backend.core.text import use_utf8_output
from backend.core.version import VERSION

ROOT = Path(__file__).parent
BACKEND = ROOT / "backend"
WHEELS = ROOT / "wheels"
BLENDER_PYTHONS = {"3.11": "Blender 4.2 to 5.0", "3.13": "Blender 5.1 and later"}
PINNED_WITH_TORCH = ("torch", "nvidia-", "cuda-", "triton")  # Each build has its own.
TORCH_PINS = sorted(WHEELS.glob("torch*.txt"))


@dataclass(frozen=True)
class Platform:
    name: str  # As Blender names it.
    triple: str  # As uv does.
    tags: tuple[str, ...]  # As pip does.

    @property
    def pins(self) -> Path:
        return WHEELS / f"{self.name}.txt"


MANYLINUX = [f"manylinux_2_{minor}_x86_64" for minor in range(28, 16, -1)]
PLATFORMS = {
    "linux-x64": Platform(
        "linux-x64", "x86_64-manylinux_2_28", (*MANYLINUX, "manylinux2014_x86_64")
    ),
    "windows-x64": Platform("windows-x64", "x86_64-pc-windows-msvc", ("win_amd64",)),
    "macos-arm64": Platform("macos-arm64", "aarch64-apple-darwin", ("macosx_14_0_arm64",)),
}
SYSTEMS = {"Linux": "linux-x64", "Windows": "windows-x64", "Darwin": "macos-arm64"}


def run(module: str, *arguments: str | Path) -> str:
    command = [sys.executable, "-m", module, *arguments]
    # The oldest macOS that torch has wheels for.
    variables = {"MACOSX_DEPLOYMENT_TARGET": "14.0", **os.environ}
    return subprocess.check_output(
        command, encoding="utf-8", errors="replace", cwd=ROOT, env=variables
    )


def resolve(target: Platform, python: str, *options: str) -> list[str]:
    """Everything that the backend needs there, as exact versions."""
    where = [f"--python-platform={target.triple}", f"--python-version={python}"]
    plain = ["--only-binary=:all:", "--quiet", "--no-header", "--no-annotate", "--system-certs"]
    return run("uv", "pip", "compile", "pyproject.toml", *where, *plain, *options).split()


def torch_pins(build: str) -> str:
    """A build that the latest release has dropped has pins of its own."""
    own = f"wheels/torch-{build}.txt"
    return own if (ROOT / own).exists() else "wheels/torch.txt"


def update_pins(target: Platform) -> None:
    """The latest releases, and for Python 3.11 the last that it has."""
    oldest, middle = BLENDER_PYTHONS
    newest = (ROOT / ".python-version").read_text().strip()
    old = set(resolve(target, oldest, "--constraint", "wheels/torch.txt"))
    new = set(resolve(target, newest, "--constraint", "wheels/torch.txt"))
    pins = [
        *(old & new),
        *(f'{pin}; python_version < "{middle}"' for pin in old - new),
        *(f'{pin}; python_version >= "{middle}"' for pin in new - old),
    ]
    lines = [f"{pin}\n" for pin in sorted(pins) if not pin.startswith(PINNED_WITH_TORCH)]
    target.pins.write_text("".join(lines), newline="\n")
    # The same pins must have wheels for each Python and release of torch that set-up may choose.
    for python, build in (
        (middle, "pypi"),
        (oldest, "cu126"),
        (middle, "cu126"),
        ("3.14", "cu126"),
    ):
        resolve(target, python, *constraints(target, build))


def constraints(target: Platform, build: str) -> list[str]:
    return ["--constraint", f"wheels/{target.pins.name}", "--constraint", torch_pins(build)]


def download(target: Platform, python: str, requirements: list[str], *options: str) -> list[Path]:
    """Into a folder named after its contents, which later builds reuse."""
    key = hashlib.sha256(repr((target.name, python, requirements)).encode()).hexdigest()[:12]
    folder = WHEELS / "downloads" / key
    if not (folder / "complete").exists():
        where = [f"--python-version={python}", *(f"--platform={tag}" for tag in target.tags)]
        plain = ["--only-binary=:all:", "--quiet", "--no-deps"]
        run("pip", "download", "--dest", folder, *where, *plain, *options, *requirements)
        (folder / "complete").touch()
    return sorted(folder.glob("*.whl"))


def build_wheel(scratch: Path) -> Path:
    """From a copy, so that no stale build folder in the checkout can get into it."""
    source = scratch / "source"
    for name in ("backend", "training"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, source)
    return next(scratch.glob("*.whl"))


def content_digest(wheel: Path, pins: list[Path]) -> str:
    """Changes with the code or the pins, and not with the time of the build."""
    with zipfile.ZipFile(wheel) as archive:
        record = next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
        contents = archive.read(record) + b"".join(file.read_bytes() for file in pins)
    return hashlib.sha256(contents).hexdigest()[:16]


def manifest(target: Platform) -> str:
    _, rest = (ROOT / "blender_addon/blender_manifest.toml").read_text().split("\n", 1)
    return f'version = "{VERSION}"\nplatforms = ["{target.name}"]\n{rest}'


def add_uv(archive: zipfile.ZipFile, target: Platform) -> str:
    name = "uv.exe" if target.name.startswith("windows") else "uv"
    (path,) = download(target, "3.11", (WHEELS / "uv.txt").read_text().split())
    with zipfile.ZipFile(path) as wheel:
        for member in wheel.namelist():
            if member.endswith(f"/scripts/{name}"):
                archive.writestr(f"bundle/{name}", wheel.read(member))
            elif Path(member).name.startswith("LICENSE"):
                archive.writestr(f"bundle/uv-{Path(member).name}", wheel.read(member))
    return name


def add_offline_wheels(archive: zipfile.ZipFile, target: Platform, python: str, torch: str) -> None:
    backend = []
    index = []
    if torch != "pypi":
        backend = ["--torch-backend", torch]
        index = ["--extra-index-url", f"https://download.pytorch.org/whl/{torch}"]
    requirements = resolve(target, python, *constraints(target, torch), *backend)
    for wheel in download(target, python, requirements, *index):
        archive.write(wheel, f"bundle/wheels/{wheel.name}", zipfile.ZIP_STORED)


def build_zip(target: Platform, wheel: Path, out: Path, offline: dict[str, str] | None) -> Path:
    variant = f"-offline-py{offline['python']}-{offline['torch']}" if offline else ""
    path = out / f"stablematerials-{VERSION}-{target.name}{variant}.zip"
    addon = ROOT / "blender_addon"
    draft = path.with_suffix(".partial")
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("blender_manifest.toml", manifest(target))
        archive.write(ROOT / "LICENSE", "LICENSE")
        for module in sorted(addon.rglob("*.py")):
            archive.write(module, module.relative_to(addon))
        for module in sorted(BACKEND.glob("core/*.py")):
            archive.write(module, module.relative_to(BACKEND))
        archive.write(wheel, f"bundle/{wheel.name}", zipfile.ZIP_STORED)
        archive.write(BACKEND / "starter/sampling.json", "bundle/sampling.json")
        archive.write(target.pins, "bundle/pins.txt")
        for file in TORCH_PINS:
            archive.write(file, f"bundle/{file.name}")
        if offline:
            add_offline_wheels(archive, target, **offline)
        facts = {
            "digest": content_digest(wheel, [target.pins, *TORCH_PINS]),
            "wheel": wheel.name,
            "offline": offline,
            "uv": add_uv(archive, target),
        }
        archive.writestr("bundle/bundle.json", json.dumps(facts))
    return draft.replace(path)


def write_index(out: Path) -> None:
    """A static extension repository: serve `out`, and give Blender its index.json."""
    entries = []
    for target in PLATFORMS.values():
        path = out / f"stablematerials-{VERSION}-{target.name}.zip"
        if not path.exists():
            continue
        with zipfile.ZipFile(path) as archive:
            entry = tomllib.loads(archive.read("blender_manifest.toml").decode())
        entry["archive_url"] = f"./{path.name}"
        entry["archive_size"] = path.stat().st_size
        entry["archive_hash"] = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
        entries.append(entry)
    index = {"version": "v1", "blocklist": [], "data": entries}
    (out / "index.json").write_text(json.dumps(index, indent=2) + "\n")


def parse_arguments() -> argparse.Namespace:
    pythons = "; ".join(f"{python} for {blenders}" for python, blenders in BLENDER_PYTHONS.items())
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--platform", nargs="+", choices=PLATFORMS, help="default: all, or with --offline this one")
    add("--offline", action="store_true", help="include every wheel, to set up with no network")
    add("--python", choices=BLENDER_PYTHONS, default="3.11", help=f"with --offline: {pythons}")
    add("--torch", default="pypi", help="with --offline: pypi (default), cpu, cu126, cu132, xpu...")
    add("--update-pins", action="store_true", help="resolve wheels/*.txt afresh, and build nothing")
    add("--out", type=Path, default=ROOT / "dist")
    return parser.parse_args()


def main() -> None:
    use_utf8_output()
    arguments = parse_arguments()
    usual = [SYSTEMS[platform.system()]] if arguments.offline else list(PLATFORMS)
    targets = [PLATFORMS[name] for name in arguments.platform or usual]
    if arguments.update_pins:
        for target in targets:
            update_pins(target)
        return
    offline = {"python": arguments.python, "torch": arguments.torch} if arguments.offline else None
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build_wheel(Path(scratch))
        for target in targets:
            print(build_zip(target, wheel, arguments.out, offline))
    write_index(arguments.out)


if __name__ == "__main__":
    main()
