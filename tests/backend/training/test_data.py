import json
import shutil
import string

import pytest
import torch
from diffusers import (
    AutoencoderKL,
    EulerDiscreteScheduler,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from material_helpers import save, values, waves
from mock_hub import MockHub
from stablematerials.core.errors import BadInput
from stablematerials.imaging.maps import HEIGHT, NORMAL_XY, lean_and_rise, to_channels
from stablematerials.imaging.tiling import slope
from stablematerials.training.data import reading
from stablematerials.training.data.augment import cropped, from_bytes, material_batch, turned
from stablematerials.training.data.sets import Sizing, texture_entries
from stablematerials.training.data.store import Store
from stablematerials.training.data.textures import PROMPTS, load_sdxl
from training_helpers import matsynth_row, write_set, write_shard
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer


def prepared(source, folder, details=0):
    store = Store(folder / "store")
    store.fill(reading.entries(str(source), Sizing(64, details), store.folder), "materials")
    return store, json.loads((store.folder / "index.json").read_bytes())["skipped"]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_normals_turn_with_the_surface(quarters, mirrored):
    original = to_channels(waves())[0]
    view = turned(original, quarters, mirrored)
    agreement = torch.cosine_similarity(
        view[NORMAL_XY].flatten(1), -slope(view[None, HEIGHT])[0].flatten(1)
    )
    assert agreement.min() > 0.98 and torch.equal(view, original) == (not quarters and not mirrored)
    assert torch.equal(turned(original[:3], quarters, mirrored), view[:3])


def test_a_crop_wraps_only_what_tiles():
    torch.manual_seed(0)
    columns = torch.arange(32).expand(1, 32, 32)
    for tiles, stride, starts in ((True, 8, {0, 8, 16, 24}), (False, 1, set(range(9)))):
        rows = [cropped(columns, 24, stride, tiles)[0, 0] for _ in range(100)]
        assert {int(row[0]) for row in rows} == starts and all(
            (row.diff() % 32 == 1).all() for row in rows
        )


def test_batches_hold_sound_materials_with_the_ninth_channel_at_one(tmp_path):
    store, _ = prepared(write_set(tmp_path / "set", waves(256, 128)), tmp_path)
    batch = material_batch(store, 16, 64)
    assert batch.shape == (16, 9, 64, 64) and (batch[:, 8] == 1).all()
    lean, rise = lean_and_rise(batch)
    assert torch.cosine_similarity(lean, -rise).min() > 0.9


def test_a_library_as_people_keep_it(tmp_path, caplog):
    caplog.set_level("INFO", "stablematerials.training")
    library = tmp_path / "library"
    for name in (
        "walls/RedBricks012_2K-JPG",
        "walls/old/grey_stone/4K",
        "oak_planks_4k/Textures",
        "broken",
        "told/maps",
    ):
        write_set(library / name, waves(128, 128))
    for file in (
        "walls/overview.jpg",
        "oak_planks_4k/preview.png",
        "slate/T_Slate_BaseColor.png",
        "slate/T_Slate_Relief.png",
    ):
        save(library / file, waves()[:, :3])
    (library / "walls/everything").symlink_to(library)
    (library / "broken/normal.png").write_bytes(b"\x89PNG and no more")
    (library / "told/caption.txt").write_bytes("\ufeffgrès cérame\r\n".encode())
    (library / "told/maps/roughness.png").unlink()
    store, skipped = prepared(library, tmp_path, details=3)
    assert sorted(sample.caption for sample in store) == [
        "grey stone",
        "grès cérame",
        "oak planks",
        "red bricks",
    ]
    assert len(skipped) == 2 and "broken" in skipped[0] and "No normal or height map" in skipped[1]
    assert "For 1 of them: The set has no roughness map" in caplog.text
    assert len(list(texture_entries(library / "told", 64))) == 1
    close_up = from_bytes(store[0].tensors["details"][0])
    assert torch.allclose(close_up, to_channels(waves(128, 128))[0, :, :64, :64], atol=0.02)


def test_a_librarys_index_gives_captions_if_it_has_them(tmp_path):
    for name in ("Wood026", "Rock020"):
        write_set(tmp_path / "library" / name, waves(64, 64))
    index = tmp_path / "library/index.json"
    index.write_text('[{"id": "Wood026", "caption": "pale oak"}]')
    store, _ = prepared(index.parent, tmp_path)
    assert [sample.caption for sample in store] == ["rock", "pale oak"]
    index.write_text('{"version": 3}')
    store, _ = prepared(index.parent, tmp_path / "again")
    assert [sample.caption for sample in store] == ["rock", "wood"]


def test_nothing_usable_is_an_error(tmp_path):
    with pytest.raises(BadInput, match="No usable materials"):
        prepared(tmp_path, tmp_path)


@pytest.fixture
def shard(tmp_path):
    maps = waves(128, 128)
    rows = [
        matsynth_row("described", maps, "Wavy planks.", ["unused"]),
        matsynth_row("tagged", maps, "", ["oak", "floor"], metallic=None),
        matsynth_row("damaged", maps, normal={"bytes": b"not a picture"}),
        matsynth_row("bare", maps, height={"bytes": None}),
    ]
    return write_shard(tmp_path / "hub/data/train-00000-of-00002.parquet", rows)


def test_matsynth_gives_what_a_folder_does_and_counts_the_damaged(shard, tmp_path):
    shard.with_name("train-00001-of-00002.parquet").write_bytes(shard.read_bytes()[:1000])
    shutil.copy(shard, shard.with_name("test-00000-of-00001.parquet"))
    store, skipped = prepared(shard.parent, tmp_path)
    assert [sample.caption for sample in store] == ["Wavy planks.", "oak, floor", "wood"]
    assert len(skipped) == 2 and "damaged" in skipped[0] and "train-00001" in skipped[1]
    folder, _ = prepared(write_set(tmp_path / "set", waves(128, 128)), tmp_path / "other")
    assert (store[0].tensors["tile"].int() - folder[0].tensors["tile"]).abs().max() <= 1
    assert store[1].tensors["tile"][7].max() == 0


def test_matsynth_streams_from_the_hub_and_resumes(shard, tmp_path, process):
    second = shutil.copy(shard, shard.with_name("train-00001-of-00002.parquet"))
    shutil.copy(shard, shard.with_name("test-00000-of-00001.parquet"))
    command = [
        "train",
        tmp_path / "run",
        "--preset",
        "smoke",
        "--materials",
        "matsynth",
        "--set",
        "steps=0",
    ]
    with MockHub(tmp_path / "hub", "gvecchio/MatSynth") as hub:
        hub.refused = f"data/{second.name}"
        stopped = process(*command, HF_ENDPOINT=hub.url)
        assert stopped.returncode == 1 and "continues where it stopped" in stopped.stderr
        hub.refused = None
        assert (
            "Prepared 6 materials, and skipped 2." in process(*command, HF_ENDPOINT=hub.url).stderr
        )
    assert [name for name, _ in hub.fetched] == [f"data/{shard.name}", f"data/{second.name}"]
    assert not list(tmp_path.glob("run/**/*.parquet"))


@pytest.fixture(scope="module")
def sdxl(tmp_path_factory):
    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {
        token: number for number, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])
    }
    tokenizer = CLIPTokenizer(vocabulary, [], model_max_length=77)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "projection_dim": 16,
        "num_hidden_layers": 2,
    }
    text = CLIPTextConfig(
        vocab_size=len(vocabulary), num_attention_heads=2, bos_token_id=0, eos_token_id=1, **sizes
    )
    narrow = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}
    unet = UNet2DConditionModel(
        **{
            "down_block_types": ("DownBlock2D",) * 2,
            "up_block_types": ("UpBlock2D",) * 2,
            **narrow,
        },
        **{"cross_attention_dim": 32, "attention_head_dim": 2, "addition_embed_type": "text_time"},
        **{"addition_time_embed_dim": 4, "projection_class_embeddings_input_dim": 6 * 4 + 16},
    )
    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        **narrow,
    )
    parts = vae, CLIPTextModel(text), CLIPTextModelWithProjection(text), tokenizer, tokenizer, unet
    StableDiffusionXLPipeline(*parts, EulerDiscreteScheduler(steps_offset=1)).save_pretrained(
        folder := tmp_path_factory.mktemp("sdxl")
    )
    return folder


def test_textures_are_drawn_once_and_read_with_their_prompts(sdxl, tmp_path, cli):
    out = tmp_path / "textures"
    options = ["--sdxl", sdxl, "--size", 64, "--steps", 2, "--device", "cpu"]
    assert cli("textures", out, *options, "--count", 2).returncode == 0
    first, second = sorted(out.glob("*.png"))
    assert not torch.equal(values(first), values(second))
    first.write_bytes(b"damaged since")
    assert (
        cli("textures", out, *options, "--count", 3).returncode == 0
        and first.read_bytes() == b"damaged since"
    )
    (store := Store(tmp_path / "store")).fill(texture_entries(out, 64), "textures")
    assert {sample.caption for sample in store} == set(PROMPTS[1:3]) and store[0].tensors[
        "tile"
    ].shape == (3, 64, 64)
    assert len(set(PROMPTS)) == 200


def test_sdxl_draws_on_a_torus(sdxl):
    pipeline, noise = load_sdxl(str(sdxl), torch.device("cpu")), torch.randn(1, 4, 16, 16)
    options = {"width": 32, "height": 32, "num_inference_steps": 2, "output_type": "pt"}
    plain, rolled = (
        pipeline.to(torch.float32)("slate", latents=noise.roll(by, 3), **options).images
        for by in (0, 4)
    )
    assert torch.allclose(plain.roll(8, 3), rolled, atol=1e-3) and not torch.allclose(
        plain, rolled, atol=1e-3
    )


def test_a_missing_sdxl_is_named(tmp_path, cli):
    result = cli("textures", tmp_path / "out", "--sdxl", tmp_path, "--device", "cpu")
    assert result.returncode == 2 and "--sdxl" in result.stderr
