"""ICC profiles, CICP code points, PNG's colour chunks and EXR's colour attributes."""

import io
import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import OpenEXR
import PIL.Image
import pytest
import tifffile
from helpers import make_radiance
from image_helpers import FIXTURES, make_ramp_codes, write_png
from PIL import ImageCms

import hdrbench
from hdrbench import InputError, read_image
from hdrbench.images import is_hdr, read_frame, read_hdr_image, read_header, transfer

# colour-science runs in its own process, because importing it replaces absent modules by mocks.
REFERENCE_SCRIPT = """
import colour, json, numpy
spaces = {name: colour.RGB_COLOURSPACES[name] for name in ("ITU-R BT.2020", "ACES2065-1", "ACEScg", "DCI-P3", "P3-D65")}
bt709, signal = colour.RGB_COLOURSPACES["ITU-R BT.709"], numpy.linspace(0, 1, 256)
print(json.dumps({
    "chromaticities": {name: [*space.primaries.flat, *space.whitepoint] for name, space in spaces.items()},
    "matrices": {name: colour.matrix_RGB_to_RGB(space, bt709, "Bradford").tolist() for name, space in spaces.items()},
    "pq": colour.models.eotf_ST2084(signal).tolist(),
    "hlg_scene_light": (1000 * colour.models.oetf_inverse_BT2100_HLG(signal)).tolist(),
    "srgb": colour.models.eotf_sRGB(signal).tolist(),
}))
"""
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(scope="module")
def reference():
    return json.loads(subprocess.run([sys.executable, "-c", REFERENCE_SCRIPT], capture_output=True, check=True).stdout)


def pack_fixed_point(*values):
    return struct.pack(f">{len(values)}i", *(round(value * 2**16) for value in values))


def build_profile(tags):
    """Return an ICC profile with the header of the sRGB profile and exactly `tags`."""
    table, data = b"", b""
    for signature, content in tags.items():
        table += struct.pack(">4sII", signature, 132 + 12 * len(tags) + len(data), len(content))
        data += content + bytes(-len(content) % 4)
    body = SRGB_PROFILE[4:128] + struct.pack(">I", len(tags)) + table + data
    return struct.pack(">I", 4 + len(body)) + body


def build_bt709_profile(curve):
    colorants = {
        b"rXYZ": (0.4361, 0.2225, 0.0139),
        b"gXYZ": (0.3851, 0.7169, 0.0971),
        b"bXYZ": (0.1431, 0.0606, 0.7141),
    }
    tags = {signature: b"XYZ \0\0\0\0" + pack_fixed_point(*xyz) for signature, xyz in colorants.items()}
    return build_profile(tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve))


def build_parametric_curve(curve_type, *parameters):
    return b"para\0\0\0\0" + struct.pack(">HH", curve_type, 0) + pack_fixed_point(*parameters)


def build_table_curve(entries):
    return b"curv\0\0\0\0" + struct.pack(">I", len(entries)) + np.rint(entries).astype(">u2").tobytes()


def write_tiff(codes, profile):
    tifffile.imwrite("a.tif", codes, photometric="rgb", iccprofile=profile)
    return "a.tif"


def convert_with_little_cms(codes, profile):
    profiles = (io.BytesIO(content) for content in (profile, SRGB_PROFILE))
    return np.asarray(ImageCms.profileToProfile(PIL.Image.fromarray(codes), *profiles, renderingIntent=1)) / 255


@pytest.mark.parametrize("name", ["pq", "hlg_scene_light", "srgb"])
def test_transfer_functions_equal_colour_science(reference, name):
    signal = np.linspace(0, 1, 256, dtype=np.float32)
    np.testing.assert_allclose(getattr(transfer, f"decode_{name}")(signal), reference[name], rtol=1e-5)
    np.testing.assert_allclose(getattr(transfer, f"encode_{name}")(np.float32(reference[name])), signal, atol=3e-5)


@pytest.mark.parametrize(
    ("space", "interop_id"),
    [
        ("ITU-R BT.2020", None),
        ("DCI-P3", None),
        ("ACES2065-1", None),
        ("ACES2065-1", "lin_ap0_scene"),
        ("ACEScg", "lin_ap1_scene"),
        ("ITU-R BT.2020", "lin_rec2020_scene"),
        ("P3-D65", "lin_p3d65_scene"),
    ],
)
def test_exr_primaries_equal_colour_science(reference, space, interop_id):
    chromaticities = tuple(reference["chromaticities"][space])
    header = {"colorInteropID": interop_id} if interop_id else {"chromaticities": chromaticities}
    OpenEXR.File(header, {"RGB": make_radiance(0)}).write("a.exr")
    expected = make_radiance(0) @ np.transpose(reference["matrices"][space])
    np.testing.assert_allclose(read_image("a.exr"), expected, atol=2e-4)


def test_an_unknown_interop_id_is_refused():
    OpenEXR.File({"colorInteropID": "ocio:acescct_ap1_scene"}, {"RGB": make_radiance(0)}).write("a.exr")
    with pytest.raises(InputError, match="acescct_ap1_scene' is not supported"):
        read_image("a.exr")


@pytest.mark.parametrize("name", ["srgb.jpg", "display-p3.jpg", "adobe-rgb.jpg"])
def test_one_colour_in_three_profiles(cli, name):
    cli("infer input -o out.exr", FIXTURES / name)
    assert read_image("out.exr")[8, 8] == pytest.approx([0.7, 0.1, 0.1], abs=0.02)


@pytest.mark.parametrize(
    ("name", "minimum_psnr"),
    [("linear-prophoto.tif", 60), ("float-srgb-curve.tif", 60), ("pq.png", 60), ("hlg.png", 60), ("logluv.tif", 57.4)],
)
def test_hdr_encodings_match_their_truth(name, minimum_psnr):
    scores = hdrbench.score(read_hdr_image(FIXTURES / name), read_image(FIXTURES / "truth.exr"), metrics=["psnr_mu"])
    assert scores["psnr_mu"] > minimum_psnr
    assert is_hdr(FIXTURES / name)


def test_pq_is_in_nits_and_is_no_frame(cli):
    assert read_image(FIXTURES / "pq.png").max() == pytest.approx(980, abs=0.5)
    assert "PQ" in cli("infer input -o out.exr", FIXTURES / "pq.png", status=2).err
    assert "HLG" in cli("infer input -o out.exr", FIXTURES / "hlg.png", status=2).err


@pytest.mark.parametrize(
    "curve",
    [
        build_table_curve([]),
        build_table_curve([1.8 * 256]),
        build_table_curve(np.linspace(0, 1, 1024) ** 1.5 * 65535),
        build_parametric_curve(0, 2.6),
        build_parametric_curve(1, 1.8, 1.1, -0.1),
        build_parametric_curve(2, 2, 0.9, 0.05, 0.02),
        build_parametric_curve(3, 1 / 0.45, 1 / 1.099, 0.099 / 1.099, 1 / 4.5, 0.081),
        build_parametric_curve(4, 2, 0.9, 0.05, 0.2, 0.1, 0.01, 0.01),
    ],
    ids=range(8),
)
def test_icc_curves_equal_little_cms(curve):
    codes, profile = make_ramp_codes(), build_bt709_profile(curve)
    frame = read_frame(write_tiff(codes, profile))
    assert np.abs(transfer.encode_srgb(frame**2.2) - convert_with_little_cms(codes, profile))[:, 8:].max() < 1.01 / 255


def test_a_lookup_table_profile_is_applied():
    corners = np.indices((2, 2, 2)).reshape(3, -1).T[:, ::-1]  # exchanges red and blue
    xyz = corners @ [[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]]
    identity_curves = struct.pack(">6H", *[0, 65535] * 3)
    header = b"mft2\0\0\0\0\3\3\2\0" + pack_fixed_point(*np.eye(3).flat) + struct.pack(">HH", 2, 2)
    table = header + identity_curves + np.rint(xyz * 2**15).astype(">u2").tobytes() + identity_curves
    frame = read_frame(write_tiff(np.uint8([[[255, 0, 0]]]), build_profile({b"A2B0": table})))
    assert frame.ravel() == pytest.approx([0, 0, 1], abs=0.01)


def test_a_damaged_profile_is_named():
    with pytest.raises(InputError, match=r"a\.tif: .*ICC"):
        read_frame(write_tiff(make_ramp_codes(), build_bt709_profile(b"para")))


@pytest.mark.parametrize(
    ("chunks", "transfer_function", "exponent"),
    [
        ({}, None, 1),
        ({"gAMA": struct.pack(">I", 45455)}, "gamma", 1),
        ({"gAMA": struct.pack(">I", 100_000)}, "linear", 1 / 2.2),
        ({"gAMA": struct.pack(">I", 55556)}, "gamma", 1.8 / 2.2),
        ({"sRGB": b"\0", "gAMA": struct.pack(">I", 45455)}, "srgb", 1),
        ({"iCCP": b"sRGB\0\0" + zlib.compress(SRGB_PROFILE, 0)}, "srgb", 1),
        ({"cICP": bytes([1, 8, 0, 1]), "sRGB": b"\0"}, "linear", 1 / 2.2),
    ],
)
def test_png_chunks_declare_the_curve(chunks, transfer_function, exponent):
    codes = make_ramp_codes(16)
    path = write_png("a.png", codes, **chunks)
    assert read_header(path).transfer_function == transfer_function
    np.testing.assert_allclose(read_frame(path), (codes / 65535) ** exponent, rtol=1e-7 if exponent == 1 else 1e-4)
    np.testing.assert_allclose(read_frame(path, convert_colour=False), codes / 65535, rtol=1e-7)


@pytest.mark.parametrize(
    "chunks",
    [
        {"cICP": bytes([12, 13, 0, 1])},
        {"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)},
    ],
)
def test_png_chunks_declare_the_primaries(reference, chunks):
    codes = np.uint8([[[200, 120, 90], [255, 255, 255]]])
    linear = np.array(reference["srgb"])[codes] @ np.transpose(reference["matrices"]["P3-D65"])
    np.testing.assert_allclose(transfer.decode_srgb(read_frame(write_png("a.png", codes, **chunks))), linear, atol=1e-4)


def test_narrow_range_png():
    frame = read_frame(write_png("a.png", np.uint8([[[16, 235, 255]]]), cICP=bytes([1, 1, 0, 0])))
    assert frame.ravel().tolist() == [0, 1, 1]


def test_adobe_rgb_that_only_exif_declares():
    with PIL.Image.open(FIXTURES / "adobe-rgb.jpg") as image:
        exif = PIL.Image.Exif()
        exif.get_ifd(0x8769)[0xA005] = {1: "R03"}
        image.save("a.jpg", exif=exif, quality=100, subsampling=0, icc_profile=None)
    assert read_frame("a.jpg")[8, 8] ** 2.2 == pytest.approx([0.7, 0.1, 0.1], abs=0.02)
