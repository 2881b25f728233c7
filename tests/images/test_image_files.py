"""What all formats share: depth, orientation, limits, damage, names and the marker."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import OpenEXR
import OpenImageIO as oiio
import pytest
from helpers import make_radiance, read_csv
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from image_helpers import FIXTURES, build_png_chunk

from hdrbench import InputError, read_image, write_image
from hdrbench.images import colour, is_generated_file, read_frame, read_hdr_image, read_header
from hdrbench.images.orientation import apply_orientation, undo_orientation

SUFFIXES = ["exr", "hdr", "pfm", "png", "tif", "jpg"]


def read_like_the_reference_table(path):
    """The table has stored codes, and the data window of an EXR. Its pixels outside the display window are unknown."""
    if not read_header(path).is_hdr:
        return read_frame(path, convert_colour=False)
    if path.suffix != ".exr":
        return read_image(path)
    header = OpenEXR.File(str(path), header_only=True).parts[0].header
    data, display = (np.array(header[name]) for name in ("dataWindow", "displayWindow"))
    image, ((left, top), (right, bottom)) = read_image(path), data - display[0]
    assert image.shape[1::-1] == tuple(display[1] - display[0] + 1)
    is_contained = (data[0] >= display[0]).all() and (data[1] <= display[1]).all()
    return image[top : bottom + 1, left : right + 1] if is_contained else None


def test_the_45_reference_files(shared):
    rows = {row["path"]: row for row in read_csv(shared / "data/formats/expected.csv")}
    compared_count = 0
    for name, row in rows.items():
        if (image := read_like_the_reference_table(shared / "data/formats" / name)) is None:
            continue
        assert (image.shape, image.dtype) == ((int(row["height"]), int(row["width"]), 3), np.float32), name
        quarter = image[: len(image) // 2, : image.shape[1] // 2]
        pixels, quarter_pixels = (part[np.isfinite(part).all(-1)].astype(float) for part in (image, quarter))
        bt709_row = rows[name.replace("XYZ", "Rec709")]  # The table leaves primaries unconverted.
        expected = [float(bt709_row[key]) for key in ("mean_r", "mean_g", "mean_b", "mean_top_left_quarter")]
        half_step = max(expected) / 256 if name.endswith(".hdr") else 0  # Radiance's own reader adds it.
        assert [*pixels.mean(0), quarter_pixels.mean()] == pytest.approx(expected, rel=0.01, abs=half_step), name
        compared_count += 1
    assert (len(rows), compared_count) == (45, 43)


def test_real_files_with_quirks(shared):
    grove = read_image(shared / "data/radiance/other/groveC.hdr")
    assert grove.shape == (480, 720, 3)
    assert grove[:100].mean() > 3 * grove[-100:].mean()  # The sky is above the ground.
    assert read_header(shared / "data/brackets/kalantari_8bit/002/input_2_aligned.tif").format == "JPEG"


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_codes_keep_their_depth_and_order(suffix):
    codes = np.array([[[1, 32768, 65535]]], np.uint16)
    assert oiio.ImageBuf(codes).write(f"input.{suffix}")
    assert read_image(f"input.{suffix}").ravel() == pytest.approx([1.526e-5, 0.500008, 1], rel=1e-4)
    write_image(f"output.{suffix}", codes / 65535)
    assert (oiio.ImageBuf(f"output.{suffix}").get_pixels(oiio.UINT16) == codes).all()


def test_exr_loads_after_cv2_in_a_clean_environment():
    write_image("a.exr", np.array([[[1e-6, 0.1, 1e5]]]))
    code = "import cv2, hdrbench; print(hdrbench.read_image('a.exr').tobytes().hex())"
    process = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True, check=True)
    assert (process.stdout.strip(), process.stderr) == (np.float32([1e-6, 0.1, 1e5]).tobytes().hex(), "")


@given(
    arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(1, 20), st.just(3))), st.sampled_from(["exr", "pfm"])
)
def test_float_formats_return_the_same_bits(image, suffix):
    write_image(f"a.{suffix}", image)
    assert read_image(f"a.{suffix}").tobytes() == image.tobytes()


@given(st.integers(1, 9), st.integers(1, 20), st.integers(-20, 20))
def test_radiance_is_rounded_to_nearest_and_read_as_opencv_reads_it(height, width, decade):
    image = make_radiance(0, height, width) * np.float32(10.0**decade)
    image[0, 0] = np.float32([255.9, 100.9, 0]) * np.float32(2.0**decade)  # Its rounding carries into the exponent.
    write_image("a.hdr", image)
    decoded = read_image("a.hdr")
    step = np.ldexp(1.0, np.frexp(decoded.max(-1, keepdims=True))[1] - 8)
    assert (np.abs(decoded - image) <= step / 2).all()
    assert (decoded == cv2.imread("a.hdr", cv2.IMREAD_UNCHANGED)[..., ::-1]).all()
    assert decoded[0, 0, 2] == 0


def test_a_pfm_scale_gets_a_warning(capfd):
    Path("a.pfm").write_bytes(b"Pf\n1 1\n-4.0\n" + struct.pack("<f", 2))
    assert read_image("a.pfm").max() == 2
    assert "a.pfm: the PFM scale factor 4 is not applied" in capfd.readouterr().err


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(orientation):
    codes = np.arange(6, dtype=np.uint8).reshape(2, 3, 1) * 40
    stored = oiio.ImageBuf(codes)
    stored.specmod().attribute("Orientation", orientation)
    stored.write("a.tif")
    expected = oiio.ImageBufAlgo.reorient(stored).get_pixels()
    assert read_image("a.tif")[..., :1] == pytest.approx(expected)
    assert read_header("a.tif").upright_size == expected.shape[1::-1]
    assert read_frame("a.tif", orientation=1)[..., :1] == pytest.approx(codes / 255)
    assert np.array_equal(undo_orientation(apply_orientation(codes, orientation), orientation), codes)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.95])
def test_a_truncated_file_gets_one_line(cli, tmp_path, suffix, fraction):
    write_image(path := tmp_path / f"a.{suffix}", make_radiance(0))
    path.write_bytes((content := path.read_bytes())[: int(len(content) * fraction)])
    (line,) = cli("score", path, path, status=2).err.splitlines()
    assert any(cause in line.partition(f"{path}: ")[2] for cause in ("empty", "truncated"))


@pytest.mark.parametrize("name", ["gain-map-dim.jpg", "logluv.tif", "photo.avif", "raw.dng"])
def test_other_truncated_formats_are_refused(name):
    content = (FIXTURES / name).read_bytes()
    Path(name).write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=rf"{name}: .*truncated"):
        read_image(name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#?RADIANCE\n\n-Y 90000 +X 90000\n", "past the limit"),
        (b"PF\n90000 90000\n-1\n", "past the limit"),
        (
            b"\x89PNG\r\n\x1a\n"
            + build_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 20000, 20000, 8, 0, 0, 0, 0))
            + build_png_chunk(b"IDAT", bytes(10**6)),
            "past the limit",
        ),
        (b"#?RADIANCE\n\n-Y 10000 +X 10000\n\2\2\x27\x10", "truncated"),
        (b"#?RADIANCE\n\n-Y 9 +X 9\n\x80\x80\x80\x80" + b"\1\1\1\xff" * 6, "damaged"),
        (b"<html>", "not an OpenEXR"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_headers_are_refused(content, cause):
    Path("large").write_bytes(content)
    with pytest.raises(InputError, match=f"large: .*{cause}"):
        read_image("large")


@pytest.mark.parametrize("window", [b"dataWindow", b"displayWindow"])
def test_an_exr_past_the_limit_is_refused(window):
    write_image(path := Path("a.exr"), make_radiance(0))
    attribute = window + b"\0box2i\0\x10\0\0\0"
    boxes = (attribute + struct.pack("<4i", 0, 0, right, 47) for right in (63, 10**7))
    path.write_bytes(path.read_bytes().replace(*boxes))
    with pytest.raises(InputError, match="past the limit"):
        read_image(path)


@pytest.mark.parametrize(
    "name", ["truth.exr", "pq.png", "srgb.jpg", "logluv.tif", "linear-prophoto.tif", "photo.avif", "raw.dng"]
)
def test_a_path_that_is_not_utf8(name):
    path = Path(os.fsdecode(b"caf\xe9")) / name
    path.parent.mkdir()
    path.write_bytes((FIXTURES / name).read_bytes())
    assert np.array_equal(read_image(path), read_image(FIXTURES / name))


def test_commands_accept_names_that_are_not_utf8(cli):
    write_image(os.fsdecode(b"photos/caf\xe9.png"), make_radiance(0))
    cli("infer input photos -o outputs")
    assert r"caf\udce9" in cli("score outputs outputs --metrics psnr_mu --jobs 1").out.replace("\\\\", "\\")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_marker_changes_no_pixel(suffix):
    plain, marked = Path(f"plain.{suffix}"), Path(f"marked.{suffix}")
    write_image(plain, make_radiance(0))
    write_image(marked, make_radiance(0), mark_generated=True)
    assert [is_generated_file(path) for path in (plain, marked, Path("missing"), Path())] == [False, True, False, False]
    assert np.array_equal(read_image(plain), read_image(marked))
    if suffix != "exr":  # OpenCV is built without OpenEXR.
        assert np.array_equal(*(cv2.imread(path.name, cv2.IMREAD_UNCHANGED) for path in (plain, marked)))


def test_frames_and_hdr_images_are_not_confused():
    write_image("a.png", make_radiance(0))
    write_image("a.exr", np.full((2, 3), np.nan))
    with pytest.raises(InputError, match="16-bit PNG image is not linear HDR"):
        read_hdr_image("a.png")
    with pytest.raises(InputError, match="already an HDR image"):
        read_frame("a.exr")
    with pytest.raises(InputError, match="NaN or infinity in 6 pixels"):
        read_hdr_image("a.exr")


@pytest.mark.parametrize(("name", "value"), [("a.png", 2), ("a.jpg", np.nan), ("a.hdr", np.inf), ("a.gif", 0)])
def test_writing_never_clips_silently(tmp_path, name, value):
    with pytest.raises(InputError, match=name):
        write_image(name, np.full((2, 2, 3), value))
    assert not list(tmp_path.iterdir())


def test_a_preview_ignores_units():
    previews = [colour.render_preview(make_radiance(0) * factor) for factor in (1, 1000)]
    np.testing.assert_allclose(*previews, atol=1e-5)
