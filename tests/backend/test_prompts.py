"""Any words: the names that they give, and what the model reads of them."""

import json
import os
import random
import re
import sys
import unicodedata
from pathlib import Path

import pytest
from material_helpers import record_of, save, waves
from stablematerials import Request
from stablematerials.core.names import slug
from stablematerials.core.request import MAX_SEED
from stablematerials.files.exporting import export
from stablematerials.runtime.prompts import unread

PIECES = [
    "..",
    "/",
    "\\",
    "CON",
    "nul.",
    " ",
    "苔",
    "🧱",
    "👩\u200d🔧",
    '"',
    ":",
    "*?<>|",
    "\n",
    "\0",
    "-",
    "~",
    "\u202e",
]
PIECES += ["é", "e\u0301", "\u0301" * 50, "İ", "ǅ", "ﷺ", "／", "½", "ईंट", "אבן", "한글", "𠮷" * 30]  # noqa: RUF001
RESERVED = r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?"


def test_any_prompt_gives_a_name_that_all_three_systems_take():
    rng = random.Random(0)
    for _ in range(3000):
        pieces = [*PIECES, *(chr(rng.randrange(0x20000)) for _ in range(20))]
        text = "".join(rng.choices(pieces, k=rng.randint(0, 12)))
        folder = f"{slug(text)}_{MAX_SEED}"
        exported = slug(f"{folder}-99", 54)
        for path in (
            f"{folder}-99/{folder}_basecolor.png",
            f"{exported}_unity-urp-99/{exported}_MetallicOcclusion.png",
        ):
            # Leaves 114 of Windows' 259 for the parent.
            assert len(path.encode("utf-16-le")) // 2 <= 145
            for name in path.split("/"):
                assert name[0].isalnum() and name[-1].isalnum() and name.isprintable()
                assert not re.search(r'[<>:"\\|?*\s]|\.\.', name) and not re.fullmatch(
                    RESERVED, name
                )
                assert len(name.encode()) <= 255 and unicodedata.is_normalized("NFC", name)
        assert folder == folder.lower() and "/" not in folder
        assert slug(unicodedata.normalize("NFD", text)) == slug(text)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Old oak, 25° (worn)", "old_oak_25_worn"),
        (
            "a very long description of a weathered brick wall",
            "a_very_long_description_of_a_weathered_b",
        ),
        ("Straße aus Pflaster", "straße_aus_pflaster"),
        ("苔むした石", "苔むした石"),
        ("लाल ईंट", "लाल_ईंट"),
        ("قرميد أحمر", "قرميد_أحمر"),
        ("red🧱", "red_brick"),
        ("❄️", "snowflake"),
        ("../../CON", "con"),
        ("..", "material"),
    ],
)
def test_a_name_keeps_the_words(text, name):
    assert slug(text) == name


def test_prompts_with_one_name_overwrite_nothing_and_stay_text(cli, tmp_path):
    prompts, folders = ['../CON "🧱" \\ ईंट', "con 🧱 ईंट.", "CON/🧱/ईंट"], []
    for prompt in prompts:
        options = (
            "--seed",
            1,
            "--sample-size",
            64,
            "--steps",
            1,
            "--out",
            tmp_path / "out",
            "--json",
        )
        folders.append(
            Path(
                json.loads(cli("generate", prompt, "--model", "starter", *options).stdout)["folder"]
            )
        )
    assert folders == [tmp_path / f"out/con_brick_ईंट_1{ending}" for ending in ("", "-2", "-3")]
    assert [record_of(folder)["request"]["text"] for folder in folders] == prompts
    exports = [export(folders[0], out=tmp_path).name for _ in range(2)]
    assert exports == ["con_brick_ईंट_1_gltf", "con_brick_ईंट_1_gltf-2"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_a_source_whose_name_is_not_unicode(pipeline, tmp_path):
    save((folder := tmp_path / os.fsdecode(b"b\xe9ton")) / "a_color.png", waves(64, 64)[:, :3])
    (made,) = pipeline.vary(folder, sample_size=64, steps=1)
    assert record_of(made.folder)["parent"]["name"] == "b?ton"


@pytest.mark.parametrize(
    ("fits", "rest"),
    [
        ("red " * 75, ""),
        ("RED  " * 75, "Blue, TILES!"),
        ("red,\n" * 37 + "red", ", blue"),
        ("red " * 74 + "&amp;", "&eacute;t&eacute;"),
        ("red " * 74 + "“", "Blue”"),
        ("red " * 74, "苔むした石"),
        ("red " * 74, "🧱🪵"),
        ("red " * 74, "👩\u200d🔧"),
        ("red " * 74, "किला"),
        ("red " + "🧱" * 37, "🧱 ß"),
    ],
)
def test_what_is_not_read_is_given_as_it_was_typed(pipeline, fits, rest):
    assert unread(pipeline.runner.embedder.tokenizer, fits + rest) == rest


def test_the_user_is_told_which_prompt_was_cut_and_where(pipeline, cli):
    long = "red " * 75 + "Blue\ntiles"
    place = "is too long for the model, which did not read from character 301 on: 'Blue tiles'."
    assert tuple(pipeline.plan(Request("sand", negative=long)).notes) == (
        f"The negative prompt {place}",
    )
    assert (
        f"The prompt {place}"
        in cli("generate", long, "--model", "starter", "--sample-size", 64).stderr
    )


@pytest.mark.parametrize("token", ["<end_of_text>", "&lt;END_OF_TEXT&gt;"])
def test_a_control_token_is_read_as_text(pipeline, token):
    embed = pipeline.runner.embedder.embed
    assert not embed(f"wall {token} red").equal(embed(f"wall {token} blue"))
