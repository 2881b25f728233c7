"""The networks' speed beside their official code, and their time per pixel at full size: one thread, float32."""

import multiprocessing
import runpy
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from measurement import Measurement, measure_best_times

SIDE = 256  # of the small scene and of the authors' tiles
SMALL_SIZE, FULL_SIZE = (SIDE, SIDE), (1000, 1500)  # height and width
MAX_TIME_PER_PIXEL_RATIO = 1.15
TILED_PEERS = ("hdr-transformer", "sctnet", "swinir")
SCALING_MODELS = ("hdt-hdr", "ahdrnet", "hdrformer", "hdrcnn.cc0", "expandnet", "safnet-s")


class Comparison(NamedTuple):
    """A model of the zoo, the official network that it is timed against, and the speed-ups to reach."""

    model_id: str
    peer_name: str
    small_size_target: float
    full_size_target: float | None = None
    gpu_target: float | None = None

    def get_target(self, device: str, size: tuple[int, int]) -> float | None:
        if device != "cpu":
            return self.gpu_target if size == FULL_SIZE else None
        return self.full_size_target if size == FULL_SIZE else self.small_size_target


COMPARISONS = (
    Comparison("hdt-hdr", "hdr-transformer", 3.6, gpu_target=3.0),
    Comparison("hdr-transformer", "hdr-transformer", 2.5, gpu_target=3.0),
    Comparison("hdrformer", "hdr-transformer", 12.0),
    Comparison("sctnet", "sctnet", 2.5),
    Comparison("ahdrnet", "ahdrnet", 1.5),
    *(Comparison(name, name, 2.0, 2.0) for name in ("swinir", "afunet")),
    *(Comparison(name, name, 1.0, 1.0) for name in ("kunet", "kunet-mask", "hdrunet", "maskhdr", "nhdrrnet")),
)


def measure(peers: Path, device: str, size: tuple[int, int]) -> Iterator[Measurement]:
    """Time each network against its official code, on a scene of `size` (height and width).

    `peers` is a Python file whose `build(name)` returns an official network for each name in its list `NAMES`.
    """
    height, width = size
    peer_names = runpy.run_path(str(peers))["NAMES"]
    time_peer = cache(lambda name: run_in_new_process(time_official_network, peers, name, device, size))
    for comparison in COMPARISONS:
        if comparison.peer_name in peer_names:
            yield Measurement(
                work=f"{comparison.model_id}, {height}x{width}",
                peer=f"official {comparison.peer_name}",
                cost=run_in_new_process(time_model, comparison.model_id, device, size),
                peer_cost=time_peer(comparison.peer_name),
                target=comparison.get_target(device, size),
            )


def measure_scaling(model_ids: tuple[str, ...] = SCALING_MODELS) -> Iterator[Measurement]:
    """Compare each model's CPU time per pixel at 1000x1500 with that at 256x256."""
    for model_id in model_ids:
        full_size_time, small_time = (
            run_in_new_process(time_model, model_id, "cpu", size) / (size[0] * size[1]) * 1e6
            for size in (FULL_SIZE, SMALL_SIZE)
        )
        work = f"{model_id}, per pixel at 1000x1500"
        yield Measurement(work, "itself at 256x256", full_size_time, small_time, MAX_TIME_PER_PIXEL_RATIO, "µs", True)


def run_in_new_process(function: Callable[..., float], *arguments: object) -> float:
    """Isolate a timing, since the allocator's settings and history determine much of it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def time_official_network(peers: Path, name: str, device: str, size: tuple[int, int]) -> float:
    """Time `forward`. `TILED_PEERS` take a large image in 256-pixel tiles, one at a time, as their tests do."""
    import torch

    from hdrbench.inference.tiling import use_cuda_precision

    network = runpy.run_path(str(peers))["build"](name).to(device).eval()
    if size == FULL_SIZE and name in TILED_PEERS:
        tile_count = -(size[0] // -SIDE) * -(size[1] // -SIDE)
        tiles = torch.rand(tile_count, 3, 1, 6, SIDE, SIDE)
    else:
        tiles = torch.rand(1, 3, 1, 6, *size)
    with torch.no_grad(), use_cuda_precision("ieee"):
        return time_on_one_thread(lambda: [network(*frames.to(device)).cpu() for frames in tiles], device)


def time_model(model_id: str, device: str, size: tuple[int, int]) -> float:
    """Time `predict` as `hdrbench run` calls it, with the card's `run_options` and the allocator's settings."""
    from hdrbench.inference.loading import parse_model_id
    from hdrbench.inference.profiling import load_model_for_timing
    from hdrbench.inference.synthetic_bracket import make_synthetic_bracket
    from hdrbench.processes import retain_freed_memory

    retain_freed_memory()
    run_options = parse_model_id(model_id)[0].run_options
    model = load_model_for_timing(model_id + "".join(f":{key}={value}" for key, value in run_options.items()), device)
    return time_on_one_thread(partial(model.predict, *make_synthetic_bracket(3, *size)), device)


def time_on_one_thread(call: Callable[[], object], device: str) -> float:
    """Return the shortest duration of five calls, or of as many as start within six seconds."""
    import torch

    torch.set_num_threads(1)
    if device != "cpu":
        call()  # loads the GPU's kernels
    clock = time.process_time if device == "cpu" else time.perf_counter
    return measure_best_times(call, budget_seconds=6, clock=clock)[0]
