import numpy as np
import pytest
from helpers import ROOT, expose_frame, make_radiance
from hypothesis import given
from hypothesis import strategies as st

import hdrbench
from hdrbench import InputError, load_model

TIMES = np.array([1, 4, 16])
TOOLBOX_OUTPUTS = ROOT / "tests/fixtures/expansion"  # from Banterle's HDR Toolbox, on synthetic images


@pytest.mark.parametrize("image_name", "ab")
@pytest.mark.parametrize(
    ("variant", "options"),
    [("default", {}), ("sigma6", {"sigma_space": 6}), ("sigma6_video", {"sigma_space": 6, "threshold": 230})],
)
def test_rtmo_equals_the_toolbox(image_name, variant, options):
    case = np.load(TOOLBOX_OUTPUTS / "rtmo.npz")
    result = load_model("rtmo", **options).predict(case[f"{image_name}_ldr"][None] / 255)
    np.testing.assert_allclose(result, case[f"{image_name}_hdr_{variant}"], rtol=1e-5)


@pytest.mark.parametrize("image_name", "abc")
@pytest.mark.parametrize("version", [2009, 2017])
@pytest.mark.parametrize("denoise", [False, True])
def test_meo_equals_the_toolbox(image_name, version, denoise):
    case = np.load(TOOLBOX_OUTPUTS / "meo.npz")
    result = load_model(f"meo:version={version}:denoise={denoise}").predict(case[f"{image_name}_ldr"])
    np.testing.assert_allclose(result, case[f"{image_name}_hdr_{version}{'_denoise' * denoise}"], rtol=1e-5)


@given(st.integers(0, 255), st.integers(1, 255), st.integers(0, 500), st.floats(0.1, 10))
def test_meo_never_inverts(low, span, black_count, skew):
    codes = np.r_[np.zeros(black_count), np.minimum(low + span * np.linspace(0, 1, 200) ** skew, 255)].astype(np.uint8)
    result = load_model("meo").predict(np.repeat(codes[None, :, None], 3, 2))[0, :, 0]
    assert (np.diff(result) >= 0).all()
    assert result[-1] > 0


@pytest.mark.parametrize("name", ["merge", "deghost", "deghost:flow=false"])
def test_static_bracket_gives_its_radiance(name):
    truth = make_radiance(0) * 0.9
    result = load_model(name).predict([expose_frame(truth, time) for time in TIMES], TIMES)
    assert np.quantile(np.abs(result / truth - 1), 0.9) < 0.02


@given(
    st.sampled_from(["input", "rtmo", "meo", "merge", "deghost"]),
    st.integers(1, 70),
    st.integers(1, 70),
    st.integers(2, 5),
)
def test_any_size_and_order(name, height, width, frame_count):
    frames = np.random.default_rng(0).random((frame_count, height, width, 3)).round(1)
    times, model = 2.0 ** np.arange(frame_count), load_model(name)
    result = model.predict(frames, times)
    assert result.shape == (height, width, 3)
    assert result.min() >= 0
    assert (model.predict(frames[::-1], times[::-1] / 100) == result).all()


def test_deghost_beats_input_and_merge_on_the_sample():
    table = hdrbench.run(["merge", "deghost", "deghost:flow=false"], "sample-brackets", out=None)
    assert table.model.tolist() == ["deghost", "deghost:flow=false", "input", "merge"]


@pytest.mark.parametrize(
    ("name", "frames", "times", "cause"),
    [
        ("merge", np.zeros((1, 2, 2, 3)), None, "at least 2 frames"),
        ("merge", np.zeros((3, 2, 2, 3)), None, "3 exposure times"),
        ("input", np.full((1, 2, 2, 3), 255.0), None, "from 0 to 1"),
        ("input", np.zeros((1, 3, 2, 2)), None, "height x width x 3"),
    ],
)
def test_bad_arguments(name, frames, times, cause):
    with pytest.raises(InputError, match=cause):
        load_model(name).predict(frames, times)
