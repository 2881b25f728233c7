"""Parts, layers, pages and metadata of single formats."""

from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
import PIL.Image
import pillow_heif
import pytest
import scipy.io
import tifffile
from helpers import make_radiance
from image_helpers import FIXTURES
from PIL.ExifTags import IFD, Base
from PIL.TiffImagePlugin import IFDRational

from hdrbench import InputError, read_image
from hdrbench.images import ExposureSettings, is_hdr, read_frame, read_hdr_image, read_header

IMAGE = make_radiance(0, 6, 8)
DEPTH = np.full((6, 8), 9, np.float32)
QUADRANTS = np.uint8([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [99, 99, 99]]]).repeat(16, 0).repeat(32, 1)


def split_channels(image, prefix=""):
    return {prefix + name: np.ascontiguousarray(image[..., index]) for index, name in enumerate("RGB")}


def build_exif(orientation=1, **tags):
    exif = PIL.Image.Exif()
    exif[Base.Orientation] = orientation
    exif.get_ifd(IFD.Exif).update({Base[name]: value for name, value in tags.items()})
    return exif.tobytes()


@pytest.mark.parametrize(
    "parts",
    [
        {"depth": {"Z": DEPTH}, "colour": split_channels(IMAGE)},
        {"diffuse": split_channels(IMAGE / 2), "beauty": split_channels(IMAGE)},
        {"all": split_channels(IMAGE / 2, "View.AO.") | split_channels(IMAGE, "My View.Combined.")},
        {"main": split_channels(IMAGE / 2, "diffuse.") | split_channels(IMAGE)},
        {"one": split_channels(IMAGE, "render.") | {"Z": DEPTH}},
    ],
)
def test_exr_selects_the_final_colour_layer(parts):
    OpenEXR.File([OpenEXR.Part({}, channels, name) for name, channels in parts.items()]).write("a.exr")
    assert np.array_equal(read_image("a.exr"), IMAGE)


@pytest.mark.parametrize(
    ("channels", "cause"),
    [
        ({"Z": DEPTH}, "only Z"),
        ({"A": DEPTH}, "only A"),
        (split_channels(IMAGE, "diffuse.") | split_channels(IMAGE, "glossy."), "colour layers diffuse, glossy"),
    ],
)
def test_exr_without_a_clear_image_is_refused(channels, cause):
    OpenEXR.File({}, channels).write("a.exr")
    with pytest.raises(InputError, match=cause):
        read_image("a.exr")


def test_exr_is_cropped_and_padded_to_its_display_window():
    def build_box(left, top, right, bottom):
        return np.int32([left, top]), np.int32([right, bottom])

    header = {"dataWindow": build_box(-2, 11, 5, 16), "displayWindow": build_box(0, 10, 6, 14)}
    OpenEXR.File(header, {"RGB": IMAGE}).write("a.exr")
    assert np.array_equal(read_image("a.exr"), np.pad(IMAGE[:4, 2:], ((1, 0), (0, 1), (0, 0))))


def test_tiff_pages():
    tifffile.imwrite("planes.tif", IMAGE.transpose(2, 0, 1), photometric="minisblack")
    assert np.array_equal(read_image("planes.tif"), IMAGE)
    tifffile.imwrite("stack.tif", np.stack([IMAGE] * 4), photometric="rgb")
    with pytest.raises(InputError, match="4 pages"):
        read_image("stack.tif")
    for page in (IMAGE, IMAGE[::2, ::2]):
        tifffile.imwrite("with-thumbnail.tif", page, photometric="rgb", append=True)
    assert np.array_equal(read_image("with-thumbnail.tif"), IMAGE)


@pytest.mark.parametrize(("declared", "divisor"), [(4095, 4095), (1023, 65535), (3000, 65535), (255, 65535)])
def test_tiff_white_level(declared, divisor):
    codes = np.uint16([[[0, 1000, 3000]]])
    tifffile.imwrite("a.tif", codes, photometric="rgb", extratags=[(281, "H", 3, (declared,) * 3)])
    assert read_frame("a.tif") == pytest.approx(codes / divisor)


@pytest.mark.parametrize("name", ["a.dng", "a.tif"])
def test_camera_raw_is_developed_at_full_size(name):
    Path(name).write_bytes((FIXTURES / "raw.dng").read_bytes())
    header = read_header(name)
    assert (header.upright_size, header.transfer_function) == ((64, 48), "linear")
    assert header.exposure.seconds == pytest.approx(1 / 400)
    assert np.median(read_frame(name) ** 2.2 / read_image(FIXTURES / "truth.exr")) == pytest.approx(1, rel=0.02)


def test_a_gain_map_jpeg_has_two_renditions(cli):
    cli("infer input -o out.exr", FIXTURES / "gain-map-dim.jpg")
    assert read_image("out.exr")[24, 32] == pytest.approx([0.00169, 0.00503, 0.00370], rel=0.005)
    path = FIXTURES / "gain-map-bright.jpg"
    assert np.array_equal(np.rint(read_image(path) * 255), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))
    assert not is_hdr(path)
    assert read_hdr_image(path).max() == pytest.approx(0.98 * 4 * 203, rel=0.02)


def test_a_jpeg_whose_gain_map_was_removed_is_still_a_frame():
    content = (FIXTURES / "gain-map-dim.jpg").read_bytes()
    Path("a.jpg").write_bytes(content[: content.rindex(b"\xff\xd8\xff")])
    assert np.array_equal(read_frame("a.jpg"), read_frame(FIXTURES / "gain-map-dim.jpg"))
    with pytest.raises(InputError, match=r"a\.jpg: .*damaged"):
        read_hdr_image("a.jpg")


@pytest.mark.parametrize("suffix", ["avif", "heic"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, -1), (3, 2)])
def test_heif_orientation_and_exposure(suffix, orientation, quarter_turns):
    path, exif = f"a.{suffix}", build_exif(orientation, ExposureTime=IFDRational(1, 50))
    if suffix == "avif":
        PIL.Image.fromarray(QUADRANTS).save(path, exif=exif, quality=90, speed=10)
    else:
        pillow_heif.encode("RGB", (64, 32), QUADRANTS.tobytes(), path, exif=exif, quality=90)
    expected = np.rot90(QUADRANTS, quarter_turns) / 255
    header = read_header(path)
    assert (header.upright_size, header.exposure.seconds) == (expected.shape[1::-1], 0.02)
    assert np.abs(read_frame(path) - expected).mean() < 0.02
    assert np.abs(read_frame(path, orientation=1) - QUADRANTS / 255).mean() < 0.02


@pytest.mark.parametrize("suffix", ["avif", "heic"])
def test_heif_keeps_10_bits(suffix):
    path, codes = f"a.{suffix}", np.arange(1024, dtype=np.uint16).reshape(32, 32, 1).repeat(3, 2)
    if suffix == "avif":
        cv2.imwrite(path, codes, [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 100])
    else:
        pillow_heif.encode("RGB;16", (32, 32), (codes << 6).tobytes(), path, quality=-1, chroma=444)
    assert read_header(path).bit_depth == 10
    assert np.abs(read_frame(path) * 1023 - codes).max() < 1.01


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, ExposureSettings()),
        (
            {"ExposureTime": IFDRational(1, 4), "FNumber": IFDRational(8), "ShutterSpeedValue": IFDRational(9)},
            ExposureSettings(seconds=0.25, f_number=8),
        ),
        (
            {"ShutterSpeedValue": IFDRational(8), "ApertureValue": IFDRational(4)},
            ExposureSettings(seconds=1 / 256, f_number=4),
        ),
        ({"FNumber": IFDRational(0), "ApertureValue": IFDRational(0)}, ExposureSettings()),
        ({"ExposureBiasValue": IFDRational(-2), "ISOSpeedRatings": 400}, ExposureSettings(iso=400, bias=-2)),
        ({"ISOSpeedRatings": 65535, "RecommendedExposureIndex": 102_400}, ExposureSettings(iso=102_400)),
    ],
)
def test_exposure_and_its_fallbacks(suffix, tags, expected):
    exif = build_exif(DateTimeOriginal="2020:01:02 03:04:05", SubsecTimeOriginal="25", **tags)
    PIL.Image.fromarray(QUADRANTS).save(f"a.{suffix}", exif=exif)
    header = read_header(f"a.{suffix}")
    assert (header.exposure, header.capture_time) == (expected, datetime(2020, 1, 2, 3, 4, 5, 250_000))


@pytest.mark.parametrize(
    "array", [IMAGE, IMAGE.transpose(2, 0, 1), IMAGE.transpose(2, 0, 1)[None], IMAGE.astype(">f8")]
)
def test_array_layouts(array):
    np.save("a.npy", array)
    scipy.io.savemat("a.mat", {"exposure": 2.0, "hdr": array})
    assert np.array_equal(read_hdr_image("a.npy"), IMAGE)
    assert np.array_equal(read_hdr_image("a.mat"), IMAGE)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}]), "not a numeric array"), (QUADRANTS, "uint8 values"), (np.ones((2, 3, 6, 8)), "has shape")],
)
def test_other_arrays_are_refused(array, cause):
    np.save("a.npy", array)
    with pytest.raises(InputError, match=cause):
        read_image("a.npy")


def test_a_matlab_file_with_two_images_is_refused():
    scipy.io.savemat("a.mat", {"prediction": IMAGE, "truth": IMAGE})
    with pytest.raises(InputError, match=r"found 2 \(variables: prediction, truth\)"):
        read_image("a.mat")
