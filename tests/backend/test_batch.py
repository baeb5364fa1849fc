"""Batches, through a real worker and the starter.

Most share one worker, since it takes seconds to start.
"""

import csv
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from material_helpers import record_of
from PIL import Image
from stablematerials import BadInput, run_batch
from stablematerials.batch import Row, locked, own_engine, running
from stablematerials.batch.report import Clock
from stablematerials.batch.rows import read_rows
from stablematerials.core.messages import Material
from stablematerials.core.request import Request

QUICK = {"sample_size": 64, "steps": 1}
OPTIONS = ["--sample-size", "64", "--steps", "1"]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with own_engine("starter", "cpu", "fp32") as engine:
        engine.worker.log = tmp_path_factory.mktemp("logs") / "worker.log"
        yield engine


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(engine, tmp_path, out):
    def run(text, out=out, skip_bad=False, receive=lambda row, material: None):
        (sheet := tmp_path / "sheet.csv").write_text(text, encoding="utf-8")
        batch = running.Batch(sheet, read_rows(sheet, QUICK), engine, out)
        batch.check(skip_bad)
        return batch.run(receive)

    return run


def names(out):
    return sorted(record.parent.name for record in out.glob("*/material.json"))


def made(summary):
    return sorted(folder.name for folder in summary.made)


def table(summary):
    with (summary.report / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def statuses(summary):
    return [entry["status"] for entry in table(summary)]


def test_the_command_makes_a_sheet_and_then_finds_nothing_to_do(cli, tmp_path, out):
    (sheet := tmp_path / "walls.txt").write_text("red brick wall\n\ngreen grass\n")
    first = cli("batch", sheet, *OPTIONS, "--count", 2, "--seed", 1, "--json", "--out", out)
    lines = [json.loads(line) for line in first.stdout.splitlines()]
    assert first.returncode == 0 and [line["line"] for line in lines] == [1, 1, 3, 3]
    assert all(
        Path(line["maps"]["height"]).parent == Path(line["folder"]) and line["seconds"]
        for line in lines
    )
    assert (
        "[1/4] Line 1" in first.stderr
        and " left." in first.stderr
        and "Made 4 materials" in first.stderr
    )
    with Image.open(next(out.glob("reports/walls_*/contact_001.jpg"))) as contact:
        brick, grass = (
            contact.crop((left, 0, left + 256, 256)).resize((1, 1)).getpixel((0, 0))
            for left in (0, 520)
        )
        assert contact.width == 4 * 260 - 4 and brick[0] > brick[1] and grass[1] > grass[0]

    summary = run_batch(sheet, out=out, count=2, **QUICK)
    assert not summary.made and summary.exit_status == 0 and statuses(summary) == ["existing"] * 4
    assert [str(each.folder) for row in summary.rows for each in row.materials] == [
        line["folder"] for line in lines
    ]
    assert sorted(path.name for path in out.iterdir()) == sorted(
        [*names(out), ".batch.lock", "reports"]
    )
    assert len(list(out.glob("reports/*"))) == 2

    checked = cli("batch", sheet, *OPTIONS, "--count", 2, "--out", out, "--check")
    assert checked.returncode == 0 and "0 materials to make" in checked.stderr
    assert (
        cli("batch", sheet, "--size", 3).returncode
        == cli("batch", tmp_path / "none.txt").returncode
        == 2
    )


def test_a_rerun_makes_only_what_is_missing(run, out, tmp_path):
    first = run("text,seed,count\nsand,1,3\nmoss\nmoss\nsand,2\n")
    mosses = [name for name in names(out) if name.startswith("moss")]
    assert len(mosses) == 2 and statuses(first) == ["made"] * 5 + ["duplicate"]
    chosen = record_of(out / mosses[1])["request"]["seed"]
    assert not run(f"seed;Prompt;count;tags\n;Moss\n{chosen};moss;;new\n1;sand;3\n").made

    shutil.rmtree(out / "sand_2")
    (out / "sand_3/sand_3_normal.png").unlink()
    (out / "sand_1").rename(out / "my favourite")
    moved = out.rename(tmp_path / "moved")
    second = run("text,seed,count,tile\nbark,1\nsand,1,4\nmoss,,2\nbark,1,,x\n", moved)
    assert made(second) == ["bark_1", "bark_1-2", "sand_2", "sand_3-2", "sand_4"]
    assert (moved / "sand_3/sand_3_height.png").exists()


def test_pictures_and_edits_are_known_by_their_contents(run, out, tmp_path):
    run("text,seed\nsand,1\n")
    Image.new("RGB", (8, 8), "white").save(tmp_path / "a.png")
    sheet = (
        "text,seed,image,edit,source,mask\n,2,a.png\n"
        "moss,3,,repaint,out/sand_1,a.png\n,4,,vary,out/sand_1\n"
    )
    assert made(run(sheet)) == ["a_2", "moss_3", "sand_4"]
    assert record_of(out / "moss_3")["parent"]["name"] == "sand_1"
    (tmp_path / "a.png").rename(tmp_path / "b.png")
    assert not run(sheet := sheet.replace("a.png", "b.png")).made
    Image.new("RGB", (8, 8), "yellow").save(tmp_path / "b.png")
    assert made(run(sheet)) == ["b_2", "moss_3-2"]


def test_another_model_makes_other_materials(run, engine, copy, monkeypatch):
    run(sheet := "text,seed\nsand,1\n")
    monkeypatch.setitem(engine.settings, "model", str(copy.folder))
    assert made(run(sheet)) == ["sand_1-2"] and not run(sheet).made


def test_a_painted_map_is_kept_and_one_that_was_cut_short_is_made_again(run, out):
    run(sheet := "text,seed,count\nsand,1,2\n")
    Image.new("RGB", (64, 64), "red").save(out / "sand_1/sand_1_basecolor.png")
    (cut := out / "sand_2/sand_2_basecolor.png").write_bytes(cut.read_bytes()[:100])
    assert made(run(sheet)) == ["sand_2-2"]


def test_a_model_that_has_only_the_network_for_ddim(run, engine, copy, monkeypatch):
    shutil.rmtree(copy.folder / "unet_lcm")
    monkeypatch.setitem(engine.settings, "model", str(copy.folder))
    assert made(run("text,seed,sampler\nsand,1,ddim\n")) == ["sand_1"]


def test_an_interrupted_row_hands_over_what_it_had_finished(run, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Clock, "finished", interrupt)
    received = []
    summary = run(
        "text,seed,count\nsand,1,3\n", receive=lambda row, material: received.append(material.seed)
    )
    assert received == [1] and "cancelled" in str(summary.stopped)


def test_every_row_is_checked_before_any_is_made(run, out, tmp_path, capsys):
    (tmp_path / "text.png").write_text("words")
    Image.new("L", (8, 8)).save(tmp_path / "black.png")
    (tmp_path / "set").mkdir()
    (tmp_path / "empty").mkdir()
    Image.new("RGB", (64, 64), "red").save(tmp_path / "set/a_color.png")
    rows = [
        "sand",
        ",text.png",
        ",gone.png",
        "moss,,repaint,set,black.png",
        ",,refine,empty",
        ",text.png",
    ]
    with pytest.raises(BadInput, match="5 bad rows, so nothing was made"):
        run(sheet := "\n".join(["text,image,edit,source,mask", *rows]))
    phrases = ["not an image", "no image file", "all black", "no pictures", "not an image"]
    for number, (phrase, line) in enumerate(
        zip(phrases, capsys.readouterr().err.splitlines()[1:], strict=True), 3
    ):
        assert line.startswith(f"Line {number}: ") and phrase in line
    assert not out.exists()
    summary = run(sheet, skip_bad=True)
    assert summary.exit_status == 2 and statuses(summary) == ["made"] + ["failed"] * 5


def test_a_wrong_model_is_no_rows_fault(run, engine, monkeypatch):
    monkeypatch.setitem(engine.settings, "model", "nowhere")
    with pytest.raises(BadInput, match=r"^There is no model"):
        run("text\nsand\n")


def test_a_row_that_fails_in_the_night_does_not_stop_the_others(run, tmp_path):
    Image.new("RGB", (8, 8)).save(picture := tmp_path / "a.png")
    summary = run(
        "text,seed,image\nsand,1\n,2,a.png\nmoss,3\n",
        receive=lambda *_: picture.unlink(missing_ok=True),
    )
    assert (
        statuses(summary) == ["made", "failed", "made"]
        and "no image file" in table(summary)[1]["message"]
    )
    assert (
        summary.exit_status
        and "Line 3: There is no image" in str(summary)
        and "1 row failed" in str(summary)
    )


def test_a_fault_that_would_fail_every_row_stops_the_batch(run, engine, copy, monkeypatch):
    copy.change("unet_lcm", lambda tensors: tensors.pop("conv_in.bias"))
    monkeypatch.setitem(engine.settings, "model", str(copy.folder))
    summary = run("text\nsand\nmoss\n")
    assert "lacks the tensor" in summary.stopped.problem and statuses(summary) == [
        "failed",
        "waiting",
    ]


def test_a_kill_between_any_two_steps_loses_and_doubles_nothing(run, out, tmp_path, monkeypatch):
    """A copy of the output at some instant is what a kill would leave."""
    copies = []

    def copying_first(step):
        def copy_and_step(*arguments, **options):
            copies.append(shutil.copytree(out, tmp_path / f"killed {len(copies)}"))
            return step(*arguments, **options)

        return copy_and_step

    with monkeypatch.context() as patch:
        for owner, name in ((Path, "rename"), (Path, "replace"), (shutil, "rmtree")):
            patch.setattr(owner, name, copying_first(getattr(owner, name)))
        run(sheet := "text,seed\nsand\nmoss,1\n")
    assert len(copies) >= 8
    for copy in copies:
        finished = {record.parent.name for record in copy.rglob("material.json")}
        assert run(sheet, copy).exit_status == 0 and not (copy / ".batch").exists()
        assert len(names(copy)) == 2 and finished <= set(names(copy))


def test_a_second_batch_waits_and_makes_nothing_twice(run, out, tmp_path, capsys):
    run(sheet := "text\nsand\n", elsewhere := tmp_path / "elsewhere")
    summaries, said = [], ""
    second = threading.Thread(target=lambda: summaries.append(run(sheet)))
    with locked(out):
        second.start()
        while "Waiting for another batch" not in (said := said + capsys.readouterr().err):
            assert second.is_alive()
            time.sleep(0.02)
        (elsewhere / names(elsewhere)[0]).rename(out / "the first's")
    second.join()
    assert not summaries[0].made and names(out) == ["the first's"]


def test_ctrl_c_still_gives_a_report(run):
    def interrupt(row, material):
        raise KeyboardInterrupt

    summary = run("text\nsand\nmoss\n", receive=interrupt)
    assert summary.exit_status == 1 and statuses(summary) == ["made", "waiting"]


def test_the_report_keeps_text_as_text_and_says_where_a_prompt_was_cut(run):
    risky = ["=HYPERLINK(1)", "+1", "-a", "@x", "\uff1d1+1", "3-4", "May 5", "1e5", "TRUE"]
    plain = ['苔 "old", 🧱', "3d tiles", "marble 5", "CON"]
    long = "red " * 80 + "zebra"
    summary = run("\n".join(["text", *risky, *plain, "a;=1", long]))
    assert [entry["text"] for entry in table(summary)] == [
        *(f"'{text}" for text in risky),
        *plain,
        "a;'=1",
        long,
    ]
    assert "zebra" in table(summary)[-1]["message"] and "Line 16: " in str(summary)
    assert (summary.report / "report.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_contact_sheets_are_paged_as_the_report_says(run):
    summary = run("text,seed\n" + "sand,1\n" * 50)
    assert [entry["page"] for entry in table(summary)] == ["1"] * 48 + ["2"] * 2
    widths = [Image.open(page).width for page in sorted(summary.report.glob("*.jpg"))]
    assert widths == [8 * 260 - 4, 2 * 260 - 4]


def test_time_left_tells_slow_rows_from_quick_ones(monkeypatch, capsys):
    small, large = Request("a", count=11), Request("a", size=4096, count=3)
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = Clock([small, large])
    for request, seconds in ((small, 6), (large, 1800)):
        now[0] += seconds
        clock.finished(
            Row(1, "a"), request, Material(Path("a"), {}, Path(), 1, "starter", seconds, ())
        )
    assert capsys.readouterr().err.endswith("About 1 h 1 min left.\n")


def test_it_outlives_a_worker_that_is_killed(run, engine, out, capsys, monkeypatch):
    victims = [engine.worker]

    def kill_once(clock, row, stage, fraction):
        if row.line == 3 and victims:
            victims.pop().connection.process.kill()

    monkeypatch.setattr(Clock, "progress", kill_once)
    summary = run("text,seed,count,steps\nsand,1\nmoss,2,3,10\nbark,5\n")
    assert (
        "Line 3 failed: The engine stopped" in (said := capsys.readouterr().err)
        and "1 row again" in said
    )
    assert summary.exit_status == 0 and names(out) == [
        "bark_5",
        "moss_2",
        "moss_3",
        "moss_4",
        "sand_1",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of the worker's files")
def test_a_full_disk_stops_it_with_a_remedy(run, engine, out, monkeypatch):
    import resource

    def fill(row, material):
        resource.prlimit(engine.worker.connection.process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
        monkeypatch.setattr(running, "MIN_FREE_BYTES", 2**62)

    summary = run("text,seed\nsand,1\nmoss,2\nbark,3\n", receive=fill)
    assert summary.exit_status == 1 and "Free some space" in summary.stopped.remedy
    assert statuses(summary) == ["made", "failed", "waiting"] and names(out) == ["sand_1"]


@pytest.mark.large
def test_real_kills_and_two_batches_at_once(tmp_path, out):
    (sheet := tmp_path / "sheet.csv").write_text(
        "text,seed,count\n" + "".join(f"a{n},,2\nb,{n}\n" for n in range(40))
    )
    command = [sys.executable, "-m", "stablematerials", "batch", sheet, *OPTIONS, "--out", out]
    chance = random.Random(0)
    for _ in range(8):
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            next(line for line in process.stderr if line.startswith("[2/"))
            time.sleep(chance.uniform(0, 0.3))
            process.kill()
    kept = {name: (out / name / "material.json").stat().st_mtime_ns for name in names(out)}
    both = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0] and 16 <= len(kept) < 120
    assert all(
        (out / name / "material.json").stat().st_mtime_ns == mtime for name, mtime in kept.items()
    )
    prompts = [name.split("_")[0] for name in names(out)]
    assert prompts == sorted(
        ["b"] * 40 + [f"a{n}" for n in range(40)] * 2, key=lambda name: f"{name}_"
    )
    assert not (out / ".batch").exists()
