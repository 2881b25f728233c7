import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from camera_helpers import TIMES, capture_bracket, compute_psnr_mu, make_textured_radiance, write_frames, write_jpeg
from helpers import ROOT, make_radiance, read_tree_bytes, write_bracket, write_pair

from hdrbench import load_model, read_image, read_scene, write_image
from hdrbench.images import read_hdr_image


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def test_bracket_by_directory_or_by_frames(cli, tmp_path):
    directory = write_bracket(tmp_path / "scene")
    output = cli("infer merge scene -o a.exr --preview")
    assert (output.out, output.err) == ("a.exr\n", "a.exr: found gamma 2.2; steps of 2, 2 stops, as declared\n")
    cli("infer merge scene/3.tif scene/1.tif scene/2.tif -o b.exr")
    (directory / "exposure.txt").unlink()
    cli("infer merge scene/2.tif scene/1.tif scene/3.tif --stops 0,-2,2 -o c.hdr")
    for name in ("a.exr", "b.exr", "c.hdr"):
        np.testing.assert_allclose(read_image(name), make_radiance(0), rtol=0.02)
    assert read_image("a.preview.jpg").shape == (48, 64, 3)


def test_s_curve_reaches_the_score_of_opencv(cli):
    shutil.copytree(ROOT / "tests/fixtures/camera/s-curve", "scene")
    assert "an estimated response curve" in cli("infer merge scene -o out.exr").err
    prediction, truth = read_image("out.exr"), read_image("scene/truth.exr")
    # The top of the curve is extrapolated, which leaves a gain error. The standard protocol fits a gain too.
    assert (gain := np.median(truth / prediction)) == pytest.approx(1, abs=0.03)
    assert compute_psnr_mu(prediction * gain, truth) > 56


def test_network_scores_as_with_the_true_curve_on_a_shaken_bracket(cli):
    radiance = read_image(ROOT / "datasets/sample/courtyard.exr")[130:330, 300:540].clip(0)
    radiance /= np.quantile(radiance, 0.999)
    frames, truth = capture_bracket(radiance, "s-curve", shake=20)
    write_frames("scene", frames)
    cli("infer ahdrnet.cc0 scene -o out.exr")
    with_true_curve = load_model("ahdrnet.cc0:align=flow").predict(capture_bracket(radiance, shake=20)[0], TIMES)
    uncorrected = load_model("ahdrnet.cc0").predict(frames, TIMES)
    actual, best, worst = (
        compute_psnr_mu(image, truth) for image in (read_image("out.exr"), with_true_curve, uncorrected)
    )
    assert actual > best - 0.5
    assert actual > worst + 5


def test_network_reaches_39_db_on_shaken_real_scenes(cli, shared):
    scores = []
    for name in ("PaulBunyanLow", "corridor_scene00", "pano_lobby_half"):
        radiance = read_image(shared / f"data/radiance/other/{name}.hdr")
        top, left = (side // 2 - 128 for side in radiance.shape[:2])
        radiance = radiance[top : top + 256, left : left + 256]
        frames, truth = capture_bracket(radiance / np.quantile(radiance, 0.999), "s-curve", shake=20)
        cli("infer ahdrnet.cc0 -o out.exr", write_frames(name, frames))
        prediction = read_image("out.exr")
        gain = np.median(truth) / np.median(prediction)
        scores.append(compute_psnr_mu((prediction * gain).clip(0, 1), truth.clip(0, 1)))
    assert np.mean(scores) > 39, scores


def test_measured_ratios_improve_deghost_on_man_standing(cli, shared):
    directory = shared / "data/brackets-with-truth/ManStanding"
    assert "found gamma 2.2; measured steps of 2.8" in cli("infer deghost -o out.exr", directory).err
    assert compute_psnr_mu(read_image("out.exr"), read_image(directory / "HDRImg.hdr")) > 49.8


def test_output_keeps_the_scale_of_the_declared_reference_exposure(cli):
    frames, truth = capture_bracket(make_textured_radiance() * 0.8, times=np.exp2([0.2, 2, 4.2]))
    write_frames("scene", frames)
    assert "measured steps of 1.8, 2.2 stops" in cli("infer merge scene -o out.exr").err
    assert compute_psnr_mu(read_image("out.exr"), truth) > 55


def test_calibration_and_alignment_can_be_turned_off(cli):
    frames, _ = capture_bracket(make_textured_radiance(), "s-curve", shake=6)
    write_frames("scene", frames)
    assert "assumed gamma 2.2" in cli("infer merge scene -o out.exr --response gamma --align none").err
    np.testing.assert_allclose(read_image("out.exr"), load_model("merge").predict(frames, TIMES), rtol=1e-4)


def test_deghost_is_not_aligned_twice(cli):
    write_frames("scene", capture_bracket(make_textured_radiance(), shake=6)[0])
    cli("infer deghost scene -o out.exr --response gamma")
    assert np.array_equal(read_image("out.exr"), load_model("deghost").predict(read_scene("scene").frames, TIMES))


@pytest.mark.parametrize(("response", "expected"), [("auto", 0.2176), ("srgb", 0.2140), ("linear", 0.5)])
def test_declared_response_of_one_photo(cli, response, expected):
    write_image("photo.png", np.full((4, 4, 3), 0.5))
    cli(f"infer input photo.png -o out.exr --response {response}")
    assert read_image("out.exr") == pytest.approx(expected, abs=1e-4)


def test_two_brackets_in_one_directory(cli):
    truths = [make_textured_radiance(seed, 48, 64) for seed in (0, 1)]
    frames = np.concatenate([capture_bracket(truth)[0] for truth in truths])
    for index, frame in enumerate(frames):
        write_jpeg(f"card/IMG_{index}.jpg", frame, ExposureTime=TIMES[index % 3] / 400)
    assert "a directory per bracket" in cli("infer merge card -o out.exr", status=2).err
    cli("infer merge card -o out")
    assert list_names("out") == ["IMG_0.exr", "IMG_3.exr"]
    for name, truth in zip(list_names("out"), truths, strict=True):
        assert compute_psnr_mu(read_image(f"out/{name}"), truth) > 45


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_directory_continues_past_a_damaged_photo(cli, suffix):
    for name in "abc":
        write_pair(f"photos/{name}/input{suffix}", f"photos/{name}/gt.hdr")
    Path(f"photos/b/input{suffix}").write_bytes(b"")
    assert f"b/input{suffix}: the file is empty" in cli("infer rtmo photos -o out", status=2).err
    assert list_names("out") == ["a_input.exr", "c_input.exr"]


def test_file_name_that_is_not_utf8(cli):
    latin_stem = os.fsdecode(b"caf\xe9")
    write_image("photos/a.png", np.full((4, 4, 3), 0.5))
    shutil.copy("photos/a.png", f"photos/{latin_stem}.png")
    cli("infer input photos -o out")
    assert list_names("out") == ["a.exr", f"{latin_stem}.exr"]


@pytest.mark.parametrize(
    "arguments",
    [
        "ldr -o gt",
        "ldr -o gt/",
        "ldr/b.png -o gt",
        "ldr -o previews --preview",
        "ldr/b.png -o previews/b.exr --preview",
    ],
)
def test_files_that_the_user_did_not_name_are_never_replaced(cli, tmp_path, arguments):
    write_image("ldr/a.png", np.full((4, 4, 3), 0.5))
    write_pair("ldr/b.png", "gt/b.exr")
    write_image("previews/b.preview.jpg", np.zeros((4, 4, 3)))
    original_files = read_tree_bytes(tmp_path)
    assert "an input or a truth, and would be overwritten" in cli(f"infer meo {arguments}", status=2).err
    assert read_tree_bytes(tmp_path) == original_files


@pytest.mark.parametrize("file_format", ["exr", "hdr", "pfm"])
def test_own_outputs_and_the_named_file_are_replaced(cli, file_format):
    write_image("photos/a.png", np.full((4, 4, 3), 0.5))
    Path(f"named.{file_format}").write_text("other content")
    cli(f"infer meo photos -o photos --preview --format {file_format}")
    cli(f"infer input photos -o photos --preview --format {file_format}")
    cli(f"infer input photos -o named.{file_format}")
    for path in (f"photos/a.{file_format}", f"named.{file_format}"):
        assert read_image(path) == pytest.approx(0.2176, rel=0.01)


@pytest.mark.parametrize("suffix", [".avif", ".jpg"])
def test_output_for_hdr_displays(cli, suffix):
    frames, truth = capture_bracket(make_textured_radiance())
    write_frames("scene", frames)
    for _ in range(2):  # the first output must not become a frame
        cli(f"infer merge scene -o scene/result{suffix}")
    nits = truth * 4 * 203  # the reference frame's white is diffuse white
    assert np.median(np.abs(read_hdr_image(f"scene/result{suffix}") / nits - 1)) < 0.03
    assert read_scene("scene").truth is None


@pytest.mark.parametrize("output", ["photos/a.jpg", "photos --format jpg", "link.jpg"])
def test_input_is_never_replaced(cli, tmp_path, output):
    write_image("photos/a.jpg", np.full((16, 16, 3), 0.5))
    Path("link.jpg").symlink_to("photos/a.jpg")
    original_files = read_tree_bytes(tmp_path)
    assert "is an input" in cli(f"infer meo photos -o {output}", status=2).err
    assert read_tree_bytes(tmp_path) == original_files


def test_output_is_not_taken_for_a_truth(cli):
    write_bracket(Path("scene"), truth=None)
    cli("infer merge scene -o scene/scene.exr --preview")
    assert read_scene("scene").truth is None


def test_directory_name_with_a_dot(cli):
    write_image("a.png", np.full((4, 4, 3), 0.5))
    cli("infer input a.png -o results.v2/")
    cli("infer input a.png -o results.v2 --format pfm")
    assert list_names("results.v2") == ["a.exr", "a.pfm"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("merge scene -o scene/HDRImg.hdr", "would be overwritten"),
        ("merge scene -o out.png", "the result is HDR"),
        ("merge scene -o out.webp", "cannot be written as .webp"),
        ("merge scene -o scene/exposure.txt/", "is a file"),
        ("merge scene/1.tif -o out.exr", "at least 2 frames"),
        ("merge scene scene/1.tif -o out.exr", "give frames or one directory"),
        ("merge missing -o out.exr", "no such file or directory"),
        ("merge scene --stops 0,2 -o out.exr", "2 values for 3 frames"),
        ("merge scene --stops 4,2,0 -o out.exr", "darker"),
        ("marge scene -o out.exr", "Did you mean merge"),
        ("deghost:flwo=false scene -o out.exr", "flwo"),
        ("input scene/HDRImg.hdr -o out.exr", "already an HDR image"),
        ("input scene/1.tif scene/1.tif -o out", "two inputs are called 1"),
        ("hdrformer scene --device cuda:9 -o out.exr", "not available"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, cause):
    write_bracket(tmp_path / "scene")
    assert cause in cli(f"infer {arguments}", status=2).err
    assert not list(tmp_path.glob("out*"))
