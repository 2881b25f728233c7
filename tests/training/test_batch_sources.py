"""Patches of prepared datasets, and simulated streams."""

import math
from itertools import islice

import numpy as np
import torch
from helpers import make_radiance

from hdrbench.data.scene import Scene
from hdrbench.training.examples import InputFormat
from hdrbench.training.patches import Example, SamplingSettings
from hdrbench.training.recipe import read_recipe
from hdrbench.training.sampler import PatchSampler
from hdrbench.training.stream import SimulatedStream


def take_batches(source, first_step, count):
    return list(islice(source.iterate_batches(first_step), count))


def build_stream(**arguments):
    settings = read_recipe("hdt-hdr-stream").stream.model_copy(update={"size": 40, "patches_per_scene": 2})
    images = [make_radiance(seed) for seed in range(3)]
    return SimulatedStream(images, settings, InputFormat(3), SamplingSettings(batch=2, patch=16), **arguments)


def test_an_epoch_of_the_hdt_hdr_paper_covers_the_patch_grid():
    sampler = PatchSampler(None, [(1000, 1500)] * 74, read_recipe("hdt-hdr-paper").sampling, 0)
    assert sampler.steps_per_epoch == math.ceil(74 * 14 * 22 / 16)


def test_augmentation_transforms_frames_and_truth_alike():
    example = Example.from_scene(Scene("scene", make_radiance(0)[None], np.ones(1), make_radiance(0)), "one")
    sampling = SamplingSettings(
        batch=8, patch=12, subsample=(1, 3), flips=True, rotations=True, swap_colours=True, seek_highlights=0.5
    )
    (batch,) = take_batches(PatchSampler(lambda _: example, [(48, 64)], sampling, 0), 0, 1)
    torch.testing.assert_close(batch.frames[:, 0], batch.truth, atol=1e-5, rtol=0)
    assert len({patch.numpy().tobytes() for patch in batch.truth}) == 8


def test_a_stream_never_repeats_a_patch_and_depends_on_its_seed():
    batches = take_batches(build_stream(seed=0), 0, 9) + take_batches(build_stream(seed=1), 0, 9)
    assert len({patch.numpy().tobytes() for batch in batches for patch in batch.frames}) == 2 * 18


def test_a_stream_resumes_within_a_block_with_another_worker_count():
    expected = take_batches(build_stream(seed=0), 0, 14)[5:]
    torch.testing.assert_close(take_batches(build_stream(seed=0, worker_count=1), 5, 9), expected, rtol=0, atol=0)
