import numpy as np
import pytest
from camera_helpers import (
    RESPONSES,
    TIMES,
    capture_bracket,
    compute_psnr_mu,
    make_textured_radiance,
    measure_stops,
    write_frames,
)
from hypothesis import given
from hypothesis import strategies as st

from hdrbench import InputError, load_model, read_image, read_scene, write_image
from hdrbench.data.calibration.calibrator import calibrate_frames
from hdrbench.data.calibration.record import Calibration


def calibrate_and_merge(frames, times=TIMES):
    measured_times, calibration = calibrate_frames(frames, times)
    return load_model("merge").predict(frames, measured_times), calibration


@pytest.mark.parametrize(
    ("response", "expected"),
    [(name, name) for name in ("gamma", "srgb", "linear")]
    + [(name, "estimated") for name in ("s-curve", "filmic", "gamma 1.8")],
)
def test_response_is_recovered(response, expected):
    frames, truth = capture_bracket(make_textured_radiance(), response, bits=16 if response == "linear" else 8)
    merged, calibration = calibrate_and_merge(frames)
    assert (calibration.response, calibration.stops) == (expected, (0, 2, 4))
    assert compute_psnr_mu(merged, truth) > 48
    assert Calibration.model_validate_json(calibration.model_dump_json()) == calibration


@pytest.mark.parametrize("noise_variance", [0, 1e-4, 1e-3])
def test_gamma_frames_are_unchanged(noise_variance):
    linear = make_textured_radiance() * TIMES[:, None, None, None]
    linear += np.random.default_rng(0).normal(size=linear.shape) * np.sqrt(noise_variance * (linear + noise_variance))
    original = (linear.clip(0, 1) ** (1 / 2.2)).astype(np.float32)
    frames = original.copy()
    times, calibration = calibrate_frames(frames, TIMES)
    assert calibration.response == "gamma"
    assert np.array_equal(frames, original)
    assert times == pytest.approx(TIMES, rel=0.04)


@pytest.mark.parametrize(
    ("response", "true_stops"), [("gamma", [0, 2.3, 4.4]), ("gamma", [0, 1.8, 4]), ("s-curve", [0, 1.8, 4])]
)
def test_ratios_are_measured_despite_shake_and_a_moving_object(response, true_stops):
    frames, _ = capture_bracket(make_textured_radiance(1, 200, 260), response, np.exp2(true_stops), shake=12)
    for index, frame in enumerate(frames):
        frame[40:100, 20 + 60 * index : 70 + 60 * index] = RESPONSES[response](0.01 * 2 ** true_stops[index])
    _, calibration = calibrate_frames(frames, TIMES)
    assert calibration.stops == pytest.approx(true_stops, abs=0.06)
    assert "(declared: 2, 2)" in calibration.describe()


@pytest.mark.parametrize("white_level", [1023, 4095, 15871, 16383])
def test_reduced_white_level(white_level):
    frames, truth = capture_bracket(make_textured_radiance() * 0.98, bits=16)
    merged, calibration = calibrate_and_merge(np.rint(frames * white_level) / 65535)
    assert calibration.white_level == white_level
    assert merged.max() == pytest.approx(0.98, abs=0.005)
    assert compute_psnr_mu(merged, truth) > 60


@pytest.mark.parametrize("has_caption", [False, True])
def test_dark_bracket_is_not_rescaled(has_caption):
    frames, truth = capture_bracket(make_textured_radiance() / 100, bits=16)
    if has_caption:
        frames[:, :8, :30] = 0.8
    merged, calibration = calibrate_and_merge(frames)
    assert calibration.white_level is None
    np.testing.assert_allclose(merged[8:], truth[8:], rtol=0.01)


def test_film_fog_is_removed_from_16_frames():
    times, fog = 2.0 ** np.arange(16), np.array([13, 18, 16]) / 255
    codes, truth = capture_bracket(make_textured_radiance(2, 96, 128, contrast=2.2) / 4, "filmic", times, bits=16)
    grain = np.random.default_rng(0).normal(0, 0.5, codes.shape) * (codes < 1)
    frames = (np.rint((fog + (1 - fog) * codes) * 255 + grain).clip(0, 255) / 255).astype(np.float32)
    assert measure_stops(load_model("merge").predict(frames, times)) < 12
    merged, calibration = calibrate_and_merge(frames, times)
    assert calibration.black_level == pytest.approx(fog, abs=4 / 255)
    assert measure_stops(truth) > 14
    assert measure_stops(merged) == pytest.approx(measure_stops(truth), abs=0.4)


@pytest.mark.parametrize("frames_with_object", [[1], [0, 1, 2]])
def test_dark_object_in_a_hazy_scene_is_no_black_level(frames_with_object):
    frames, _ = capture_bracket(make_textured_radiance() * 0.3 + 0.02)
    for index in frames_with_object:
        frames[index, 30:110, 20 + 50 * index : 70 + 50 * index] = 0.1 * TIMES[index] ** (1 / 2.2)
    _, calibration = calibrate_frames(frames, TIMES)
    assert (calibration.response, calibration.black_level, calibration.stops) == ("gamma", None, (0, 2, 4))


def test_memorial_has_15_stops_and_no_fog(shared):
    scene = read_scene(shared / "data/brackets/memorial", response="auto")
    merged = load_model("merge").predict(scene.frames, scene.times)
    reference = read_image(shared / "data/radiance/other/memorial_o876.hdr")
    assert round(measure_stops(merged)) == round(measure_stops(reference)) == 15
    is_shadow = reference[..., 1] < np.quantile(reference[..., 1], 0.05)
    colours = [np.median(image[is_shadow], axis=0) for image in (merged, reference)]
    # Without calibration, red is 15% of these shadows and green 47%; the reference has 76% and 17%.
    assert colours[0] / colours[0].sum() == pytest.approx(colours[1] / colours[1].sum(), abs=0.08)


@pytest.mark.parametrize("kind", ["flat", "black", "white", "identical", "noise"])
def test_unmeasurable_frames_keep_gamma_and_their_times(kind):
    shape = (3, 48, 64, 3)
    original = {
        "flat": np.ones(shape) * np.reshape([0.2, 0.4, 0.7], (3, 1, 1, 1)),
        "black": np.zeros(shape),
        "white": np.ones(shape),
        "identical": np.stack([make_textured_radiance(0, 48, 64) ** 0.4] * 3),
        "noise": np.random.default_rng(0).random(shape),
    }[kind].astype(np.float32)
    frames = original.copy()
    times, calibration = calibrate_frames(frames, TIMES)
    assert np.array_equal(frames, original)
    assert times.tolist() == TIMES.tolist()
    assert calibration.describe() == "assumed gamma 2.2; steps of 2, 2 stops, as declared"


@given(
    st.sampled_from(list(RESPONSES)),
    st.lists(st.sampled_from([0, 0.33, 1, 2, 5]), min_size=0, max_size=3),
    st.integers(1, 50),
    st.integers(1, 50),
)
def test_any_bracket_stays_valid(response, steps, height, width):
    declared_times = np.exp2(np.cumsum([0, *steps]))
    frames, _ = capture_bracket(make_textured_radiance(height, height, width), response, declared_times)
    times, _ = calibrate_frames(frames, declared_times)
    assert 0 <= frames.min() <= frames.max() <= 1
    assert times[0] == 1
    assert times == pytest.approx(declared_times, rel=0.25)
    assert (np.diff(times) >= 0).all()


@pytest.mark.parametrize(("truth_scale", "expected_scale"), [(1, 2**0.2), (1000, 1000)])
def test_truth_follows_the_measured_times_only_in_the_shortest_frames_scale(truth_scale, expected_scale):
    frames, truth = capture_bracket(make_textured_radiance() * 0.8, times=np.exp2([0.2, 2, 4]))
    write_image(write_frames("scene", frames) / "HDRImg.exr", truth * truth_scale)
    assert read_scene("scene").times.tolist() == [1, 4, 16]
    np.testing.assert_allclose(read_scene("scene", response="auto").truth, truth * expected_scale, rtol=0.005)


def test_unknown_response():
    write_frames("scene", capture_bracket(make_textured_radiance(0, 8, 8))[0])
    with pytest.raises(InputError, match="auto, gamma, srgb, linear, got 'log'"):
        read_scene("scene", response="log")
