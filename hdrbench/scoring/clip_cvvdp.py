"""ColorVideoVDP's score of a whole clip, which is read one image at a time."""

import logging
import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from hdrbench.errors import InputError, TooSmallError
from hdrbench.images.types import Image

_MINIMUM_SIDE = 16
_PEAK_NITS = 1e10  # high enough to clip nothing, as in `metrics.cvvdp`


def is_cvvdp_installed() -> bool:
    return find_spec("pycvvdp") is not None


def compute_video_cvvdp(
    read_test: Callable[[int], Image],
    read_reference: Callable[[int], Image],
    length: int,
    frame_rate: float,
    ppd: float,
) -> float:
    """Compute ColorVideoVDP's quality with its temporal channels, on the display of `metrics.cvvdp`.

    Args:
        read_test: Returns the image with this index, as linear RGB (H, W, 3) in cd/m2.
        read_reference: The same for the truth.
        length: The number of images.
        frame_rate: Images per second.
        ppd: Pixels per degree of visual angle.

    Returns:
        The quality in just-objectionable differences: 10 for no visible change, and less for more.

    Raises:
        TooSmallError: A side is below 16 pixels.
        InputError: The score is undefined.
    """
    height, width = read_reference(0).shape[:2]
    if min(height, width) < _MINIMUM_SIDE:
        raise TooSmallError(
            f"ColorVideoVDP needs at least {_MINIMUM_SIDE}x{_MINIMUM_SIDE} pixels, not {width}x{height}"
        )
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # pycvvdp makes it warn without CUDA
    import pycvvdp
    import torch
    from pycvvdp.video_source import video_source

    display = pycvvdp.vvdp_display_photo_eotf(_PEAK_NITS, contrast=math.inf, source_colorspace="BT.709-linear")

    def convert_image(image: Image, colorspace: str) -> Any:
        return display.source_2_target_colorspace(torch.from_numpy(image).permute(2, 0, 1)[None, :, None], colorspace)

    class StreamedClip(video_source):  # type: ignore[misc]
        def get_video_size(self) -> tuple[int, int, int]:
            return height, width, length

        def get_frames_per_second(self) -> float:
            return frame_rate

        def get_test_frame(self, frame: int, device: object, colorspace: str) -> Any:
            return convert_image(read_test(frame), colorspace)

        def get_reference_frame(self, frame: int, device: object, colorspace: str) -> Any:
            return convert_image(read_reference(frame), colorspace)

    geometry = pycvvdp.vvdp_display_geometry((width, height), ppd=ppd)
    metric = pycvvdp.cvvdp(
        display_photometry=display, display_geometry=geometry, device=torch.device("cpu"), quiet=True
    )
    with torch.no_grad():
        score = float(metric.predict_video_source(StreamedClip())[0])
    if not math.isfinite(score):
        raise InputError("ColorVideoVDP is undefined for this clip")
    return score
