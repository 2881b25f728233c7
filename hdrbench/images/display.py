"""Output for HDR displays: the rule that scales a prediction to cd/m2, and PQ AVIF and gain-map JPEG files."""

from pathlib import Path

import numpy as np

from hdrbench.errors import InputError
from hdrbench.files import PathLike, write_file
from hdrbench.images.colour import compute_channel_maximum, compute_luminance
from hdrbench.images.io import attribute_errors_to
from hdrbench.images.raster import JPEG_SUFFIXES
from hdrbench.images.sampling import sample_pixels
from hdrbench.images.transfer import DIFFUSE_WHITE_NITS, decode_gamma
from hdrbench.images.types import Image

DISPLAY_SUFFIXES = (".avif", *JPEG_SUFFIXES)
_WELL_EXPOSED_CODES = (0.2, 0.9)
_MIN_WELL_EXPOSED_FRACTION = 0.01


def compute_display_gain(prediction: Image, frame: Image) -> float:
    """Return the factor that converts a prediction of any scale to cd/m2, with diffuse white at 203.

    The frame is taken as a gamma 2.2 image whose white is 203 cd/m2. The factor is the median ratio of that luminance
    to the prediction's over the well-exposed pixels, whose largest channel is between 0.2 and 0.9. If fewer than 1 % of
    the pixels are well exposed, all non-black pixels count.

    Args:
        prediction: Linear RGB, (H, W, 3).
        frame: The display-encoded input, or a bracket's reference frame, (H, W, 3) in [0, 1].

    Example:
        >>> frame = np.full((4, 4, 3), 0.5, np.float32)
        >>> round(compute_display_gain(10 * frame**2.2, frame), 1)
        20.3
    """
    codes = sample_pixels(frame)
    frame_luminance, predicted_luminance = map(compute_luminance, (decode_gamma(codes), sample_pixels(prediction)))
    is_positive = (frame_luminance > 0) & (predicted_luminance > 0)
    if not is_positive.any():
        return DIFFUSE_WHITE_NITS / max(float(prediction.max()), 1)
    brightest_codes = compute_channel_maximum(codes)
    lowest, highest = _WELL_EXPOSED_CODES
    is_well_exposed = is_positive & (brightest_codes >= lowest) & (brightest_codes <= highest)
    selected = is_well_exposed if is_well_exposed.mean() >= _MIN_WELL_EXPOSED_FRACTION else is_positive
    ratios = frame_luminance[selected].astype(np.float64) / predicted_luminance[selected]
    return DIFFUSE_WHITE_NITS * float(np.median(ratios))


def write_display_image(path: PathLike, prediction: Image, frame: Image) -> None:
    """Scale a prediction by `compute_display_gain`, and write it for HDR displays, marked as generated.

    Args:
        path: `.avif` for 10-bit PQ with BT.2020 primaries, or `.jpg` for a gain-map JPEG whose primary image is
            `frame`. Both clip at 10,000 cd/m2, and `read_hdr_image` returns both in cd/m2.
        prediction: Linear RGB of any scale, (H, W, 3).
        frame: The display-encoded input, or a bracket's reference frame, (H, W, 3) in [0, 1].

    Raises:
        InputError: The suffix is another, the shapes differ, or the image is too large for the format.

    Example:
        >>> from hdrbench.images import read_hdr_image
        >>> frame = np.full((16, 16, 3), 0.5, np.float32)
        >>> write_display_image("photo.avif", frame**2.2, frame)
        >>> round(float(read_hdr_image("photo.avif").mean()))
        44
    """
    path = Path(path)
    if path.suffix.lower() not in DISPLAY_SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {' '.join(DISPLAY_SUFFIXES)}")
    if prediction.shape != frame.shape:
        raise InputError(f"{path}: the prediction has shape {prediction.shape}, but the frame has {frame.shape}")
    nits = prediction * np.float32(compute_display_gain(prediction, frame))
    with attribute_errors_to(path):
        if path.suffix.lower() in JPEG_SUFFIXES:
            from hdrbench.images.gain_map import encode_gain_map_jpeg

            content = encode_gain_map_jpeg(nits, frame)
        else:
            from hdrbench.images.pq_avif import encode_pq_avif

            content = encode_pq_avif(nits)
    write_file(path, content)
