"""The array and tensor versions of each primitive against a plain definition."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from hdrbench.metrics.backend import correlation, filters, fourier
from hdrbench.metrics.backend.pointwise import LookupTable, interpolate_linearly
from hdrbench.metrics.backend.resize import ResizedPlane, resize_plane
from hdrbench.metrics.hdr_vdp.pyramid_filters import SP0, SP3

pytestmark = pytest.mark.parametrize("convert", [np.array, torch.tensor], ids=["array", "tensor"])
side_lengths = st.integers(17, 150)


def make_random_plane(*shape):
    return np.random.default_rng(0).random(shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-11, strict=True)


@given(height=side_lengths, width=side_lengths, filter_set=st.sampled_from([SP0, SP3]))
def test_correlation(convert, height, width, filter_set):
    plane = make_random_plane(height, width)
    for kernel in (filter_set.bands[-1], filter_set.lowpass):
        expected = ndimage.correlate(plane, kernel, mode="mirror")
        assert_close(correlation.correlate(convert(plane), [kernel])[0], expected)
    assert_close(correlation.correlate_and_decimate(convert(plane), filter_set.lowpass), expected[::2, ::2])
    assert_close(filters.compute_box_mean(convert(plane), 2), 2 + ndimage.uniform_filter(plane, 3, mode="constant"))


@given(height=st.integers(2, 150), width=st.integers(2, 150))
def test_fourier_filters(convert, height, width):
    plane, gain = make_random_plane(height, width), make_random_plane(height + 1, width + 1)
    full_gain = np.pad(gain, ((0, height - 1), (0, width - 1)), "reflect")
    for filter_type, mode in ((fourier.ZeroPaddedFilter, "constant"), (fourier.MirroredFilter, "symmetric")):
        expected = np.fft.ifft2(np.fft.fft2(np.pad(plane, ((0, height), (0, width)), mode)) * full_gain).real
        assert_close(filter_type(convert(gain)).apply(convert(plane)), expected[:height, :width])


def build_dense_resize_matrix(old_size, new_size):
    stretch = max(old_size / new_size, 1)
    radius = int(2 * stretch) + 2
    centres = (np.arange(new_size)[:, None] + 0.5) * old_size / new_size - 0.5
    t = abs(centres - np.arange(-radius, old_size + radius)) / stretch
    weights = np.select([t <= 1, t < 2], [1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2])
    return weights / weights.sum(1, keepdims=True) @ np.pad(np.eye(old_size), ((radius, radius), (0, 0)), "symmetric")


@given(old_shape=st.tuples(side_lengths, side_lengths), new_shape=st.tuples(side_lengths, side_lengths))
def test_resize(convert, old_shape, new_shape):
    plane = make_random_plane(*old_shape)
    vertical, horizontal = (build_dense_resize_matrix(*sizes) for sizes in zip(old_shape, new_shape, strict=True))
    expected = vertical @ plane @ horizontal.T
    assert_close(resize_plane(convert(plane), new_shape), expected)
    assert_close(ResizedPlane(convert(plane), new_shape).compute_rows(slice(5, new_shape[0] - 1)), expected[5:-1])


def test_interpolation(convert):
    positions, samples, knots = 8 * make_random_plane(20, 20) - 3, make_random_plane(7), np.linspace(-1, 3, 7)
    assert_close(interpolate_linearly(convert(positions), knots, samples), np.interp(positions, knots, samples))
    table = LookupTable(samples, -1, 3, convert(positions))
    assert_close(table.interpolate(convert(positions), 0.5), np.interp(positions + 0.5, knots, samples))
