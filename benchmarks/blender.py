"""Runs a part of `inside_blender.py` in a Blender with a fresh build and settings of its own.

python benchmarks/blender.py PROGRAM 1024 4096

prints how long applying a material of each size holds Blender's main thread.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import print_table

HERE = Path(__file__).parent
BLENDER_HELP = "Blender, or a Python that has bpy"
PLATFORM = {"linux": "linux-x64", "win32": "windows-x64", "darwin": "macos-arm64"}[sys.platform]


def in_blender(program: str, part: str, argument: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        build = [sys.executable, str(HERE.parent / "build_addon.py"), f"--platform={PLATFORM}"]
        built = subprocess.check_output([*build, "--out", folder], text=True).strip()
        answer = Path(folder, "answer.json")
        options = ["--background", "--python-exit-code", "1", "--python"]
        if "python" in Path(program).name:
            options = []
        task = json.dumps([built, part, argument, str(answer)])
        own = {
            "BLENDER_USER_RESOURCES": folder,
            "STABLEMATERIALS_HOME": folder,
            "STABLEMATERIALS_PYTHON": sys.executable,
        }
        command = [program, *options, str(HERE / "inside_blender.py"), "--", task]
        subprocess.run(command, env=os.environ | own, stdout=subprocess.DEVNULL, check=True)
        return json.loads(answer.read_text())


def main() -> None:
    as_written = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=as_written)
    parser.add_argument("program", help=BLENDER_HELP)
    parser.add_argument("sizes", type=int, nargs="+")
    arguments = parser.parse_args()
    cases = in_blender(arguments.program, "applying", arguments.sizes)
    rows = [[size, onto, round(max(ticks)), round(sum(ticks))] for size, onto, ticks in cases]
    print_table(["Size", "Onto", "Longest tick, ms", "All ticks, ms"], rows)


if __name__ == "__main__":
    main()
