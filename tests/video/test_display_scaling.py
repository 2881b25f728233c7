import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates
from video_helpers import make_frame

import hdrbench
from hdrbench.images.colour import compute_luminance
from hdrbench.images.display import compute_display_gain
from hdrbench.video.bilateral_grid import GRID_SHAPE, apply_gain_grid
from hdrbench.video.display_scaling import DisplayScaler


def scale_clip(predict, frames, duration_seconds=0.04):
    scaler = DisplayScaler()
    return [scaler.scale(predict(frame), frame, duration_seconds) for frame in frames]


def scale_still(predict, frame):
    prediction = predict(frame)
    return prediction * compute_display_gain(prediction, frame)


def make_entering_patch():
    frames = [make_frame() for _ in range(6)]
    for index, frame in enumerate(frames):
        frame[16:48, : 8 * index] = 1
    return frames


def measure_background_change(images):
    """Return the largest change, in stops, of the median pixel or the mean of the region beside the patch."""
    first, *others = (compute_luminance(image[:, 48:]) for image in images)
    changes = [(np.median(np.log2(other / first)), np.log2(other.mean() / first.mean())) for other in others]
    return np.abs(changes).max()


def predict_with_local_adaptation(frame):
    linear = frame**2.2
    return linear / (cv2.GaussianBlur(linear, (0, 0), 16) + 0.05)


@pytest.mark.parametrize("name", ["meo", "rtmo", "hdrcnn.cc0", "hdrformer", "lite-single"])
def test_a_white_patch_leaves_the_background_steady(name):
    images = scale_clip(hdrbench.load_model(name, device="cpu").predict, make_entering_patch())
    assert measure_background_change(images) < 0.02


def test_a_local_change_is_removed_too():
    frames = make_entering_patch()
    assert measure_background_change([scale_still(predict_with_local_adaptation, frame) for frame in frames]) > 0.1
    assert measure_background_change(scale_clip(predict_with_local_adaptation, frames)) < 0.02


def test_a_faithful_model_is_unchanged_by_motion_and_by_its_scale():
    scene, factors = make_frame(width=160), iter([1, 20_000, 1e-3, 5, 1, 1])
    frames = [scene[:, offset : offset + 96] * exposure for offset, exposure in enumerate([1, 1, 1, 0.9, 0.8, 0.8])]
    images = scale_clip(lambda frame: frame**2.2 * next(factors), frames)
    np.testing.assert_allclose(images, 203 * np.array(frames) ** 2.2, rtol=1e-3)


def test_a_cut_discards_the_corrections():
    predict, next_shot = hdrbench.load_model("meo").predict, 1 - make_frame(1)
    images = scale_clip(predict, [*make_entering_patch(), next_shot])
    np.testing.assert_allclose(images[-1], scale_still(predict, next_shot), rtol=1e-4)


def test_corrections_decay_over_minutes():
    predict, frames = hdrbench.load_model("meo").predict, make_entering_patch()
    images = scale_clip(predict, [frames[0], frames[-1], frames[-1], frames[-1]], duration_seconds=1200)
    assert measure_background_change(images) > 0.1
    np.testing.assert_allclose(images[-1], scale_still(predict, frames[-1]), rtol=0.01)


def test_a_pan_does_not_distort_the_tone_curve():
    scene = make_frame(width=256)
    frames = [scene[:, offset : offset + 96] for offset in range(0, 160, 4)]
    stops = np.log2(scale_clip(predict_with_local_adaptation, frames)[-1])
    assert (stops - np.log2(scale_still(predict_with_local_adaptation, frames[-1]))).std() < 0.1


def test_black_and_white_frames_stay_finite():
    frames = [np.full((8, 8, 3), value, np.float32) for value in (0, 0, 1, 1)]
    images = scale_clip(lambda frame: frame * 7, frames)
    assert [image.max() for image in images] == pytest.approx([0, 0, 203, 203], rel=1e-4)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 1000))
def test_the_gain_grid_equals_trilinear_interpolation(height, width, seed):
    rng = np.random.default_rng(seed)
    gains, frame = rng.random(GRID_SHAPE, np.float32), rng.random((height, width, 3), np.float32)
    rows, columns = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    positions = np.array([rows, columns, compute_luminance(frame)]) * (np.array(GRID_SHAPE) - 1)[:, None, None]
    expected = frame * map_coordinates(gains, positions, order=1, mode="nearest")[..., None]
    np.testing.assert_allclose(apply_gain_grid(frame, frame, gains), expected, atol=1e-4)
