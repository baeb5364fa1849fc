"""Reading a batch's sheet. No model is involved."""

import io
import json
import random
import subprocess
import sys

import openpyxl
import pytest
from stablematerials.batch.rows import read_rows
from stablematerials.batch.sheets import MAX_BYTES, MAX_ROWS
from stablematerials.core.errors import BadInput
from stablematerials.core.request import Request

CLEAN = 'text,seed,guidance,tile\n"red brick, old",1234,2.5,xy\ncafé 苔,7,,\n'
EXPECTED = [
    Request("red brick, old", seed=1234, guidance=2.5, tile="xy"),
    Request("café 苔", seed=7),
]
OBJECTS = [
    {"Prompt": "red brick, old", "seed": 1234.0, "guidance": "2,5", "tile": "xy"},
    {"text": "café 苔", "seed": 7},
]
FORMS = {
    "clean.csv": CLEAN,
    "mark and CRLF.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac.csv": CLEAN.replace("\n", "\r"),
    "German.CSV": "sep=;\nPrompt;SEED;Guidance;Tile\nred brick, old;1.234;2,5;XY\ncafé 苔;7,00\n",
    "title.csv": 'Prompts,,,\nFor level 2: "docks,,,\n,,,\n' + CLEAN + ",,,\n\n",
    "gaps.csv": (
        ', text , seed, guidance, tile,\n, "red  brick,\nold", '
        "1\u00a0234 , 2.5 , xy,\n,cafe\u0301 苔,\uff17\n"
    ),
    "remarks.csv": (
        'Notes,text,seed,guidance,tile,# artist\nx,"red brick, '
        'old",1234,2.5,xy,Jo\nlater\n,café 苔,7\n'
    ),
    "joined.csv": CLEAN.replace("\ncafé", "\n# more\ntext,seed,guidance,tile\ncafé"),
    "joined in capitals.csv": CLEAN.replace("\ncafé", "\nPrompt,Seed,Guidance,Tile\ncafé"),
    "numbered.csv": (
        'name,text,seed,guidance,tile\n# 1,"red brick, old",1234,2.5,xy\n# more\n# 2,café 苔,7\n'
    ),
    "remarks.txt": CLEAN.replace("tile", "tile,notes,"),
    "list.txt": json.dumps(OBJECTS),
    "tabs.tsv": "text\tseed\tguidance\ttile\nred brick, old\t1234\t2.5\txy\ncafé 苔\t7\n",
    "tabs.txt": "text\tseed\tguidance\ttile\nred brick, old\t1234\t2.5\txy\ncafé 苔\t7\n",
    "pandas.csv": ',text,seed,guidance,tile\n0,"red brick, old",1234,2.5,xy\n1,café 苔,7,,\n',
    "Markdown.md": (
        "## Walls\n\n| text | seed | guidance | tile |\n|:--|--:|-|---|\n"
        "| red brick, old | 1234 | 2.5 | xy |\n| café 苔 | 7 | | |\n"
    ),
    "list.json": json.dumps(OBJECTS, indent=1),
    "lines.jsonl": "\n".join(json.dumps(each | {"steps": None}) for each in OBJECTS),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="sheet.csv", **defaults):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(tmp_path / name, defaults)

    return read


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_requests(read, name):
    assert [row.request for row in read(FORMS[name], name)] == EXPECTED


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def test_a_workbook_reads_as_its_csv_and_keeps_its_row_numbers(read):
    walls = [
        ["Walls"],
        [],
        ["Prompt", "Seed", "Guidance", "Tile"],
        ["red brick,\nold", 1234.0, 2.5, "xy"],
        ["café 苔", "7"],
    ]
    rows = read(workbook(About=[["Made in May"]], Walls=walls), "a.xlsx")
    assert [row.request for row in rows] == EXPECTED
    assert [row.line for row in rows] == [4, 5]


@pytest.mark.parametrize(
    ("sheets", "phrase"),
    [
        ({"A": [["text"], ["sand"]], "B": [["text"], ["oak"]]}, "worksheets 'A' and 'B'"),
        ({"A": [["text"], ["sand"], ['="o"&"ak"']]}, "formula in A3"),
        ({"A": [["sand"]]}, "no header"),
    ],
)
def test_a_workbook_is_refused_where_rows_would_be_lost(read, sheets, phrase):
    with pytest.raises(BadInput, match=phrase):
        read(workbook(**sheets), "a.xlsx")


def test_no_row_is_dropped_silently(read, caplog):
    rows = read("oak,,\nid,text,notes\n1,sand,\n2,,forgot it\n,,later\n")
    assert [(row.line, len(row.faults)) for row in rows] == [(3, 0), (4, 1)]
    assert [message[:6] for message in caplog.messages] == ["Line 1", "Line 5"]


def test_settings_in_plain_text_are_no_prompts(read):
    rows = read("---\n- text: sand\n  seed: 1\nwall: old\n", "a.txt")
    assert [row.request for row in rows] == [None, None, Request("wall: old")]


def test_a_mask_from_the_height_is_no_path(read, tmp_path):
    (row,) = read("text,edit,source,mask,mask amount\nmoss,repaint,.,Low,30%\n")
    assert (row.request.mask, row.request.mask_amount) == ("low", 0.3)


def test_plain_text_and_a_single_column_keep_their_punctuation(read):
    prompts = ['image, tile, "old"', "#ff0000 paint; wet", "tile"]
    rows = read("# Walls\n\n" + "\n".join(prompts), "sheet.txt")
    assert [(row.line, row.request.text) for row in rows] == list(enumerate(prompts, 3))
    assert [row.request.text for row in read("Prompt\nred, old; wet\ntile")] == [
        "red, old; wet",
        "tile",
    ]


def test_cells_go_before_defaults_and_paths_start_from_the_sheet(read, tmp_path, monkeypatch):
    (tmp_path / "pictures").mkdir()
    (picture := tmp_path / "pictures/a.png").touch()
    monkeypatch.chdir(picture.parent)
    sheet = (
        "text,size,edit,source,mask,strength,tags\nsand,64\u00d7128\n"
        "moss,,Repaint,pictures,pictures\\a.png,50%,a; b\n"
    )
    sand, moss = read(sheet, size=256, image="a.png")
    assert sand.request == Request("sand", picture, size=(64, 128)) and moss.tags == ("a", "b")
    assert moss.request == Request(
        "moss", picture, edit="repaint", source=picture.parent, mask=picture, strength=0.5
    )


@pytest.mark.parametrize(
    ("row", "phrases"),
    [
        ("sand,1.000", ["could be 1 or 1000"]),
        ("sand,1.23457E+09", ["may have been rounded"]),
        ("sand,1.5", ["seed cannot be '1.5'"]),
        ("#NAME?", ["took it for a formula"]),
        ("Total,1241", ["row of totals"]),
        ("red,1,,,brick", ["'brick' is under no column name"]),
        (",1", ["prompt is empty"]),
        (
            "sand,-1,big,no.png",
            ["no image file 'no.png'", "size cannot be 'big'", "seed cannot be '-1'"],
        ),
    ],
)
def test_a_row_has_all_its_faults_and_its_line(read, row, phrases):
    good, bad = read(f'text,seed,size,image\n"two\nlines"\n\n{row}\n')
    assert not good.faults and (bad.line, bad.request, len(bad.faults)) == (5, None, len(phrases))
    assert all(phrase in str(fault) for phrase, fault in zip(phrases, bad.faults, strict=True))


def test_json_rows_have_their_lines(read):
    rows = read('[\n"sand",\n\n{"text": "a",\n"text": "b"}, 5,\n{"txet": "a"}]', "sheet.json")
    assert [(row.line, [fault.problem for fault in row.faults]) for row in rows] == [
        (2, []),
        (4, ["The column text is given twice."]),
        (5, ["A row cannot be 5."]),
        (6, ["There is no column 'txet'."]),
    ]


@pytest.mark.parametrize(
    ("name", "content", "phrase"),
    [
        ("a.csv", "text\nsand\ncafé".encode("cp1252"), "Line 3 of .* not in the encoding UTF-8"),
        ("a.txt", "sand".encode("utf-16-le"), "not text in the encoding UTF-8"),
        ("a.xlsx", "PK", "no Excel workbook"),
        ("a.ods", "PK", "CSV UTF-8"),
        ("a.yaml", "- text: sand\n", "A .yaml file cannot be read"),
        ("a.txt", "Name, Prompt, Artist\nSand, fine sand, Jo\n", "no column 'Artist'"),
        ("a.txt", "Prompt; Made by\nfine sand; Jo\n", "no column 'Made by'"),
        ("a.txt", "Material,Seed\nsand,x\n", "looks like a table"),
        ("a.txt", "red brick;1\nsand;2\n", "looks like a table"),
        ("a.txt", "text    seed\nsand    1\n", "looks like a table"),
        ("a.md", "| what | who |\n|---|---|\n| sand | Jo |\n", "looks like a table"),
        ("a.csv", "sand,1\n", "no header"),
        ("a.csv", "text,sede\nsand,1\n", "Line 1: There is no column 'sede'. Did you mean seed"),
        ("a.txt", "text,sede\nsand,1\n", "There is no column 'sede'"),
        (
            "a.csv",
            "text,seed\nsand,1\n\ntext,seed,count\noak,3,2\n",
            "Lines 1 and 4 are different headers",
        ),
        ("a.csv", "text\nsand\ntext,seed\noak,3\n", "Lines 1 and 3 are different headers"),
        ("a.csv", "text,name\nsand,a\nName,Text\nb,oak\n", "Lines 1 and 3 are different headers"),
        ("a.csv", "text,Prompt\nsand,moss\n", "given twice"),
        ("a.csv", 'text,seed\nsand,1\n"moss,2\nbark,3\n', "Line 3 is not valid CSV"),
        ("a.csv", "text,seed\n,\n", "no rows"),
        ("a.json", '[\n"sand",\n{text}]', "Line 3 is not valid JSON"),
        ("a.json", '["sand", "mo', "does not end"),
        ("a.csv", "text,count\n" + "a,64\n" * 1600, "more than 100,000 materials"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_sheet_is_refused_with_the_cause(read, name, content, phrase):
    with pytest.raises(BadInput, match=phrase):
        read(content, name)


def test_a_mangled_sheet_is_read_or_refused_and_never_a_crash(read):
    chance = random.Random(0)
    outcomes = set()
    for _ in range(300):
        text = list(FORMS[name := chance.choice(list(FORMS))])
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text[at : at + chance.randrange(3)] = chance.choice(
                [*'",;\t\n\r[]{}:#-e9\\', "\u00b2", "\\ud800", "null"]
            )
        try:
            rows = read("".join(text), name)
        except BadInput:
            outcomes.add("refused")
        else:
            assert all(bool(row.request) != bool(row.faults) for row in rows)
            outcomes |= {"read" if row.request else "faulty" for row in rows}
    assert outcomes == {"refused", "read", "faulty"}


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
from stablematerials.commands.cli import main
sys.exit({main(["batch", sheet]) for sheet in sys.argv[1:]} != {2})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_past_the_limits_it_is_refused_under_a_memory_cap(tmp_path):
    sheets = {
        "huge.txt": ("", "larger than 8 MiB"),
        "rows.txt": ("a\n" * (MAX_BYTES // 2), f"more than {MAX_ROWS:,} rows"),
        "rows.json": ("[" + "[]," * (MAX_BYTES // 4) + "[]]", f"more than {MAX_ROWS:,} rows"),
        "deep.json": ("[" * 2**20 + "]" * 2**20, "not valid JSON"),
        "wide.csv": ("text" + ",#" * 2**20, "more than 100 columns"),
        "cell.csv": ("text\n" + "a" * 2**22, "field limit"),
    }
    for name, (text, _) in sheets.items():
        (tmp_path / name).write_text(text)
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(2**33)
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, *sheets], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert all(
        phrase in line
        for (_, phrase), line in zip(sheets.values(), result.stderr.splitlines(), strict=True)
    )
