"""Prepare data, run HDR reconstruction models and get scores you can compare. docs/api.md lists the public names."""

from importlib import import_module
from typing import TYPE_CHECKING

from hdrbench.errors import InputError, TooSmallError
from hdrbench.version import __version__

if TYPE_CHECKING:
    from hdrbench.api.datasets import load_dataset
    from hdrbench.api.evaluation import run
    from hdrbench.api.preparation import prepare
    from hdrbench.api.scoring import ScoreAccumulator, score
    from hdrbench.data.scene_reader import read_scene
    from hdrbench.images import read_image, write_image
    from hdrbench.inference.loading import load_model
    from hdrbench.video.conversion import convert_video

__all__ = [
    "InputError",
    "ScoreAccumulator",
    "TooSmallError",
    "__version__",
    "convert_video",
    "load_dataset",
    "load_model",
    "prepare",
    "read_image",
    "read_scene",
    "run",
    "score",
    "write_image",
]

# Each is imported on first use, so that `import hdrbench` loads neither torch nor the image codecs.
_DEFINING_MODULES = {
    "ScoreAccumulator": "api.scoring",
    "convert_video": "video.conversion",
    "load_dataset": "api.datasets",
    "load_model": "inference.loading",
    "prepare": "api.preparation",
    "read_image": "images",
    "read_scene": "data.scene_reader",
    "run": "api.evaluation",
    "score": "api.scoring",
    "write_image": "images",
}


def __getattr__(name: str) -> object:
    if name == "metrics":
        return import_module("hdrbench.metrics")
    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'hdrbench' has no attribute {name!r}")
    return getattr(import_module(f"hdrbench.{_DEFINING_MODULES[name]}"), name)
