import numpy as np
import pytest
from PIL import Image, ImageCms
from stablematerials import BadInput
from stablematerials.images import centre_square, read_image

PLAIN = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)).resize((48, 32))
GREY = np.asarray(PLAIN.convert("L"))
LINEAR = np.where(GREY <= 10, GREY / 255 / 12.92, ((GREY / 255 + 0.055) / 1.055) ** 2.4).astype(np.float32)
TURNED = Image.Exif()
TURNED[0x0112] = 6
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def swapped_primaries(profile):
    """A real, if odd, colour space: its red is sRGB's blue."""
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


FORMS = {
    "turned.png": (PLAIN.rotate(90, expand=True), {"exif": TURNED}, PLAIN),
    "turned.tif": (PLAIN.rotate(90, expand=True), {"exif": TURNED}, PLAIN),
    "cmyk.tif": (PLAIN.convert("CMYK"), {}, PLAIN),
    "profile.png": (Image.merge("RGB", PLAIN.split()[::-1]), {"icc_profile": swapped_primaries(SRGB)}, PLAIN),
    "grey_with_an_rgb_profile.png": (Image.fromarray(GREY), {"icc_profile": SRGB}, Image.fromarray(GREY)),
    "broken_metadata.png": (PLAIN, {"icc_profile": SRGB[:100], "exif": b"Exif\0\0junk"}, PLAIN),
    "16bit.png": (Image.fromarray(GREY.astype(np.uint16) * 257), {}, Image.fromarray(GREY)),
    "float.tif": (Image.fromarray(LINEAR), {}, Image.fromarray(GREY)),
    "palette.gif": (PLAIN.quantize(64), {}, PLAIN.quantize(64)),
    "opaque.tga": (PLAIN.convert("RGBA"), {}, PLAIN),
    "lossless.webp": (PLAIN, {"lossless": True}, PLAIN),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_picture_reads_as_its_plain_twin(tmp_path, name):
    image, options, twin = FORMS[name]
    image.save(tmp_path / name, **options)
    read = read_image(str(tmp_path / name))
    assert np.abs(np.asarray(read, int) - np.asarray(twin.convert("RGB"))).max() <= 1
    assert not read.info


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
    assert centre_square(Image.new("RGB", (1_000_000, 1), "red"), 224).getcolors() == [(224 * 224, (255, 0, 0))]
