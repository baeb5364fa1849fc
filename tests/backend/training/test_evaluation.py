import json
from types import SimpleNamespace

import pytest
import torch
from material_helpers import waves
from PIL import Image
from stablematerials import Pipeline
from stablematerials.imaging.maps import to_channels
from stablematerials.training.data.augment import from_bytes
from stablematerials.training.evaluation import realism, report
from stablematerials.training.evaluation.scores import clip_iqa, clip_scores, map_errors, nearest
from stablematerials.training.opening import read_run
from stablematerials.training.texture import Features


def test_rmse_is_per_map_on_a_scale_of_one():
    real = to_channels(waves())
    made = real + torch.tensor([0.06, 0, 0, 0, 0, 0.1, -0.2, 0]).view(8, 1, 1)
    expected = {
        "basecolor": 0.03 / 3**0.5,
        "normal": 0,
        "height": 0.05,
        "roughness": 0.1,
        "metallic": 0,
    }
    assert map_errors(made, real) == pytest.approx(expected, abs=1e-5)


def test_clip_figures_from_known_vectors():
    vectors = {
        "render": [3, 4],
        "alike": [8, 6],
        "opposite": [-1, 0],
        "Good photo.": [3, 4],
        "Bad photo.": [4, 3],
    }
    embedder = SimpleNamespace(embed=lambda source: torch.tensor([vectors[source]]).float())
    assert clip_scores(embedder, ["render"] * 2, ["alike", "opposite"]).tolist() == pytest.approx(
        [96, 0]
    )
    assert clip_iqa(embedder, ["render"]).item() == pytest.approx(1 / (1 + torch.e**-4), rel=1e-4)


def test_a_training_sample_is_its_own_nearest_neighbour(smoke):
    store = read_run(smoke).materials
    copies = [from_bytes(store[number].tensors["tile"])[None] for number in (2, 0, 1)]
    found = nearest(Pipeline.load("starter", "cpu").runner.embedder, copies, store)
    assert found == [(number, pytest.approx(1, abs=1e-5)) for number in (2, 0, 1)]


def test_without_pretrained_weights_it_says_so_and_gives_the_rest(smoke, data, tmp_path, process):
    (prompts := tmp_path / "prompts.txt").write_bytes(b"\xef\xbb\xbfred clay\r\n\r\nmoss\r\n")
    (out := tmp_path / "report").mkdir()
    options = [
        "--model",
        smoke / "model",
        "--materials",
        data / "sets",
        "--run",
        smoke,
        "--prompts",
        prompts,
    ]
    result = process(
        "evaluate", out, *options, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty")
    )
    assert (
        result.stdout == f"{out}-2\n"
        and "Left out: LPIPS" in result.stderr
        and "Left out: CLIP" in result.stderr
    )
    found = json.loads((tmp_path / "report-2/report.json").read_bytes())
    assert set(found["summary"]) == {
        "seam_ratio",
        "fine_detail",
        *(f"rmse_{kind}" for kind in map_errors(waves(), waves())),
    }
    assert [row["prompt"] for row in found["prompts"]] == ["red clay", "moss"] and len(
        found["materials"]
    ) == 3
    assert found["neighbours_by"] == "model/" and all("nearest" in row for row in found["prompts"])
    for sheet, cells in (("sheet", 2), ("neighbours", 4), ("reconstructions", 6), ("captions", 6)):
        assert Image.open(tmp_path / f"report-2/{sheet}.jpg").width // 256 == cells


def test_only_a_full_clip_scores(smoke, small, monkeypatch):
    pipeline = Pipeline.load(smoke / "model", "cpu")
    assert (
        "not a pretrained CLIP"
        in report.Evaluation(pipeline, "starter").report["left_out"]["CLIP score and CLIP-IQA"]
    )
    monkeypatch.setattr(report, "SMALLEST_CLIP", 1)
    (evaluation := report.Evaluation(pipeline, str(small))).generate(["clay"], None)
    assert set(evaluation.report["summary"]) == {"seam_ratio", "clip_score", "clip_iqa"}


def test_the_realism_figures_tell_known_faults_from_a_sound_surface(narrow_vgg):
    torch.manual_seed(0)
    grain, other = 0.1 * torch.randn(2, 1, 8, 256, 256)
    blurred = torch.nn.functional.avg_pool2d(grain, 5, 1, 2)
    assert realism.fine_detail(2 * grain) == pytest.approx(2 * realism.fine_detail(grain))
    assert realism.fine_detail(blurred) < 0.15 * realism.fine_detail(grain)

    features = Features(realism.COMPARED_LAYERS)
    assert realism.covariance_distance(features, other, grain) < 0.1
    assert realism.covariance_distance(features, blurred, grain) > 0.5

    repeating = grain[..., :64, :64].repeat(1, 1, 4, 4)
    assert realism.self_correlation(repeating) == pytest.approx(1)
    assert abs(realism.self_correlation(grain)) < 0.02
    assert abs(realism.correlation(grain, other)) < 0.02
    teal = torch.tensor([-0.2, 0.1, 0.2, 0, 0, 0, 0, 0]).view(1, 8, 1, 1)
    assert realism.colour_cast(teal) == pytest.approx(51)


def test_each_fault_is_reported_by_its_worst_prompt(smoke, monkeypatch):
    monkeypatch.setattr(realism, "NEUTRAL_PROMPTS", ["grey rock", "white sand"])
    monkeypatch.setattr(realism, "NATURAL_PROMPTS", ["moss"])
    evaluation = report.Evaluation(Pipeline.load(smoke / "model", "cpu"), "starter")
    evaluation.look_for_faults()
    assert set(evaluation.summary) == {"colour_cast", "seed_correlation", "self_correlation"}
    casts = evaluation.report["faults"]["colour_cast"]
    assert evaluation.summary["colour_cast"] == max(casts["grey rock"], casts["white sand"]) > 0
