"""The rate at which `load_dataset` delivers patches, and the speed of `lite-bracket`."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import torch
from measurement import Measurement, measure_best_times

import hdrbench
from hdrbench.catalog.registry import get_packaged_directory
from hdrbench.processes import retain_freed_memory

SCENE_WIDTH, SCENE_HEIGHT = 1500, 1000
PATCH_SIZE = 128
TIMES = np.array([1, 4, 16])


def make_bracket(name: str, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return noisy frames, which move by two pixels each, and the truth, from one of the sample's panoramas."""
    panorama = hdrbench.read_image(get_packaged_directory("datasets") / f"sample/{name}.exr")
    truth = np.maximum(cv2.resize(panorama, (width, height)), 0) / np.float32(16 * np.median(panorama) * 4)
    exposures = np.stack([np.roll(truth, 2 * (index - 1), 1) * exposure for index, exposure in enumerate(TIMES)])
    noise = np.random.default_rng(0).normal(0, 0.003, exposures.shape)
    return np.clip(exposures ** (1 / 2.2) + noise, 0, 1).astype(np.float32), truth


def measure_patch_rate(directory: Path) -> Iterator[Measurement]:
    """Time 100 epochs of patches from full-size 16-bit brackets, including the first decoding of each."""
    for name in ("courtyard", "forest", "interior"):
        frames, truth = make_bracket(name, SCENE_WIDTH, SCENE_HEIGHT)
        scene_directory = directory / "sources" / name
        for index, frame in enumerate(frames):
            hdrbench.write_image(scene_directory / f"{index}.tif", frame, bits=16)
        hdrbench.write_image(scene_directory / "HDRImg.hdr", truth)
        (scene_directory / "exposure.txt").write_text("0\n2\n4\n")
    with mock.patch.dict(os.environ, HDRBENCH_HOME=str(directory / "home")):
        hdrbench.prepare("brackets-folder", directory / "sources", "data", test_share=0, jobs=1)
        scenes, patches = hdrbench.load_dataset("data"), hdrbench.load_dataset("data", patch_size=PATCH_SIZE)
    patch_count = 100 * len(patches)
    (patch_seconds,) = measure_best_times(
        lambda: [patches[n % len(patches)]["scene"] for n in range(patch_count)], round_count=1
    )
    (scene_seconds,) = measure_best_times(lambda: scenes[0], round_count=3)
    yield Measurement(
        f"A {PATCH_SIZE}x{PATCH_SIZE} patch of a {SCENE_WIDTH}x{SCENE_HEIGHT} bracket",
        "decoding the scene",
        1000 * patch_seconds / patch_count,
        1000 * scene_seconds,
        target=10,
        unit="ms",
    )


def measure_lite_bracket() -> Iterator[Measurement]:
    """Time `predict` at 1920x1080 on one thread."""
    retain_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    frames, _ = make_bracket("courtyard", 1920, 1080)
    models = (hdrbench.load_model(name, device="cpu") for name in ("lite-bracket", "deghost"))
    calls = (partial(model.predict, frames, TIMES) for model in models)
    seconds, deghost_seconds = measure_best_times(*calls, round_count=2)
    yield Measurement("`lite-bracket`, 1080p", "`deghost`", seconds, deghost_seconds, 2, is_ceiling=True)
