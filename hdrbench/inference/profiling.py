"""Measuring a model's size, operation count, latency and memory at a given image size."""

import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hdrbench.catalog.weights import has_weights
from hdrbench.inference.devices import choose_device
from hdrbench.inference.loading import build_network, load_model, parse_model_id, select_constructor_options
from hdrbench.inference.model import Model, get_example_frame_count
from hdrbench.inference.synthetic_bracket import make_synthetic_bracket
from hdrbench.processes import retain_freed_memory

_WARM_UP_SIDE = 64
_TIME_BUDGET_SECONDS, _MAX_RUN_COUNT = 3.0, 30


@dataclass(frozen=True)
class Profile:
    """The cost of one `predict` call. docs/export.md describes how each field is measured."""

    model: str
    width: int
    height: int
    frames: int
    device: str
    parameters: int | None
    macs: float | None
    macs_per_pixel: float | None
    latency_seconds: float
    frames_per_second: float
    peak_memory_bytes: int
    peak_device_memory_bytes: int | None
    run_count: int


def profile_model(model_id: str, height: int, width: int, device: str | None = None) -> Profile:
    """Measure a model in a process of its own, so that its peak memory does not depend on what ran before.

    Raises:
        InputError: The model cannot be loaded.
        RuntimeError: The model failed, or its process was killed.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=retain_freed_memory) as executor:
        return executor.submit(measure_model, model_id, height, width, device).result()


def load_model_for_timing(model_id: str, device: str | None) -> Model:
    """Load a model, with its initial weights if the trained ones are not installed. Its cost is the same."""
    card, options = parse_model_id(model_id)
    if "weights" in options or has_weights(card) or (card.weights and card.weights.file):
        return load_model(model_id, device=device)
    import safetensors.torch

    module = build_network(card, select_constructor_options(card, options)).get_source_module()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "initial.safetensors")
        safetensors.torch.save_file({name: value.contiguous() for name, value in module.state_dict().items()}, path)
        return load_model(model_id, path, device=device)


def measure_model(model_id: str, height: int, width: int, device: str | None) -> Profile:
    """Measure a model in this process."""
    model = load_model_for_timing(model_id, device)
    device = "cpu" if model.parameters == 0 else choose_device(device)  # classical methods use no GPU
    frame_count = get_example_frame_count(model.frames)
    model.predict(*make_synthetic_bracket(frame_count, _WARM_UP_SIDE, _WARM_UP_SIDE))
    frames, times = make_synthetic_bracket(frame_count, height, width)
    durations: list[float] = []
    while sum(durations) < _TIME_BUDGET_SECONDS and len(durations) < _MAX_RUN_COUNT:
        start_time = time.perf_counter()
        model.predict(frames, times)
        durations.append(time.perf_counter() - start_time)
    latency = statistics.median(durations)
    peak_memory, peak_device_memory = _get_peak_memory(), _get_peak_device_memory(device)
    macs_per_pixel = model.count_macs_per_pixel((height, width))
    return Profile(
        model=model_id,
        width=width,
        height=height,
        frames=frame_count,
        device=device,
        parameters=model.parameters,
        macs=macs_per_pixel and macs_per_pixel * height * width,
        macs_per_pixel=macs_per_pixel,
        latency_seconds=latency,
        frames_per_second=1 / latency,
        peak_memory_bytes=peak_memory,
        peak_device_memory_bytes=peak_device_memory,
        run_count=len(durations),
    )


def _get_peak_memory() -> int:
    """Return the peak resident size of this process in bytes."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _get_peak_device_memory(device: str) -> int | None:
    if not device.startswith("cuda"):
        return None
    import torch

    return torch.cuda.max_memory_allocated(device) or None
