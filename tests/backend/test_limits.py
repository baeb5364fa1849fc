"""Input at and past the stated limits, in a process whose memory is capped."""

import json
import subprocess
import sys
import zlib

import pytest
from image_helpers import png
from material_helpers import save, waves
from PIL import Image
from stablematerials.core.checks import MAX_TEXT
from stablematerials.core.image_limits import MAX_IMAGE_BYTES
from stablematerials.core.request import MAX_COUNT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")

# The cap is on top of what torch takes, which differs between its builds.
CAPPED = """
import json, resource, sys
import psutil, stablematerials.pipeline
from stablematerials.commands.cli import main
limit = psutil.Process().memory_info().data + int(sys.argv[1]) * 2**20
resource.setrlimit(resource.RLIMIT_DATA, [limit, limit])
for arguments in json.loads(sys.argv[2]):
    print("Status", main(arguments), file=sys.stderr)
"""
SMALL = {"text": "sand", "sample_size": 64, "steps": 1}


def capped(megabytes, *commands):
    command = [sys.executable, "-c", CAPPED, str(megabytes), json.dumps(commands)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def arguments(request):
    options = SMALL | request
    words = [
        options.pop(name, default)
        for name, default in (("edit", "generate"), ("source", None), ("text", None))
    ]
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return [*filter(None, words), "--model=starter", "--device=cpu", *flags]


def excessive(folder):
    """Requests, each with a phrase of its refusal."""
    files = {
        "square.png": (png(12_000, 12_000), "Scale it down"),
        "vast.png": (png(2**31 - 1, 2**31 - 1), "Scale it down"),
        "thread.png": (png(1, 100_000_000), "Scale it down"),
        "screen.gif": (
            b"GIF89a\xff\xff\xff\xff\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;",
            "Scale it down",
        ),
        "sky.hdr": (b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 30000 +X 30000\n", "Scale it down"),
        "comment.png": (png(1, 1, b"zTXtComment\0\0" + zlib.compress(bytes(2**24))), "too large"),
        "heavy.webp": (b"RIFF\xff\xff\xff\x7fWEBPVP8X", "1,024 MiB"),
    }
    for name, (data, _) in files.items():
        (folder / name).write_bytes(data)
    with (folder / "heavy.webp").open("ab") as sparse:
        sparse.truncate(MAX_IMAGE_BYTES + 1)
    with (folder / "sky.hdr").open("ab") as sparse:
        sparse.truncate(MAX_IMAGE_BYTES // 2)
    for name in ("set", "huge"):
        save(folder / name / "a_color.png", waves(64, 64)[:, :3])
    (folder / "huge/a_rough.png").write_bytes(png(12_000, 12_000))
    return [
        *(({"image": str(folder / name)}, phrase) for name, (_, phrase) in files.items()),
        (
            {"edit": "repaint", "source": str(folder / "set"), "mask": str(folder / "square.png")},
            "Scale it down",
        ),
        ({"edit": "vary", "source": str(folder / "huge")}, "Scale it down"),
        ({"edit": "vary", "source": "a" * 300}, "no folder"),
        ({"image": "a" * 300}, "no image file"),
        ({"size": 8193}, "to 8192"),
        ({"sample_size": 1088}, "to 1024"),
        ({"count": MAX_COUNT + 1}, "to 64"),
        ({"steps": 10**9}, "to 50"),
        ({"text": "a" * (MAX_TEXT + 1)}, "2,000 or fewer"),
        ({"negative": "🧱" * (MAX_TEXT + 1)}, "2,000 or fewer"),
    ]


def test_the_command_line_and_the_worker_refuse_what_is_past_a_limit_and_carry_on(tmp_path):
    cases = excessive(tmp_path)
    frames = [Image.new("L", (1, 1), level % 256) for level in range(600)]
    frames[0].save(tmp_path / "frames.gif", save_all=True, append_images=frames)
    film = bytearray((tmp_path / "frames.gif").read_bytes())
    # 2.4 gigapixels in all, of which only the first frame is wanted.
    film[6:10] = (2000).to_bytes(2, "little") * 2
    (tmp_path / "frames.gif").write_bytes(film)
    last = {"image": str(tmp_path / "frames.gif"), "text": "𠮷" * MAX_TEXT}

    with capped(400, *(arguments(request) for request, _ in cases), ["worker"]) as process:
        for _, phrase in cases:
            assert phrase in process.stderr.readline() and process.stderr.readline() == "Status 2\n"
        events = (
            event
            for event in map(json.loads, process.stdout)
            if event["event"] in ("error", "done")
        )
        for id, (request, phrase) in enumerate([*cases, (last, None)]):
            message = {
                "id": id,
                "command": "generate",
                "model": "starter",
                "device": "cpu",
                "request": SMALL | request,
            }
            print(json.dumps(message), file=process.stdin, flush=True)
            end = next(events)
            assert (
                end["bad_input"] and phrase in end["problem"] + end["remedy"]
                if phrase
                else end["event"] == "done"
            )


@pytest.mark.large
def test_what_is_just_within_the_limits_is_made(tmp_path):
    save(tmp_path / "set/a_color.png", waves(64, 64)[:, :3])
    requests = [{"count": MAX_COUNT, "text": "𠮷" * MAX_TEXT, "negative": "a " * (MAX_TEXT // 2)}]
    for name, mode, size, colour in [
        ("alpha.png", "RGBA", (16384, 8192), (200, 100, 50, 128)),
        ("wide.png", "I;16", (65535, 2048), 30000),
        ("float.tif", "F", (16384, 8192), 0.5),
        ("print.jpg", "CMYK", (16383, 8191), (0, 100, 100, 0)),
    ]:
        Image.new(mode, size, colour).save(file := str(tmp_path / name))
        requests += [
            {"image": file},
            {"edit": "repaint", "source": str(tmp_path / "set"), "mask": file},
        ]
    with capped(2000, *map(arguments, requests)) as process:
        log = process.communicate()[1]
    assert log.count("Status 0") == len(requests), log
