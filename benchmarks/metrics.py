"""The speed of the metrics beside other implementations, on one thread and in float32."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytorch_msssim
import scipy.io
import torch
from measurement import Measurement, measure_best_times
from skimage.metrics import structural_similarity
from threadpoolctl import threadpool_limits
from torchmetrics.functional import image as torchmetrics_image

from hdrbench import metrics
from hdrbench.metrics import batched
from hdrbench.metrics.backend.resize import build_resize_matrix

type Pair = tuple[np.ndarray, np.ndarray]

FULL_SHAPE = (1000, 1500)
PEAK_NITS = 1000
TIME_BUDGET_SECONDS = 1.5
OCTAVE_PROGRAM = """
warning off; pkg load {packages}; fftw('threads', 1); load pair.mat; addpath(genpath(code_directory));
start = cputime; quality = {call}; printf('%f %f', cputime - start, quality);
"""


class OctavePeer(NamedTuple):
    """One version of the authors' HDR-VDP code."""

    label: str
    function: Callable[..., float]
    directory_name: str
    packages: str
    call: str
    tolerance: float


OCTAVE_PEERS = (
    OctavePeer(
        "HDR-VDP-2.2", metrics.hdr_vdp2, "hdrvdp-2.2.2", "image", "hdrvdp(test, reference, 'rgb-bt.709', 30).Q", 0.005
    ),
    OctavePeer(
        "HDR-VDP-3",
        metrics.hdr_vdp3,
        "hdrvdp-3.0.7",
        "image statistics",
        "hdrvdp3('quality', test, reference, 'rgb-bt.709', 30, {'use_gpu', false, 'quiet', true}).Q_JOD",
        0.002,
    ),
)


def measure_metrics(temporary_directory: Path, hdr_vdp_directory: Path | None) -> Iterator[Measurement]:
    """Time the per-image metrics. `hdr_vdp_directory` holds the authors' `hdrvdp-2.2.2` and `hdrvdp-3.0.7`."""
    pair = make_pair()
    with limit_to_one_thread():
        yield from measure_beside_scikit_image(pair)
        if hdr_vdp_directory:
            for peer in OCTAVE_PEERS:
                yield measure_beside_octave(peer, pair, temporary_directory, hdr_vdp_directory)


def measure_batched_metrics(device: str) -> Iterator[Measurement]:
    """Time `batched`, forward alone and with the backward pass, on training patches and on a full-size image."""
    pair = make_pair()
    with limit_to_one_thread():
        # No implementation of MS-SSIM takes 128x128 pixels.
        for name, patch_side in (("ssim", 128), ("ms_ssim", 176)):
            for shape in ((16, patch_side, patch_side), (1, *FULL_SHAPE)):
                yield from measure_beside_torch_peers(
                    name, [make_batch(encode_mu_law(image), shape, device) for image in pair]
                )
        for name in ("psnr", "pu21_psnr", "pu21_ssim", "hdr_vdp2", "hdr_vdp3"):
            for shape in ((16, 128, 128), (1, *FULL_SHAPE)):
                yield measure_backward_cost(name, [make_batch(image, shape, device) for image in pair])


def measure_beside_scikit_image(pair: Pair) -> Iterator[Measurement]:
    peer = partial(
        structural_similarity, data_range=1.0, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    images = [encode_mu_law(image) for image in pair]
    calls = (partial(function, *images) for function in (metrics.ssim, metrics.ms_ssim, peer))
    ssim_seconds, ms_ssim_seconds, peer_seconds = time_uncached(*calls)
    size = format_shape(FULL_SHAPE)
    yield Measurement(f"SSIM, {size}", "scikit-image", ssim_seconds, peer_seconds, 6)
    yield Measurement(f"MS-SSIM, {size}", "scikit-image's single-scale SSIM", ms_ssim_seconds, peer_seconds, 4)


def measure_beside_octave(
    peer: OctavePeer, pair: Pair, temporary_directory: Path, hdr_vdp_directory: Path
) -> Measurement:
    """Time our function before and after one call of the authors' code, and check that both give the same score."""
    call = partial(peer.function, *pair)
    (seconds_before,) = time_uncached(call)
    code_directory = (hdr_vdp_directory / peer.directory_name).resolve(strict=True)
    variables = {"test": np.float64(pair[0]), "reference": np.float64(pair[1]), "code_directory": str(code_directory)}
    scipy.io.savemat(temporary_directory / "pair.mat", variables)
    output = subprocess.check_output(
        ["octave-cli", "--eval", OCTAVE_PROGRAM.format(packages=peer.packages, call=peer.call)],
        cwd=temporary_directory,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    # Without its compiled MEX files, the authors' code prints warnings, which fail to parse here.
    peer_seconds, peer_quality = map(float, output.split())
    np.testing.assert_allclose(call(), peer_quality, atol=peer.tolerance)
    seconds = min(seconds_before, *time_uncached(call))
    work = f"{peer.label}, {format_shape(FULL_SHAPE)}"
    return Measurement(work, "the authors' code in Octave", seconds, peer_seconds, 45)


def measure_beside_torch_peers(name: str, batches: list[torch.Tensor]) -> Iterator[Measurement]:
    torchmetrics_names = {"ssim": "structural", "ms_ssim": "multiscale_structural"}
    peers = {
        "pytorch-msssim": getattr(pytorch_msssim, name),
        "torchmetrics": getattr(torchmetrics_image, f"{torchmetrics_names[name]}_similarity_index_measure"),
    }
    functions = [partial(function, data_range=1.0) for function in (getattr(batched, name), *peers.values())]
    for label, run in (("forward", run_forward), ("forward and backward", run_forward_and_backward)):
        calls = (partial(run, function, *batches) for function in functions)
        seconds, *peer_times = time_uncached(*calls, clock=select_clock(batches[0]))
        peer_seconds, peer = min(zip(peer_times, peers, strict=True))
        work = f"`batched.{name}`, {format_shape(batches[0].shape)}, {label}"
        yield Measurement(work, f"{peer}, the faster of two", seconds, peer_seconds, 2 if batches[0].is_cpu else None)


def measure_backward_cost(name: str, batches: list[torch.Tensor]) -> Measurement:
    calls = (partial(run, getattr(batched, name), *batches) for run in (run_forward_and_backward, run_forward))
    times = time_uncached(*calls, clock=select_clock(batches[0]))
    work = f"`batched.{name}`, {format_shape(batches[0].shape)}, forward and backward"
    return Measurement(work, "forward alone", *times, is_ceiling=True)


def run_forward(function: Callable[..., torch.Tensor], test: torch.Tensor, reference: torch.Tensor) -> float:
    return function(test, reference).sum().item()


def run_forward_and_backward(
    function: Callable[..., torch.Tensor], test: torch.Tensor, reference: torch.Tensor
) -> float:
    test = test.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(function(test, reference).sum(), test)
    return gradient[0, 0, 0, 0].item()  # waits for the device


def make_pair() -> Pair:
    """Make a clipped and noisy test image and its reference, in cd/m2, with detail at every scale."""
    rng, (height, width) = np.random.default_rng(0), FULL_SHAPE
    layers = (rng.normal(size=(height // cell, width // cell, 3)) for cell in (2, 8, 32, 128))
    stops = 5 + sum(0.5 * (index + 1) * cv2.resize(layer, (width, height)) for index, layer in enumerate(layers))
    test = np.minimum(2 ** (stops + rng.normal(0, 0.1, stops.shape)), PEAK_NITS / 2)
    return test.astype(np.float32), (2**stops).astype(np.float32)


def encode_mu_law(nits: np.ndarray) -> np.ndarray:
    return metrics.mu_law(nits / PEAK_NITS)


def make_batch(image: np.ndarray, shape: tuple[int, int, int], device: str) -> torch.Tensor:
    """Cut `shape[0]` patches of `shape[1:]` pixels from `image`."""
    count, height, width = shape
    patches = torch.from_numpy(image).unfold(0, height, height).unfold(1, width, width).flatten(0, 1)
    return patches[:count].contiguous().to(device)


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def select_clock(batch: torch.Tensor) -> Callable[[], float]:
    return time.process_time if batch.is_cpu else time.perf_counter


def time_uncached(*calls: Callable[[], object], clock: Callable[[], float] = time.process_time) -> list[float]:
    """Return the shortest time of each call, without the resizing matrices that the metrics keep between calls."""

    def call_uncached(call: Callable[[], object]) -> None:
        build_resize_matrix.cache_clear()
        call()

    uncached_calls = (partial(call_uncached, call) for call in calls)
    return measure_best_times(*uncached_calls, budget_seconds=TIME_BUDGET_SECONDS, clock=clock)


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    opencv_threads, torch_threads = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(opencv_threads)
        torch.set_num_threads(torch_threads)
