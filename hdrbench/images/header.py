"""What an image file declares about itself."""

from dataclasses import dataclass, field
from datetime import datetime

from hdrbench.images.colour_encoding import ColourEncoding, TransferFunction
from hdrbench.images.orientation import UPRIGHT, is_transposed
from hdrbench.images.types import check_size


@dataclass(frozen=True)
class ExposureSettings:
    """The camera's settings. Each is None if the file does not record it; `bias` is in stops."""

    seconds: float | None = None
    iso: float | None = None
    f_number: float | None = None
    bias: float | None = None


@dataclass(frozen=True)
class ImageHeader:
    """The metadata of an image file.

    Attributes:
        format: The name of the file format, such as "PNG".
        width: Columns as stored, before `orientation` is applied.
        height: Rows as stored.
        bit_depth: Bits per stored sample.
        is_float: Whether the samples decode to floating-point values.
        encoding: The declared transfer function and primaries.
        orientation: The EXIF orientation, 1 to 8.
        has_gain_map: Whether a JPEG file also holds a gain map, from which an HDR image can be computed.
        white_level: The code of white, if the file declares one below the maximum of its data type.
        exposure: The camera's settings.
        capture_time: The camera's clock time at exposure, without a time zone.
        warning: A message for the user when the file is decoded.
    """

    format: str
    width: int
    height: int
    bit_depth: int
    is_float: bool = False
    encoding: ColourEncoding = field(default_factory=ColourEncoding)
    orientation: int = UPRIGHT
    has_gain_map: bool = False
    white_level: int | None = None
    exposure: ExposureSettings = ExposureSettings()
    capture_time: datetime | None = None
    warning: str | None = None

    def __post_init__(self) -> None:
        check_size(self.height, self.width)

    @property
    def is_hdr(self) -> bool:
        """Whether the primary image is HDR. It is not for gain-map JPEG and camera raw files."""
        return self.is_float or self.encoding.is_hdr

    @property
    def transfer_function(self) -> TransferFunction | None:
        """The declared transfer function, or None. Camera raw files are "linear"."""
        return self.encoding.transfer_function

    @property
    def upright_size(self) -> tuple[int, int]:
        """The width and the height after `orientation` is applied."""
        return (self.height, self.width) if is_transposed(self.orientation) else (self.width, self.height)
