"""The wall time of the methods that align with sequential loops, beside Table II of the HDT-HDR paper.

The paper's times were taken on other hardware, so they are a stated baseline and not a measured peer.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from measurement import Measurement

PUBLISHED_SECONDS = {"sen2012": 62, "hu2013": 80, "kalantari2017": 29}
TARGET_RATIO = 2
WARM_UP_SIDE = 40


def measure(scene_directory: Path, temporary_directory: Path) -> Iterator[Measurement]:
    """Time one prediction per method on all cores. `scene_directory` is a 1000x1500 bracket of Kalantari's set."""
    import safetensors.torch

    import hdrbench
    from hdrbench.processes import retain_freed_memory
    from hdrbench.zoo.kalantari import Kalantari

    retain_freed_memory()
    scene = hdrbench.read_scene(scene_directory)
    weights_path = temporary_directory / "kalantari.safetensors"
    safetensors.torch.save_file(Kalantari().state_dict(), weights_path)  # The time does not depend on the values.
    for name, published_seconds in PUBLISHED_SECONDS.items():
        model = hdrbench.load_model(name, weights_path if name == "kalantari2017" else None, device="cpu")
        model.predict(scene.frames[:, :WARM_UP_SIDE, :WARM_UP_SIDE], scene.times)  # This compiles the loops.
        start = time.perf_counter()
        model.predict(scene.frames, scene.times)
        seconds = time.perf_counter() - start
        yield Measurement(name, "Table II (stated, other hardware)", seconds, published_seconds, TARGET_RATIO)
