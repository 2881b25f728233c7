import numpy as np
import pytest
from camera_helpers import TIMES, capture_bracket, compute_psnr_mu, make_textured_radiance

from hdrbench import load_model, read_scene
from hdrbench.data.frame_alignment import align_frames


@pytest.mark.parametrize("times", [TIMES[:2], TIMES, 2.0 ** np.arange(5)])
def test_shaken_frames_match_those_from_a_tripod(times):
    frames, truth = capture_bracket(make_textured_radiance(0, 200, 260), times=times, shake=20)
    expected, _ = capture_bracket(truth, times=times)
    aligned = align_frames(frames, times)
    assert np.array_equal(aligned[len(times) // 2], frames[len(times) // 2])
    assert np.abs(aligned - expected).mean() < 0.004 < np.abs(frames - expected).mean() / 5


def test_uncovered_border_comes_from_the_reference():
    frames, truth = capture_bracket(make_textured_radiance(0, 200, 260) / 16, shake=20)
    expected, _ = capture_bracket(truth)
    aligned = align_frames(frames, TIMES)
    np.testing.assert_allclose(aligned[0, :, :10], expected[0, :, :10], atol=1.5 / 255)
    np.testing.assert_allclose(aligned[2, :, -10:], expected[2, :, -10:], atol=1.5 / 255)


@pytest.mark.parametrize("model", ["deghost", "merge:align=flow"])
def test_clipped_border_has_no_streaks(model):
    radiance = make_textured_radiance(0, 300, 360) / 8
    radiance[100:200, :60] = np.where(np.arange(100) % 6 < 3, 0.4, 0.8)[:, None, None]
    frames, _ = capture_bracket(radiance, shake=20)
    border = load_model(model).predict(frames, TIMES)[100:150, :8, 1]
    assert np.abs(np.diff(border, axis=0)).max() < 0.03
    assert border.min() > 0.4


def test_static_bracket_is_unchanged():
    frames, _ = capture_bracket(make_textured_radiance() / 16, bits=16)
    assert np.array_equal(align_frames(frames, TIMES), frames)


def test_static_bracket_with_clipping_and_quantization_is_not_degraded():
    frames, truth = capture_bracket(make_textured_radiance())
    aligned, unaligned = (load_model(name).predict(frames, TIMES) for name in ("merge:align=flow", "merge"))
    assert compute_psnr_mu(aligned, truth) > compute_psnr_mu(unaligned, truth) - 1


@pytest.mark.parametrize("size", [(1, 1), (31, 200), (32, 32), (33, 900)])
def test_any_size(size):
    frames = np.random.default_rng(0).random((3, *size, 3), np.float32)
    aligned = align_frames(frames, TIMES)
    assert aligned.shape == frames.shape
    assert 0 <= aligned.min() <= aligned.max() <= 1
    assert np.array_equal(aligned, frames) == (min(size) < 32)


def test_pingpong_has_one_tower(shared):
    scene = read_scene(shared / "data/brackets/pingpong", response="auto")
    aligned = align_frames(scene.frames[:2], scene.times[:2])
    tower = np.s_[20:480, 180:310, 1]

    def correlate_with_reference(short_frame):
        exposed = np.minimum(short_frame[tower] * 4 ** (1 / 2.2), 1)
        return np.corrcoef(exposed.ravel(), scene.frames[1][tower].ravel())[0, 1]

    assert correlate_with_reference(scene.frames[0]) < 0.4
    assert correlate_with_reference(aligned[0]) > 0.95
