"""Texture sets as their publishers ship them."""

import json
import shutil
import sys

import pytest
import torch
from material_helpers import CHANNELS, linear, noise, rmse, save, save_deep, values, waves
from stablematerials import BadInput, export, import_set
from stablematerials.core.library import Folder
from stablematerials.files.sources import read_source
from stablematerials.imaging.lazy import resize

TRUE = waves()
PARTS = {kind: TRUE[:, part] for kind, part in CHANNELS.items()}
PARTS["occlusion"] = noise(1, 96, 64, 1)
PARTS["opacity"] = noise(1, 96, 64, 2)
PARTS["emission"] = noise(3, 96, 64, 3)
PARTS["gloss"] = 1 - PARTS["roughness"]
PARTS["black"] = torch.zeros(1, 1, 64, 96)
PARTS["wrong"] = torch.zeros(1, 3, 64, 96)
PARTS["small"] = resize(PARTS["roughness"], (48, 32), "xy")
PARTS["narrow"] = PARTS["normal"][..., :48]


def flipped(normal):
    return torch.cat([normal[:, :1], 1 - normal[:, 1:2], normal[:, 2:]], 1)


PARTS["directx"] = flipped(PARTS["normal"])
REST = "Displacement=height Roughness=roughness Metalness=metallic"
ORM = "occlusion+roughness+metallic"
PLAIN = f"Color=basecolor NormalGL=normal {REST}"
SETS = {
    "Metal032_1K-JPG_{}.jpg": f"{PLAIN} NormalDX=wrong AmbientOcclusion=occlusion",
    "Metal032_1K-PNG_{}.PNG": f"Color=basecolor NormalDX=directx {REST} Opacity=opacity",
    "Tiles036_1K_{}.png": f"Color=basecolor Normal=directx {REST} Emission_Color=emission",
    "A bare name, OpenGL-{}.png": f"Base-Color=basecolor Normal=normal {REST} Roughness=small",
    "Metal07_{}.png": "col=basecolor nrm=directx disp=height rgh=roughness met=metallic",
    "textures/rough_metal_05_{}_1k.png": f"diff=basecolor nor_gl=normal disp=height arm={ORM}",
    "painted_metal_{}.png": "diff_2k=basecolor nor_dx_1k=directx roughness=roughness "
    "metal=metallic",
    "no_normal_{}.png": f"albedo=basecolor {REST}",
    "vl0mfbl_2K_{}.jpg": f"Albedo=basecolor Diffuse=wrong Normal=normal Bump=black {REST}",
    "T_vl0mfbl_2K_{}.png": "B=basecolor N=directx ORDp=occlusion+roughness+height M=metallic",
    "Tiles001_{}_2K_METALNESS.png": "COL=basecolor NRM=normal DISP16=height GLOSS=gloss "
    "METALNESS=metallic AO=occlusion",
    "Tiles002_{}_2K.png": "COL_VAR1=basecolor COL_VAR2=wrong NRM=normal GLOSS=gloss REFL=black "
    "METALNESS=metallic ALPHAMASKED=basecolor+opacity",
    "Mesh_Mat_{}.1001.png": f"BaseColor=basecolor Normal=directx OcclusionRoughnessMetallic={ORM}",
    "Mesh_Mat_{}.png": "AlbedoTransparency=basecolor+opacity Normal=normal "
    "MetallicSmoothness=metallic+black+black+gloss Mixed_AO=occlusion Emissive=emission",
    "Hdrp_{}.tga": "BaseMap=basecolor Normal=normal MaskMap=metallic+occlusion+black+gloss",
    "Gltf_{}.png": "baseColor=basecolor normal=normal metallicRoughness=black+roughness+metallic",
    "T_Tiles_{}.tga": "D=basecolor B=black N=directx RMA=roughness+metallic+occlusion E=emission",
    "free-pbr1_{}.png": "albedo=basecolor normal-ogl=normal metallic=metallic+black+black+gloss",
    "Bricks_001_{}.jpg": "COLOR=basecolor NORM=directx DISP=height ROUGH=roughness OCC=occlusion "
    "metallic=metallic",
    "one/down/Tiles{} (1).png": PLAIN,
    "{}_кирпич.png": PLAIN,
    "{}.png": PLAIN,
}


def write(folder, pattern, contents):
    """`contents` are words with the parts that their channels hold. Returns those parts' names."""
    pictures = dict(each.split("=") for each in contents.split())
    for word, parts in pictures.items():
        image = torch.cat([PARTS[part] for part in parts.split("+")], 1)
        save(folder / pattern.format(word), image, quality=98, subsampling=0)
    return {part for parts in pictures.values() for part in parts.split("+")}


def worst(source):
    return max(rmse(source.maps.whole(), TRUE).values())


@pytest.mark.parametrize("pattern", SETS)
def test_every_form_reads_as_the_same_material(tmp_path, pattern):
    written = write(tmp_path, pattern, SETS[pattern])
    save(tmp_path / "rusty_metal.png", PARTS["wrong"])  # The site's preview.
    (tmp_path / "._a_Color.png").write_text("left by macOS")
    source = read_source(tmp_path)
    assert worst(source) < 0.03
    assert source.extras.keys() == written & {"occlusion", "opacity", "emission"}
    for kind, extra in source.extras.items():
        assert (extra.whole() - PARTS[kind]).abs().mean() < 0.01
    assert source.maps.tile == "xy"
    assert "rusty_metal.png" in source.notes[-1]


def test_a_zip_and_any_one_map_give_the_set(tmp_path):
    write(tmp_path / "set", "Oak_{}.png", PLAIN)
    archive = shutil.make_archive(tmp_path / "Oak_1K", "zip", tmp_path, "set")
    assert worst(read_source(archive)) < 0.002
    assert read_source(archive).name == "Oak_1K"
    write(tmp_path / "set", "Pine_{}.png", "Color=wrong Roughness=black")
    source = read_source(tmp_path / "set/Oak_Roughness.png")
    assert worst(source) < 0.002
    assert (source.name, source.notes) == ("oak", ())


def test_a_refusal_names_the_zip(tmp_path):
    write(tmp_path / "set", "a_{}.png", "color=basecolor normal=height")
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path / "set")
    with pytest.raises(BadInput, match=r"a\.zip.a_normal\.png is grey"):
        read_source(archive)
    (tmp_path / "a.zip").write_bytes(b"PK")
    with pytest.raises(BadInput, match="cannot be unpacked"):
        read_source(archive)


def test_what_was_made_from_a_set_and_lies_below_it_is_no_second_set(tmp_path):
    write(tmp_path, "textures/a_{}.png", PLAIN)
    export(tmp_path, out=tmp_path)
    material = import_set(tmp_path, out=tmp_path / "made")
    assert read_source(tmp_path).notes == ()
    save(material.folder / "added_ao.png", PARTS["occlusion"])
    assert read_source(material).notes == ("Not used: added_ao.png.",)


def test_a_backup_further_down_is_named_and_not_read(tmp_path):
    write(tmp_path, "a_{}.jpg", PLAIN)
    write(tmp_path, "old/{}.png", "a_Color=wrong b_Color=wrong b_Normal=wrong")
    source = read_source(tmp_path)
    assert worst(source) < 0.01
    assert source.notes == ("Not used: a_Color.png, b_Color.png, b_Normal.png.",)


def test_the_largest_and_deepest_twin_is_read_and_the_others_are_named(tmp_path):
    write(tmp_path, "a_{}_2k.jpg", PLAIN)
    save(tmp_path / "a_Roughness_1k.png", PARTS["small"] * 0)
    save_deep(tmp_path / "a_NormalGL16_2k.tif", PARTS["normal"])
    source = read_source(tmp_path)
    assert worst(source) < 0.01
    assert rmse(source.maps.whole(), TRUE)["normal"] < 1e-5
    assert source.notes == ("Not used: a_NormalGL_2k.jpg, a_Roughness_1k.png.",)


def test_a_colour_map_alone_is_enough_and_the_user_is_told_what_was_assumed(tmp_path):
    save(tmp_path / "wall_color.jpg", PARTS["roughness"])
    source = read_source(tmp_path)
    assumed = source.maps.whole()[0, 3:].flatten(1).mean(1)
    assert assumed.tolist() == pytest.approx([0.5, 0.5, 1, 0.5, 0.5, 0])
    assert sum(note.startswith("The set has no") for note in source.notes) == 4


def test_no_map_is_called_missing_while_it_may_lie_there(tmp_path):
    write(tmp_path, "{}.png", "bricks_color=basecolor brick_normal=normal bricks_rauheit=roughness")
    source = read_source(tmp_path)
    assert rmse(source.maps.whole(), TRUE)["normal"] < 0.002
    assert "brick_normal.png is named unlike" in source.notes[0]
    assert source.notes[-1] == "Not used: bricks_rauheit.png."
    assert "has no" not in " ".join(source.notes)


@pytest.mark.parametrize(
    ("contents", "phrase"),
    [
        ("photo=basecolor", "No base colour map .* among photo.png"),
        ("a_color=basecolor b_color=basecolor", "both a_color.png and b_color.png"),
        ("oak/color=basecolor pine/color=basecolor", "both oak.color.png and pine.color.png"),
        ("a_color.1001=basecolor a_color.1002=basecolor", "UDIM tiles 1001 and 1002"),
        ("a_color=basecolor a_normal=height", "is grey"),
        ("a_color=basecolor a_normal=narrow", "a_normal.png is 48x64, another shape"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, contents, phrase):
    write(tmp_path, "{}.png", contents)
    with pytest.raises(BadInput, match=phrase):
        read_source(tmp_path)


def test_an_unreadable_map_is_named(tmp_path):
    write(tmp_path, "a_{}.png", "color=basecolor")
    (tmp_path / "a_rough.exr").write_text("?")
    with pytest.raises(BadInput, match=r"a_rough\.exr is not an image"):
        read_source(tmp_path)


def planks():
    """Level grooves, which have no curl whichever way Y points. Their height and OpenGL normals."""
    phase = -torch.arange(64).view(1, 1, 64, 1).expand(1, 1, 64, 96) * torch.pi / 8
    lean = -0.3 * phase.cos()
    normal = torch.cat([0 * lean, lean, (1 - lean**2).sqrt()], 1) / 2 + 0.5
    return 0.5 + 0.3 * phase.sin(), normal


@pytest.mark.parametrize("is_directx", [False, True])
def test_the_height_tells_which_way_planks_point(tmp_path, is_directx):
    height, normal = planks()
    write(tmp_path, "a_{}.png", "color=basecolor")
    save(tmp_path / "a_height.png", height)
    save(tmp_path / "a_normal.png", flipped(normal) if is_directx else normal)
    source = read_source(tmp_path)
    assert (source.maps.whole()[:, 3:6] - normal).abs().max() < 0.003
    assert "guess" not in " ".join(source.notes)


@pytest.mark.parametrize(
    ("colour", "name", "is_directx"),
    [
        ("a_baseColor", "a_normal", False),
        ("Planks_COL_2K", "Planks_NRM_2K", False),
        ("T_Planks_D", "T_Planks_N", True),
        ("Planks003_1K_Color", "Planks003_1K_Normal", True),
    ],
)
def test_without_evidence_the_publishers_habit_is_a_guess(tmp_path, colour, name, is_directx):
    _, normal = planks()
    save(tmp_path / f"{colour}.png", PARTS["basecolor"])
    save(tmp_path / f"{name}.png", flipped(normal) if is_directx else normal)
    source = read_source(tmp_path)
    assert (source.maps.whole()[:, 3:6] - normal).abs().max() < 0.003
    assert "is a guess" in source.notes[0]


@pytest.mark.parametrize(
    ("suffix", "type", "tolerance"),
    [("png", "uint16", 2e-5), ("tif", "uint16", 2e-5), ("exr", "half", 5e-4)],
)
def test_an_import_keeps_the_precision_of_every_map(tmp_path, suffix, type, tolerance):
    kinds = [*CHANNELS, "occlusion", "opacity", "emission"]
    for kind in kinds:
        is_light = type == "half" and kind in ("basecolor", "emission")
        image = linear(PARTS[kind]) if is_light else PARTS[kind]
        image = image.expand(-1, 3, -1, -1)  # Many programs save grey as RGB.
        save_deep(tmp_path / f"set/a_{kind}.{suffix}", image, type)
    material = import_set(tmp_path / "set")
    assert list(Folder.read(material.folder).maps) == kinds
    for kind in kinds:
        assert (values(material.maps[kind]) - PARTS[kind]).abs().max() < tolerance


@pytest.mark.parametrize(("scale", "shift"), [(1, -0.5), (1e-4, 0.5), (30, -12)])
def test_a_float_height_is_neither_clipped_nor_rounded(tmp_path, scale, shift):
    height = noise(1, 96, 64, 0)
    write(tmp_path / "set", "a_{}.png", "color=basecolor")
    save_deep(tmp_path / "set/a_height.tif", height * scale + shift, "float")
    kept = values(import_set(tmp_path / "set").maps["height"])
    assert 0 <= kept.min() < kept.max() <= 1
    assert ((kept - kept.min()) / (kept.max() - kept.min()) - height).abs().max() < 2e-3


def test_no_map_is_made_smaller(tmp_path):
    write(tmp_path, "a_{}.png", PLAIN)
    save(tmp_path / "a_Color.png", resize(PARTS["basecolor"], (48, 32), "xy"))
    save(tmp_path / "a_Metalness.png", torch.ones(1, 1, 1, 1))
    maps = read_source(tmp_path).maps.whole()
    assert (maps - TRUE)[:, 3:8].abs().max() < 0.003
    assert maps[:, 8].min() > 0.999


@pytest.mark.parametrize(("ramps", "tile"), [((3,), "y"), ((2,), "x"), ((2, 3), "none")])
def test_the_axes_that_tile_are_measured(tmp_path, ramps, tile):
    colour = 0.3 * PARTS["basecolor"]
    for axis in ramps:
        colour = colour + 0.3 * torch.ones_like(colour).cumsum(axis) / colour.shape[axis]
    save(tmp_path / "a_color.png", colour)
    source = read_source(tmp_path)
    assert source.maps.tile == tile
    assert "do not tile" in source.notes[0]
    assert read_source(tmp_path, "xy").maps.tile == "xy"


def test_a_hard_edge_that_recurs_inside_is_no_seam(tmp_path):
    stripes = (torch.arange(96) // 16 % 2).float().expand(1, 3, 64, 96)
    save(tmp_path / "a_color.png", stripes)
    assert read_source(tmp_path).maps.tile == "xy"


def test_a_height_derived_for_a_slope_does_not_wrap(tmp_path):
    ramp = torch.linspace(0, 1, 96).expand(1, 3, 64, 96)
    save(tmp_path / "a_color.png", ramp)
    save(tmp_path / "a_normalgl.png", torch.tensor([0.4, 0.5, 1]).view(1, 3, 1, 1) + 0 * ramp)
    height = read_source(tmp_path).maps.whole()[0, 6, 0]
    assert height.diff().min() > -1e-3
    assert height[-1] - height[0] > 0.3


def test_a_table_of_maps(tmp_path):
    write(tmp_path, "{}.png", "x=basecolor+opacity y=directx z=height+gloss+black e=emission")
    table = {
        "basecolor": tmp_path / "x.png",
        "opacity": {"file": tmp_path / "x.png", "channel": "a"},
        "normal": {"file": tmp_path / "y.png", "invert": True},
        "height": {"file": tmp_path / "z.png", "channel": "r", "space": "srgb"},
        "roughness": {"file": tmp_path / "z.png", "channel": "g", "invert": True},
        "metallic": 1,
        "emission": {"file": tmp_path / "e.png", "factor": 5},
    }
    expected = PARTS | {
        "height": linear(PARTS["height"]),
        "metallic": 1,
        "emission": 5 * linear(values(tmp_path / "e.png")),
    }
    material = import_set(maps=table, name="My wall")
    assert Folder.read(material.folder).recipe.title == "My wall"
    lamp = import_set(maps={"normal": tmp_path / "y.png", "emission": [9, 1, 0]})
    assert values(lamp.maps["emission"])[0, :, 0, 0].tolist() == pytest.approx([9, 1, 0], abs=1e-4)
    for kind in table:
        assert (values(material.maps[kind]) - expected[kind]).abs().max() < 0.005


@pytest.mark.parametrize(
    ("table", "phrase"),
    [
        ({"shine": 1}, "map cannot be 'shine'"),
        ({"metallic": 1}, "None of the maps is a picture"),
        ({"metallic": 2}, "from 0 to 1"),
        ({"height": {"file": "a.png", "channel": "x"}}, "channel cannot be"),
        ({"height": {"path": "a.png"}}, "cannot be 'path'"),
        ({"height": "gone.png"}, "no image file"),
    ],
)
def test_a_bad_table_is_refused(table, phrase):
    with pytest.raises(BadInput, match=phrase):
        import_set(maps=table)


def test_the_import_command(cli, tmp_path):
    write(tmp_path / "Oak", "a_{}.png", "color=basecolor ao=occlusion")
    result = cli("import", tmp_path / "Oak", "--out", tmp_path / "out", "--json")
    assert json.loads(result.stdout)["maps"]["occlusion"].endswith("oak_occlusion.png")
    assert "no normal map" in result.stderr
    assert "Oak" in (tmp_path / "out/oak/material.json").read_text()
    assert str(tmp_path) not in (tmp_path / "out/oak/material.json").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows any bytes in a name")
def test_deep_maps_in_a_folder_whose_name_is_not_unicode(tmp_path):
    save_deep(tmp_path / "set/a_color.png", PARTS["basecolor"])
    odd = (tmp_path / "set").rename(tmp_path / "caf\udce9")
    again = read_source(import_set(odd, out=odd))
    assert rmse(again.maps.whole(), TRUE)["basecolor"] < 1e-5
