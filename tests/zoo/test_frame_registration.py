"""The alignment steps of Kalantari's method and of DeepHDR."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parity import load_parity_case

from hdrbench.zoo.classical.homography import align_by_homography, estimate_homography
from hdrbench.zoo.classical.liu_flow.alignment import align_by_flow, estimate_frame_flow

TIMES = np.array([1.0, 4.0, 16.0])


def assert_flows_match(arrays):
    frames, times = arrays["ldr"] / 65535, 2.0 ** arrays["ev"]
    flows = [estimate_frame_flow(frames[1], frames[index], times[index] / times[1]) for index in (0, 2)]
    np.testing.assert_allclose(np.moveaxis(flows, 3, 1), arrays["flow"], rtol=0, atol=1e-4)


def test_flow_equals_the_official_code():
    assert_flows_match(load_parity_case("kalantari").arrays)


def test_flow_over_six_pyramid_levels_equals_the_official_code(shared):
    assert_flows_match(np.load(shared / "models/reference/kalantari/case_flow.npz"))


@given(height=st.integers(1, 12), width=st.integers(1, 70))
def test_flow_alignment_takes_any_size_and_thread_count(height, width):
    frames = np.random.default_rng(height).random((3, height, width, 3), np.float32)
    aligned = align_by_flow(frames, TIMES)
    assert aligned.shape == frames.shape
    assert 0 <= aligned.min() <= aligned.max() <= 1
    np.testing.assert_array_equal(aligned[1], frames[1])
    np.testing.assert_array_equal(align_by_flow(frames, TIMES, thread_count=2), aligned)


def make_static_bracket(height=180, width=240):
    stops = cv2.resize(
        np.random.default_rng(0).uniform(-8, -3, (30, 40)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    radiance = np.repeat(2 ** stops[..., None], 3, 2)
    return (np.minimum(radiance * TIMES[:, None, None, None], 1) ** (1 / 2.2)).astype(np.float32)


@pytest.mark.parametrize("index", [0, 2])
def test_known_homography_is_recovered(index):
    frames = make_static_bracket()
    motion = np.array([[1.01, 0.02, 6], [-0.02, 0.99, -4], [2e-5, 0, 1]])
    moved = frames.copy()
    moved[index] = cv2.warpPerspective(frames[index], motion, (240, 180), borderMode=cv2.BORDER_REFLECT)

    homography = estimate_homography(moved[index], frames[1], TIMES[index] / TIMES[1])
    corners = np.array([[[0.0, 0], [239, 0], [0, 179], [239, 179]]])
    assert np.abs(cv2.perspectiveTransform(corners, homography @ motion) - corners).max() < 1.5
    assert np.abs(align_by_homography(moved, TIMES) - frames).mean() < np.abs(moved - frames).mean() / 10


def test_uncovered_pixels_come_from_the_reference_frame():
    frames = make_static_bracket()
    moved = frames.copy()
    moved[0] = np.roll(frames[0], 20, axis=1)
    np.testing.assert_allclose(align_by_homography(moved, TIMES)[0, :, -15:], frames[0, :, -15:], atol=1e-6)


@pytest.mark.parametrize("contrast", [0, 1])
def test_frames_without_matching_features_are_unchanged(contrast):
    frames = contrast * np.random.default_rng(0).random((3, 96, 96, 3), np.float32)
    np.testing.assert_array_equal(align_by_homography(frames, TIMES), frames)
