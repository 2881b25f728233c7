"""The scale in cd/m2, and PQ AVIF and gain-map JPEG files, decoded by libavif and libultrahdr."""

import re
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pillow_heif
import pytest
from helpers import expose_frame, make_radiance
from hypothesis import given
from hypothesis import strategies as st

from hdrbench import InputError, write_image
from hdrbench.images import is_generated_file, read_frame, read_hdr_image
from hdrbench.images.display import compute_display_gain, write_display_image


def make_scene(height=65, width=99):
    """Return smooth, colourful radiance that reaches 8 times diffuse white, and its clipped frame."""
    ramps = np.stack(np.meshgrid(np.linspace(-7, 3, width), np.linspace(-1, 1, height)), axis=-1)
    radiance = np.exp2(ramps @ [[1, 1, 1], [1, 0, -1]]).clip(0, 8).astype(np.float32)
    return radiance, expose_frame(radiance)


def compute_error_in_stops(nits, expected):
    return np.abs(np.log2((nits + 1) / (expected + 1)))


@given(st.floats(-15, 15), st.floats(0.01, 30))
def test_any_scale_puts_diffuse_white_at_203(log_scale, exposure):
    radiance = make_radiance(0) * np.float32(exposure)
    gain = compute_display_gain(radiance * np.float32(2**log_scale), expose_frame(radiance))
    assert gain * 2**log_scale == pytest.approx(203, rel=1e-3)


@pytest.mark.parametrize("name", ["a.avif", "a.jpg"])
def test_both_formats_read_back_in_nits(name):
    radiance, frame = make_scene()
    write_display_image(name, radiance / 5000, frame)
    errors = compute_error_in_stops(read_hdr_image(name), 203 * radiance)
    assert errors.mean() < 0.02
    assert np.quantile(errors, 0.99) < 0.1
    assert is_generated_file(Path(name))


def test_avif_declares_10_bit_pq():
    write_display_image("a.avif", *make_scene())
    info = pillow_heif.open_heif("a.avif").info
    keys = ("color_primaries", "transfer_characteristics", "matrix_coefficients")
    assert (info["bit_depth"], *(info["nclx_profile"][key] for key in keys)) == (10, 9, 16, 9)


def test_ordinary_decoders_show_the_photo():
    radiance, frame = make_scene()
    write_display_image("a.jpg", radiance, frame)
    with PIL.Image.open("a.jpg") as image:
        for codes in (np.asarray(image), cv2.imread("a.jpg", cv2.IMREAD_COLOR_RGB), read_frame("a.jpg") * 255):
            assert np.abs(codes - frame * 255).mean() < 1


def test_xmp_alone_describes_the_same_gain_map():
    write_display_image(path := Path("a.jpg"), *make_scene())
    content, expected = path.read_bytes(), read_hdr_image(path)
    path.write_bytes(content.replace(b"urn:iso:std", b"xxx:xxx:xxx"))
    np.testing.assert_allclose(read_hdr_image(path), expected, rtol=2e-3, atol=0.01)
    assert float(re.search(rb'HDRCapacityMax="([\d.]+)', content)[1]) == pytest.approx(3, abs=0.1)
    assert content[-int(re.search(rb'Item:Length="(\d+)', content)[1]) :].startswith(b"\xff\xd8")


def test_a_gain_map_with_other_primaries_is_converted():
    import OpenImageIO as oiio

    radiance, _ = make_scene(64, 96)
    image = oiio.ImageBuf(radiance)
    image.specmod().attribute("jpeg:ultrahdr", 1)  # libultrahdr gives the primary image Display P3 primaries.
    image.specmod().attribute("oiio:ColorSpace", "lin_rec709_scene")
    assert image.write("a.jpg", "half")
    assert compute_error_in_stops(read_hdr_image("a.jpg"), 203 * radiance).mean() < 0.03


@pytest.mark.parametrize("name", ["out.avif", "out.jpg"])
def test_infer_output_scores_against_its_linear_twin(cli, name):
    write_image("photo.png", make_scene()[1])
    cli(f"infer input photo.png -o {name}")
    write_image("truth.exr", 203 * make_scene()[1] ** 2.2)
    table = cli(f"score {name} truth.exr --protocol absolute --metrics pu21_psnr").out
    assert float(table.split("|")[-2]) > 48


def test_another_suffix_is_refused():
    with pytest.raises(InputError, match=r"a\.png: the name must end in one of \.avif"):
        write_display_image("a.png", *make_scene())
