"""Whole commands: start-up, the demo, memory, a busy machine, parallel preparation, and growth with scene count."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from measurement import Measurement

import hdrbench

KEEP_GB = 0.2
MAX_DEMO_SECONDS = 120
MAX_MEGABYTES_PER_MEGAPIXEL = 125
# A child's peak memory starts at its parent's, so a small process starts each command.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process, workers included


def _measure_python(home: Path, *arguments: str, **variables: str) -> Cost:
    home.mkdir(exist_ok=True)
    environment = os.environ | {"HDRBENCH_HOME": str(home), **variables}
    command = [sys.executable, "-c", _TIMER, sys.executable, *arguments]
    process = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return Cost(*map(float, process.stdout.split()[-2:]))


def _measure_command(home: Path, arguments: str, **variables: str) -> Cost:
    return _measure_python(home, "-m", "hdrbench", *arguments.split(), **variables)


def _write_sources(directory: Path, count: int, height: int, width: int) -> None:
    rng = np.random.default_rng(0)
    for index in range(count):
        layers = (rng.normal(size=(height // cell, width // cell, 3)).astype(np.float32) for cell in (2, 8, 32))
        stops = sum(0.5 * (i + 1) * cv2.resize(layer, (width, height)) for i, layer in enumerate(layers))
        hdrbench.write_image(directory / f"{index}.exr", 2**stops)


def measure_start_up(directory: Path) -> Iterator[Measurement]:
    rounds = [
        (_measure_command(directory, "list").seconds, _measure_python(directory, "-c", "import torch").seconds)
        for _ in range(5)
    ]
    yield Measurement("`list`", "`import torch`", *map(min, zip(*rounds, strict=True)), 2)


def measure_demo(directory: Path) -> Iterator[Measurement]:
    command = "run --models all --datasets sample-single,sample-brackets"
    first, *others = (_measure_command(directory, command).seconds for _ in range(4))
    yield Measurement("`make demo`, after the install", "its limit", first, MAX_DEMO_SECONDS, 1, is_ceiling=True)
    yield Measurement("`make demo` again, with nothing changed", "its first run", min(others), first, 20)


def measure_score_memory(directory: Path) -> Iterator[Measurement]:
    height, width = 4000, 6000
    megapixel_count = height * width / 1e6
    _write_sources(directory, 2, height, width)
    megabytes_per_megapixel = _measure_command(directory, "score 0.exr 1.exr").megabytes / megapixel_count
    work = f"`score`, {height}x{width}, memory per megapixel"
    yield Measurement(work, "its limit", megabytes_per_megapixel, MAX_MEGABYTES_PER_MEGAPIXEL, 1, "MB", True)


def measure_busy_machine(directory: Path) -> Iterator[Measurement]:
    """Time `run` beside one busy process per core, where a fair share of the cores would take twice as long."""
    _measure_command(directory, "prepare sample-brackets --crop 176 --crops 1")
    for label, options in (("`run`", ""), ("`run --jobs 1`", " --jobs 1")):
        command = f"run --models ahdrnet.cc0 --datasets sample-brackets --no-cache{options}"
        idle = min(_measure_command(directory, command).seconds for _ in range(2))
        core_count = os.process_cpu_count() or 1
        competitors = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(core_count)]
        try:
            busy = _measure_command(directory, command).seconds
        finally:
            for competitor in competitors:
                competitor.kill()
                competitor.wait()
        yield Measurement(f"{label} beside {core_count} busy processes", "an idle machine", busy, idle, 2.5, "s", True)


def measure_preparation(directory: Path) -> Iterator[Measurement]:
    _write_sources(directory / "sources", 16, 1000, 1500)
    serial, parallel = (
        _measure_command(directory, f"prepare radiance-folder --from sources --as by{n} --crop 512 --jobs {n}")
        for n in (1, 2)
    )
    yield Measurement("`prepare`, 16 sources of 1000x1500, two jobs", "one job", parallel.seconds, serial.seconds, 1.7)


def measure_growth(directory: Path) -> Iterator[Measurement]:
    prepare = "prepare radiance-folder --from sources --as set --crop 192 --tone-mappers camera --test-share 1"
    commands = {
        "prepare": prepare,
        "run": "run --models rtmo",
        "report": "report",
        "check": "check --baseline gate.json",
    }
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for scenes in (3000, 300):
        _write_sources((home := directory / str(scenes)) / "sources", scenes // 10, 384, 512)
        for name, command in commands.items():
            if name == "check":
                _measure_command(home, f"{command} --update --models rtmo")
            costs[name].append(_measure_command(home, command, HDRBENCH_KEEP_GB=str(KEEP_GB)))
    for name, (large, small) in costs.items():
        yield Measurement(f"`{name}`, 3,000 scenes", "300 scenes", large.seconds, small.seconds, 11, "s", True)
        yield Measurement("its memory", "300 scenes", large.megabytes, small.megabytes, None, "MB", True)
    cached_bytes = sum(path.stat().st_size for path in (directory / "3000/results/predictions").rglob("*.npz"))
    yield Measurement("cached predictions", "their limit", cached_bytes / 1e6, KEEP_GB * 1e3, 1, "MB", True)
