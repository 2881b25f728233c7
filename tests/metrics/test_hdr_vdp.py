import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metric_helpers import make_hdr_pair

from hdrbench import metrics

VERSIONS = [(metrics.hdr_vdp2, metrics.HdrVdp2, 100), (metrics.hdr_vdp3, metrics.HdrVdp3, 10)]
for_both_versions = pytest.mark.parametrize(("function", "model", "best"), VERSIONS, ids=["2", "3"])


@pytest.mark.parametrize(("model", "tolerance"), [(metrics.HdrVdp2, 0.005), (metrics.HdrVdp3, 0.002)])
@pytest.mark.parametrize("ceiling", [100, np.inf])
def test_float32_is_accurate_beside_a_very_bright_source(model, tolerance, ceiling):
    test, reference = (image / 100 for image in make_hdr_pair(150, 200, noise=0.01))
    reference[20:23, 30:33], test[20:23, 30:33] = 1e6, min(1e6, ceiling)
    exact = model(reference, float64=True).quality(test)
    assert model(reference).quality(test) == pytest.approx(exact, abs=tolerance)


@for_both_versions
def test_a_model_is_reusable_and_keeps_its_own_reference(function, model, best):
    test, reference = (image[..., 0].copy() for image in make_hdr_pair())
    expected = [function(image, reference, "luminance") for image in (test, 3 * test, test)]
    observer = model(reference, "luminance")
    reference[:] = 0
    assert [observer.quality(image) for image in (test, 3 * test, test)] == expected


@for_both_versions
def test_more_noise_scores_lower(function, model, best):
    scores = [function(*make_hdr_pair(noise=noise)) for noise in (0, 0.03, 0.1, 0.3)]
    assert best == scores[0] > scores[1] > scores[2] > scores[3]


@for_both_versions
@given(height=st.integers(17, 70), width=st.integers(17, 70), ppd=st.floats(0.1, 2000))
def test_any_size_and_distance(function, model, best, height, width, ppd):
    test, reference = make_hdr_pair(height, width)
    assert 0 < function(test, reference, ppd=ppd) <= best
    assert function(reference, reference, ppd=ppd) == best


@for_both_versions
@pytest.mark.parametrize("encoding", ["rgb-bt.709", "sRGB-display"])
@pytest.mark.parametrize("value", [0, -5, 3e38, -3e38])
def test_extreme_values_give_a_number(function, model, best, encoding, value):
    _, image = make_hdr_pair(40, 40)
    extreme = np.full_like(image, value)
    for pair in ((extreme, image), (image, extreme)):
        assert -np.inf < function(*pair, encoding) <= best


def test_visibility_is_high_only_at_the_change():
    _, reference = make_hdr_pair(96, 96)
    test = reference.copy()
    test[20:26, 70:76] *= 2
    visibility = metrics.hdr_vdp2_map(test, reference)
    assert visibility.shape == (96, 96)
    assert visibility[20:26, 70:76].mean() > 0.9
    assert visibility[60:, :40].max() < 0.01


@for_both_versions
def test_scale_equals_scaled_copies(function, model, best):
    test, reference = (image / 1000 for image in make_hdr_pair())
    assert function(test, reference, scale=1000) == function(test * 1000, reference * 1000)


@for_both_versions
def test_nested_lists_are_accepted(function, model, best):
    test, reference = make_hdr_pair(20, 20)
    assert function(test.tolist(), reference.tolist()) == function(test, reference)
