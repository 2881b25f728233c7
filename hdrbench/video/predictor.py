"""Running a single-image model over the frames of a clip."""

from collections.abc import Callable
from dataclasses import replace

from hdrbench.errors import InputError
from hdrbench.images.types import Image
from hdrbench.inference.model import Model, get_minimum_frame_count


def start_clip(model: Model) -> Callable[[Image], Image]:
    """Return the function that predicts the frames of one clip, in order.

    A user's object or torch module that has a `start_clip()` method may keep state from frame to frame. That method
    is called here, and an object is first copied in its initial state. Other objects are copied for every frame.

    Args:
        model: A model that accepts one frame.

    Returns:
        A function from a display-encoded frame (H, W, 3) to linear RGB (H, W, 3) in the model's own scale.

    Raises:
        InputError: The model needs a bracket.

    Example:
        >>> import hdrbench, numpy
        >>> predict = start_clip(hdrbench.load_model("input"))
        >>> predict(numpy.full((4, 6, 3), 0.5, numpy.float32)).shape
        (4, 6, 3)
    """
    if (frame_count := get_minimum_frame_count(model.frames)) > 1:
        raise InputError(f"{model.name} needs a bracket of {frame_count} frames; video needs a single-image model")
    if model.create_clip_method:
        return replace(model, method=model.create_clip_method()).predict
    if callable(reset_state := getattr(model.module, "start_clip", None)):
        reset_state()
    return model.predict
