"""From a photograph to that very material, with the network that is included."""

import json
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import torch
from material_helpers import CHANNELS, linear, maps_of, record_of
from photo_helpers import BRICK, COURSE, grain, joints, photographed, picture, stone, wall
from PIL import ExifTags, Image
from stablematerials import BadInput, Pipeline, Request
from stablematerials.files.photographs import LENS, read_lens, upright_corners, write_copy
from stablematerials.files.pictures import read_image
from stablematerials.imaging.photo.cutting import cheapest_path
from stablematerials.imaging.photo.flattening import Flattening, levelled
from stablematerials.imaging.photo.straightening import true_size, whole
from stablematerials.imaging.preview import reflectance
from stablematerials.imaging.tiling import seam_ratio, slope
from stablematerials.operations.photo import GLARE_NOTE
from stablematerials.runtime.layout import PIXEL_NETWORKS


@pytest.fixture(scope="module")
def starter():
    return Pipeline.load("starter", "cpu")


@pytest.fixture
def make(starter, tmp_path):
    def made(photo, **options):
        photo = photo if isinstance(photo, Image.Image) else picture(photo)
        photo.save(tmp_path / "My Wall.png")
        (material,) = starter.photo(tmp_path / "My Wall.png", **options)
        return material

    return made


def tensor(pixels):
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


def likeness(first, second):
    return float(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1])


def flattened(photo, tile="xy", corners=None):
    corners = levelled(photo) if corners is None else corners
    flattening = Flattening(photo, corners, true_size(corners, photo.size, None), tile)
    return flattening.picture(tuple(map(round, flattening.size))).whole()


def exif_with(orientation=1, lens=None):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Artist] = "Private Person"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "Private Place"}
    exif[ExifTags.IFD.Exif] = {LENS: lens} if lens else {}
    return exif


@pytest.mark.parametrize(
    ("yaw", "pitch", "lens", "stated"),
    [(0, 0, 50, None), (0.5, 0.4, 70, None), (0, 0.7, 28, None), (0, 0.7, 70, 70)],
)
def test_corners_give_the_true_aspect(yaw, pitch, lens, stated):
    photo, corners = photographed(stone(320, 200), yaw, pitch, lens)
    width, height = true_size(corners, photo.size, stated)
    assert width / height == pytest.approx(1.6, rel=0.02)


def test_corners_remove_the_perspective(make):
    photo, corners = photographed(wall(), 0.5, -0.3)
    maps = maps_of(make(photo, corners=corners, tile="none", size=320).folder)
    assert maps.shape[2:] == (256, 320)
    assert likeness(maps[:, :3], tensor(wall())) > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_courses_are_levelled_and_meet_in_whole_repeats(seed):
    rng = np.random.default_rng(seed)
    turned = picture(wall(520, 520, seed=seed)).rotate(rng.uniform(-6, 6), Image.BICUBIC)
    flat = flattened(turned.crop((60, 60, *rng.integers(380, 460, 2).tolist())))
    _, _, height, width = flat.shape
    assert abs(height / COURSE - round(height / COURSE / 2) * 2) < 0.12  # The bond needs pairs.
    assert abs(width / BRICK - round(width / BRICK)) < 0.05
    rows = flat[0, 2]
    assert likeness(rows[:, -40:].mean(1), rows[:, 40:80].mean(1)) > 0.9


def test_a_keystone_is_levelled_too():
    photo, _ = photographed(wall(700, 600), 0.12, 0.1, distance=0.42)
    rows = flattened(photo, "none")[0, 2]
    assert likeness(rows[:, :60].mean(1), rows[:, -60:].mean(1)) > 0.9


@pytest.mark.parametrize("radius", [1, 6])
def test_a_surface_without_lines_is_not_turned(radius):
    photo = picture(0.5 + 0.1 * grain(320, 256, radius=radius)[..., None].repeat(3, 2))
    assert np.array_equal(levelled(photo), whole(photo.size))


@pytest.mark.parametrize("level", [0, 1])
def test_a_border_is_left_out(level):
    framed = np.pad(stone(), ((20, 12), (0, 30), (0, 0)), constant_values=level)
    corners = levelled(picture(framed))
    assert np.allclose(corners, [(0, 22), (318, 22), (318, 274), (0, 274)], atol=2)


def test_a_gradient_and_a_vignette_go_and_the_colour_stays():
    y, x = np.mgrid[-1:1:256j, -1:1:320j]
    light = (1 + x / 3) / (1 + 0.3 * (x**2 + y**2)) ** 2
    photo = stone() * light[..., None] ** (1 / 2.2)
    flat = flattened(picture(photo), "none")
    left = torch.nn.functional.avg_pool2d(linear(flat) / linear(tensor(stone())), 64)
    assert (left.amax((2, 3)) / left.amin((2, 3))).max() < 1.1
    assert np.allclose(flat.mean((0, 2, 3)), photo.mean((0, 1)), atol=0.005)


def test_large_tiles_of_two_colours_are_not_taken_for_light():
    y, x = np.mgrid[:256, :320]
    floor = np.where(((x // 107 + y // 128) % 2)[..., None], 0.8, 0.25) * stone() ** 0.1
    flat = flattened(picture(floor), "none", whole((320, 256)))
    assert (flat - tensor(floor)).abs().max() < 0.03


def test_a_blown_hot_spot_is_covered_with_surface(make):
    y, x = np.mgrid[:256, :320]
    glare = 1.5 / (1 + ((x - 170) ** 2 + (y - 120) ** 2) / 14**2) ** 1.5
    material = make((stone() ** 2.2 + glare[..., None]) ** (1 / 2.2), tile="none")
    colour = maps_of(material.folder)[0, :3]
    spot, rest = colour[:, 105:135, 155:185], colour[:, :, :80]
    assert torch.allclose(spot.mean((1, 2)), rest.mean((1, 2)), atol=0.025)
    assert spot.std((1, 2)).mean() / rest.std((1, 2)).mean() == pytest.approx(1, abs=0.3)
    assert GLARE_NOTE in material.notes


@pytest.mark.parametrize("roughness", [0.3, 0.42])
def test_a_hot_spot_tells_the_roughness(make, roughness):
    y, x = np.mgrid[-128:128, -160:160]
    flash = torch.nn.functional.normalize(tensor(np.dstack([x, y, 0 * x + 256])))
    up = torch.tensor([0.0, 0, 1]).view(1, 3, 1, 1)
    rough, metal = torch.tensor([roughness, 0])
    lit = np.pi * reflectance(tensor(stone()) ** 2.2 / 2, up, rough, metal, flash, flash)
    material = make((0.7 * lit[0]).permute(1, 2, 0).numpy() ** (1 / 2.2), tile="none")
    found = maps_of(material.folder)[:, CHANNELS["roughness"]]
    assert found.mean() == pytest.approx(roughness, abs=0.05)


def test_a_pale_stone_is_no_hot_spot(make):
    y, x = np.mgrid[:256, :320]
    is_pale = np.hypot(x - 170, y - 120) < 25
    material = make(stone() + 0.45 * is_pale[..., None], tile="none")
    assert maps_of(material.folder)[0, 0][is_pale].mean() > 0.8
    assert not material.notes


@pytest.mark.parametrize("tile", ["xy", "x", "y"])
def test_every_map_tiles_with_no_soft_band(make, tile):
    photo = stone(400, 320)
    assert seam_ratio(tensor(photo), tile) > 1.8
    maps = maps_of(make(photo, tile=tile).folder)
    assert ("x" in tile or maps.shape[3] == 400) and ("y" in tile or maps.shape[2] == 320)
    for kind in ("basecolor", "normal", "height", "roughness"):
        assert seam_ratio(maps[:, CHANNELS[kind]], tile) < 1.25, kind
    for rows in (maps[0, 0], maps[0, 0].T):
        contrast = rows.diff(dim=0).abs().mean(0).unfold(0, 8, 4).mean(1)
        assert 0.85 < contrast.min() / contrast.median() < contrast.max() / contrast.median() < 1.2


def test_a_closed_path_is_the_cheapest_and_ends_where_it_began():
    costs = np.ones((12, 7))
    costs[np.arange(12), np.arange(12) // 2] = 0
    swerves = np.abs(np.subtract.outer(np.arange(7), np.arange(7)))
    moves = np.where(swerves > 1, np.inf, 0)
    assert np.array_equal(cheapest_path(costs, moves, closed=False), np.arange(12) // 2)
    closed = cheapest_path(costs, moves, closed=True)
    assert np.abs(closed - np.roll(closed, 1)).max() <= 1


@pytest.mark.parametrize("mortar", [0.15, 0.75])
def test_joints_go_in_and_the_normals_agree_with_the_height(make, mortar):
    maps = maps_of(make(wall(mortar=mortar), tile="none").folder)
    height = maps[:, CHANNELS["height"]]
    assert likeness(height, ~joints(320, 256)) > 0.4
    inner = ..., slice(1, -1), slice(1, -1)
    assert likeness(maps[:, 3:5][inner], -slope(height)[inner]) > 0.85
    assert maps[:, CHANNELS["metallic"]].max() < 0.1


def test_veins_stay_flat(make):
    veins = np.exp(-((grain(320, 256, radius=14) + 0.08 * grain(320, 256, 1, 3)) ** 2) / 0.01)
    marble = 0.85 - 0.4 * veins * (1 + 0.4 * grain(320, 256, 2, 9)).clip(0, 1.5)
    flat, deep = (
        maps_of(make(photo, tile="none").folder)[:, 3:5].std()
        for photo in (marble[..., None] * (1, 0.98, 0.95), wall())
    )
    assert flat < deep / 4


def test_detail_beyond_the_network_gets_relief_too(make, monkeypatch):
    monkeypatch.setattr("stablematerials.runtime.photo.MAX_PIXELS", 160 * 128)
    lean = maps_of(make(wall(), tile="none").folder)[:, 3:5]
    smooth = torch.nn.functional.avg_pool2d(lean, 3, 1, 1, count_include_pad=False)
    assert (lean - smooth).std() > 0.15 * lean.std()


@pytest.mark.parametrize("level", [0, 0.5, 1])
def test_a_blank_picture_gives_a_blank_material(make, level):
    maps = maps_of(make(np.full((128, 160, 3), level)).folder)
    assert (maps[:, :3] - level).abs().max() < 0.02
    assert (maps[:, 3:5] - 0.5).abs().mean() < 0.02


def test_the_command_gives_an_ordinary_material_without_the_exif(cli, tmp_path):
    stored = picture(wall()).transpose(Image.ROTATE_90)
    stored.save(file := tmp_path / "IMG 7.jpg", exif=exif_with(6, 26), quality=95)
    corners = "0,0", "320,0", "320,256", "0,256"
    options = "--tile", "none", "--size", 160, "--color", "#406080", "--json"
    result = cli("photo", file, "--corners", *corners, *options)
    folder = Path(json.loads(result.stdout)["folder"])
    maps = maps_of(folder)
    assert likeness(maps[0, 2], np.asarray(picture(wall()).reduce(2))[..., 2]) > 0.8
    assert np.allclose(maps[0, :3].mean((1, 2)) * 255, (0x40, 0x60, 0x80), atol=1)
    assert folder.name.startswith("img_7_") and list(record_of(folder)["model"]["weights"]) == [
        "photo"
    ]
    for written in folder.iterdir():
        content = written.read_bytes()
        assert not any(word in content for word in (b"Private", b"eXIf", bytes(tmp_path)))
    varied = Path(cli("vary", folder, "--sample-size", 64).stdout.strip())
    assert record_of(varied)["request"]["text"] == ""  # The file's name is no prompt.
    assert (
        cli("refine", folder).returncode == cli("export", folder, "--out", tmp_path).returncode == 0
    )


def test_a_sheet_takes_photographs_and_resumes(cli, tmp_path):
    picture(wall()).save(tmp_path / "wall.png")
    sheet = tmp_path / "sheet.csv"
    sheet.write_text('edit,image,corners,tile\nphoto,wall.png,"0,0 200,0 200,150 0,150",none\n')
    first = cli("batch", sheet, "--out", tmp_path / "out")
    assert maps_of(Path(first.stdout.strip())).shape[2:] == (150, 200)
    assert cli("batch", sheet, "--out", tmp_path / "out", "--check").stdout == ""


@pytest.mark.parametrize(
    ("size", "options", "phrase"),
    [
        ((127, 300), {}, "127x300.*at least 128"),
        ((1200, 130), {}, "within 8 to 1"),
        ((300, 300), {"corners": "0,0 99,0 99,99 0,99"}, "within the corners is 99x99"),
        ((300, 300), {"corners": "0,0 400,0 300,300 0,300"}, "Corner 2.*outside"),
        ((300, 300), {"corners": "0,0 300,0 0,300 300,300"}, "cross"),
        ((300, 300), {"corners": "0,0 0,300 300,300 300,0"}, "anticlockwise"),
        ((300, 300), {"corners": "0,0 300,0 99,99 0,300"}, "fold"),
        ((300, 300), {"corners": "0,0 150,0 300,0 0,300"}, "cross"),
        ((300, 300), {"corners": "0,0 300,0 300,300"}, "four points"),
        ((300, 300), {"corners": "0,0 300,0 nan,300 0,300"}, "four points"),
        ((300, 300), {"corners": 4}, "four points"),
        ((300, 300), {"count": 2}, "one material"),
    ],
)
def test_what_cannot_work_is_refused(make, home, size, options, phrase):
    with pytest.raises(BadInput, match=phrase):
        make(Image.new("RGB", size), **options)
    assert not home.exists()


def test_corners_belong_to_a_photograph():
    with pytest.raises(BadInput, match="belong to a photograph"):
        Request("bricks", corners="0,0 9,0 9,9 0,9")
    with pytest.raises(BadInput, match="photograph is missing"):
        Request("bricks", edit="photo")


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_corners_of_the_stored_picture_follow_it_upright(tmp_path, suffix, orientation):
    stored = Image.new("L", (64, 48))
    stored.paste(255, (8, 16, 32, 40))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(file := tmp_path / f"turned.{suffix}", exif=exif)
    left, top, right, bottom = read_image(file).point(lambda level: level // 128).getbbox()
    found = upright_corners(file, ((8, 16), (32, 16), (32, 40), (8, 40)), stored.size)
    assert found == ((left, top), (right, top), (right, bottom), (left, bottom))


def test_heic_is_read_upright_and_its_copy_keeps_only_the_lens(tmp_path):
    stored = picture(wall(160, 128))
    file = tmp_path / "IMG.HEIC"
    pillow_heif.from_pillow(stored).save(file, quality=90, exif=exif_with(6, 26).tobytes())
    assert likeness(read_image(file), stored.transpose(Image.ROTATE_270)) > 0.98
    write_copy(file, copy := tmp_path / "copy.jpg")
    assert likeness(Image.open(copy), read_image(file)) > 0.99
    assert read_lens(file) == read_lens(copy) == 26
    assert b"Private" in file.read_bytes() and b"Private" not in copy.read_bytes()
    file.write_bytes(file.read_bytes()[:-999])
    with pytest.raises(BadInput, match="damaged"):
        read_image(file)


def test_the_network_is_small():
    assert sum(file.stat().st_size for file in (PIXEL_NETWORKS / "photo").iterdir()) <= 5e6
