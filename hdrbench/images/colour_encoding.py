"""The colour encoding that a file declares, and conversion from it to frames or to linear BT.709."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from hdrbench.images import colour, transfer
from hdrbench.images.types import FormatError, Image, Matrix

type TransferFunction = Literal["srgb", "gamma", "linear", "pq", "hlg"]
type ToneCurve = Callable[[Image], Image]  # From a non-negative signal to linear values, element by element.

# Code points of ITU-T H.273 (CICP), which PNG, AVIF, HEIC, ICC profiles and video streams share.
CICP_UNSPECIFIED = 2
CICP_PRIMARIES_BT2020 = 9
CICP_MATRIX_BT2020 = 9
CICP_TRANSFER_PQ = 16
CICP_TRANSFER_HLG = 18
_CICP_PRIMARIES: dict[int, colour.Chromaticities] = {
    0: colour.BT709,  # reserved, and written by encoders that leave the field uninitialized
    1: colour.BT709,
    CICP_UNSPECIFIED: colour.BT709,
    4: (0.67, 0.33, 0.21, 0.71, 0.14, 0.08, 0.310, 0.316),  # NTSC 1953
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *colour.D65),  # BT.601, 625 lines
    6: (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *colour.D65),  # BT.601, 525 lines
    7: (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *colour.D65),  # SMPTE 240M
    CICP_PRIMARIES_BT2020: colour.BT2020,
    10: colour.XYZ,
    11: (*colour.DISPLAY_P3[:6], 0.314, 0.351),  # DCI-P3
    12: colour.DISPLAY_P3,
    22: (0.630, 0.340, 0.295, 0.605, 0.155, 0.077, *colour.D65),  # EBU Tech. 3213
}
# The camera curves of BT.601, BT.709 and BT.2020 are meant for the same displays as sRGB, and are treated like it.
_CICP_TRANSFER_FUNCTIONS: dict[int, TransferFunction | None] = {
    **dict.fromkeys((0, CICP_UNSPECIFIED)),
    **dict.fromkeys((1, 6, 7, 11, 12, 13, 14, 15), "srgb"),
    8: "linear",
    CICP_TRANSFER_PQ: "pq",
    CICP_TRANSFER_HLG: "hlg",
}
_CICP_GAMMAS = {4: 2.2, 5: 2.8, 17: 2.6}

_CURVE_TEST_SIGNAL = np.linspace(0, 1, 65, dtype=np.float32)
_CURVE_TOLERANCE = 1.5e-3  # In linear values. sRGB and gamma 2.2 differ by up to 8.5e-3.


@dataclass(frozen=True, eq=False)
class ColourEncoding:
    """How the samples of a file map to colours.

    Attributes:
        transfer_function: None if the file declares none.
        matrix: From the file's linear RGB to BT.709; None if its primaries are BT.709 or undeclared.
        tone_curves: The red, green and blue curves of the transfer function "gamma"; empty for gamma 2.2.
        convert_to_srgb: The conversion of an ICC profile that consists of lookup tables.
        error: Why the declaration is unusable. Both conversions then raise it as a FormatError.
    """

    transfer_function: TransferFunction | None = None
    matrix: Matrix | None = None
    tone_curves: tuple[ToneCurve, ...] = ()
    convert_to_srgb: Callable[[Image], Image] | None = None
    error: str | None = None

    @property
    def is_hdr(self) -> bool:
        return self.transfer_function in ("pq", "hlg")

    def convert_to_linear(self, signal: Image) -> Image:
        """Convert `signal` (H, W, 3) to linear BT.709: cd/m2 for PQ. An undeclared signal is linear."""
        if self.error:
            raise FormatError(self.error)
        if self.convert_to_srgb:
            signal = self.convert_to_srgb(signal)
        with np.errstate(over="ignore"):  # Callers report infinite values.
            return colour.apply_matrix(self._linearize(signal), self.matrix)

    def convert_to_frame(self, signal: Image) -> Image:
        """Convert a display-referred `signal` (H, W, 3) in [0, 1] to gamma 2.2 with BT.709 primaries.

        The literature treats sRGB and untagged images as gamma 2.2, so these keep their curve. Colours outside the
        BT.709 gamut are clipped.
        """
        if self.error:
            raise FormatError(self.error)
        if self.convert_to_srgb:
            return self.convert_to_srgb(signal)
        keeps_curve = self.transfer_function != "linear" and not self.tone_curves
        if keeps_curve and self.matrix is None:
            return signal
        is_srgb = self.transfer_function in (None, "srgb")
        linear = colour.apply_matrix(transfer.decode_srgb(signal) if is_srgb else self._linearize(signal), self.matrix)
        linear = np.clip(linear, 0, 1)
        return transfer.encode_srgb(linear) if is_srgb else transfer.encode_gamma(linear)

    def _linearize(self, signal: Image) -> Image:
        match self.transfer_function:
            case None | "linear":
                return signal
            case "pq":
                return transfer.decode_pq(signal)
            case "hlg":
                return transfer.decode_hlg_scene_light(signal)
        magnitude = np.abs(signal)  # Float files may hold negative values, for which the curves are mirrored.
        if self.tone_curves:
            linear = np.stack([curve(magnitude[..., index]) for index, curve in enumerate(self.tone_curves)], axis=-1)
        elif self.transfer_function == "srgb":
            linear = transfer.decode_srgb(magnitude)
        else:
            linear = transfer.decode_gamma(magnitude)
        return np.asarray(np.copysign(linear, signal, out=linear), np.float32)


def build_encoding_from_curves(tone_curves: tuple[ToneCurve, ...], matrix: Matrix | None) -> ColourEncoding:
    """Return the encoding with the red, green and blue `tone_curves`, recognizing linear, sRGB and gamma 2.2."""
    responses = np.stack([curve(_CURVE_TEST_SIGNAL) for curve in tone_curves])
    standard_responses: dict[TransferFunction, Image] = {
        "linear": _CURVE_TEST_SIGNAL,
        "srgb": transfer.decode_srgb(_CURVE_TEST_SIGNAL),
        "gamma": transfer.decode_gamma(_CURVE_TEST_SIGNAL),
    }
    for transfer_function, expected in standard_responses.items():
        if np.abs(responses - expected).max() < _CURVE_TOLERANCE:
            return ColourEncoding(transfer_function, matrix)
    return ColourEncoding("gamma", matrix, tone_curves)


def build_encoding_from_gamma(gamma: float, matrix: Matrix | None) -> ColourEncoding:
    """Return the encoding in which linear values are the signal to the power `gamma`."""
    return build_encoding_from_curves((partial(transfer.decode_gamma, gamma=gamma),) * 3, matrix)


def build_encoding_from_cicp(primaries_code: int, transfer_code: int) -> ColourEncoding:
    """Return the encoding that two ITU-T H.273 code points declare. Raises FormatError for unsupported codes."""
    if primaries_code not in _CICP_PRIMARIES:
        raise FormatError(f"its colour primaries (CICP code {primaries_code}) are not supported")
    matrix = colour.compute_bt709_matrix(_CICP_PRIMARIES[primaries_code])
    if transfer_code in _CICP_GAMMAS:
        return build_encoding_from_gamma(_CICP_GAMMAS[transfer_code], matrix)
    if transfer_code not in _CICP_TRANSFER_FUNCTIONS:
        raise FormatError(f"its transfer function (CICP code {transfer_code}) is not supported")
    return ColourEncoding(_CICP_TRANSFER_FUNCTIONS[transfer_code], matrix)
