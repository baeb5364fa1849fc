import json
import random
from dataclasses import fields
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from stablematerials import BadInput, Request
from stablematerials.core.request import MAX_SEED

NAMES = [field.name for field in fields(Request)]
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    4,
    64,
    512,
    2**40,
    10**400,
    0.5,
    2.0,
    float("nan"),
    float("inf"),
    "",
    " ",
    "a",
    "512",
]
VALUES += [
    "64x128",
    "x",
    "1x2x3",
    "²",
    "lcm",
    "ddim",
    "xy",
    "\0",
    "\ud800",
    "a" * 5000,
    [],
    [64, 64],
    ["a", 1],
    {},
]
VALUES += [
    "vary",
    "repaint",
    "far",
    "nan",
    "٦٤",
    "64\x1c",
    "9" * 5000,
    "苔🧱\n\u202e",
    b"a",
    Path("a"),
    1j,
    10**5000,
]
VALUES += [
    np.int64(64),
    np.float32(0.5),
    np.str_("xy"),
    np.array([64, 64]),
    Fraction(1, 3),
    Decimal(1),
    {1},
    object,
]
VALUES += [reduce(lambda inner, _: [inner], range(5000), [])]
VALID = [
    {"text": "sand"},
    {"image": "a.png"},
    {"edit": "vary", "source": "folder"},
    {"text": "moss", "edit": "repaint", "source": "folder", "mask": "mask.png"},
]


def test_a_request_is_refused_in_one_line_or_survives_json():
    rng, accepted = random.Random(0), 0
    for _ in range(10_000):
        changes = {
            name: rng.choice(VALUES) for name in rng.sample([*NAMES, "sead", 1], rng.randint(1, 2))
        }
        try:
            request = Request.from_json(
                rng.choice(VALID) | changes if rng.random() < 0.98 else rng.choice(VALUES)
            )
        except BadInput as error:
            assert error.remedy and str(error).isprintable() and len(str(error)) < 300
        else:
            accepted += 1
            assert (
                Request.from_json(json.loads(json.dumps(request.to_json(), allow_nan=False)))
                == request
            )
            assert len(set(request.seeds())) == request.count
    assert 500 < accepted < 5000


@pytest.mark.parametrize("text", ["👩\u200d🔧", "\U0001faea", "سنگ\u200cفرش", 'a "b" \\ =1+1'])
def test_text_stays_text_in_requests_and_messages(text):
    assert Request(text).text == BadInput(text, "").problem == text


def test_a_message_cannot_steer_the_terminal():
    assert BadInput("a\x1b[2J\nb\u202ec\u2028d", "").problem == "a [2J b c d"


@pytest.mark.parametrize("size", ["640x320", " 640 X 320", (640, 320), [np.int64(640), 320]])
def test_the_forms_of_a_size(size):
    assert Request("a", size=size).size == (640, 320)


def test_the_last_seed_of_a_count_stays_within_the_limit():
    assert Request("a", seed=MAX_SEED - 1, count=2).seeds()[-1] == MAX_SEED
    with pytest.raises(BadInput, match="seed"):
        Request("a", seed=MAX_SEED, count=2)


def test_a_misspelt_field_is_named():
    with pytest.raises(BadInput, match="no field 'sead'"):
        Request.from_json({"text": "a", "sead": 1})


def test_a_size_may_be_given_in_k():
    assert [Request("a", size=size).size for size in ("4k", "2K x 512")] == [
        (4096, 4096),
        (2048, 512),
    ]
