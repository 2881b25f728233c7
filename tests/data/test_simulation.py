import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, make_radiance
from hypothesis import given
from hypothesis import strategies as st

import hdrbench
from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.data.crops import Box
from hdrbench.data.simulation import response_curves
from hdrbench.data.simulation.camera import Sensor
from hdrbench.data.simulation.motion import simulate_bracket
from hdrbench.data.simulation.random_scenes import SceneSettings, simulate_random_bracket, simulate_random_single
from hdrbench.data.simulation.tone_mapping import apply_tone_mapper

VARIATIONS = sorted(name for name, field in CameraSettings.model_fields.items() if field.exclude_if)
VARIATIONS.remove("object_radius")
IDEAL_CAMERA = {"noiseless": 1, "sixteen_bit": 1}
TONE_MAPPING_SCRIPT = """
import sys, numpy, hdrbench
from hdrbench.data.simulation.tone_mapping import apply_tone_mapper
image = hdrbench.read_image(sys.argv[1])
numpy.save("frames", [apply_tone_mapper(image, name) for name in ("reinhard", "drago", "mantiuk")])
"""


def simulate(seed=0, radiance=None, **settings):
    radiance = make_radiance(0, 64, 64) if radiance is None else radiance
    return simulate_bracket("scene", radiance, Box(8, 8, 48), CameraSettings(**settings), np.random.default_rng(seed))


def measure_exposure_errors(scene):
    """Return the median ratio of each linearized frame to the truth at its nominal time."""
    ratios = scene.frames**2.2 / (scene.truth * scene.times[:, None, None, None])
    return np.nanmedian(np.where(scene.frames < 0.9, ratios, np.nan), axis=(1, 2, 3))


def test_a_still_ideal_bracket_is_the_truth_at_each_time():
    scene = simulate(still=1, uneven_stops=1, **IDEAL_CAMERA)
    expected = np.minimum(scene.truth * scene.times[:, None, None, None], 1) ** (1 / 2.2)
    np.testing.assert_allclose(scene.frames, expected, atol=2e-5)
    assert scene.times[2] != pytest.approx(scene.times[1] ** 2)


def test_mistiming_affects_only_the_outer_frames():
    errors = np.log2(
        [measure_exposure_errors(simulate(seed, still=1, mistimed=1, **IDEAL_CAMERA)) for seed in range(40)]
    )
    np.testing.assert_allclose(errors[:, 1], 0, atol=1e-3)
    assert errors[:, ::2].std() == pytest.approx(0.17, rel=0.25)


@pytest.mark.parametrize("variation", VARIATIONS)
def test_each_variation_changes_the_frames_and_is_unhashed_when_off(variation):
    assert not np.array_equal(simulate(curves=1, **{variation: 1}).frames, simulate(curves=1).frames)
    assert variation not in CameraSettings().model_dump()


@given(st.integers(0, 999))
def test_the_truth_is_aligned_with_the_reference_under_any_motion(seed):
    motion = dict.fromkeys(["deformed", "irregular", "occluding", "inconsistent", "tinted"], 1)
    scene = simulate(seed, motion=0.3, **motion, **IDEAL_CAMERA)
    np.testing.assert_allclose(scene.frames[1], np.minimum(scene.truth * scene.times[1], 1) ** (1 / 2.2), atol=2e-5)


def test_occluding_objects_cover_a_highlight_in_the_shortest_frame():
    radiance = np.full((64, 64, 3), 0.01, np.float32)
    radiance[24:40, 24:40] = 1

    def measure_highlight(**settings):
        scenes = [simulate(seed, radiance, shift=0, motion=0.3, **settings, **IDEAL_CAMERA) for seed in range(20)]
        return np.mean([scene.frames[0, 16:32, 16:32] < 0.5 * scene.frames[0].max() for scene in scenes])

    assert measure_highlight(occluding=1) > 2 * measure_highlight()


@pytest.mark.parametrize("noise_blur", [0, 0.8])
def test_noise_has_the_declared_variance(noise_blur):
    sensor = Sensor(1e-3, response_curves.apply_gamma, None, noise_blur=noise_blur, bits=16)
    linear = sensor.capture(np.full((128, 128, 3), 0.25, np.float32), np.random.default_rng(0)) ** 2.2
    assert linear.var() == pytest.approx(0.25e-3, rel=0.08)
    assert (np.corrcoef(linear[1:].ravel(), linear[:-1].ravel())[0, 1] > 0.5) == bool(noise_blur)


@given(st.integers(0, 999), st.sampled_from(["sample_naka_rushton_curve", "sample_power_curve"]))
def test_response_curves_rise_from_black_to_white(seed, sampler_name):
    codes = getattr(response_curves, sampler_name)(np.random.default_rng(seed))(np.linspace(0, 1, 200))
    assert codes[[0, -1]] == pytest.approx([0, 1])
    assert (np.diff(codes) > 0).all()


@given(st.integers(0, 999), st.integers(1, 60), st.sampled_from([simulate_random_single, simulate_random_bracket]))
def test_random_scenes_are_valid_for_any_source_size(seed, height, simulate_scene):
    image = make_radiance(seed, height, 40) * (np.arange(40) % 7 > 0)[:, None]  # with black columns
    settings = SceneSettings(
        size=24,
        zoomed=0.5,
        recoloured=0.5,
        tone_mappers=["reinhard", "drago", "mantiuk", "camera"],
        camera=CameraSettings(**dict.fromkeys(VARIATIONS, 0.5)),
    )
    scene = simulate_scene([image], settings, np.random.default_rng(seed))
    assert scene.frames.shape[1:] == scene.truth.shape == (24, 24, 3)
    assert 0 <= scene.frames.min() <= scene.frames.max() <= 1
    assert np.isfinite(scene.truth).all()


def test_tone_mapping_black_pixels_gives_the_same_frames_without_avx():
    path = ROOT / "datasets/sample/interior.exr"
    environment = os.environ | {"OPENCV_CPU_DISABLE": "AVX2,AVX,FMA3,FP16", "OPENCV_IPP": "disabled"}
    subprocess.run([sys.executable, "-c", TONE_MAPPING_SCRIPT, path], env=environment, check=True)
    image = hdrbench.read_image(path)
    expected = [apply_tone_mapper(image, name) for name in ("reinhard", "drago", "mantiuk")]
    assert np.abs(np.load("frames.npy") - expected).mean() < 0.1 / 255
