import json
import random
from dataclasses import fields

import numpy as np
import pytest
from stablematerials import BadInput, Request
from stablematerials.protocol import MAX_SEED

VALUES = [None, True, 0, 1, -1, 4, 64, 512, 2**40, 10**400, 0.5, 2.0, float("nan"), float("inf"), "", " ", "a", "512"]
VALUES += ["64x128", "x", "1x2x3", "²", "lcm", "ddim", "xy", "\0", "\ud800", "a" * 5000, [], [64, 64], ["a", 1], {}]


def test_a_request_is_refused_in_one_line_or_survives_json():
    rng, names, accepted = random.Random(0), [field.name for field in fields(Request)], 0
    for _ in range(5000):
        options = {"text": "sand"} | {name: rng.choice(VALUES) for name in rng.sample(names, rng.randint(1, 2))}
        try:
            request = Request.from_json(options)
        except BadInput as error:
            assert error.remedy and str(error).isprintable() and len(str(error)) < 300
        else:
            accepted += 1
            assert Request.from_json(json.loads(json.dumps(request.to_json(), allow_nan=False))) == request
    assert 300 < accepted < 4000


@pytest.mark.parametrize("size", ["640x320", " 640 X 320", (640, 320), [np.int64(640), 320]])
def test_the_forms_of_a_size(size):
    assert Request("a", size=size).size == (640, 320)


def test_the_last_seed_of_a_count_stays_within_the_limit():
    assert Request("a", seed=MAX_SEED - 1, count=2).each()[-1].seed == MAX_SEED
    with pytest.raises(BadInput, match="seed"):
        Request("a", seed=MAX_SEED, count=2)


def test_a_misspelt_field_is_named():
    with pytest.raises(BadInput, match="no field 'sead'"):
        Request.from_json({"text": "a", "sead": 1})
