"""Model and material folders that were made to do harm."""

import hashlib
import json
import os
import pickle
import shutil
import struct
import sys
from pathlib import Path

import pytest
from stablematerials import Pipeline
from stablematerials.core.library import Folder
from stablematerials.runtime.layout import weights_file

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="uses pipes, links and a cap on memory"
)

STARTER = Path(__file__).parents[2] / "backend/starter"
UNET, CONFIG = weights_file("unet_lcm"), "unet_lcm/config.json"
QUICK = "--sample-size", 64, "--steps", 1, "--device", "cpu"


@pytest.fixture(autouse=True)
def memory_cap():
    """A gigabyte more than this process has now."""
    import resource

    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(STARTER, tmp_path / "model")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("made")
    return (
        Pipeline.load("starter", "cpu").generate("sand", sample_size=64, steps=1, out=out)[0].folder
    )


@pytest.fixture
def material(made, tmp_path):
    return shutil.copytree(made, tmp_path / "material")


def pipe(path):
    path.unlink(missing_ok=True)
    os.mkfifo(path)


def vast(path):
    os.truncate(path, 2**36)  # Sparse, so it takes no room.


def nested(path):
    path.write_text('{"_a": ' + "[" * 100_000 + "]" * 100_000 + "}")


def moved_out(path):
    path.touch()
    path.symlink_to(
        path.rename(
            next(p for p in path.parents if p.name in ("model", "material")).with_name("outside")
        )
    )


def endless_index(path):
    path.write_bytes(struct.pack("<Q", 90_000_000))
    os.truncate(path, 90_000_008)


def with_options(**options):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | options))


def assert_refused(result, phrase):
    assert (
        result.returncode == 2
        and phrase in result.stderr.splitlines()[-1]
        and len(result.stderr) < 1000
    )


@pytest.mark.parametrize(
    ("file", "harm", "phrase"),
    [
        (CONFIG, pipe, "is not a file"),
        (UNET, pipe, "is not a file"),
        ("sampling.json", pipe, "is not a file"),
        (CONFIG, vast, "is larger than"),
        (CONFIG, nested, "cannot be read"),
        (UNET, endless_index, "too many tensors"),
        (CONFIG, moved_out, "leads out of its folder"),
        (UNET, moved_out, "leads out of its folder"),
        ("vae", moved_out, "leads out of its folder"),
        # Training copies it into the models that it exports.
        ("LICENSE", moved_out, "leads out of its folder"),
        (CONFIG, with_options(layers_per_block=10**9), "layers_per_block"),
        (CONFIG, with_options(time_cond_proj_dim=2**64), "time_cond_proj_dim"),
        (CONFIG, with_options(time_cond_proj_dim=10**12), "where its config needs"),
        (CONFIG, with_options(norm_eps=10**400), "norm_eps"),
        (CONFIG, with_options(**{"x" * 500_000: 1}), "not implemented"),
        ("vae/config.json", with_options(in_channels=9.0), "in_channels"),
        ("text_encoder/config.json", with_options(num_hidden_layers=10**9), "num_hidden_layers"),
        (
            "text_encoder/config.json",
            with_options(max_position_embeddings=10**6),
            "max_position_embeddings",
        ),
        (
            "scheduler/scheduler_config.json",
            with_options(num_train_timesteps=10**12),
            "num_train_timesteps",
        ),
    ],
)
def test_a_harmful_model_is_refused(cli, model, file, harm, phrase):
    harm(model / file)
    assert_refused(cli("generate", "sand", "--model", model, *QUICK), phrase)


def test_neither_code_nor_pickles_in_a_model_are_run(cli, model, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for name in ("pipeline.py", "unet_lcm/custom.py"):
        (model / name).write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    with_options(_class_name=["pipeline", "Custom"])(model / "model_index.json")
    with_options(_class_name="custom.UNet", _name_or_path="stranger/model")(model / CONFIG)
    (model / UNET).with_suffix(".bin").write_bytes(pickle.dumps(Payload()))
    assert cli("generate", "sand", "--model", model, *QUICK).returncode == 0
    (model / UNET).unlink()
    assert_refused(cli("generate", "sand", "--model", model, *QUICK), "safetensors is missing")
    (model / UNET).write_bytes(pickle.dumps(Payload()))
    assert_refused(cli("generate", "sand", "--model", model, *QUICK), "cannot be read")
    assert not (tmp_path / "ran").exists()


def test_a_snapshot_in_a_hugging_face_cache_opens(cli, model, tmp_path):
    repository = tmp_path / "hub/models--studio--fine"
    (repository / "blobs").mkdir(parents=True)
    snapshot = shutil.move(model, repository / "snapshots" / ("1" * 40))
    for file in [file for file in snapshot.rglob("*") if file.is_file()]:
        blob = file.rename(repository / "blobs" / hashlib.sha1(file.read_bytes()).hexdigest())
        file.symlink_to(os.path.relpath(blob, file.parent))
    # Large files are shared between repositories.
    (shared := tmp_path / "hub/blobs/ab").mkdir(parents=True)
    (blob := (snapshot / UNET).resolve()).symlink_to(blob.rename(shared / ("ab" * 32)))
    assert cli("generate", "sand", "--model", snapshot, *QUICK).returncode == 0


def test_links_within_a_model_and_into_a_downloaded_one_are_followed(cli, model, home, tmp_path):
    (model / "vae").symlink_to((model / "vae").rename(model / "vae_2"))
    (model / "text_encoder").symlink_to(
        shutil.move(model / "text_encoder", home / "models/a--b/text_encoder")
    )
    (tmp_path / "shortcut").symlink_to(model)
    assert cli("generate", "sand", "--model", tmp_path / "shortcut", *QUICK).returncode == 0


def bomb(path):
    path.write_bytes(
        path.read_bytes()[:16] + struct.pack(">II", 60_000, 60_000) + path.read_bytes()[24:]
    )


@pytest.mark.parametrize(
    ("file", "harm", "phrase"),
    [
        ("material.json", pipe, "has no file"),
        ("material.json", vast, "too large"),
        ("material.json", nested, "damaged"),
        ("material.json", moved_out, "has no file"),
        (
            "material.json",
            with_options(model={"name": "starter", "weights": {"vae": []}}),
            "damaged",
        ),
        ("*_normal.png", pipe, "has no file"),
        ("*_normal.png", vast, "too large"),
        ("*_normal.png", bomb, "too large"),
        ("*_normal.png", moved_out, "has no file"),
    ],
)
def test_a_harmful_material_is_refused(cli, material, tmp_path, file, harm, phrase):
    harm(next(material.glob(file)))
    assert_refused(cli("export", material, "--out", tmp_path), phrase)


@pytest.mark.parametrize(
    "name", ["../outside.png", "{}/outside.png", "..", "", "a\0b", "\ud800", "x" * 5000], ids=len
)
def test_a_map_is_named_within_its_folder(cli, material, tmp_path, name):
    shutil.copy(material / "preview.png", tmp_path / "outside.png")
    maps = json.loads((material / "material.json").read_text())["maps"]
    with_options(maps=maps | {"normal": name.format(tmp_path)})(material / "material.json")
    assert_refused(cli("export", material, "--out", tmp_path), "has no file")


@pytest.mark.parametrize("harm", [pipe, lambda path: path.write_bytes(pickle.dumps(print))])
def test_a_recipe_chooses_neither_a_model_nor_a_picture(cli, material, model, tmp_path, harm):
    secret = shutil.copy(material / "preview.png", tmp_path / "secret.png")
    (material / "prompt.png").symlink_to(secret)
    record = json.loads((material / "material.json").read_text())
    record["request"]["image"], record["model"]["name"] = str(secret), str(model)
    (material / "material.json").write_text(json.dumps(record))
    harm(material / "latent.safetensors")
    varied = Folder.read(
        Path(cli("vary", material, "--steps", 2, "--device", "cpu").stdout.strip())
    )
    assert (varied.recipe.model, varied.recipe.request.image, varied.extra("prompt.png")) == (
        "starter",
        None,
        None,
    )
