"""The package as users install it: outside the checkout, and with no network."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OFFLINE = """
import sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("it tried to use the network")
sys.addaudithook(refuse)
import stablematerials.commands.cli
assert stablematerials.commands.cli.__file__.startswith(sys.argv[1])
arguments = ["generate", "red brick wall", "--sample-size", "64", "--json"]
status = stablematerials.commands.cli.main(arguments)
assert "diffusers" not in sys.modules
sys.exit(status)
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_generates(tmp_path, source):
    clone = tmp_path / "clone"
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    for name in run(
        "git", "ls-files", "backend", "training", "pyproject.toml", "README.md", "LICENSE", cwd=ROOT
    ).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Test", "--no-gpg-sign"]):
            run(
                "git",
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@example.invalid",
                *command,
                cwd=clone,
            )
        requirement = f"git+{clone.as_uri()}"
    run(*pip, "install", "--no-deps", "--target", site, requirement)
    made = json.loads(
        run(
            sys.executable,
            "-c",
            OFFLINE,
            site,
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(site)},
        )
    )
    assert made["model"] == "starter" and Path(made["maps"]["basecolor"]).is_file()
