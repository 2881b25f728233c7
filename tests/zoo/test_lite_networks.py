"""`lite-single` and `lite-bracket`, with their shipped weights."""

import numpy as np
import pytest
import torch
from helpers import ROOT, expose_frame, make_radiance

import hdrbench
from hdrbench.zoo.kernels.lite_single import render_with_tables
from hdrbench.zoo.lite_bracket import estimate_exposure_errors, estimate_shot_noise

TIMES = np.array([1, 4, 16])


@pytest.fixture(scope="module")
def lite_single():
    return hdrbench.load_model("lite-single", device="cpu")


def make_bracket(actual_times, size=(64, 96)):
    return np.stack([expose_frame(make_radiance(0, *size), time) for time in actual_times])


@pytest.mark.parametrize("name", ["lite-single", "lite-bracket"])
def test_the_weights_are_under_one_megabyte(name):
    assert (ROOT / f"models/{name}.cc0.safetensors").stat().st_size < 10**6


@pytest.mark.parametrize("seed", range(3))
def test_lite_single_has_a_fixed_scale_and_a_monotonic_grey_response(lite_single, seed):
    frame = expose_frame(make_radiance(seed, 64, 101), 4**seed)
    frame[0] = np.linspace(0, 1, 101)[:, None]
    grey_response = lite_single.predict(frame)[0]
    np.testing.assert_allclose(grey_response[50], 0.5**2.2, rtol=1e-3)
    assert (np.diff(grey_response[:80], axis=0) > 0).all()


def test_lite_single_resolves_codes_between_8_bit_steps(lite_single):
    frame = expose_frame(make_radiance(0), 4)
    frame[0] = np.linspace(100, 102, 64)[:, None] / 255
    assert (np.diff(lite_single.predict(frame)[0, :, 1]) > 0).all()


def test_lite_single_gives_one_result_in_training_with_tables_and_with_its_kernel(lite_single, monkeypatch):
    network = lite_single.module
    frames = torch.from_numpy(make_bracket([8, 16], (40, 56))).movedim(-1, 1)[:, None]
    assert (frames == 1).float().mean() > 0.05
    expected = network(frames, None).detach()
    with torch.inference_mode():
        with_tables = network(frames, None)
        monkeypatch.setitem(vars(network), "render_with_tables", lambda *inputs: render_with_tables(network, *inputs))
        with_kernel = network(frames, None)
    torch.testing.assert_close(with_tables, expected, rtol=3e-3, atol=1e-6)
    torch.testing.assert_close(with_kernel, with_tables, rtol=1e-3, atol=1e-6)


def test_exposure_errors_are_measured_despite_a_moving_object():
    frames = make_bracket(TIMES * [1.15, 1, 0.9])
    frames[[0, 2], :, :30] = frames[[0, 2], :, -30:]
    exposures = torch.from_numpy(frames**2.2).movedim(-1, 1)[None]
    errors = estimate_exposure_errors(exposures, torch.tensor(TIMES[None], dtype=torch.float32))
    assert errors[0].tolist() == pytest.approx([1.15, 1, 0.9], rel=0.01)


def test_lite_bracket_keeps_the_scale_of_the_reference_when_the_outer_times_are_wrong():
    prediction = hdrbench.load_model("lite-bracket").predict(make_bracket(TIMES * [1.15, 1, 1.15]), TIMES)
    assert np.median(prediction / make_radiance(0, 64, 96)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("name", ["lite-single", "lite-bracket"])
def test_tiles_leave_no_seams(name):
    frames = make_bracket(TIMES, (48, 1200))
    untiled, tiled = (
        hdrbench.load_model(name, tile=tile, align="none").predict(frames, TIMES) for tile in ("whole", 640)
    )
    assert np.abs(np.log((tiled + 1e-3) / (untiled + 1e-3))).max() < 0.02


@pytest.mark.parametrize("shot_noise", [2e-4, 2e-3])
def test_shot_noise_is_measured_despite_texture(shot_noise):
    generator = torch.Generator().manual_seed(0)
    signal = 0.1 + 0.1 * torch.rand(1, 1, 64, 64, generator=generator)
    exposure = signal + (shot_noise * signal).sqrt() * torch.randn(1, 3, 64, 64, generator=generator)
    assert estimate_shot_noise(exposure).item() == pytest.approx(shot_noise, rel=0.15)


def test_lite_bracket_keeps_detail_that_only_a_clean_reference_has():
    truth = np.random.default_rng(0).uniform(0.02, 0.04, (64, 64, 1)).astype(np.float32).repeat(3, 2)
    defocused = np.full_like(truth, 0.03)
    frames = np.stack([expose_frame(*pair) for pair in zip((defocused, truth, defocused), TIMES, strict=True)])
    np.testing.assert_allclose(hdrbench.load_model("lite-bracket").predict(frames, TIMES), truth, rtol=0.025)
