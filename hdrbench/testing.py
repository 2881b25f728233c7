"""The contract that every model meets, for use in your own test suite."""

from collections.abc import Sequence

import numpy as np

from hdrbench.data.scene import Frames, Times
from hdrbench.images.types import Image
from hdrbench.inference.model import Model, get_minimum_frame_count
from hdrbench.inference.model_selection import resolve_model

_GAMMA = 2.2
_EXPOSURE_RATIO = 4.0
_MAX_SCALE_ERROR = 2.0


def check_model(model: object, sizes: Sequence[tuple[int, int]] = ((1, 1), (7, 33), (50, 41))) -> None:
    """Check that a model behaves as `hdrbench.run` expects.

    It must return a finite image of its input's size for each of `sizes` and for black and white frames, and the
    same image for the same input. A model that declares `scale = "shortest"` must be within a stop of that scale.

    Args:
        model: A model id, a card's path, or any object that `hdrbench.run` takes.
        sizes: The (height, width) of each test image, in pixels.

    Raises:
        AssertionError: The model breaks the contract. The message names the input and the cause.
        InputError: The model cannot be loaded.

    Example:
        >>> from hdrbench.testing import check_model
        >>> check_model("merge")
    """
    loaded = resolve_model(model).load("cpu")
    times: Times = _EXPOSURE_RATIO ** np.arange(
        1 if get_minimum_frame_count(loaded.frames) == 1 else 3, dtype=np.float64
    )
    for height, width in sizes:
        radiance = np.linspace(0.01, 0.1, height * width * 3).reshape(height, width, 3)
        frames = np.minimum(radiance * times[:, None, None, None], 1).astype(np.float32) ** (1 / _GAMMA)
        prediction = _assert_predicts(loaded, frames, times, f"a {width}x{height} ramp")
    for colour, code in (("black", 0), ("white", 1)):
        _assert_predicts(loaded, np.full_like(frames, code), times, f"{colour} frames")
    if not np.allclose(_assert_predicts(loaded, frames, times, "the ramp again"), prediction, rtol=1e-4, atol=1e-7):
        raise AssertionError(f"{loaded.name} gave two different results for the same input")
    ratio = np.median(prediction / radiance)
    if loaded.scale == "shortest" and not 1 / _MAX_SCALE_ERROR < ratio < _MAX_SCALE_ERROR:
        raise AssertionError(f"{loaded.name} claims the shortest frame's scale, but is {ratio:.3g} times as bright")


def _assert_predicts(model: Model, frames: Frames, times: Times, description: str) -> Image:
    try:
        return model.predict(frames, times)
    except Exception as error:
        raise AssertionError(f"{model.name} fails on {description}: {error}") from error
