"""Padding, tiling and batching leave a network's result unchanged, within the memory budget."""

import numpy as np
import pytest
import torch
from helpers import expose_frame, make_radiance
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from hdrbench.inference import tiling
from hdrbench.inference.tiling import choose_tile_size, pad_to_multiple, predict, reconstruct, split_axis
from hdrbench.zoo.expandnet import ExpandNet
from hdrbench.zoo.network import Network

ONE_TIME = np.ones(1)


class Blur(Network):
    """A 3x3 mean that records the shape of each input."""

    overlap = 4

    def __init__(self, **attributes):
        super().__init__()
        vars(self).update(attributes)
        self.input_shapes = []

    def forward(self, frames, times):
        assert len(times) == len(frames)
        self.input_shapes.append((len(frames), *frames.shape[3:]))
        return F.avg_pool2d(frames[:, 0], 3, 1, 1)


def make_frames(height, width):
    return np.random.default_rng(0).random((1, height, width, 3), np.float32)


@given(st.integers(1, 90), st.integers(1, 90), st.integers(16, 40))
def test_tiled_blur_equals_the_untiled_one(height, width, tile):
    frames = make_frames(height, width)
    np.testing.assert_allclose(predict(Blur(), frames, ONE_TIME, tile), predict(Blur(), frames, ONE_TIME), atol=1e-6)


@given(st.integers(100, 200), st.integers(100, 200), st.sampled_from([1, 4]))
def test_automatic_tiles_equal_the_untiled_result(height, width, multiple):
    frames, network = make_frames(height, width), Blur(multiple=multiple, floats_per_pixel=100_000)
    expected = predict(Blur(multiple=multiple), frames, ONE_TIME)
    np.testing.assert_allclose(predict(network, frames, ONE_TIME), expected, atol=1e-6)
    assert max(np.prod(shape) for shape in network.input_shapes) * 4 * 100_000 <= tiling.MEMORY_BUDGET_BYTES


@pytest.mark.parametrize(
    ("floats_per_pixel", "overlap", "multiple", "expected"),
    [(480, 32, 8, (1000, 1500)), (600, 32, 8, (1000, 784)), (700, 48, 1, (1000, 798))],
)
def test_automatic_tiles_compute_few_pixels_twice(floats_per_pixel, overlap, multiple, expected):
    network = Blur(floats_per_pixel=floats_per_pixel, overlap=overlap, multiple=multiple)
    assert choose_tile_size(network, (1, 3, 3, 1000, 1500), "auto") == expected
    assert len(split_axis(network, 1500, expected[1])) == (1 if expected[1] == 1500 else 2)


def test_network_can_raise_its_untiled_limit():
    network = Blur(floats_per_pixel=1000, max_untiled_pixels=1_500_000)
    assert choose_tile_size(network, (1, 3, 3, 1000, 1500), "auto") == (1000, 1500)
    assert choose_tile_size(network, (1, 3, 3, 1001, 1500), "auto") != (1001, 1500)


@pytest.mark.parametrize(("tile", "size", "batch_sizes"), [(32, (80, 80), [4, 4, 1]), ("authors", (300, 520), [4, 2])])
def test_batched_tiles_equal_single_tiles(tile, size, batch_sizes):
    frames, times, network = torch.rand(1, 1, 3, *size), torch.ones(1, 1), Blur()
    batched = reconstruct(network, frames, times, tile, batch_size=4)
    assert [shape[0] for shape in network.input_shapes] == batch_sizes
    torch.testing.assert_close(batched, reconstruct(network, frames, times, tile, batch_size=1))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_tiles_share_the_global_features(batch_size):
    torch.manual_seed(0)
    network, times = ExpandNet(), torch.ones(1, 1)
    frames = torch.from_numpy(expose_frame(make_radiance(0, 40, 128))).permute(2, 0, 1)[None, None]
    tiled = reconstruct(network, frames, times, 64, batch_size=batch_size)
    torch.testing.assert_close(tiled, reconstruct(network, frames, times), atol=1e-5, rtol=0)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 16), st.integers(1, 24))
def test_padding_equals_numpy_reflection(height, width, multiple, minimum_side):
    image = make_frames(height, width)[0, ..., 0]
    padded = pad_to_multiple(torch.from_numpy(image), multiple, minimum_side).numpy()
    for side, padded_side in zip(image.shape, padded.shape, strict=True):
        assert padded_side % multiple == 0 and 0 <= padded_side - max(side, minimum_side) < multiple
    padding = [(0, padded.shape[0] - height), (0, padded.shape[1] - width)]
    np.testing.assert_array_equal(padded, np.pad(image, padding, "reflect"))


def test_whole_image_steps_run_once_around_the_tiles():
    class Stepped(Blur):
        def prepare_frames(self, frames, times):
            return frames - frames.mean()

        def preprocess(self, frames):
            return F.pad(frames, (0, 7, 0, 5))

        def postprocess(self, image, input_size):
            return image[..., : input_size[0], : input_size[1]]

    frames = make_frames(50, 70)
    expected = predict(Blur(), frames - frames.mean(), ONE_TIME)
    np.testing.assert_allclose(predict(Stepped(), frames, ONE_TIME, 32), expected, atol=1e-6)
