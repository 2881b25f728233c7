"""The public HDR-VDP functions and classes, for one image at a time."""

from hdrbench.metrics.backend.arrays import Array, get_namespace
from hdrbench.metrics.colour import add_channel_axis
from hdrbench.metrics.hdr_vdp.base import VisualModel
from hdrbench.metrics.hdr_vdp.v2 import HdrVdp2Model
from hdrbench.metrics.hdr_vdp.v3 import HdrVdp3Model
from hdrbench.metrics.validation import REFERENCE_NAME, TEST_NAME, check_image, check_match, convert_to_float


class _Observer[Model: VisualModel]:
    """Validates the images that a visual model receives."""

    _model_type: type[Model]

    def __init__(
        self,
        reference: Array,
        encoding: str = "rgb-bt.709",
        ppd: float = 30.0,
        *,
        scale: float = 1.0,
        float64: bool = False,
        reusable: bool = True,
    ) -> None:
        model_type = self._model_type
        reference = check_image(reference, REFERENCE_NAME, model_type.name, model_type.pyramid.minimum_side)
        xp = get_namespace(reference)
        # Has the reference's shape, type and device, without keeping its memory alive.
        self._placeholder = xp.broadcast_to(xp.zeros_like(reference[:1, :1]), reference.shape)
        self._model = model_type(
            add_channel_axis(reference), encoding, ppd, scale=scale, float64=float64, reusable=reusable
        )

    def quality(self, test: Array) -> float:
        """Compute the score of `test`, which must have the reference's shape, array type and device."""
        return float(self._model.compute_quality(self._check_test(test)))

    def _check_test(self, test: Array) -> Array:
        test = convert_to_float(test, TEST_NAME)
        check_match(test, self._placeholder)
        return add_channel_axis(check_image(test, TEST_NAME, self._model.name))


class HdrVdp2(_Observer[HdrVdp2Model]):
    """HDR-VDP 2.2 for many test images against one reference, whose part of the work is done once.

    The arguments and errors are those of `hdr_vdp2`. With `float64=True` it reproduces the authors' code to 1e-8,
    and takes two to three times as long. With `reusable=False` it takes only one test image, and needs less memory.

    Example:
        >>> import numpy as np
        >>> reference = np.random.default_rng(0).uniform(1, 100, (32, 32, 3))
        >>> observer = HdrVdp2(reference)
        >>> observer.quality(reference) > observer.quality(1.1 * reference) > observer.quality(2 * reference)
        True
    """

    _model_type = HdrVdp2Model

    def visibility(self, test: Array) -> Array:
        """Compute P_map, H x W: the probability that an observer sees a difference at each pixel."""
        return self._model.compute_visibility(self._check_test(test))


class HdrVdp3(_Observer[HdrVdp3Model]):
    """HDR-VDP 3 for many test images against one reference. The arguments and errors are those of `HdrVdp2`."""

    _model_type = HdrVdp3Model


def hdr_vdp2(
    test: Array, reference: Array, encoding: str = "rgb-bt.709", ppd: float = 30.0, *, scale: float = 1.0
) -> float:
    """Compute the quality Q of HDR-VDP 2.2.2. It rises with the image size, so compare only equal sizes.

    Args:
        test: An H x W x 3 array or tensor, or H x W for the encoding `luminance`.
        reference: The same shape, array type and device as `test`.
        encoding: `rgb-bt.709` (linear RGB in cd/m2), `sRGB-display` (codes in [0, 1] on a display of 1 to 100 cd/m2)
            or `luminance` (cd/m2).
        ppd: Pixels per degree of visual angle.
        scale: A factor for the values of both images, such as cd/m2 per unit. It saves the memory of scaled copies.

    Returns:
        100 for no visible change, and less for more.

    Raises:
        InputError: If the images do not match or hold NaN or infinity, or another argument is invalid.
        TooSmallError: If a side is below 17 pixels.

    Example:
        >>> import numpy as np
        >>> reference = np.full((32, 32, 3), 100.0)
        >>> hdr_vdp2(reference, reference)
        100.0
    """
    return HdrVdp2(reference, encoding, ppd, scale=scale, reusable=False).quality(test)


def hdr_vdp2_map(
    test: Array, reference: Array, encoding: str = "rgb-bt.709", ppd: float = 30.0, *, scale: float = 1.0
) -> Array:
    """Compute HDR-VDP 2.2.2's P_map. The arguments and errors are those of `hdr_vdp2`.

    Returns:
        The probability that an observer sees a difference at each pixel, as an H x W array or tensor.

    Example:
        >>> import numpy as np
        >>> hdr_vdp2_map(np.full((32, 48, 3), 90.0), np.full((32, 48, 3), 100.0)).shape
        (32, 48)
    """
    return HdrVdp2(reference, encoding, ppd, scale=scale, reusable=False).visibility(test)


def hdr_vdp3(
    test: Array, reference: Array, encoding: str = "rgb-bt.709", ppd: float = 30.0, *, scale: float = 1.0
) -> float:
    """Compute the quality of HDR-VDP 3.0.7. The arguments and errors are those of `hdr_vdp2`; a side can be 13 pixels.

    Returns:
        The quality in just-objectionable differences (JOD): 10 for no visible change, and less for more.

    Example:
        >>> import numpy as np
        >>> reference = np.full((32, 32, 3), 100.0)
        >>> hdr_vdp3(reference, reference)
        10.0
    """
    return HdrVdp3(reference, encoding, ppd, scale=scale, reusable=False).quality(test)
