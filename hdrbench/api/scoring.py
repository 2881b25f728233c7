"""Applying a protocol to arrays or tensors."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from hdrbench.errors import InputError, TooSmallError
from hdrbench.files import PathLike
from hdrbench.images.types import Image
from hdrbench.metrics.backend.arrays import Array, is_tensor, to_numpy
from hdrbench.metrics.validation import check_finite
from hdrbench.scoring.protocols import override_protocol
from hdrbench.scoring.scorer import Scorer


def score(
    prediction: Array,
    truth: Array,
    protocol: PathLike = "standard",
    *,
    metrics: str | Sequence[str] = (),
    ppd: float | None = None,
) -> dict[str, float]:
    """Score a prediction against its truth under a protocol, as `hdrbench score` does for files.

    Args:
        prediction: Linear RGB as a floating-point NumPy array or torch tensor: one image (H x W x 3 or 3 x H x W)
            or a batch (B x H x W x 3 or B x 3 x H x W). CUDA tensors are scored on their device.
        truth: Linear RGB with the same number of images and the same height and width.
        protocol: The name of a protocol, or the path of its card.
        metrics: Metric keys that replace the protocol's.
        ppd: Pixels per degree that replace the protocol's.

    Returns:
        The value of each metric by key. For a batch, each image is scored separately and the values are averaged.

    Raises:
        InputError: If an argument is invalid, the shapes differ, or an image holds NaN or infinity.
        TooSmallError: If the images are too small for a metric; MS-SSIM needs 161x161 pixels.

    Example:
        >>> import numpy as np
        >>> truth = np.random.default_rng(0).random((32, 32, 3), np.float32)
        >>> score(4 * truth, truth, metrics=["ssim_mu", "hdr_vdp2"])  # `standard` removes the gain
        {'ssim_mu': 1.0, 'hdr_vdp2': 100.0}
    """
    accumulator = ScoreAccumulator(protocol, metrics=metrics, ppd=ppd)
    accumulator.update(prediction, truth)
    return accumulator.compute()


class ScoreAccumulator:
    """Averages a protocol's scores over the images of a validation loop. Every image has the same weight.

    The arguments are those of `score`.

    Example:
        >>> import numpy as np
        >>> accumulator = ScoreAccumulator("kalantari", metrics="psnr_l")
        >>> truth = np.full((2, 3, 16, 16), 0.5)
        >>> accumulator.update(truth + 0.1, truth)
        >>> accumulator.update(truth + 0.01, truth)
        >>> round(accumulator.compute()["psnr_l"], 2)
        30.0
        >>> accumulator.reset()
    """

    def __init__(
        self, protocol: PathLike = "standard", *, metrics: str | Sequence[str] = (), ppd: float | None = None
    ) -> None:
        self._protocol = override_protocol(str(protocol), [metrics] if isinstance(metrics, str) else metrics, ppd)
        self._image_scores: list[dict[str, float]] = []

    def update(self, prediction: Array, truth: Array) -> None:
        """Score one image or a batch. The arguments and errors are those of `score`; an error adds no image."""
        predictions, truths = _convert_to_batch(prediction, "prediction"), _convert_to_batch(truth, "truth")
        if predictions.shape != truths.shape:
            raise InputError(f"prediction has shape {tuple(prediction.shape)}, but truth has {tuple(truth.shape)}")
        device = str(prediction.device) if is_tensor(prediction) and prediction.is_cuda else "cpu"
        self._image_scores += [self._score_image(*pair, device) for pair in zip(predictions, truths, strict=True)]

    def compute(self) -> dict[str, float]:
        """Return the mean of each metric over the images added since the last `reset`.

        Raises:
            InputError: If no image has been added.
        """
        if not self._image_scores:
            raise InputError("no image has been scored; call update(prediction, truth) before compute()")
        return {key: fmean(values[key] for values in self._image_scores) for key in self._protocol.metrics}

    def reset(self) -> None:
        """Discard the scores of all images added so far."""
        self._image_scores = []

    def _score_image(self, prediction: Image, truth: Image, device: str) -> dict[str, float]:
        try:
            scorer = Scorer(self._protocol, truth, device, low_memory=True)
        except InputError as error:
            raise InputError(f"truth: {error}") from None
        scores = scorer.score(prediction)
        if scores.too_small:
            reason = next(iter(scores.too_small.values()))
            raise TooSmallError(f"{reason}; choose other metrics, as in metrics={list(scores.values) or ['psnr_mu']}")
        return scores.values


def _convert_to_batch(images: Array, name: str) -> Image:
    """Convert the argument `name` to a contiguous float32 array, B x H x W x 3."""
    if not (is_tensor(images) or isinstance(images, np.ndarray)):
        raise InputError(f"{name} must be a NumPy array or a torch tensor, got {type(images).__name__}")
    if not (images.is_floating_point() if is_tensor(images) else images.dtype.kind == "f"):
        raise InputError(f"{name} must hold linear floating-point values, got {images.dtype}")
    shape = tuple(images.shape)
    if len(shape) not in (3, 4) or 3 not in (shape[-3], shape[-1]) or 0 in shape:
        raise InputError(f"{name} must be H x W x 3 or 3 x H x W, or a batch of either, got shape {shape}")
    # If both layouts fit, each library's own convention decides.
    is_channels_first = shape[-3] == 3 and (shape[-1] != 3 or is_tensor(images))
    array = to_numpy(images.detach().float()) if is_tensor(images) else images
    batch = array.reshape(-1, *shape[-3:])
    batch = np.ascontiguousarray(np.moveaxis(batch, 1, -1) if is_channels_first else batch, np.float32)
    check_finite(batch, name)
    return batch
