"""Pictures and masks, in every form, against their plain twins."""

import random
import struct
import zlib

import numpy as np
import pytest
import torch
from image_helpers import chunk, tiff
from material_helpers import linear, save_deep
from PIL import Image, ImageCms
from stablematerials import BadInput
from stablematerials.files.masks import read_mask
from stablematerials.files.pictures import centre_square, read_image, read_pixels, read_plain

PLAIN = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)).resize(
    (48, 32)
)
GREY = np.asarray(PLAIN.convert("L"))
LINEAR = np.where(GREY <= 10, GREY / 255 / 12.92, ((GREY / 255 + 0.055) / 1.055) ** 2.4).astype(
    np.float32
)
TURNED = Image.Exif()
TURNED[0x0112] = 6
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def swapped_primaries(profile):
    """A real, if odd, colour space: its red is sRGB's blue."""
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def with_alpha(image):
    (image := image.copy()).putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def hiding(colour):
    """Transparent by a colour key, in its left half."""
    levels = GREY.clip(1).astype(np.uint16) * 257
    levels[:, :24] = colour
    return levels


SWAPPED = Image.merge("RGB", PLAIN.split()[::-1])
ODD = {"icc_profile": swapped_primaries(SRGB)}
HALF_HIDDEN = Image.fromarray(
    np.dstack([GREY.clip(1), np.where(hiding(0), 255, 0)]).astype(np.uint8)
)
FORMS = {
    "turned.png": (PLAIN.rotate(90, expand=True), {"exif": TURNED}, PLAIN),
    "turned.tif": (PLAIN.rotate(90, expand=True), {"exif": TURNED}, PLAIN),
    "cmyk.tif": (PLAIN.convert("CMYK"), {}, PLAIN),
    "profile.png": (SWAPPED, ODD, PLAIN),
    "profile.webp": (SWAPPED, ODD | {"lossless": True}, PLAIN),
    "profile_and_alpha.png": (with_alpha(SWAPPED), ODD, with_alpha(PLAIN)),
    "profile_and_palette.png": (
        SWAPPED.quantize(64),
        ODD,
        Image.merge("RGB", SWAPPED.quantize(64).convert("RGB").split()[::-1]),
    ),
    "cmyk_with_an_rgb_profile.tif": (PLAIN.convert("CMYK"), ODD, PLAIN),
    "grey_with_an_rgb_profile.png": (
        Image.fromarray(GREY),
        {"icc_profile": SRGB},
        Image.fromarray(GREY),
    ),
    "broken_metadata.png": (PLAIN, {"icc_profile": SRGB[:100], "exif": b"Exif\0\0junk"}, PLAIN),
    "16bit.png": (Image.fromarray(GREY.astype(np.uint16) * 257), {}, Image.fromarray(GREY)),
    "16bit_colour_key.png": (Image.fromarray(hiding(3)), {"transparency": 3}, HALF_HIDDEN),
    "16bit_white_is_zero.tif": (
        Image.fromarray((255 - GREY.astype(np.uint16)) * 257),
        {"tiffinfo": {262: 0}},
        Image.fromarray(GREY),
    ),
    "16bit_in_32.tif": (Image.fromarray(GREY.astype(np.int32) * 257), {}, Image.fromarray(GREY)),
    "grey_and_alpha.png": (
        with_alpha(PLAIN.convert("L")),
        {},
        with_alpha(PLAIN.convert("L")).convert("RGBA"),
    ),
    "palette_and_alpha.png": (
        with_alpha(PLAIN).quantize(64),
        {},
        with_alpha(PLAIN).quantize(64).convert("RGBA"),
    ),
    "turned.avif": (
        Image.fromarray(np.rot90(GREY)),
        {"exif": TURNED, "quality": 100},
        Image.fromarray(GREY),
    ),
    "animated.webp": (
        PLAIN,
        {"lossless": True, "save_all": True, "append_images": [SWAPPED]},
        PLAIN,
    ),
    "float.tif": (Image.fromarray(LINEAR), {}, Image.fromarray(GREY)),
    "palette.gif": (PLAIN.quantize(64), {}, PLAIN.quantize(64)),
    "opaque.tga": (PLAIN.convert("RGBA"), {}, PLAIN),
    "lossless.webp": (PLAIN, {"lossless": True}, PLAIN),
}


def difference(a, b):
    return np.abs(np.asarray(a, int) - np.asarray(b)).max()


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "read", [read_image, lambda file: read_mask(file, (48, 32))], ids=["prompt", "mask"]
)
def test_a_picture_reads_as_its_plain_twin(tmp_path, name, read):
    image, options, twin = FORMS[name]
    image.save(tmp_path / name, **options)
    twin.convert("RGBA").save(tmp_path / "twin.png")
    assert difference(read(tmp_path / name), read(tmp_path / "twin.png")) <= 1
    assert not read(tmp_path / name).info


def test_a_plain_picture_reads_as_it_is(tmp_path):
    PLAIN.save(tmp_path / "plain.png", icc_profile=SRGB)
    assert difference(read_image(tmp_path / "plain.png"), PLAIN) == 0


def test_a_grey_profile_is_applied(tmp_path):
    grey = SRGB.replace(b"RGB XYZ", b"GRAYXYZ").replace(b"rTRC", b"kTRC")
    curve = grey.index(b"para") + 8
    # A plain power, of 1.
    linear = grey[:curve] + bytes([0, 0, 0, 0, 0, 1, 0, 0]) + grey[curve + 8 :]
    Image.new("LA", (1, 1), (64, 255)).save(tmp_path / "linear.png", icc_profile=linear)
    assert difference(read_image(tmp_path / "linear.png"), 137) <= 1


@pytest.mark.parametrize("bits", [12, 32])
def test_a_tiff_has_its_own_white(tmp_path, bits):
    levels = [0, round(0.2 * (2**bits - 1)), 2**bits - 1, 0]
    data = int("".join(f"{level:0{bits}b}" for level in levels), 2).to_bytes(bits // 2)
    (tmp_path / "deep.tif").write_bytes(
        tiff(4, 1, bits, np.array(levels, "<u4").tobytes() if bits == 32 else data)
    )
    assert np.asarray(read_image(tmp_path / "deep.tif"))[0, :, 0].tolist() == [0, 51, 255, 0]
    assert read_pixels(tmp_path / "deep.tif").ravel().tolist() == [0, 13107, 65535, 0]


SRGB_VALUES = torch.from_numpy(np.asarray(PLAIN) / 255).float().permute(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("name", "type"),
    [
        ("a.png", "uint16"),
        ("a.tif", "uint16"),
        ("a.ppm", "uint16"),
        ("a.sgi", "uint8"),
        ("a.jxl", "uint8"),
        ("a.tif", "float"),
        ("a.exr", "half"),
        ("a.exr", "float"),
        ("a.dpx", "uint16"),
    ],
)
def test_deep_colour_reads_as_its_plain_twin_whatever_its_name(tmp_path, name, type):
    holds_light = type in ("half", "float") or name == "a.dpx"
    save_deep(tmp_path / name, linear(SRGB_VALUES) if holds_light else SRGB_VALUES, type)
    renamed = (tmp_path / name).rename(tmp_path / "wrong.jpg")
    assert difference(read_image(renamed), PLAIN) == 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_picture_is_turned_upright_as_a_plain_one_is(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PLAIN.save(tmp_path / "plain.png", exif=exif)
    save_deep(tmp_path / "deep.tif", SRGB_VALUES, Orientation=orientation)
    assert difference(read_image(tmp_path / "deep.tif"), read_image(tmp_path / "plain.png")) == 0


def test_a_profile_is_applied_to_16_bits_without_losing_them(tmp_path):
    ramp = torch.linspace(0.4, 0.45, 500).expand(1, 1, 2, 500)
    colour = torch.cat([ramp, 0 * ramp + 0.2, 1 - ramp], 1)
    save_deep(tmp_path / "a.png", colour.flip(1))
    plain = (tmp_path / "a.png").read_bytes()
    profile = chunk(b"iCCPodd\0\0" + zlib.compress(ODD["icc_profile"]))
    start = plain.index(b"IDAT") - 4
    (tmp_path / "a.png").write_bytes(plain[:33] + profile + plain[start:])
    read = read_pixels(tmp_path / "a.png", is_colour=True)
    assert np.abs(read / 65535 - colour[0].permute(1, 2, 0).numpy()).max() < 1 / 255
    assert len(np.unique(read[..., 0])) > 400


def test_cineon_holds_log_codes(tmp_path):
    """A file of one pixel, with the codes of white, of middle grey and of black."""
    header = bytearray(2048)
    struct.pack_into(">IIIIII", header, 0, 0x802A5FD7, 2048, 1024, 0, 0, 2052)
    header[193] = 3
    for channel in range(3):
        struct.pack_into(">BBBxII", header, 196 + 28 * channel, 0, channel + 1, 10, 1, 1)
    header[681] = 5  # Left-justified in 32 bits.
    pixel = (685 << 22 | 596 << 12 | 95 << 2).to_bytes(4)
    (tmp_path / "a.cin").write_bytes(header + pixel)
    assert difference(read_image(tmp_path / "a.cin"), [255, 127, 0]) <= 1


def test_an_exr_holds_colour_times_alpha(tmp_path):
    alpha = torch.full((1, 1, 32, 48), 0.5)
    save_deep(tmp_path / "a.exr", torch.cat([linear(SRGB_VALUES) * alpha, alpha], 1), "float")
    assert difference(read_plain(tmp_path / "a.exr").convert("RGB"), PLAIN) == 0


@pytest.mark.parametrize(
    "row",
    [
        bytes([128, 64, 0, 127] * 6 + [128, 64, 0, 140] * 2),
        bytes([2, 2, 0, 8, 128 + 8, 128, 8, *[64] * 8, 128 + 8, 0, 128 + 6, 127, 2, 140, 140]),
    ],
    ids=["flat", "run lengths"],
)
def test_radiance_holds_linear_light(tmp_path, row):
    (tmp_path / "a.hdr").write_bytes(
        b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 2 +X 8\n" + row + bytes(32)
    )
    quarter_and_eighth = [137, 99, 0]
    overexposed = [255, 255, 0]
    expected = [[quarter_and_eighth] * 6 + [overexposed] * 2, [[0, 0, 0]] * 8]
    assert np.asarray(read_image(tmp_path / "a.hdr")).tolist() == expected


@pytest.mark.parametrize(
    ("size", "decoded"), [((1600, 1200), (300, 400)), ((1601, 1200), (1200, 1601))]
)
def test_a_large_jpeg_is_decoded_smaller_and_looks_the_same(tmp_path, size, decoded):
    PLAIN.resize(size).save(tmp_path / "large.jpg", exif=TURNED, icc_profile=SRGB)
    smaller = read_image(tmp_path / "large.jpg", enough=256)
    whole = read_image(tmp_path / "large.jpg")
    assert smaller.size == decoded
    assert difference(centre_square(smaller, 64), centre_square(whole, 64)) <= 2


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"v/1\x01" + bytes(40), "damaged|not an image"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "damaged.*PNG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"),
        (b"#?RADIANCE\n\n-Y 2 +X 8\n\2\2\0\x08", "damaged"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, data, phrase):
    (tmp_path / "picture").write_bytes(data)
    with pytest.raises(BadInput, match=phrase):
        read_image(tmp_path / "picture")


def test_a_damaged_file_is_read_or_refused_and_nothing_else(tmp_path):
    rng = random.Random(0)
    refused = 0
    for name, (image, options, _) in FORMS.items():
        image.save(tmp_path / name, **options)
    for name in ("deep.png", "deep.tif", "deep.exr", "deep.hdr"):
        save_deep(tmp_path / name, SRGB_VALUES)
    for file in sorted(tmp_path.iterdir()):
        whole = file.read_bytes()
        for _ in range(15):
            at = rng.randrange(min(len(whole), 200))
            file.write_bytes(whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :]]))
            try:
                assert read_image(file).mode == "RGB"
            except BadInput:
                refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("colour", "strength"),
    [
        ((255, 255, 255, 255), 255),
        ((128, 128, 128, 255), 128),
        ((0, 0, 255, 255), 255),
        ((255, 255, 255, 64), 64),
    ],
)
def test_a_mask_counts_by_its_brightest_channel_and_its_opacity(tmp_path, colour, strength):
    mask = Image.new("RGBA", (4, 2), (255, 255, 255, 0))
    mask.paste(colour, (0, 0, 1, 1))
    mask.save(tmp_path / "mask.png")
    expected = np.zeros((16, 16))
    expected[:8, :4] = strength
    assert np.array_equal(read_mask(tmp_path / "mask.png", (16, 16)), expected)


def test_a_mask_in_alpha_alone_is_refused_since_either_part_could_be_meant(tmp_path):
    with_alpha(Image.new("RGB", (8, 8))).save(tmp_path / "mask.png")
    with pytest.raises(BadInput, match="Paint white"):
        read_mask(tmp_path / "mask.png", (16, 16))


def test_an_empty_alpha_channel_does_not_hide_a_prompt(tmp_path):
    Image.merge("RGBA", [*PLAIN.split(), Image.new("L", PLAIN.size)]).save(tmp_path / "unused.tga")
    assert difference(read_image(tmp_path / "unused.tga"), PLAIN) == 0


def test_what_lies_under_transparency_has_no_effect(tmp_path):
    image = Image.new("RGBA", (8, 8), (0, 255, 0, 0))
    image.paste((200, 40, 20, 255), (0, 0, 4, 8))
    image.save(tmp_path / "half.png")
    assert read_image(str(tmp_path / "half.png")).getcolors() == [(64, (200, 40, 20))]


@pytest.mark.parametrize("side", [12_000, 20_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side):
    (tmp_path / "huge.ppm").write_bytes(b"P6 %d %d 255\n" % (side, side))
    with pytest.raises(BadInput, match="Scale it down"):
        read_image(str(tmp_path / "huge.ppm"))


def test_a_long_strip_is_cropped_without_being_enlarged_whole():
    assert centre_square(Image.new("RGB", (1_000_000, 1), "red"), 224).getcolors() == [
        (224 * 224, (255, 0, 0))
    ]
