"""Camera raw files, developed by LibRaw to linear BT.709 with the camera's white balance and no brightness change."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hdrbench.images.colour_encoding import ColourEncoding
from hdrbench.images.header import ExposureSettings, ImageHeader
from hdrbench.images.orientation import UPRIGHT
from hdrbench.images.types import FormatError, Samples

SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw"),
)
_ORIENTATION_BY_LIBRAW_FLIP = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}
_OUTPUT_BITS = 16
_UNIX_EPOCH_YEAR = 1970  # LibRaw reports an unknown capture time as timestamp 0.


def read_header(path: Path) -> ImageHeader:
    with _open_with_libraw(path) as raw:
        sizes, settings = raw.sizes, raw.other
    return ImageHeader(
        "camera raw",
        sizes.width,
        sizes.height,
        _OUTPUT_BITS,
        encoding=ColourEncoding("linear"),
        orientation=_ORIENTATION_BY_LIBRAW_FLIP.get(sizes.flip, UPRIGHT),
        exposure=ExposureSettings(
            settings.shutter_speed or None, settings.iso_speed or None, settings.aperture or None
        ),
        capture_time=settings.timestamp if settings.timestamp.year > _UNIX_EPOCH_YEAR else None,
    )


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    with _open_with_libraw(path) as raw:
        developed = raw.postprocess(
            gamma=(1, 1),
            output_bps=_OUTPUT_BITS,
            use_camera_wb=True,
            user_flip=0,
            # Either adjustment would scale the frames of a bracket differently.
            no_auto_bright=True,
            adjust_maximum_thr=0,
        )
    return np.asarray(developed)


@contextmanager
def _open_with_libraw(path: Path) -> Iterator[Any]:
    import rawpy

    try:
        with path.open("rb") as file, rawpy.imread(file) as raw:
            yield raw
    except rawpy.LibRawError as error:
        raise FormatError(f"this camera raw file is truncated, damaged or not supported by LibRaw ({error})") from None
